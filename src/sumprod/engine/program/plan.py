"""A program in the two forms that the passes run, with the sizes of their buffers."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.engine.program.steps import MATRIX, ROW, SPARE, WEIGHTS_TAIL, Program, with_reused_slots

_MATRIX_ENTRIES_PER_OPERATION = 8  # they are multiplied in registers; chosen by hand


class Routine(NamedTuple):
    """A program with the number of slots that its values and its scratch need."""

    program: Program
    slots: int
    scratch_slots: int


class Plan:
    """Circuits that differ only in their parameters share a plan, if they keep its zeros."""

    def __init__(self, program: Program, weights: Floats) -> None:
        """`weights` are those that the program was made for."""
        self._zeros = np.flatnonzero(weights[: -len(WEIGHTS_TAIL)] == 0)
        matrices = np.flatnonzero(program.kind == MATRIX)
        rows = np.flatnonzero(program.kind == ROW)
        columns = (program.term_start[matrices + 1] - program.term_start[matrices]).astype(np.int64)
        self._most_columns = int(columns.max(initial=0))  # a matrix's inputs wait in slots after the program's own
        most_rows = int(program.detail[rows].max(initial=0)) + 1
        # The scratch holds two vectors by column and one by row, as `simd.dense` lays them out.
        scratch_slots = 2 * self._most_columns + most_rows + 3 * SPARE if len(matrices) else 0
        self.two_way = Routine(program, len(program.kind) + self._most_columns, scratch_slots)

        matrix_entries = int(columns[np.searchsorted(matrices, rows) - 1].sum())
        # The operations of one row's upward pass.
        self.cost = len(program.operand) + len(program.kind) + matrix_entries // _MATRIX_ENTRIES_PER_OPERATION

    def suits(self, weights: Floats) -> bool:
        """Return whether the plan is right for other weights."""
        return not weights[self._zeros].any()

    @cached_property
    def upward(self) -> Routine:
        """The routine for the upward pass alone. `two_way` instead keeps every value, for a pass back down."""
        program = with_reused_slots(self.two_way.program)
        return Routine(program, int(program.slot.max()) + 1 + self._most_columns, self.two_way.scratch_slots)
