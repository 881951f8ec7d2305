"""Reading sentential decision diagrams (SDDs; Darwiche 2011) and their vtrees, as the SDD library saves them.

A *vtree* is a binary tree over the variables. A *decision* at one of its nodes is a disjunction of pairs (prime, sub),
whose primes are over the left variables and partition their assignments, and whose subs are over the right ones.
"""

import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sumprod.errors import FileFormatError
from sumprod.files import PathLike, read_bytes
from sumprod.formats.draft import Draft
from sumprod.formats.psdd import Region, parse_vtree
from sumprod.formats.records import Ids, counted, for_each_record, lines_of
from sumprod.limits import MAX_FORMULA_BYTES
from sumprod.logic.compilation.diagrams import FALSE, TRUE, Diagram, require_few_terms

_MODULUS = 2**61 - 1  # a prime number


class Vtree:
    """One tree over the variables from 1 up. Nodes are numbered from left to right, as an SDD refers to them."""

    def __init__(self, regions: Sequence[Region], source: str, count: int | None = None) -> None:
        whole = regions[-1].scope  # a scope has a bit for each of its variables
        self.count = whole.bit_length() - 1 if count is None else count
        left_scopes = {_key(scope): left for scope, left in regions}
        has_all_variables = whole == (2 << self.count) - 2
        if not (has_all_variables and len(regions) == len(left_scopes) == 2 * self.count - 1):
            raise FileFormatError(f"{source} is not one tree over the variables 1 to {self.count}.")
        self.spans: dict[int, range] = {}  # the nodes at and below each, parents first
        self.children: dict[int, tuple[int, int]] = {}  # of the inner nodes
        self.variables: dict[int, int] = {}  # of the leaves

        def number(scope: int, first: int) -> int:
            """Return the number of a scope's node, given that of the leftmost node below it."""
            left_variables = left_scopes[_key(scope)].bit_count()
            return first + max(2 * left_variables - 1, 0)

        self.root = number(whole, 0)
        stack = [(whole, 0)]
        while stack:
            scope, first = stack.pop()
            node = number(scope, first)
            self.spans[node] = range(first, first + 2 * scope.bit_count() - 1)
            left_scope = left_scopes[_key(scope)]
            if left_scope:
                left = (left_scope, first)
                right = (scope ^ left_scope, node + 1)
                self.children[node] = number(*left), number(*right)
                stack += [left, right]
            else:
                self.variables[node] = scope.bit_length() - 1

    def text(self) -> str:
        """Return the tree as a clean file, since the SDD library exits on any other."""
        lines = [f"vtree {len(self.spans)}"]
        for node in reversed(self.spans):
            if node in self.children:
                left, right = self.children[node]
                lines.append(f"I {node} {left} {right}")
            else:
                lines.append(f"L {node} {self.variables[node]}")
        return "\n".join([*lines, ""])


def read_vtree(path: PathLike, count: int | None = None) -> Vtree:
    """Return the vtree in a file, which must be over `count` variables if that is given."""
    regions = parse_vtree(read_bytes(path, MAX_FORMULA_BYTES), str(path))
    return Vtree(list(regions.values()), str(path), count)


def parse(data: bytes, source: str, vtree: Vtree, diagram: Diagram, literals: Mapping[int, int]) -> int:
    """Add an SDD to a diagram, and return its unit, smoothed over all variables of its vtree.

    `literals` has the unit of each signed number of a variable.
    """
    parser = _Parser(source, vtree, diagram, literals)
    for_each_record(lines_of(data), parser.draft, parser.take, "an F, T, L or D line")
    return parser.root()


def _key(scope: int) -> tuple[int, int]:
    """Return what tells apart scopes that nest or are disjoint. Their own hashes repeat with every 61 variables."""
    return scope.bit_length(), scope.bit_count()


class _Node(NamedTuple):
    """A node of an SDD."""

    unit: int
    region: int | None  # its node of the vtree; a constant has none
    chance: int  # its probability, modulo the prime, if each variable is true with a random number for a chance


class _Smoother:
    """Makes a unit cover a region above its own, by pairing it at each step up with the free variables beside it."""

    def __init__(self, vtree: Vtree, diagram: Diagram, literals: Mapping[int, int]) -> None:
        self._diagram = diagram
        self._children = vtree.children
        self._parents = {child: node for node, children in vtree.children.items() for child in children}
        self._steps = 0
        self._lifted: dict[tuple[int, int, int], int] = {}
        self._free: dict[int, int] = {}  # by region: the unit that any assignment of its variables satisfies
        for node in reversed(vtree.spans):
            if node in vtree.variables:
                variable = vtree.variables[node]
                self._free[node] = diagram.sum([(literals[-variable], TRUE), (literals[variable], TRUE)])
            else:
                left, right = vtree.children[node]
                self._free[node] = diagram.sum([(self._free[left], self._free[right])])

    def lifted(self, node: _Node, target: int) -> int:
        """Return the unit of a node, over all variables of a region."""
        unit, region, _ = node
        if unit == FALSE:
            return FALSE
        if region is None:
            return self._free[target]
        key = (unit, region, target)
        if key not in self._lifted:
            while region != target:
                parent = self._parents[region]
                left, right = self._children[parent]
                term = (unit, self._free[right]) if region == left else (self._free[left], unit)
                unit = self._diagram.sum([term])
                region = parent
                self._steps += 1
            require_few_terms(self._steps // 4)  # steps that find their unit made already take time too
            self._lifted[key] = unit
        return self._lifted[key]


class _Parser:
    """Reads the lines of an SDD file, and checks each node against the vtree.

    Counts are right only if exactly one prime of each decision holds. Then, and only then, their probabilities total 1
    as a polynomial, which one random point tests (Schwartz 1980).
    """

    def __init__(self, source: str, vtree: Vtree, diagram: Diagram, literals: Mapping[int, int]) -> None:
        self.draft = Draft(source)
        self._vtree = vtree
        self._diagram = diagram
        self._literals = literals
        self._smoother = _Smoother(vtree, diagram, literals)
        self._nodes: Ids[_Node] = Ids(self.draft)
        self._announced_count: int | None = None
        rng = random.Random(0)
        self._chances = {literal: rng.randrange(_MODULUS) for literal in literals if literal > 0}

    def take(self, *line: str) -> None:
        """Read one line. A `ValueError` says that it has the wrong form."""
        tag, name, *fields = line
        if self._announced_count is None:
            if tag != "sdd" or fields:
                self.draft.fail("Expected a header: sdd, and the number of nodes.")
            self._announced_count = int(name)
        elif tag == "F" and not fields:
            self._nodes.define(name, _Node(FALSE, region=None, chance=0))
        elif tag == "T" and not fields:
            self._nodes.define(name, _Node(TRUE, region=None, chance=1))
        elif tag == "L":
            region, literal = map(int, fields)
            self._nodes.define(name, self._literal(region, literal))
        elif tag == "D":
            self._nodes.define(name, self._decision(int(fields[0]), counted(tuple(fields[1:]), 2)))
        else:
            raise ValueError

    def root(self) -> int:
        """Return the unit of the last node, once all lines are read."""
        root = self._nodes.root(self._announced_count)
        count = len(self._nodes.items)
        if count > (self._announced_count or 0):
            self.draft.fail(f"The header announces {self._announced_count} nodes, but there are {count}.")
        return self._smoother.lifted(root, self._vtree.root)

    def _literal(self, region: int, literal: int) -> _Node:
        variable = abs(literal)
        if self._vtree.variables.get(region) != variable:
            self.draft.fail(f"Node {region} of the vtree is not the leaf of the variable {variable}.")
        chance = self._chances[variable] if literal > 0 else 1 - self._chances[variable]
        return _Node(self._literals[literal], region, chance)

    def _decision(self, region: int, names: tuple[str, ...]) -> _Node:
        """Return the decision node, a disjunction of (prime and sub) pairs, once they are checked against the vtree."""
        if region not in self._vtree.children:
            self.draft.fail(f"The vtree has no inner node {region}. Is it the vtree of this SDD?")
        primes = self._nodes.find(names[::2])
        subs = self._nodes.find(names[1::2])
        left, right = self._vtree.children[region]
        for nodes, side in ((primes, left), (subs, right)):
            if any(node.region is not None and node.region not in self._vtree.spans[side] for node in nodes):
                self.draft.fail("The primes and subs of this node are not left and right of its node in the vtree.")
        if sum(prime.chance for prime in primes) % _MODULUS != 1:
            self.draft.fail("The primes of this node overlap or leave a gap, so the file is no SDD.")
        pairs = [(prime, sub) for prime, sub in zip(primes, subs, strict=True) if sub.unit != FALSE]
        lifted = self._smoother.lifted
        unit = self._diagram.sum((lifted(prime, left), lifted(sub, right)) for prime, sub in pairs)
        return _Node(unit, region, sum(prime.chance * sub.chance for prime, sub in pairs) % _MODULUS)
