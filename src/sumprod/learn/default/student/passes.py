"""The E-step of a latent tree, in float32 and with the states along the SIMD axis.

The engine could run it on the finished circuit, but it lays rows along that axis and so counts each leaf one row at a
time. Here a row adds to all states of a bin at once. Nothing here answers a query, so small values may be floored.
"""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Integers
from sumprod.jit import kernel

_FAST = {"reassoc", "contract", "nsz", "arcp"}
_FLOOR = np.float32(1e-14)  # keeps products clear of subnormal numbers, which stall processors
BLOCK_ROWS = 128  # whose values stay in the cache


class Shape(NamedTuple):
    """The nodes of a latent tree in depth-first order, and the columns that each emits."""

    parents: Integers  # by node; -1 for the root
    column_starts: Integers  # by node, and one more: where its columns lie in `columns`
    columns: Integers
    outcome_starts: Integers  # by column, and one more: where its outcomes and then its gap lie among the emissions


class Tables(NamedTuple):
    """The parameters of a latent tree, or anything that is laid out like them."""

    emissions: np.ndarray  # outcomes by states; the entry of a gap is 1
    transitions: np.ndarray  # nodes by the parent's states by its own; the root's rows are all its prior


@kernel(fastmath=_FAST)
def add_flows(shape: Shape, tables: Tables, codes: Integers, flows: Tables, work: np.ndarray) -> None:
    """Add each row's posterior to the emissions that it picks, and for each transition its derivative.

    A transition's expected count is that derivative times its probability. `work` has room for two arrays of nodes by
    `BLOCK_ROWS` by states, and for one more node.
    """
    nodes = len(shape.parents)
    states = tables.emissions.shape[1]
    product = np.empty((states, states), np.float32)
    for first in range(0, len(codes) - BLOCK_ROWS + 1, BLOCK_ROWS):
        rows = codes[first : first + BLOCK_ROWS]
        for node in range(nodes):
            _emit(shape, tables.emissions, rows, node, work[node])

        # Upward: work[node] is the likelihood of the subtree, and work[nodes + node] its message to the parent.
        for node in range(nodes - 1, 0, -1):
            np.dot(work[node], tables.transitions[node].T, work[nodes + node])
            for row in range(BLOCK_ROWS):
                _multiply_and_normalise(work[shape.parents[node], row], work[nodes + node, row])

        # Downward: work[node] becomes the posterior of the node's state.
        for row in range(BLOCK_ROWS):
            _multiply_and_normalise(work[0, row], tables.transitions[0, 0])
            for state in range(states):
                flows.transitions[0, 0, state] += work[0, row, state] / tables.transitions[0, 0, state]
        for node in range(1, nodes):
            ratios = work[nodes + node]
            for row in range(BLOCK_ROWS):
                _divide_into(work[shape.parents[node], row], ratios[row])
            np.dot(ratios.T, work[node], product)
            for state in range(states):
                _add(flows.transitions[node, state], product[state])
            np.dot(ratios, tables.transitions[node], work[2 * nodes])
            for row in range(BLOCK_ROWS):
                _multiply_and_normalise(work[node, row], work[2 * nodes, row])

        for node in range(nodes):
            for place in range(shape.column_starts[node], shape.column_starts[node + 1]):
                column = shape.columns[place]
                for row in range(BLOCK_ROWS):
                    _add(flows.emissions[shape.outcome_starts[column] + rows[row, column]], work[node, row])


@kernel(fastmath=_FAST, _nrt=False)
def _emit(shape: Shape, emissions: np.ndarray, rows: Integers, node: int, values: np.ndarray) -> None:
    for row in range(len(rows)):
        for state in range(values.shape[1]):
            values[row, state] = 1.0
        for place in range(shape.column_starts[node], shape.column_starts[node + 1]):
            column = shape.columns[place]
            _multiply_and_normalise(values[row], emissions[shape.outcome_starts[column] + rows[row, column]])


@kernel(fastmath=_FAST, _nrt=False, forceinline=True)
def _multiply_and_normalise(values: np.ndarray, factors: np.ndarray) -> None:
    total = np.float32(1e-30)
    for state in range(len(values)):
        total += values[state] * factors[state]
    scale = np.float32(1.0) / total
    for state in range(len(values)):
        values[state] = values[state] * factors[state] * scale + _FLOOR


@kernel(fastmath=_FAST, _nrt=False, forceinline=True)
def _divide_into(numerators: np.ndarray, denominators: np.ndarray) -> None:
    for state in range(len(numerators)):
        denominators[state] = numerators[state] / denominators[state]


@kernel(fastmath=_FAST, _nrt=False, forceinline=True)
def _add(totals: np.ndarray, amounts: np.ndarray) -> None:
    for state in range(len(totals)):
        totals[state] += amounts[state]
