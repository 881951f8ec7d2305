"""Sentential decision diagrams (Darwiche 2011), as the SDD library saves them."""

import random
from collections.abc import Mapping
from typing import NamedTuple

from sumprod.formats.draft import Draft
from sumprod.formats.psdd import Region
from sumprod.formats.records import Ids, counted, for_each_record, lines_of
from sumprod.logic.diagrams import FALSE, TRUE, Diagram

_PRIME = 2**61 - 1


class _Node(NamedTuple):
    unit: int
    region: int | None  # of the vtree; a constant has none
    chance: int  # its probability, modulo the prime, if each variable is true with a random number for a chance


class _Smoother:
    """Makes a unit cover a region above its own, by pairing it at each step up with the free variables beside it."""

    def __init__(self, vtree: Mapping[int, Region], diagram: Diagram, literals: Mapping[int, int]) -> None:
        self.diagram = diagram
        self.children: dict[int, tuple[int, int]] = {}
        self.parents: dict[int, int] = {}
        self._free: dict[int, int] = {}
        self._lifted: dict[tuple[int, int, int], int] = {}
        by_scope = {region.scope: number for number, region in vtree.items()}
        for number, (scope, left) in vtree.items():
            if left:
                first, second = self.children[number] = by_scope[left], by_scope[scope ^ left]
                self.parents[first] = self.parents[second] = number
                self._free[number] = diagram.sum([(self._free[first], self._free[second])])
            else:
                self._free[number] = diagram.sum((literals[sign * (scope.bit_length() - 1)], TRUE) for sign in (-1, 1))

    def lifted(self, node: _Node, target: int) -> int:
        """Return the unit of a node, over all variables of a region."""
        unit, region = node.unit, node.region
        if region is None or unit == FALSE:
            return FALSE if unit == FALSE else self._free[target]
        if (key := (unit, region, target)) in self._lifted:
            return self._lifted[key]
        while region != target:
            first, second = self.children[parent := self.parents[region]]
            unit = self.diagram.sum([(unit, self._free[second]) if region == first else (self._free[first], unit)])
            region = parent
        self._lifted[key] = unit
        return unit


def parse(data: bytes, source: str, vtree: Mapping[int, Region], diagram: Diagram, literals: Mapping[int, int]) -> int:
    """Return the smooth unit of an SDD over all variables of its vtree. `literals` has the unit of each signed number.

    Counts are right only if exactly one prime of each decision holds. Then, and only then, their probabilities total 1
    as a polynomial, which one random point tests (Schwartz 1980).
    """
    draft, smoother, rng = Draft(source), _Smoother(vtree, diagram, literals), random.Random(0)
    ids: Ids[_Node] = Ids(draft)
    chances = {literal: rng.randrange(_PRIME) for literal in literals if literal > 0}
    header: list[int] = []

    def decision(region: int, fields: tuple[str, ...]) -> _Node:
        if region not in smoother.children:
            draft.fail(f"The vtree has no inner node {region}. Is it the vtree of this SDD?")
        primes, subs, (left, right) = ids.find(fields[::2]), ids.find(fields[1::2]), smoother.children[region]
        for nodes, side in ((primes, left), (subs, right)):
            if any(node.region is not None and vtree[node.region].scope & ~vtree[side].scope for node in nodes):
                draft.fail("The primes and subs of this node are not left and right of its node in the vtree.")
        if sum(prime.chance for prime in primes) % _PRIME != 1:
            draft.fail("The primes of this node overlap or leave a gap, so the file is no SDD.")
        pairs = [(prime, sub) for prime, sub in zip(primes, subs, strict=True) if sub.unit != FALSE]
        unit = diagram.sum((smoother.lifted(prime, left), smoother.lifted(sub, right)) for prime, sub in pairs)
        return _Node(unit, region, sum(prime.chance * sub.chance for prime, sub in pairs) % _PRIME)

    def take(tag: str, name: str, *fields: str) -> None:
        if not header:
            if tag != "sdd" or fields:
                draft.fail("Expected a header: sdd, and the number of nodes.")
            header.append(int(name))
        elif tag in ("F", "T") and not fields:
            ids.define(name, _Node(FALSE, None, 0) if tag == "F" else _Node(TRUE, None, 1))
        elif tag == "L":
            region, literal = map(int, fields)
            if literal not in literals or vtree.get(region) != (1 << abs(literal), 0):
                draft.fail(f"Node {region} of the vtree is not the leaf of the variable {abs(literal)}.")
            ids.define(
                name, _Node(literals[literal], region, chances[literal] if literal > 0 else 1 - chances[-literal])
            )
        elif tag == "D":
            ids.define(name, decision(int(fields[0]), counted(fields[1:], 2)))
        else:
            raise ValueError

    for_each_record(lines_of(data, source), draft, lambda *own: take(own[0], own[1], *own[2:]), "an F, T, L or D line")
    root = ids.root(header[0] if header else None)
    if len(ids.items) > header[0]:
        draft.fail(f"The header announces {header[0]} nodes, but there are {len(ids.items)}.")
    return smoother.lifted(root, next(reversed(vtree)))


def in_order(vtree: Mapping[int, Region]) -> dict[int, Region]:
    """Return a vtree numbered from left to right, which is how an SDD refers to it whatever its own file says."""
    starts = {next(reversed(vtree.values())).scope: 0}
    for scope, left in reversed(vtree.values()):
        if left:
            starts[left], starts[scope ^ left] = starts[scope], starts[scope] + 2 * left.bit_count()
    return {starts[own.scope] + max(2 * own.left.bit_count() - 1, 0): own for own in vtree.values()}


def vtree_text(vtree: Mapping[int, Region]) -> str:
    """Return a vtree as a clean file, since the SDD library exits on any other."""
    places = {region.scope: place for place, region in enumerate(vtree.values())}
    lines = [
        f"I {place} {places[left]} {places[scope ^ left]}" if left else f"L {place} {scope.bit_length() - 1}"
        for place, (scope, left) in enumerate(vtree.values())
    ]
    return "\n".join([f"vtree {len(lines)}", *lines, ""])
