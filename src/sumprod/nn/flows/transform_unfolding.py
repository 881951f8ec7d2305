"""Unfolding a circuit with transform nodes into a plain one whose leaves read mapped copies of the variables.

A *column* holds a variable as some path from the root sees it. The first columns are the variables themselves.
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sumprod.circuit import Circuit
from sumprod.data.variables import Variable
from sumprod.errors import InputError, LimitError, StructureError
from sumprod.graph.from_nodes import children_first
from sumprod.graph.graph import PRODUCT, scope_of
from sumprod.graph.nodes import Leaf, Node, Product, Sum
from sumprod.graph.properties import Verdict
from sumprod.leaves import Distribution, Ramp
from sumprod.nn.flows.transform_maps import Map, Transform

MAX_COPIES = 100_000  # nodes that unfolding may add


class Step(NamedTuple):
    """One map on one path."""

    map: Map
    sources: list[int]  # columns
    targets: list[int]


class Mixing(NamedTuple):
    """A block of several variables, which a transform node maps together."""

    variables: list[int]
    node: int
    words: str  # that name the node


class Unfolding:
    """The plain circuit, with a one-child product for each transform, and the steps that fill its columns."""

    def __init__(self, root: Node, variables: Iterable[Variable] | None) -> None:
        if not isinstance(root, Node):
            raise InputError(f"A circuit is built from leaves, sums, products and transforms, not from {root!r}.")
        paths = _Paths(len(children_first(root)) + MAX_COPIES)
        places: list[Any] = children_first(paths.place(root, 0))  # type: ignore[arg-type]
        self.circuit = Circuit(_plain(places), variables)
        schema = self.circuit.schema

        self.steps: list[Step] = []
        self.column_count = len(schema)
        self.mixings: list[Mixing] = []
        numbers = {place.node: number for number, place in enumerate(places) if isinstance(place.node, Transform)}
        for transform, number in numbers.items():
            self._check(transform, number)
        columns: list[dict[int, int]] = [{}]  # by path: those of the variables that it has mapped
        for parent, transform in paths.numbers:
            columns.append(dict(columns[parent]))
            for part in transform.maps:
                positions = schema.find_all(part.variables)
                targets = list(range(self.column_count, self.column_count + len(positions)))
                self.steps.append(Step(part, [columns[parent].get(v, v) for v in positions], targets))
                columns[-1].update(zip(positions, targets, strict=True))
                self.column_count += len(positions)
        own = self.circuit.graph.arrays.variable.tolist()
        self.columns = [columns[place.path].get(v, v) for place, v in zip(places, own, strict=True)]  # by node
        for place, column in zip(places, self.columns, strict=True):
            family = getattr(place.node, "family", None)
            if column >= len(schema) and (isinstance(family, Ramp) or not isinstance(family, Distribution)):
                raise StructureError(f"{place.node!r} cannot be mapped. Use a smooth leaf, such as Normal, there.")

    def tau_decomposability(self) -> Verdict:
        """Return whether no transform mixes variables that a product below it separates."""
        if not self.mixings:
            return Verdict(True, "No transform mixes variables that a product separates.")
        graph, (variables, node, words) = self.circuit.graph, self.mixings[0]
        scope = scope_of(variables)
        while holders := [child for child in graph.children(node) if graph.scopes[child] & scope == scope]:
            node = holders[0]
        assert graph.arrays.kind[node] == PRODUCT
        names = ", ".join(graph.names_in(scope))
        return Verdict(False, f"The {words} mixes {names}, which the {graph.describe(node)} below it separates.")

    def _check(self, transform: Transform, node: int) -> None:
        """Raise unless the variables of a transform are below it, and note those that it mixes."""
        graph, schema = self.circuit.graph, self.circuit.schema
        label = node if transform.name is None else repr(transform.name)
        words = graph.describe(node).replace(f"product node {node}", f"transform node {label}", 1)
        below = {schema.variables[position] for position in schema.find_all(graph.names_in(graph.scopes[node]))}
        for part in transform.maps:
            if absent := [variable for variable in part.variables if variable not in below]:
                raise StructureError(f"The {words} maps {absent[0]!r}, which is not below it.")
            positions = schema.find_all(part.variables)
            self.mixings += [Mixing([positions[i] for i in block], node, words) for block in part.blocks if block[1:]]


class _Paths:
    """The sequences of transforms that lead to nodes, numbered as they are met. Path 0 has none."""

    def __init__(self, most_places: int) -> None:
        self.numbers: dict[tuple[int, Transform], int] = {}  # by shorter path and last transform
        self._places: dict[tuple[Node, int], _Place] = {}
        self._most_places = most_places

    def place(self, node: Node, path: int) -> "_Place":
        if len(self._places) > self._most_places:
            raise LimitError(
                "A node is evaluated once for each sequence of transforms above it, which here takes more than "
                f"{MAX_COPIES:,} copies. Use fewer levels of transforms."
            )
        return self._places.setdefault((node, path), _Place(node, path, self))


@dataclass(frozen=True, eq=False)
class _Place:
    """A node at the end of one path."""

    node: Node
    path: int
    paths: _Paths

    @cached_property
    def children(self) -> list["_Place"]:
        path, numbers = self.path, self.paths.numbers
        if isinstance(self.node, Transform):
            path = numbers.setdefault((path, self.node), len(numbers) + 1)
        return [self.paths.place(child, path) for child in self.node.children]


def _plain(places: list[_Place]) -> Node:
    """Return the root of a copy of each place, in which all copies of one node are tied."""
    copies: dict[_Place, Node] = {}
    sums: dict[Node, Sum] = {}
    for place in places:
        node, children = place.node, [copies[child] for child in place.children]
        if isinstance(node, Leaf):
            copies[place] = copy.copy(node)
        elif isinstance(node, Product | Transform):
            copies[place] = Product(children)
        else:
            if node not in sums:
                sums[node] = node if isinstance(node, Sum) else Sum(children, node.parameters)  # type: ignore[arg-type]
            copies[place] = sums[node].tied(children)
    return copies[places[-1]]
