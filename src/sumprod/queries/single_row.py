"""The likelihood of one row of an array, where setting up a batch would cost more than the circuit itself."""

import threading
from collections.abc import Callable
from math import isnan
from typing import Any

import numpy as np

from sumprod.arrays import Floats
from sumprod.data.rows import NATIVE_DTYPES, transpose
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.routing import is_routed
from sumprod.engine.simd import passes

_Answer = Callable[[np.ndarray], Floats | None]  # the log-probability of the row, or None if it takes the general path


class SingleRow(threading.local):
    """Everything that the upward kernel needs for one row, set up once in each thread."""

    def __init__(self, evaluator: Evaluator) -> None:
        rows_are_features = evaluator.schema.range_sizes.all()  # every variable's states are 0, 1, 2 and so on
        self.log_prob: _Answer = _bound(evaluator) if rows_are_features and not is_routed(evaluator) else lambda _: None


def _bound(evaluator: Evaluator) -> _Answer:
    """Return the function as a closure, since at this scale each attribute that is looked up counts."""
    range_sizes = evaluator.schema.range_sizes
    log_partition = evaluator.log_partition
    shape = 1, len(evaluator.schema)
    cells = np.empty((len(evaluator.schema), 1))
    machine = evaluator.machine(look_up=True)
    inputs = evaluator.features.of_states(cells)
    arguments: tuple[Any, ...] = tuple(machine.arguments(machine.plan.upward, inputs, 1, wide=machine.bits == 32))
    up = passes.up.compile(tuple(map(passes.up.typeof_pyval, arguments)))  # calling this skips Numba's dispatch
    logs = arguments[-1]
    root = memoryview(logs)

    def log_prob(matrix: np.ndarray) -> Floats | None:
        if not (matrix.shape == shape and matrix.dtype in NATIVE_DTYPES and transpose(matrix, range_sizes, cells)):
            return None
        up(*arguments)
        if isnan(root[0]):  # it may have underflowed
            return None
        return logs - log_partition if log_partition else logs.copy()

    return log_prob
