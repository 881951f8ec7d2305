"""Unfolding a circuit with transform nodes into a plain one whose leaves read mapped copies of the variables.

A *path* is a sequence of transforms from the root down, and a *place* is a node at the end of one path. A *column*
holds a variable as some path sees it. The first columns are the variables themselves.
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

from sumprod.circuit import Circuit
from sumprod.data.variables import Variable
from sumprod.errors import InputError, LimitError, StructureError
from sumprod.graph.from_nodes import children_first
from sumprod.graph.graph import PRODUCT, scope_of
from sumprod.graph.nodes import Leaf, Node, Product, Sum
from sumprod.graph.properties import Verdict
from sumprod.leaves import Distribution, Ramp
from sumprod.nn.flows.maps import Map, Transform

MAX_COPIES = 100_000  # nodes that unfolding may add


class Step(NamedTuple):
    """One map on one path, with the columns that it reads and those that it writes."""

    map: Map
    sources: list[int]
    targets: list[int]


class Mixing(NamedTuple):
    """Several variables that a transform node maps together: a block of its Jacobian."""

    variables: list[int]
    node: int
    node_name: str  # for a message


class Unfolding:
    """The plain circuit, with a one-child product for each transform, and the steps that fill its columns."""

    def __init__(self, root: Node, variables: Iterable[Variable] | None) -> None:
        if not isinstance(root, Node):
            raise InputError(f"A circuit is built from leaves, sums, products and transforms, not from {root!r}.")
        paths = _Paths(most_places=len(children_first(root)) + MAX_COPIES)
        # A place has children as a node does. Its number in this list is that of its copy in the plain circuit.
        places = cast(list[_Place], children_first(cast(Node, paths.place(root, 0))))
        self.circuit = Circuit(_plain_copy(places), variables)

        transforms = {number: place.node for number, place in enumerate(places) if isinstance(place.node, Transform)}
        self.maps_by_node = {number: transform.maps for number, transform in transforms.items()}
        self.names_by_node = {number: transform.name for number, transform in transforms.items()}
        self.mixings: list[Mixing] = []
        for transform, number in {transform: number for number, transform in transforms.items()}.items():
            self.mixings += self._mixings_of(transform, number)

        self.steps: list[Step] = []
        self.column_count = len(self.circuit.schema)
        columns_by_path: list[dict[int, int]] = [{}]  # for each variable that the path has mapped
        for shorter_path, transform in paths.numbers:
            columns_by_path.append(self._add_steps(transform, columns_by_path[shorter_path]))
        variable_by_node = self.circuit.graph.arrays.variable.tolist()
        self.column_by_node = [
            columns_by_path[place.path].get(variable, variable)
            for place, variable in zip(places, variable_by_node, strict=True)
        ]
        for place, column in zip(places, self.column_by_node, strict=True):
            if column >= len(self.circuit.schema):
                _require_smooth(place.node)

    def tau_decomposability(self) -> Verdict:
        """Return whether no transform mixes variables that a product below it separates."""
        if not self.mixings:
            return Verdict(True, "No transform mixes variables that a product separates.")
        # Leaves have one variable each, so some product separates any mixed variables. Descend to it, for the message.
        graph = self.circuit.graph
        variables, node, node_name = self.mixings[0]
        scope = scope_of(variables)
        while holders := [child for child in graph.children(node) if graph.scopes[child] & scope == scope]:
            node = holders[0]
        assert graph.arrays.kind[node] == PRODUCT
        names = ", ".join(graph.names_in(scope))
        return Verdict(False, f"The {node_name} mixes {names}, which the {graph.describe(node)} below it separates.")

    def maps_above(self, node: int) -> list[tuple[Map, int]]:
        """Return the maps that lead to a leaf's column, innermost first, each with the variable's place in it."""
        chain = []
        column = self.column_by_node[node]
        while column in self._writers:
            step, place = self._writers[column]
            chain.append((step.map, place))
            column = step.sources[place]
        return chain

    @cached_property
    def _writers(self) -> dict[int, tuple[Step, int]]:
        return {target: (step, place) for step in self.steps for place, target in enumerate(step.targets)}

    def _add_steps(self, transform: Transform, columns_above: dict[int, int]) -> dict[int, int]:
        """Add a step for each map of a transform, and return the columns of the mapped variables below it."""
        columns_below = dict(columns_above)
        for transform_map in transform.maps:
            positions = self.circuit.schema.find_all(transform_map.variables)
            sources = [columns_above.get(position, position) for position in positions]
            targets = list(range(self.column_count, self.column_count + len(positions)))
            self.column_count += len(positions)
            self.steps.append(Step(transform_map, sources, targets))
            columns_below.update(zip(positions, targets, strict=True))
        return columns_below

    def _mixings_of(self, transform: Transform, node: int) -> list[Mixing]:
        """Return the variables that a transform mixes, or raise unless all that it maps are below it."""
        graph = self.circuit.graph
        schema = self.circuit.schema
        label = node if transform.name is None else repr(transform.name)
        node_name = graph.describe(node).replace(f"product node {node}", f"transform node {label}", 1)
        below = {schema.variable(name) for name in graph.names_in(graph.scopes[node])}
        mixings = []
        for transform_map in transform.maps:
            for variable in transform_map.variables:
                if variable not in below:
                    raise StructureError(f"The {node_name} maps {variable!r}, which is not below it.")
            positions = schema.find_all(transform_map.variables)
            for block in transform_map.blocks:
                if len(block) > 1:
                    mixings.append(Mixing([positions[place] for place in block], node, node_name))
        return mixings


def _require_smooth(leaf: Node) -> None:
    family = getattr(leaf, "family", None)
    if isinstance(family, Ramp) or not isinstance(family, Distribution):
        raise StructureError(f"{leaf!r} cannot be mapped. Use a smooth leaf, such as Normal, there.")


class _Paths:
    """The paths that lead to nodes, numbered as they are met. Path 0 has no transform."""

    def __init__(self, most_places: int) -> None:
        self.numbers: dict[tuple[int, Transform], int] = {}  # by shorter path and last transform
        self._places: dict[tuple[Node, int], _Place] = {}
        self._most_places = most_places

    def extended(self, path: int, transform: Transform) -> int:
        return self.numbers.setdefault((path, transform), len(self.numbers) + 1)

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
        path = self.paths.extended(self.path, self.node) if isinstance(self.node, Transform) else self.path
        return [self.paths.place(child, path) for child in self.node.children]


def _plain_copy(places: list[_Place]) -> Node:
    """Return the root of a copy of each place, in which all copies of one node are tied."""
    copies: dict[_Place, Node] = {}
    sums: dict[Node, Sum] = {}
    for place in places:
        node = place.node
        children = [copies[child] for child in place.children]
        if isinstance(node, Leaf):
            copies[place] = copy.copy(node)
        elif isinstance(node, Product | Transform):
            copies[place] = Product(children)
        else:
            if node not in sums:  # terms that were joined by + become a Sum here
                sums[node] = node if isinstance(node, Sum) else Sum(children, node.parameters)  # type: ignore[arg-type]
            copies[place] = sums[node].tied(children)
    return copies[places[-1]]
