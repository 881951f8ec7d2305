"""Recognising a sum that branches on the states of a variable from its index maps alone, with no work per unit."""

from typing import NamedTuple

from sumprod.graph.graph import INPUT, PRODUCT, SUM, Axes, Graph
from sumprod.leaves import Indicator

_MOST_DEPTH = 12  # of products within products; chosen by hand


class _Digit(NamedTuple):
    """Says that unit u of a node has the indicator of the state `first + u // period % size` as a factor."""

    first: int
    period: int
    size: int


def branches_on_a_variable(graph: Graph, node: int) -> bool:
    """Return whether each edge of a sum fixes one and the same variable, to a state of its own."""
    if graph.arrays.kind[node] != SUM:
        return False
    edges = fixed_states(graph, node)
    shared = set(edges[0]).intersection(*edges)
    return any(len({edge[variable] for edge in edges}) == len(edges) for variable in shared)


def fixed_states(graph: Graph, node: int) -> list[dict[int, int]]:
    """Return, for each edge of a sum, the state of each variable that it fixes for all units."""
    digits = {child: _digits(graph, child, _MOST_DEPTH) for child in set(graph.children(node))}
    edges = (_along(graph, edge, digits[graph.arrays.edge_child[edge]]) for edge in graph.edges(node))
    return [{variable: digit.first for variable, digit in edge.items() if digit.size == 1} for edge in edges]


def _digits(graph: Graph, node: int, depth: int) -> dict[int, _Digit]:
    """Return by variable the indicators that are factors of a node."""
    arrays = graph.arrays
    digits = {}
    if arrays.kind[node] == INPUT:
        family = graph.families[arrays.family[node]]
        if isinstance(family, Indicator):
            digits[int(arrays.variable[node])] = _Digit(family.first, period=1, size=int(arrays.width[node]))
    elif arrays.kind[node] == PRODUCT and depth and graph.scopes[node]:
        for edge, child in zip(graph.edges(node), graph.children(node), strict=True):
            below = _digits(graph, child, depth - 1)
            if below:
                digits |= _along(graph, edge, below)
    return digits


def _along(graph: Graph, edge: int, digits: dict[int, _Digit]) -> dict[int, _Digit]:
    """Return the digits of a child that are still digits of the parent that reads it along an edge."""
    arrays = graph.arrays
    axes = graph.axes(arrays.edge_map[edge], arrays.width[graph.edge_parent[edge]])
    read = {variable: _read(digit, int(arrays.edge_offset[edge]), axes) for variable, digit in digits.items()}
    return {variable: digit for variable, digit in read.items() if digit is not None}


def _read(digit: _Digit, offset: int, axes: Axes) -> _Digit | None:
    """Return what a digit of a child is in a parent that reads it through a view, or None if it is no digit there."""
    first, period, size = digit
    cycle = period * size  # a step of this many units leaves the digit as it is
    reaches = [(count - 1) * (stride % cycle) for count, stride in axes]  # how far each axis moves within a cycle
    if size == 1 or offset % period + sum(reaches) < period:  # nothing carries into the digit
        return _Digit(first + offset // period % size, period=1, size=1)
    faster = 1  # the product of the sizes of the axes so far
    for (count, stride), reach in zip(reversed(axes), reversed(reaches), strict=True):
        spans_digit = stride and period % stride == 0 and count * stride % cycle == 0
        others_stay_below = offset % cycle + sum(reaches) - reach < stride
        if spans_digit and others_stay_below:
            return _Digit(first, faster * period // stride, size)
        faster *= count
    return None
