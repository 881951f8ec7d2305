"""The likelihood of one row of an array, where setting up a batch would cost more than the circuit itself."""

import threading

import numpy as np

from sumprod.arrays import Floats
from sumprod.data.rows import NATIVE_DTYPES, transpose
from sumprod.engine import kernels
from sumprod.queries.evaluator import Evaluator
from sumprod.queries.routing import is_routed


class SingleRow(threading.local):
    """Everything that the upward kernel needs for one row, set up once in each thread."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._range_sizes, self._shape = evaluator.schema.range_sizes, (1, len(evaluator.schema))
        self._applies = self._range_sizes.all() and not is_routed(evaluator.graph)  # the row is its own features
        if self._applies:
            self._cells, self._log_partition = np.empty(self._shape[::-1]), evaluator.log_partition
            machine = evaluator.machine(look_up=True)
            inputs = evaluator.features.of_states(self._cells)
            self._arguments = machine.arguments(machine.plan.upward, inputs, 1, wide=machine.bits == 32)
            self._up = kernels.up.compile(tuple(map(kernels.up.typeof_pyval, self._arguments)))  # skips dispatch

    def log_prob(self, matrix: np.ndarray) -> Floats | None:
        """Return the log-probability of the one row, or None if it takes the general path."""
        if not (self._applies and matrix.shape == self._shape and matrix.dtype in NATIVE_DTYPES):
            return None
        if not transpose(matrix, self._range_sizes, self._cells):
            return None
        self._up(*self._arguments)
        logs = self._arguments[-1]
        if logs[0] != logs[0]:
            return None
        return logs - self._log_partition if self._log_partition else logs.copy()
