"""Sentential decision diagrams (Darwiche 2011), as the SDD library saves them."""

import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sumprod.errors import FileFormatError
from sumprod.formats.draft import Draft
from sumprod.formats.psdd import Region
from sumprod.formats.records import Ids, counted, for_each_record, lines_of
from sumprod.logic.diagrams import FALSE, TRUE, Diagram, require_few_terms

_PRIME = 2**61 - 1


class Vtree:
    """One tree over the variables from 1 up. Nodes are numbered from left to right, as an SDD refers to them."""

    def __init__(self, regions: Sequence[Region], source: str, count: int | None = None) -> None:
        whole = regions[-1].scope
        self.count = whole.bit_length() - 1 if count is None else count
        lefts = {_key(scope): left for scope, left in regions}
        if whole != (2 << self.count) - 2 or not len(regions) == len(lefts) == 2 * self.count - 1:
            raise FileFormatError(f"{source} is not one tree over the variables 1 to {self.count}.")
        self.spans: dict[int, range] = {}  # the nodes at and below each, parents first
        self.children: dict[int, tuple[int, int]] = {}
        self.variables: dict[int, int] = {}

        def number(scope: int, first: int) -> int:
            return first + max(2 * lefts[_key(scope)].bit_count() - 1, 0)

        self.root, stack = number(whole, 0), [(whole, 0)]
        while stack:
            scope, first = stack.pop()
            node, left = number(scope, first), lefts[_key(scope)]
            self.spans[node] = range(first, first + 2 * scope.bit_count() - 1)
            if left:
                stack += (parts := [(left, first), (scope ^ left, node + 1)])
                self.children[node] = number(*parts[0]), number(*parts[1])
            else:
                self.variables[node] = scope.bit_length() - 1

    def text(self) -> str:
        """Return the tree as a clean file, since the SDD library exits on any other."""
        lines = [
            "I {} {} {}".format(node, *self.children[node]) if node % 2 else f"L {node} {self.variables[node]}"
            for node in reversed(self.spans)
        ]
        return "\n".join([f"vtree {len(lines)}", *lines, ""])


def _key(scope: int) -> tuple[int, int]:
    """Return what tells apart scopes that nest or are disjoint. Their own hashes repeat with every 61 variables."""
    return scope.bit_length(), scope.bit_count()


class _Node(NamedTuple):
    unit: int
    region: int | None  # of the vtree; a constant has none
    chance: int  # its probability, modulo the prime, if each variable is true with a random number for a chance


class _Smoother:
    """Makes a unit cover a region above its own, by pairing it at each step up with the free variables beside it."""

    def __init__(self, vtree: Vtree, diagram: Diagram, literals: Mapping[int, int]) -> None:
        self.diagram, self.children, self._steps = diagram, vtree.children, 0
        self.parents = {child: node for node, children in vtree.children.items() for child in children}
        self._free: dict[int, int] = {}
        self._lifted: dict[tuple[int, int, int], int] = {}
        for node in reversed(vtree.spans):
            if node in vtree.variables:
                self._free[node] = diagram.sum((literals[sign * vtree.variables[node]], TRUE) for sign in (-1, 1))
            else:
                first, second = vtree.children[node]
                self._free[node] = diagram.sum([(self._free[first], self._free[second])])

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
            region, self._steps = parent, self._steps + 1
        require_few_terms(self._steps // 4)  # steps that find their unit made already take time too
        self._lifted[key] = unit
        return unit


def parse(data: bytes, source: str, vtree: Vtree, diagram: Diagram, literals: Mapping[int, int]) -> int:
    """Return the smooth unit of an SDD over all variables of its vtree. `literals` has the unit of each signed number.

    Counts are right only if exactly one prime of each decision holds. Then, and only then, their probabilities total 1
    as a polynomial, which one random point tests (Schwartz 1980).
    """
    draft, smoother, rng = Draft(source), _Smoother(vtree, diagram, literals), random.Random(0)
    ids: Ids[_Node] = Ids(draft)
    chances = {literal: rng.randrange(_PRIME) for literal in literals if literal > 0}
    header: list[int] = []

    def decision(region: int, fields: tuple[str, ...]) -> _Node:
        if region not in vtree.children:
            draft.fail(f"The vtree has no inner node {region}. Is it the vtree of this SDD?")
        primes, subs, (left, right) = ids.find(fields[::2]), ids.find(fields[1::2]), vtree.children[region]
        for nodes, side in ((primes, left), (subs, right)):
            if any(node.region is not None and node.region not in vtree.spans[side] for node in nodes):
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
            if vtree.variables.get(region) != abs(literal):
                draft.fail(f"Node {region} of the vtree is not the leaf of the variable {abs(literal)}.")
            ids.define(
                name, _Node(literals[literal], region, chances[literal] if literal > 0 else 1 - chances[-literal])
            )
        elif tag == "D":
            ids.define(name, decision(int(fields[0]), counted(fields[1:], 2)))
        else:
            raise ValueError

    for_each_record(lines_of(data), draft, lambda *own: take(own[0], own[1], *own[2:]), "an F, T, L or D line")
    root = ids.root(header[0] if header else None)
    if len(ids.items) > header[0]:
        draft.fail(f"The header announces {header[0]} nodes, but there are {len(ids.items)}.")
    return smoother.lifted(root, vtree.root)
