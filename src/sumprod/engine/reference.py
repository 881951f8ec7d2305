"""A short, slow evaluator in float64 log space: the oracle for every other engine."""

import numpy as np

from sumprod.arrays import Floats, log, log_sum
from sumprod.graph.graph import DENSE, INPUT, PRODUCT, Graph
from sumprod.leaves import Categorical, Constant, Distribution, Histogram, Indicator


def log_values(graph: Graph, parameters: Floats, cells: Floats) -> list[Floats]:
    """Return the log-value of every node, as units by rows, for cells given as variables by rows."""
    values: list[Floats] = []
    for node, kind in enumerate(graph.arrays.kind):
        if kind == INPUT:
            values.append(_leaf_logs(graph, node, parameters, cells))
        elif kind == DENSE:
            weights = log(graph.block_of(node, parameters))
            values.append(log_sum(weights[:, :, None] + values[graph.children(node)[0]], axis=1))
        else:
            read = np.array(
                [values[graph.arrays.edge_child[edge]][graph.child_units(edge)] for edge in graph.edges(node)]
            )
            if kind == PRODUCT:
                values.append(read.sum(axis=0))
            else:
                values.append(log_sum(read + log(graph.sum_weights(node, parameters)).T[:, :, None]))
    return values


def log_prob(graph: Graph, parameters: Floats, cells: Floats) -> Floats:
    """Return the normalised log-probability of each row."""
    roots = log_values(graph, parameters, np.column_stack([cells, np.full(len(cells), np.nan)]))[-1][0]
    return roots[:-1] - roots[-1]


def _leaf_logs(graph: Graph, node: int, parameters: Floats, cells: Floats) -> Floats:
    """Return the log of each unit of a leaf in each row, which is 0 where the cell is missing."""
    family = graph.families[graph.arrays.family[node]]
    if isinstance(family, Constant):
        return np.repeat(log(graph.block_of(node, parameters)), cells.shape[1], axis=1)
    column = cells[graph.arrays.variable[node]]
    is_missing = np.isnan(column)
    column = np.where(is_missing, 0.0, column)
    if isinstance(family, Indicator):
        logs = log(family.first + np.arange(graph.arrays.width[node])[:, None] == column)
    elif isinstance(family, Categorical):
        logs = log(graph.block_of(node, parameters)[:, column.astype(int)])
    elif isinstance(family, Histogram):
        in_bins = family.bin_family.log_density(column, family.bins[:, :, None])
        logs = log_sum(log(graph.block_of(node, parameters))[:, :, None] + in_bins, axis=1)
    else:
        assert isinstance(family, Distribution)
        logs = family.log_density(column, graph.block_of(node, parameters).T[:, :, None])
    return np.where(is_missing, 0.0, logs)
