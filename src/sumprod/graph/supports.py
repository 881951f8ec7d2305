"""The support of each unit of a circuit, where it is not zero, and whether two supports meet.

Each variable has a few *points* that stand for all its values. A unit's *box* is one integer with a field of bits for
each variable, set at the points where the unit may be positive.
"""

from collections import defaultdict
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, Graph, LeafGroup
from sumprod.graph.recursion import Pair, Steps, working_out
from sumprod.leaves import Categorical, Histogram, Indicator, LogQuadratic, Ramp

_Numbers = list[int | None]  # of some units, with None for each that is zero everywhere


class Unit(NamedTuple):
    """A unit that is not zero everywhere."""

    node: int
    is_sum: bool
    children: list[int]  # the numbers of the units that count: a sum has none that is zero or has no weight
    box: int
    fills_box: bool  # whether it is positive in all of the box


class Supports:
    """The units of a circuit, children first. `root` is the number of the last."""

    def __init__(self, graph: Graph, parameters: Floats, most_steps: int) -> None:
        self.graph = graph
        self.steps_left = most_steps
        self.units: list[Unit] = []
        self._field_bits = 0
        self._guard_bits = 0  # the one above each field
        self._numbers: dict[int, _Numbers] = {}  # by node
        self._meetings: dict[Pair, bool | None] = {}
        self._add_leaves(parameters)
        for node in np.flatnonzero(graph.arrays.kind != INPUT).tolist():
            self._numbers[node] = self._add_inner_node(node, parameters)
        self.root = self._numbers[graph.root][0]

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
        if self.are_apart([first, second]):
            return False
        if first == second or (self.units[first].fills_box and self.units[second].fills_box):
            return True
        if self.units[first].is_sum:
            return (yield from self._any_term_meets(first, second))
        if self.units[second].is_sum:
            return (yield from self._any_term_meets(second, first))
        return (yield from self._all_factors_meet(first, second))

    def _any_term_meets(self, mixture: int, other: int) -> Steps[bool]:
        is_known = True
        for child in self.units[mixture].children:
            answer = yield child, other
            if answer:
                return True
            is_known &= answer is not None
        return False if is_known else None

    def _all_factors_meet(self, first: int, second: int) -> Steps[bool]:
        """Return whether two products can be positive at once, as they can if the factors over each scope can.

        The answer is None where that is not found out, as when they split their variables differently.
        """
        ours = self._factors(first)
        theirs = self._factors(second)
        for factors, other in ((ours, second), (theirs, first)):
            if len(factors) == 1:  # the product of one unit and constants
                (only,) = factors.values()
                return (yield only, other)
        is_known = bool(ours)
        for scope, factor in ours.items():
            answer = (yield factor, theirs[scope]) if scope in theirs else None
            if answer is False:
                return False
            is_known &= answer is not None
        return True if is_known else None

    def _factors(self, unit: int) -> dict[int, int]:
        """Return the children of a product by their scopes, without constants."""
        by_scope = {self.graph.scopes[self.units[child].node]: child for child in self.units[unit].children}
        by_scope.pop(0, None)
        return by_scope

    def _fields_in(self, box: int) -> int:
        return ((box + self._field_bits) & self._guard_bits).bit_count()  # any bit of a field carries into its guard

    def _add_inner_node(self, node: int, parameters: Floats) -> _Numbers:
        graph = self.graph
        kind = graph.arrays.kind[node]
        if kind == DENSE:
            children_by_unit = [self._numbers[graph.children(node)[0]]] * graph.arrays.width[node]
        else:
            by_edge = map(self._read, graph.edges(node))
            children_by_unit = list(map(list, zip(*by_edge, strict=True)))
        if kind == PRODUCT:
            return [self._add_product(node, factors) for factors in children_by_unit]
        rows = graph.sum_weights(node, parameters).tolist()
        return [self._add_sum(node, terms, weights) for terms, weights in zip(children_by_unit, rows, strict=True)]

    def _read(self, edge: int) -> _Numbers:
        numbers = self._numbers[int(self.graph.arrays.edge_child[edge])]
        if len(numbers) == 1:
            return numbers * int(self.graph.arrays.width[self.graph.edge_parent[edge]])
        return [numbers[unit] for unit in self.graph.child_units(edge).tolist()]

    def _add(self, unit: Unit) -> int:
        self.units.append(unit)
        return len(self.units) - 1

    def _add_product(self, node: int, factors: _Numbers) -> int | None:
        children = [child for child in factors if child is not None]
        if len(children) < len(factors):
            return None
        parts = [self.units[child] for child in children]
        box = reduce(or_, (part.box for part in parts))
        fills_box = all(part.fills_box for part in parts)
        return self._add(Unit(node, is_sum=False, children=children, box=box, fills_box=fills_box))

    def _add_sum(self, node: int, terms: _Numbers, weights: list[float]) -> int | None:
        children = [child for child, weight in zip(terms, weights, strict=True) if weight and child is not None]
        if not children:
            return None
        parts = [self.units[child] for child in children]
        box = reduce(or_, (part.box for part in parts))
        fills_box = any(part.fills_box and part.box == box for part in parts)
        fills_box |= self._fields_in(box) == 1 and all(part.fills_box for part in parts)
        return self._add(Unit(node, is_sum=True, children=children, box=box, fills_box=fills_box))

    def _add_leaves(self, parameters: Floats) -> None:
        """Add the leaves' supports. Each variable has a field of bits, one for each test point, and a guard bit."""
        by_variable = defaultdict(list)
        for group in self.graph.leaf_groups:
            by_variable[group.variable].append(group)
        shift = 0  # where the variable's field starts
        for groups in by_variable.values():
            points = _points(self.graph, parameters, groups)
            for group in groups:
                self._add_group(group, *_positive_at(self.graph, parameters, group, points), shift)
            self._field_bits |= ((1 << len(points)) - 1) << shift
            self._guard_bits |= 1 << (shift + len(points))
            shift += len(points) + 1

    def _add_group(self, group: LeafGroup, is_positive: Flags, is_exact: bool, shift: int) -> None:
        nodes = group.nodes.repeat(self.graph.arrays.width[group.nodes]).tolist()
        for node, packed in zip(nodes, np.packbits(is_positive, axis=1, bitorder="little"), strict=True):
            field = int.from_bytes(packed.tobytes(), "little")
            box = 0 if group.variable == NONE else field << shift
            number = self._add(Unit(node, is_sum=False, children=[], box=box, fills_box=is_exact)) if field else None
            self._numbers.setdefault(node, []).append(number)


def _points(graph: Graph, parameters: Floats, groups: list[LeafGroup]) -> Floats:
    """Return cells of one variable such that any of its leaves that meet do so at one of them: where ranges begin."""
    position = groups[0].variable
    if position == NONE:
        return np.zeros(1)
    if graph.schema.state_counts[position]:
        return np.arange(graph.schema.state_counts[position])
    least_positive = 1.0 if graph.schema.variables[position].whole else np.nextafter(0.0, 1.0)
    lows = [np.array([0.0, least_positive])]
    for _, family, nodes in groups:
        if isinstance(family, Histogram):
            lows.append(family.bins[0])
        elif isinstance(family, Ramp):
            lows.append(parameters[graph.parameter_index(nodes)[0]])
    return np.unique(np.maximum(np.concatenate(lows), -np.finfo(np.float64).max))


def _positive_at(graph: Graph, parameters: Floats, group: LeafGroup, points: Floats) -> tuple[Flags, bool]:
    """Return whether each unit may be positive at each point, and whether it then surely is."""
    family = group.family
    widths = graph.arrays.width[group.nodes]
    if isinstance(family, Indicator):
        states = family.first + np.concatenate(list(map(np.arange, widths)))
        return states[:, None] == points, True
    values = parameters[graph.parameter_index(group.nodes)]
    if isinstance(family, Categorical) or group.variable == NONE:
        return values.T > 0, True
    if isinstance(family, Histogram):
        lows, highs = family.bins[:2]
        bins = np.maximum(np.searchsorted(lows, points, side="right") - 1, 0)
        return (values[bins].T > 0) & (lows[bins] <= points) & (points <= highs[bins]), True
    if isinstance(family, Ramp):
        lows, highs = values[:2, :, None]
        return (lows <= points) & (points <= highs), True
    shape = widths.sum(), len(points)
    if isinstance(family, LogQuadratic):
        return np.broadcast_to(family.supports(points), shape), True
    return np.ones(shape, bool), False
