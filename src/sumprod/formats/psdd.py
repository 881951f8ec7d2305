"""Probabilistic sentential decision diagrams (PSDDs; Kisa et al. 2014), and their vtrees.

A line is a literal (L), a Bernoulli terminal (T) or a decision node (D), which is a sum of prime × sub elements. Each
gives its id and then that of its vtree node. Weights are natural logarithms.
"""

import math
from typing import NamedTuple

from sumprod.data.variables import Binary
from sumprod.formats.draft import Draft
from sumprod.formats.records import Ids, counted, for_each_record, lines_of
from sumprod.formats.units import below
from sumprod.graph.graph import INPUT, positions_in
from sumprod.limits import MAX_VARIABLES


class Region(NamedTuple):
    """A node of a vtree: its variables and those of its left child, as numbers whose bit v is set for variable v."""

    scope: int
    left: int


_Node = tuple[int, int]  # its number in the draft, and the scope of its vtree node
_NO_REGION = Region(scope=0, left=0)  # of every node, if there is no vtree


def parse_vtree(data: bytes, source: str) -> dict[int, Region]:
    """Return the nodes of a vtree by id, the root last."""
    draft = Draft(source)
    ids: Ids[Region] = Ids(draft)

    def take(tag: str, name: str = "", *fields: str) -> None:
        if tag == "L":
            (variable,) = map(int, fields)
            if variable < 1:
                raise ValueError
            draft.require_few(variable, MAX_VARIABLES, "variables")
            ids.define(name, Region(scope=1 << variable, left=0))
        elif tag == "I":
            left, right = ids.find(fields)
            if left.scope & right.scope:
                draft.fail("The two children of a vtree node share a variable.")
            ids.define(name, Region(scope=left.scope | right.scope, left=left.scope))
        elif tag != "vtree":
            raise ValueError

    for_each_record(lines_of(data), draft, take, "an L or I line of a vtree")
    root = ids.root()
    if any(region.scope & ~root.scope for region in ids.items.values()):
        draft.fail("The last node of the vtree is not above all its variables. Is the file cut short?")
    return ids.items


def parse(data: bytes, source: str, vtree: dict[int, Region] | None = None) -> tuple[Draft, int]:
    """Return the nodes of a PSDD and its root. With a vtree, each node must respect it."""
    reader = _Reader(source, vtree)
    draft = reader.draft
    for_each_record(lines_of(data), draft, reader.take, "an L, T or D line of a PSDD")
    root, root_scope = reader.ids.root()
    # With no count to go by, a file that lacks its end shows only in a last node that is not above everything.
    if vtree is not None:
        variables = set(positions_in(root_scope))
        is_whole = root_scope == next(reversed(vtree.values())).scope
    else:
        variables = {node.variable for node in draft.nodes if node.kind == INPUT}
        below_root = {node.variable for node in below(draft.nodes, root) if node.kind == INPUT}
        is_whole = below_root == variables and len(variables) == max(variables)
    if not is_whole:
        draft.fail("The last node is not above all variables. Is the file cut short?")
    draft.variables = {number: Binary(str(number)) for number in variables}
    return draft, root


class _Reader:
    """The nodes of a PSDD, a line at a time."""

    def __init__(self, source: str, vtree: dict[int, Region] | None) -> None:
        self.draft = Draft(source, first=1)
        self.draft.gaps = "uniform"  # so that the weight of an element stays its probability
        self.ids: Ids[_Node] = Ids(self.draft)
        self._vtree = vtree
        self._elements: dict[tuple[int, int], int] = {}  # by prime and sub

    def take(self, tag: str, name: str = "", vtree_id: str = "", *fields: str) -> None:
        if tag == "D":
            region = self._region(vtree_id)
            number = self._decision(region, counted(fields, 3))
        elif tag == "L":
            (literal,) = map(int, fields)
            number = self.draft.literal(literal)
            region = self._region(vtree_id, leaf_of=abs(literal))
        elif tag == "T" and len(fields) in (2, 3):
            variable = int(fields[0])
            number = self._terminal(variable, fields[1:])
            region = self._region(vtree_id, leaf_of=variable)
        elif tag == "psdd":  # its count of nodes is often wrong
            return
        else:
            raise ValueError
        self.ids.define(name, (number, region.scope))

    def _region(self, vtree_id: str, leaf_of: int | None = None) -> Region:
        number = int(vtree_id)
        if self._vtree is None:
            return _NO_REGION
        if number not in self._vtree:
            self.draft.fail(f"The vtree has no node {number}.")
        region = self._vtree[number]
        if leaf_of is not None and (region.left or region.scope.bit_length() - 1 != leaf_of):
            self.draft.fail(f"Node {number} of the vtree is not the leaf of the variable {leaf_of}.")
        return region

    def _terminal(self, variable: int, logs: tuple[str, ...]) -> int:
        """Add a Bernoulli leaf, given ln P(true), or ln P(false) and then ln P(true)."""
        probabilities = self.draft.exp(logs)
        if len(logs) == 1:
            if probabilities[0] > 1:
                self.draft.fail("A log-probability is above 0.")
            probabilities.insert(0, abs(math.expm1(float(logs[0]))))
        return self.draft.categorical(variable, probabilities)

    def _decision(self, region: Region, fields: tuple[str, ...]) -> int:
        """Add a decision node, given the prime, the sub and the log-weight of each element."""
        left = region.left
        right = region.scope ^ left
        primes = self.ids.find(fields[::3])
        subs = self.ids.find(fields[1::3])
        elements = []
        for (prime, prime_scope), (sub, sub_scope) in zip(primes, subs, strict=True):
            if prime_scope & ~left or sub_scope & ~right:
                self.draft.fail("The primes and subs of this node are not left and right of its node in the vtree.")
            pair = prime, sub
            if pair not in self._elements:
                self._elements[pair] = self.draft.product(pair)
            elements.append(self._elements[pair])
        return self.draft.sum(elements, self.draft.exp(fields[2::3]))
