"""Where each unit of a circuit is not zero, and whether two units can both be."""

from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, Graph, LeafGroup
from sumprod.graph.recursion import Pair, Steps, working_out
from sumprod.leaves import Categorical, Histogram, Indicator, LogQuadratic, Ramp


class Unit(NamedTuple):
    """A unit that is not zero everywhere."""

    node: int
    is_sum: bool
    children: list[int]  # the numbers of the units that count: a sum has none that is zero or has no weight
    box: int  # for each variable of its scope, a field of bits: the points at which the unit may be positive
    fills_box: bool  # whether it is positive in all of the box


class Supports:
    """The units of a circuit, children first. `root` is the number of the last."""

    def __init__(self, graph: Graph, parameters: Floats, most_steps: int) -> None:
        self.graph, self.steps_left = graph, most_steps
        self.units: list[Unit] = []
        self._ones = self._guards = 0  # the bits of all fields, and the bit above each field
        self._meetings: dict[Pair, bool | None] = {}
        a, numbers = graph.arrays, self._add_leaves(parameters)  # by node: its units' numbers, None for a zero
        for node in np.flatnonzero(a.kind != INPUT).tolist():
            if a.kind[node] == DENSE:
                inputs, weights = [numbers[graph.children(node)[0]]] * a.width[node], graph.block_of(node, parameters)
            else:
                inputs = list(map(list, zip(*(self._read(edge, numbers) for edge in graph.edges(node)), strict=True)))
                if a.kind[node] == PRODUCT:
                    numbers[node] = [self._add_product(node, children) for children in inputs]
                    continue
                weights = graph.sum_weights(node, parameters)
            numbers[node] = [self._add_sum(node, *pair) for pair in zip(inputs, weights.tolist(), strict=True)]
        self.root = numbers[graph.root][0]

    def are_apart(self, units: list[int]) -> bool:
        """Return whether one variable alone tells all of some units over one scope apart."""
        seen = twice = 0
        for unit in units:
            twice |= seen & self.units[unit].box
            seen |= self.units[unit].box
        return self._fields_in(twice) < self._fields_in(seen)

    def meet(self, first: int, second: int) -> bool | None:
        """Return whether two units over one scope are both positive somewhere, or None if that is not found out."""
        for _ in working_out((first, second), self._meet, self._meetings):
            self.steps_left -= 1
            if self.steps_left < 0:
                return None
        return self._meetings[first, second]

    def _meet(self, first: int, second: int) -> Steps[bool]:
        """Yield the smaller pairs that the answer depends on, and receive their answers."""
        one, two, scopes = self.units[first], self.units[second], self.graph.scopes
        if self.are_apart([first, second]):
            return False
        if first == second or (one.fills_box and two.fills_box):
            return True
        answers: set[bool | None] = set()
        for unit, other in ((one, second), (two, first)):
            if unit.is_sum:
                for child in unit.children:
                    if answer := (yield child, other):
                        return True
                    answers.add(answer)
                return None if None in answers else False
        parts, others = self._factors(one), self._factors(two)
        for unit, factors, other in ((one, parts, second), (two, others, first)):
            if len(factors) == 1:  # the product of one unit and constants
                return (yield factors[scopes[unit.node]], other)
        for scope, part in parts.items():
            if (answer := (yield part, others[scope]) if scope in others else None) is False:
                return False
            answers.add(answer)
        return True if answers == {True} else None

    def _factors(self, unit: Unit) -> dict[int, int]:
        """Return the children of a product by their scopes, without constants."""
        return {scope: child for child in unit.children if (scope := self.graph.scopes[self.units[child].node])}

    def _fields_in(self, box: int) -> int:
        return ((box + self._ones) & self._guards).bit_count()  # a field with any bit set carries into its guard

    def _read(self, edge: int, numbers: dict[int, list[int | None]]) -> list[int | None]:
        own = numbers[int(self.graph.arrays.edge_child[edge])]
        if len(own) == 1:
            return own * int(self.graph.arrays.width[self.graph.edge_parent[edge]])
        return [own[unit] for unit in self.graph.child_units(edge).tolist()]

    def _add(self, unit: Unit) -> int:
        self.units.append(unit)
        return len(self.units) - 1

    def _add_product(self, node: int, factors: list[int | None]) -> int | None:
        children = [child for child in factors if child is not None]
        if len(children) < len(factors):
            return None
        parts = [self.units[child] for child in children]
        box, fills_box = reduce(or_, (part.box for part in parts)), all(part.fills_box for part in parts)
        return self._add(Unit(node, False, children, box, fills_box))

    def _add_sum(self, node: int, terms: list[int | None], weights: list[float]) -> int | None:
        children = [child for child, weight in zip(terms, weights, strict=True) if weight and child is not None]
        if not children:
            return None
        parts = [self.units[child] for child in children]
        box = reduce(or_, (part.box for part in parts))
        fills_box = any(part.fills_box and part.box == box for part in parts)
        fills_box |= self._fields_in(box) == 1 and all(part.fills_box for part in parts)
        return self._add(Unit(node, True, children, box, fills_box))

    def _add_leaves(self, parameters: Floats) -> dict[int, list[int | None]]:
        graph, numbers, shift = self.graph, {}, 0
        by_variable: dict[int, list[LeafGroup]] = {}
        for group in graph.leaf_groups:
            by_variable.setdefault(group.variable, []).append(group)
        for position, groups in by_variable.items():
            points = _points(graph, parameters, groups)
            for group in groups:
                positive, is_exact = _positive_at(graph, parameters, group, points)
                boxes = iter(np.packbits(positive, axis=1, bitorder="little"))
                for node, width in zip(group.nodes.tolist(), graph.arrays.width[group.nodes].tolist(), strict=True):
                    own = (int.from_bytes(next(boxes).tobytes(), "little") for _ in range(width))
                    numbers[node] = [
                        self._add(Unit(node, False, [], 0 if position == NONE else box << shift, is_exact))
                        if box
                        else None
                        for box in own
                    ]
            self._ones |= ((1 << len(points)) - 1) << shift
            self._guards |= 1 << (shift + len(points))
            shift += len(points) + 1
        return numbers


def _points(graph: Graph, parameters: Floats, groups: list[LeafGroup]) -> Floats:
    """Return cells of one variable such that any of its leaves that meet do so at one of them: where ranges begin."""
    position = groups[0].variable
    if position == NONE or graph.schema.state_counts[position]:
        return np.arange(1.0 if position == NONE else graph.schema.state_counts[position])
    lows = [np.array([0.0, 1.0 if graph.schema.variables[position].whole else np.nextafter(0.0, 1.0)])]
    for _, family, nodes in groups:
        if isinstance(family, Histogram | Ramp):
            lows.append(
                family.bins[0] if isinstance(family, Histogram) else parameters[graph.parameter_index(nodes)[0]]
            )
    return np.unique(np.maximum(np.concatenate(lows), -np.finfo(np.float64).max))


def _positive_at(graph: Graph, parameters: Floats, group: LeafGroup, points: Floats) -> tuple[Flags, bool]:
    """Return whether each unit may be positive at each point, and whether it then surely is."""
    family, widths = group.family, graph.arrays.width[group.nodes]
    if isinstance(family, Indicator):
        return family.first + np.concatenate(list(map(np.arange, widths)))[:, None] == points, True
    values = parameters[graph.parameter_index(group.nodes)]
    if isinstance(family, Categorical) or group.variable == NONE:
        return values.T > 0, True
    if isinstance(family, Histogram):
        own = np.maximum(np.searchsorted(family.bins[0], points, side="right") - 1, 0)
        return (values[own].T > 0) & (family.bins[0][own] <= points) & (points <= family.bins[1][own]), True
    if isinstance(family, Ramp):
        return (values[0][:, None] <= points) & (points <= values[1][:, None]), True
    is_known = isinstance(family, LogQuadratic)
    inside = family.supports(points) if isinstance(family, LogQuadratic) else True
    return np.broadcast_to(inside, (widths.sum(), len(points))), is_known
