"""The programs of one graph, and the sizes of their buffers."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.engine.program.lowering import Wiring, lower
from sumprod.engine.program.steps import MATRIX, ROW, SPARE, WEIGHTS_TAIL, Program, with_reused_slots
from sumprod.graph.graph import Graph


class Routine(NamedTuple):
    """A program with the number of slots that its values and its scratch need."""

    program: Program
    slots: int
    scratch_slots: int


def scratch_slots(rows: int, columns: int) -> int:
    """Return the size of `scratch` for matrices up to some shape."""
    return 2 * columns + rows + 3 * SPARE


class Plan:
    """Circuits that differ only in their parameters share a plan, if they keep its zeros."""

    def __init__(self, graph: Graph, wiring: Wiring, weights: Floats, look_up: bool) -> None:
        program = lower(graph, wiring, weights, look_up)
        self._zeros = np.flatnonzero(weights[: -len(WEIGHTS_TAIL)] == 0)
        matrices, rows = np.flatnonzero(program.kind == MATRIX), np.flatnonzero(program.kind == ROW)
        columns = (program.term_start[matrices + 1] - program.term_start[matrices]).astype(np.int64)
        self._widest = int(columns.max(initial=0))
        scratch = scratch_slots(int(program.detail[rows].max(initial=0)) + 1, self._widest) if len(matrices) else 0
        self.two_way = Routine(program, len(program.kind) + self._widest, scratch)
        entries = int(columns[np.searchsorted(matrices, rows) - 1].sum())
        self.cost = len(program.operand) + len(program.kind) + entries // 8  # of one row, in operations

    def suits(self, weights: Floats) -> bool:
        """Return whether the plan is right for other weights."""
        return not weights[self._zeros].any()

    @cached_property
    def upward(self) -> Routine:
        """The routine for the upward pass alone."""
        program = with_reused_slots(self.two_way.program)
        return Routine(program, int(program.slot.max()) + 1 + self._widest, self.two_way.scratch_slots)
