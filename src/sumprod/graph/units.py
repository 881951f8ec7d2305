"""Compiled loops over the single units of a graph, for operations that change all of them at once.

Units are numbered by an array `first_unit`: unit u of a node has the number `first_unit[node] + u`.
"""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, log, ranges, starts_of
from sumprod.graph.graph import DENSE, IDENTITY, INPUT, NONE, PRODUCT, Arrays, Graph
from sumprod.jit import helper, kernel


class Terms(NamedTuple):
    """What the units of some inner nodes read, one after another. The factors of a product count as its terms."""

    counts: Integers  # by unit
    unit: Integers  # by term: the unit that it reads
    weight: Integers  # by term: a position among the parameters, or NONE


def terms_of(graph: Graph, nodes: Integers, first_unit: Integers) -> Terms:
    """Return the terms of some inner nodes."""
    counts = graph.term_counts[nodes].repeat(graph.arrays.width[nodes])
    units, weights = np.empty((2, counts.sum()), np.int32)
    _list_terms(graph.arrays, nodes, first_unit, units, weights)
    return Terms(counts, units, weights)


def fill_logs(graph: Graph, parameters: Floats, nodes: Integers, first_unit: Integers, logs: Floats) -> None:
    """Write the log-value of each unit of some inner nodes, in rising order, given those of all else that they read."""
    if len(nodes):
        log_weights = np.append(log(np.abs(parameters)), 0.0)  # NONE selects the last, which is the weight 1
        _fill_logs(graph.arrays, nodes, first_unit, log_weights, logs)


def log_masses(graph: Graph, parameters: Floats, is_wanted: Flags | None = None) -> Floats:
    """Return the log of the total mass of every unit, node after node.

    `is_wanted` limits this to some nodes, which must include all constants and all that they read.
    """
    arrays = graph.arrays
    is_wanted = np.ones(len(graph), bool) if is_wanted is None else is_wanted
    first_unit = starts_of(arrays.width * is_wanted)
    logs = np.zeros(first_unit[-1])
    constants = np.flatnonzero(graph.is_constant)
    if len(constants):
        units = ranges(first_unit[constants], arrays.width[constants])
        logs[units] = log(parameters[graph.parameter_index(constants)[0]])
    fill_logs(graph, parameters, np.flatnonzero(is_wanted & (arrays.kind != INPUT)), first_unit, logs)
    return logs


def nodes_below(graph: Graph, root: int) -> Integers:
    """Return a node and all below it, in order."""
    is_reached = np.arange(root + 1) == root
    _mark_children(graph.arrays.edge_start, graph.arrays.edge_child, is_reached)
    return np.flatnonzero(is_reached)


@helper
def mapped(arrays: Arrays, index_map: int, unit: int) -> int:
    """Return where a map sends a unit."""
    if index_map == IDENTITY:
        return unit
    index = 0
    rest = np.uint32(unit)
    for axis in range(arrays.map_start[index_map + 1] - 1, arrays.map_start[index_map] - 1, -1):
        size = np.uint32(arrays.axis_size[axis])
        index += np.int64(rest % size) * arrays.axis_stride[axis]
        rest = np.uint32(rest // size)
    return index


@helper
def child_unit(arrays: Arrays, edge: int, unit: int) -> int:
    """Return the unit of the child that a unit of a product or sum reads along an edge."""
    return arrays.edge_offset[edge] + mapped(arrays, arrays.edge_map[edge], unit)


@helper
def term_count(arrays: Arrays, node: int) -> int:
    """Return the number of terms of each unit: the columns of the node's block, or else its edges."""
    if arrays.block[node] != NONE:
        return arrays.block_columns[arrays.block[node]]
    return arrays.edge_start[node + 1] - arrays.edge_start[node]


@helper
def first_weight(arrays: Arrays, node: int, unit: int) -> int:
    """Return where a unit's row starts among the parameters, or NONE if its node has no block."""
    block = arrays.block[node]
    if block == NONE:
        return NONE
    return arrays.block_start[block] + mapped(arrays, arrays.row_map[node], unit) * arrays.block_columns[block]


@helper
def _unit_read(arrays: Arrays, first_unit: Integers, node: int, unit: int, term: int) -> int:
    edge = arrays.edge_start[node]
    if arrays.kind[node] == DENSE:
        return first_unit[arrays.edge_child[edge]] + term
    return first_unit[arrays.edge_child[edge + term]] + child_unit(arrays, edge + term, unit)


@kernel(_nrt=False)
def _list_terms(arrays: Arrays, nodes: Integers, first_unit: Integers, units: Integers, weights: Integers) -> None:
    filled = 0
    for node in nodes:
        for unit in range(arrays.width[node]):
            row = first_weight(arrays, node, unit)
            for term in range(term_count(arrays, node)):
                units[filled] = _unit_read(arrays, first_unit, node, unit, term)
                weights[filled] = NONE if row == NONE else row + term
                filled += 1


@kernel(_nrt=False)
def _fill_logs(arrays: Arrays, nodes: Integers, first_unit: Integers, log_weights: Floats, logs: Floats) -> None:
    for node in nodes:
        is_product = arrays.kind[node] == PRODUCT
        for unit in range(arrays.width[node]):
            row = first_weight(arrays, node, unit)
            log_product = 0.0
            log_largest = -np.inf  # the sum so far is exp(log_largest) × multiple
            multiple = 0.0
            for term in range(term_count(arrays, node)):
                log_term = logs[_unit_read(arrays, first_unit, node, unit, term)]
                if is_product:
                    log_product += log_term
                    continue
                log_term += log_weights[NONE if row == NONE else row + term]
                if log_term > log_largest:
                    multiple = multiple * np.exp(log_largest - log_term) + 1
                    log_largest = log_term
                elif log_term > -np.inf:
                    multiple += np.exp(log_term - log_largest)
            logs[first_unit[node] + unit] = log_product if is_product else log_largest + np.log(multiple)


@kernel(_nrt=False)
def _mark_children(edge_start: Integers, edge_child: Integers, is_reached: Flags) -> None:
    for node in range(len(is_reached) - 1, -1, -1):
        if is_reached[node]:
            for edge in range(edge_start[node], edge_start[node + 1]):
                is_reached[edge_child[edge]] = True
