"""A latent tree: each node has a hidden state, which depends on its parent's and emits a few columns independently."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy

from sumprod.arrays import Floats, Integers
from sumprod.learn.default.columns import Column
from sumprod.learn.default.student.passes import BLOCK_ROWS, Shape, Tables, add_flows
from sumprod.parallel import in_order

_CHUNKS = 4  # of a batch; not the number of threads, so that the model never depends on that
BATCH_UNIT = _CHUNKS * BLOCK_ROWS
TINY = np.float32(1e-12)  # the least probability in training


class LatentTree:
    """The shape and the parameters of a latent tree over some columns."""

    def __init__(self, columns: Sequence[Column], shape: Shape, tables: Tables) -> None:
        self.columns = columns
        self.shape = shape
        self.tables = tables

    @property
    def states(self) -> int:
        """The number of hidden states of each node."""
        return self.tables.emissions.shape[1]

    @cached_property
    def node_of(self) -> Integers:
        """The node that emits each column."""
        nodes = np.empty(len(self.columns), np.int64)
        nodes[self.shape.columns] = np.repeat(np.arange(len(self.shape.parents)), np.diff(self.shape.column_starts))
        return nodes

    def columns_of(self, node: int) -> list[int]:
        """Return the columns that a node emits."""
        return self.shape.columns[self.shape.column_starts[node] : self.shape.column_starts[node + 1]].tolist()

    def outcomes_of(self, column: int) -> slice:
        """Return where a column's outcomes lie among the emissions."""
        return slice(self.shape.outcome_starts[column], self.shape.outcome_starts[column + 1] - 1)

    def emissions_of(self, column: int) -> np.ndarray:
        """Return a view of a column's probabilities, as outcomes by states."""
        return self.tables.emissions[self.outcomes_of(column)]

    def state_shares(self) -> Floats:
        """Return the marginal probability of each state, as nodes by states."""
        shares = np.empty(self.tables.transitions.shape[:2])
        shares[0] = self.tables.transitions[0, 0]
        for node, parent in enumerate(self.shape.parents[1:].tolist(), 1):
            shares[node] = shares[parent] @ self.tables.transitions[node]
        return shares

    def expected_counts(self, rows: Integers) -> Tables:
        """Return how often some rows, a multiple of `BATCH_UNIT`, are expected to use each parameter."""

        def count(part: Integers) -> Tables:
            flows = Tables(*map(np.zeros_like, self.tables))
            work = np.empty((2 * len(self.shape.parents) + 1, BLOCK_ROWS, self.states), np.float32)
            add_flows(self.shape, self.tables, part, flows, work)
            return flows

        total, *others = in_order(count, np.split(rows, _CHUNKS))
        for other in others:
            for table, more in zip(total, other, strict=True):
                table += more
        total.transitions[:] *= self.tables.transitions
        total.emissions[self.shape.outcome_starts[1:] - 1] = 0.0
        return total

    def by_logits(self, counts: Tables) -> Tables:
        """Turn counts into the gradient of their log-likelihood by the parameters' logarithms, under a softmax."""
        counts.emissions[:] -= self.tables.emissions * self._column_totals(counts.emissions)
        counts.emissions[self.shape.outcome_starts[1:] - 1] = 0.0
        counts.transitions[:] -= self.tables.transitions * counts.transitions.sum(axis=2, keepdims=True)
        return counts

    def set_proportional_to(self, weights: Tables) -> None:
        """Make the parameters proportional to some weights, whose arrays are taken over."""
        emissions, transitions = weights
        gaps = self.shape.outcome_starts[1:] - 1
        emissions += TINY * TINY
        emissions[gaps] = 0.0
        emissions /= self._column_totals(emissions)
        emissions += TINY
        emissions[gaps] = 1.0
        transitions += TINY * TINY
        transitions /= transitions.sum(axis=2, keepdims=True)
        transitions += TINY
        transitions[0] = transitions[0, 0]
        self.tables = weights

    def _column_totals(self, emissions: np.ndarray) -> np.ndarray:
        """Return for each entry of a table that is laid out like the emissions the sum over its column."""
        return (self._membership @ emissions).repeat(np.diff(self.shape.outcome_starts), axis=0)

    @cached_property
    def _membership(self) -> scipy.sparse.csr_array:
        starts = self.shape.outcome_starts
        return scipy.sparse.csr_array((np.ones(starts[-1], np.float32), np.arange(starts[-1]), starts))
