"""Running the passes on one chunk of rows, in the fastest number system that is exact for each row.

Plain float64 is tried first. What it loses to underflow at any one place is below 1e-307, and reaches the root
multiplied by at most `exp(log_gain)`. A root that is 1e27 times larger than that is therefore exact. Any other row is
redone with wide numbers, which cannot underflow.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.engine import kernels
from sumprod.engine.buffers import buffer, tile_rows
from sumprod.engine.inputs import Inputs
from sumprod.engine.lanes import slot_dtype
from sumprod.engine.lowering import Wiring, lower
from sumprod.engine.program import Program, with_reused_slots
from sumprod.graph.graph import Graph

_LOG_SAFE_ROOT = math.log(1e-280)
_NO_COUNTS = np.empty(0)


class Plan:
    """The programs of a graph. Circuits that differ only in their parameters share it, if they keep its zeros."""

    def __init__(self, graph: Graph, wiring: Wiring, weights: Floats, look_up: bool) -> None:
        self.program = lower(graph, wiring, weights, look_up)
        self.zeros = np.flatnonzero(weights == 0)
        self.cost = len(self.program.operand) + len(self.program.kind)  # of one row, in operations

    def suits(self, weights: Floats) -> bool:
        """Return whether the plan is right for other weights."""
        return not weights[self.zeros].any()

    @cached_property
    def upward(self) -> tuple[Program, int]:
        """The program for the upward pass alone, and the number of its slots."""
        program = with_reused_slots(self.program)
        return program, int(program.slot.max()) + 1


class Flows(NamedTuple):
    """The result of the downward flow pass."""

    logs: Floats  # of the root, by row
    atoms: Floats  # the flow into each wanted atom, by row


# Takes the arguments that all kernels share, the rows they are for, and the tile size; returns results by row.
_Pass = Callable[[tuple, slice | Integers, int], list[np.ndarray]]


class Machine:
    """A plan with weights. `log_gain` bounds the log of the derivative of the root by any value, for any evidence."""

    def __init__(self, plan: Plan, weights: Floats, log_gain: float) -> None:
        self.plan, self.weights, self.log_floor = plan, weights, _LOG_SAFE_ROOT + log_gain

    def up(self, inputs: Inputs) -> Floats:
        """Return the log of the root for each row."""
        return self._run(_up, *self.plan.upward, inputs)[0]

    def flows(
        self, inputs: Inputs, atoms: Integers, row_weights: Floats | None = None, counts: Floats = _NO_COUNTS
    ) -> Flows:
        """Return the flows into some atoms, and add the flow through each weight to `counts`.

        The flow into an atom is its posterior probability times the row's weight. An impossible row has no flow. A plan
        with lookups gives none to the atoms of their tables.
        """
        program = self.plan.program
        atom_rows = np.full(len(program.atom_channel), -1, np.int32)
        atom_rows[atoms] = np.arange(len(atoms))
        all_weights = np.ones(inputs.features.shape[1]) if row_weights is None else row_weights

        def run(shared: tuple, rows: slice | Integers, lanes: int) -> list[np.ndarray]:
            flows = buffer("flows", slot_dtype(64, lanes, False), len(program.kind))
            weights = _padded(all_weights[rows], lanes, 0.0).copy()
            atom_flows = np.zeros((len(atoms), len(weights)))
            kernels.flows_down(*shared, flows, weights, atom_rows, atom_flows, counts)
            return [atom_flows]

        return Flows(*self._run(run, program, len(program.kind), inputs))

    def select(self, inputs: Inputs, seeds: Integers, channel_variable: Integers) -> tuple[Floats, Integers]:
        """Return the log of the root by row, and the drawn atoms as variables by draws by rows; -1 where impossible."""
        program = self.plan.program
        variables = int(channel_variable.max(initial=-1)) + 1

        def run(shared: tuple, rows: slice | Integers, lanes: int) -> list[np.ndarray]:
            own_seeds = _padded(seeds[:, rows], lanes, 0)
            chosen = np.full((variables, *own_seeds.shape), -1, np.int32)
            kernels.select_down(*shared, own_seeds, channel_variable, np.empty(variables + 1, np.int64), chosen)
            return [chosen]

        logs, chosen = self._run(run, program, len(program.kind), inputs)
        return logs, chosen

    def _run(self, run: _Pass, program: Program, slots: int, inputs: Inputs) -> list[np.ndarray]:
        def attempt(rows: slice | Integers, wide: bool) -> list[np.ndarray]:
            features = inputs.features[:, rows]
            count = features.shape[1]
            lanes = tile_rows(count, slots, 16 if wide else 8)
            features = _padded(features, lanes, np.nan)
            logs = np.full(features.shape[1], np.nan)
            values = buffer("values", slot_dtype(64, lanes, wide), slots)
            shared = program, self.weights, Inputs(features, *inputs[1:]), values, self.log_floor, logs
            return [result[..., :count] for result in (logs, *run(shared, rows, lanes))]

        results = attempt(slice(None), wide=False)
        if len(doubtful := np.isnan(results[0]).nonzero()[0]):
            for result, exact in zip(results, attempt(doubtful, wide=True), strict=True):
                result[..., doubtful] = exact
        return results


def _up(shared: tuple, rows: slice | Integers, lanes: int) -> list[np.ndarray]:
    kernels.up(*shared)
    return []


def _padded(array: np.ndarray, lanes: int, filler: float) -> np.ndarray:
    """Return a contiguous array whose last axis is filled up to whole tiles."""
    count = array.shape[-1]
    if count % lanes == 0:
        return np.ascontiguousarray(array)
    padded = np.full((*array.shape[:-1], count + -count % lanes), filler, array.dtype)
    padded[..., :count] = array
    return padded


def measure(plan: Plan, weights: Floats, no_evidence: Inputs) -> tuple[float, float]:
    """Return the log of the total mass, and a `log_gain` that holds while no atom is above 1.

    No flow exceeds 1, so the derivative of the root by a value is at most their ratio; evidence only lowers it.
    """
    values = buffer("values", slot_dtype(64, 1, True), len(plan.program.kind))
    logs = np.empty(1)
    kernels.up(plan.program, weights, no_evidence, values, 0.0, logs)
    return float(logs[0]), float(logs[0]) - kernels.least_log_product(plan.program, values)
