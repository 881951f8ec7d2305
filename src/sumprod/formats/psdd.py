"""Probabilistic sentential decision diagrams (Kisa et al. 2014), and their vtrees."""

import math
from typing import NamedTuple

from sumprod.data.variables import Binary
from sumprod.formats.draft import Draft
from sumprod.formats.records import Ids, counted, for_each_record, lines_of
from sumprod.formats.units import below
from sumprod.graph.graph import INPUT
from sumprod.limits import MAX_VARIABLES


class Region(NamedTuple):
    """A node of a vtree: its variables and those of its left child, as numbers whose bit v is set for variable v."""

    scope: int
    left: int


def parse_vtree(data: bytes, source: str) -> dict[int, Region]:
    """Return the nodes of a vtree by id, the root last."""
    draft = Draft(source)
    ids: Ids[Region] = Ids(draft)

    def take(tag: str, name: str = "", *fields: str) -> None:
        if tag == "L":
            (variable,) = map(int, fields)
            draft.require_few(variable, MAX_VARIABLES, "variables")
            ids.define(name, Region(2 << variable - 1, 0))
        elif tag == "I":
            left, right = ids.find(fields)
            if left.scope & right.scope:
                draft.fail("The two children of a vtree node share a variable.")
            ids.define(name, Region(left.scope | right.scope, left.scope))
        elif tag != "vtree":
            raise ValueError

    for_each_record(lines_of(data), draft, take, "an L or I line of a vtree")
    root = ids.root()
    if any(region.scope & ~root.scope for region in ids.items.values()):
        draft.fail("The last node of the vtree is not above all its variables. Is the file cut short?")
    return ids.items


def parse(data: bytes, source: str, vtree: dict[int, Region] | None = None) -> tuple[Draft, int]:
    """Return the nodes of a PSDD and its root. With a vtree, each node must respect it."""
    draft = Draft(source, first=1)
    draft.gaps = "uniform"  # so that the weight of an element stays its probability
    ids: Ids[tuple[int, int]] = Ids(draft)  # each node, and the variables of its vtree node
    elements: dict[tuple[int, int], int] = {}

    def region(name: str, variable: int = 0) -> Region:
        number = int(name)
        if vtree is None:
            return Region(0, 0)
        if number not in vtree:
            draft.fail(f"The vtree has no node {number}.")
        if variable and (vtree[number].left or vtree[number].scope.bit_length() - 1 != variable):
            draft.fail(f"Node {number} of the vtree is not the leaf of the variable {variable}.")
        return vtree[number]

    def decision(own: Region, fields: tuple[str, ...]) -> int:
        children = []
        for (prime, left), (sub, right) in zip(ids.find(fields[::3]), ids.find(fields[1::3]), strict=True):
            if left & ~own.left or right & ~(own.scope ^ own.left):
                draft.fail("The primes and subs of this node are not left and right of its node in the vtree.")
            if (prime, sub) not in elements:
                elements[prime, sub] = draft.product((prime, sub))
            children.append(elements[prime, sub])
        return draft.sum(children, draft.exp(fields[2::3]))

    def take(tag: str, name: str = "", place: str = "", *fields: str) -> None:
        if tag == "D":
            own = region(place)
            ids.define(name, (decision(own, counted(fields, 3)), own.scope))
        elif tag == "L":
            (literal,) = map(int, fields)
            ids.define(name, (draft.literal(literal), region(place, abs(literal)).scope))
        elif tag == "T" and len(fields) in (2, 3):
            variable, probabilities = int(fields[0]), draft.exp(fields[1:])
            if len(probabilities) == 1:
                if probabilities[0] > 1:
                    draft.fail("A log-probability is above 0.")
                probabilities.insert(0, abs(math.expm1(float(fields[1]))))
            ids.define(name, (draft.categorical(variable, probabilities), region(place, variable).scope))
        elif tag != "psdd":  # its count is often wrong
            raise ValueError

    for_each_record(lines_of(data), draft, take, "an L, T or D line of a PSDD")
    root, scope = ids.root()
    numbers = {node.variable for node in draft.nodes if node.kind == INPUT}
    # With no count to go by, a file that lacks its end shows only in a last node that is not above everything.
    if vtree is not None:
        is_whole = scope == next(reversed(vtree.values())).scope
        numbers = {number for number, bit in enumerate(f"{scope:b}"[::-1]) if bit == "1"}
    else:
        is_whole = len(numbers) == max(numbers) and numbers == {
            n.variable for n in below(draft.nodes, root) if n.kind == INPUT
        }
    if not is_whole:
        draft.fail("The last node is not above all variables. Is the file cut short?")
    draft.variables = {number: Binary(str(number)) for number in numbers}
    return draft, root
