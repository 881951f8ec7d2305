"""Walks over all the units of a graph itself, for operations that rewrite it."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, log
from sumprod.engine.lowering import child_unit, mapped
from sumprod.graph.graph import DENSE, NONE, PRODUCT, Arrays, Graph
from sumprod.jit import helper, kernel


class Terms(NamedTuple):
    """What the units of some inner nodes read, one after another."""

    counts: Integers  # by unit
    unit: Integers  # by term
    weight: Integers  # by term: a position among the parameters, or NONE


def terms_of(graph: Graph, nodes: Integers, first_unit: Integers) -> Terms:
    """Return the terms of some inner nodes. Unit u of a child has the number `first_unit[child] + u`."""
    a = graph.arrays
    counts = np.where(a.kind == DENSE, np.append(a.block_columns, 0)[a.block], np.diff(a.edge_start))
    counts = counts[nodes].repeat(a.width[nodes])
    units, weights = np.empty((2, counts.sum()), np.int32)
    _list_terms(a, nodes, first_unit, units, weights)
    return Terms(counts, units, weights)


def fill_logs(graph: Graph, parameters: Floats, nodes: Integers, first_unit: Integers, logs: Floats) -> None:
    """Write the log-value of each unit of some rising inner nodes, given those of all else that they read."""
    if len(nodes):
        _fill_logs(graph.arrays, nodes, first_unit, np.append(log(np.abs(parameters)), 0.0), logs)


def nodes_below(graph: Graph, root: int) -> Integers:
    """Return a node and all below it, in order."""
    is_reached = np.arange(root + 1) == root
    _reach(graph.arrays.edge_start, graph.arrays.edge_child, is_reached)
    return np.flatnonzero(is_reached)


@helper
def _term_count(a: Arrays, node: int) -> int:
    return a.block_columns[a.block[node]] if a.kind[node] == DENSE else a.edge_start[node + 1] - a.edge_start[node]


@helper
def _first_weight(a: Arrays, node: int, unit: int) -> int:
    block = a.block[node]
    return NONE if block == NONE else a.block_start[block] + mapped(a, a.row_map[node], unit) * a.block_columns[block]


@helper
def _unit_read(a: Arrays, first_unit: Integers, node: int, unit: int, term: int) -> int:
    edge = a.edge_start[node]
    if a.kind[node] == DENSE:
        return first_unit[a.edge_child[edge]] + term
    return first_unit[a.edge_child[edge + term]] + child_unit(a, edge + term, unit)


@kernel(_nrt=False)
def _list_terms(a: Arrays, nodes: Integers, first_unit: Integers, units: Integers, weights: Integers) -> None:
    place = 0
    for node in nodes:
        for unit in range(a.width[node]):
            first = _first_weight(a, node, unit)
            for term in range(_term_count(a, node)):
                units[place] = _unit_read(a, first_unit, node, unit, term)
                weights[place] = NONE if first == NONE else first + term
                place += 1


@kernel(_nrt=False)
def _fill_logs(a: Arrays, nodes: Integers, first_unit: Integers, log_weights: Floats, logs: Floats) -> None:
    for node in nodes:
        for unit in range(a.width[node]):
            first, product, top, total = _first_weight(a, node, unit), 0.0, -np.inf, 0.0
            for term in range(_term_count(a, node)):
                own = logs[_unit_read(a, first_unit, node, unit, term)]
                if a.kind[node] == PRODUCT:
                    product += own
                    continue
                own += log_weights[NONE if first == NONE else first + term]  # the last is that of the weight 1
                if own > top:
                    top, total = own, total * np.exp(top - own) + 1
                elif own > -np.inf:
                    total += np.exp(own - top)
            logs[first_unit[node] + unit] = product if a.kind[node] == PRODUCT else top + np.log(total)


@kernel(_nrt=False)
def _reach(edge_start: Integers, edge_child: Integers, is_reached: Flags) -> None:
    for node in range(len(is_reached) - 1, -1, -1):
        for edge in range(edge_start[node], edge_start[node + 1] if is_reached[node] else 0):
            is_reached[edge_child[edge]] = True
