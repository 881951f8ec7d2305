"""Choosing, row by row, between elimination and the plan, by estimates of their times.

The choice depends on the circuit and the rows alone, never on what was asked before.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.engine.buffers import FULL_TILE
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.machine import FEWEST_TILED_ROWS
from sumprod.parallel import in_order

# All these numbers were chosen by hand. Times are rough nanoseconds, and only their ratios matter.
_PER_ENTRY = 3.0  # of elimination
_PER_VARIABLE = 300.0
_PER_PARAMETER = 0.7
_PER_OPERATION = 2.2  # of the plan
_PER_OPERATION_IN_TILE = 0.9
_PLANNING_PER_EDGE = 2.0
_OPERATIONS_PER_EDGE = 0.8  # of a plan that is not made yet
_PER_CHUNK = 1e9

_QUICK_TO_PLAN = 5e6  # edges of a graph
_SLOW_TO_PLAN = 5e7
_PROBE_ROWS = 32
_LEAST_CHUNKS = 8


class Eliminated(NamedTuple):
    """What elimination gives for some rows."""

    logs: Floats  # of the root; NaN where it declined
    entries: Floats  # that each row needs
    counts: Floats | float = 0.0  # over all the rows, if they were asked for


def eliminate_where_faster(
    evaluator: Evaluator, count: int, eliminate_rows: Callable[[Integers, float], Eliminated]
) -> Eliminated:
    """Call `eliminate_rows(rows, budget)` for those of `count` rows where it beats the plan, and join the results."""
    logs = np.full(count, np.nan)
    entries = np.full(count, np.inf)
    counts: Floats | float = 0.0
    if not count:
        return Eliminated(logs, entries)

    def attempt(rows: Integers, budget: float, time_per_row: float) -> None:
        nonlocal counts
        size = int(max(min(len(rows) / _LEAST_CHUNKS, _PER_CHUNK / time_per_row), 1))
        chunks = [rows[start : start + size] for start in range(0, len(rows), size)]
        for chunk, part in zip(chunks, in_order(lambda chunk: eliminate_rows(chunk, budget), chunks), strict=True):
            logs[chunk] = part.logs
            entries[chunk] = part.entries
            counts = counts + part.counts

    plan_time_per_row = _plan_time(evaluator, count, count) / count
    setup_time = _PER_VARIABLE * len(evaluator.schema) + _PER_PARAMETER * len(evaluator.parameters)
    budget = (plan_time_per_row - setup_time) / _PER_ENTRY
    if budget > 0:
        # Finding that a row is too large takes time too, so a sample decides whether to try them all.
        is_probed = np.arange(count) % math.ceil(count / _PROBE_ROWS) == 0
        attempt(np.flatnonzero(is_probed), budget, plan_time_per_row)
        if not np.isnan(logs[is_probed]).all():
            attempt(np.flatnonzero(~is_probed), budget, plan_time_per_row)

    rest = np.flatnonzero(np.isnan(logs))
    if len(rest):
        elimination_time = _PER_ENTRY * entries[rest].sum() + setup_time * len(rest)
        if elimination_time < _plan_time(evaluator, count, len(rest)):  # as when too few are left to fill a tile
            attempt(rest, np.inf, _PER_ENTRY * entries[rest].max() + setup_time)
    return Eliminated(logs, entries, counts)


def _plan_time(evaluator: Evaluator, asked: int, rows: int) -> float:
    """Estimate the plan's time for some of the rows that were asked, without making a plan that may not repay it."""
    size = evaluator.graph.size
    largest_worth_planning = _QUICK_TO_PLAN if asked < FULL_TILE else _SLOW_TO_PLAN
    if size <= largest_worth_planning:
        operations = float(evaluator.machine(look_up=False).plan.cost)
    else:
        operations = _OPERATIONS_PER_EDGE * size * evaluator.nonzero_share
    if rows < FEWEST_TILED_ROWS:
        time_per_operation = _PER_OPERATION * rows
    else:
        time_per_operation = _PER_OPERATION_IN_TILE * (math.ceil(rows / FULL_TILE) * FULL_TILE)
    planning_time = _PLANNING_PER_EDGE * size if size > _SLOW_TO_PLAN else 0.0
    return operations * time_per_operation + planning_time
