"""Running the passes on one chunk of rows, in the fastest number system that is exact for each row.

Plain float64 is tried first. What it loses to underflow at any one place is below 1e-307, and reaches the root
multiplied by at most `exp(log_gain)`. A root that is 1e27 times larger than that is therefore exact. Any other row is
redone with wide numbers, which cannot underflow. Float32 is always wide.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.engine.buffers import buffer
from sumprod.engine.inputs import Inputs
from sumprod.engine.program.plan import Plan, Routine
from sumprod.engine.simd import passes
from sumprod.engine.simd.lanes import slot_dtype
from sumprod.engine.simd.tallies import Pools, Tallies, destinations
from sumprod.engine.simd.target import SLOT_BYTES
from sumprod.engine.simd.terms import Weights

_LOG_SAFE_ROOT = math.log(1e-280)
_TILE_BYTES = 1 << 31
_MANY_DRAWS = 8  # for each row, from which it pays to keep the running totals of sums
_MATRIX_FLOORS = {32: 2.0**-80, 64: 2.0**-900}


class Flows(NamedTuple):
    """The result of the downward flow pass."""

    logs: Floats  # of the root, by row
    atoms: Floats  # the flow into each wanted atom, or each pool of them, by row


# Takes the arguments that all kernels share, the rows they are for, and the tile size; returns results by row.
_Pass = Callable[[tuple, slice | Integers, int], list[np.ndarray]]


def bind(exact: Floats, fast: np.ndarray, largest: float, log_gain: float) -> Weights:
    """Return the weights for passes. `log_gain` bounds the log of the derivative of the root by any value."""
    # A matrix with huge entries could overflow, or magnify what alignment dropped; then every output is redone.
    matrix_floor = _MATRIX_FLOORS[fast.itemsize * 8] if largest <= 2.0**64 else math.inf
    return Weights(exact, fast, _LOG_SAFE_ROOT + log_gain, np.zeros(0, bool), matrix_floor)


class Machine:
    """A plan with weights."""

    def __init__(self, plan: Plan, weights: Weights) -> None:
        self.plan, self.weights, self.bits = plan, weights, weights.fast.itemsize * 8

    def up(self, inputs: Inputs) -> Floats:
        """Return the log of the root for each row."""
        return self._run(_up, self.plan.upward, inputs)[0]

    def flows(
        self,
        inputs: Inputs,
        atoms: Integers,
        row_weights: Floats | None = None,
        counts: np.ndarray | None = None,
        pools: Pools | None = None,
    ) -> Flows:
        """Return the flows into some atoms, and add the flow through each weight to `counts`, of the same type.

        The flow into an atom is its posterior probability times the row's weight. An impossible row has no flow.
        """
        program = self.plan.two_way.program
        counts = np.empty(0, self.weights.fast.dtype) if counts is None else counts
        wanted, size = destinations(program, atoms, pools), len(atoms) if pools is None else len(pools.sizes)
        all_weights = np.ones(inputs.features.shape[1]) if row_weights is None else row_weights

        def run(shared: tuple, rows: slice | Integers, lanes: int) -> list[np.ndarray]:
            flows = buffer("flows", slot_dtype(self.bits, lanes, False), len(program.kind) + 1)
            weights = _padded(all_weights[rows], lanes, 0.0).copy()
            totals = np.zeros((size, len(weights)))
            passes.flows_down(*shared, flows, weights, Tallies(counts, *wanted, totals))
            return [totals]

        return Flows(*self._run(run, self.plan.two_way, inputs))

    def select(self, inputs: Inputs, seeds: Integers | None, channel_variable: Integers) -> tuple[Floats, Integers]:
        """Return the log of the root by row, and the drawn atoms as variables by draws by rows; -1 where impossible.

        Without seeds, there is one draw, which follows the greatest term of each sum.
        """
        is_greedy = seeds is None
        seeds = np.zeros((1, inputs.features.shape[1]), np.uint64) if seeds is None else seeds
        variables, terms = int(channel_variable.max(initial=-1)) + 1, len(self.plan.two_way.program.term_weight)

        def run(shared: tuple, rows: slice | Integers, lanes: int) -> list[np.ndarray]:
            own_seeds = _padded(seeds[:, rows], lanes, 0)
            chosen = np.full((variables, *own_seeds.shape), -1, np.int32)
            stack, running = np.empty(variables + 1, np.int64), np.empty(terms if len(seeds) >= _MANY_DRAWS else 0)
            passes.select_down(*shared, own_seeds, is_greedy, channel_variable, stack, running, chosen)
            return [chosen]

        logs, chosen = self._run(run, self.plan.two_way, inputs)
        return logs, chosen

    def measure(self, no_evidence: Inputs) -> tuple[float, float]:
        """Return the log of the total mass, and a `log_gain` that holds while no atom is above 1.

        No flow exceeds 1, so the derivative of the root by a value is at most their ratio; evidence only lowers it.
        """
        program, _, _, values, _, logs = shared = self.arguments(self.plan.two_way, no_evidence, 1, wide=True)
        passes.up(*shared)
        return float(logs[0]), float(logs[0]) - passes.least_log_product(program, values)

    def arguments(self, routine: Routine, inputs: Inputs, lanes: int, wide: bool) -> tuple[Any, ...]:
        """Return the arguments that all kernels share, with buffers of this thread, for whole tiles of rows."""
        values = buffer("values", slot_dtype(self.bits, lanes, wide), routine.slots)
        scratch = None
        if routine.scratch_slots:
            scratch = buffer("scratch", slot_dtype(self.bits, lanes, False), routine.scratch_slots)
        return routine.program, self.weights, inputs, values, scratch, np.full(inputs.features.shape[1], np.nan)

    def _run(self, run: _Pass, routine: Routine, inputs: Inputs) -> list[np.ndarray]:
        def attempt(rows: slice | Integers, wide: bool) -> list[np.ndarray]:
            features = inputs.features[:, rows]
            count = features.shape[1]
            lanes = tile_rows(count, routine.slots, self.bits // 8 * (1 + wide))
            shared = self.arguments(routine, Inputs(_padded(features, lanes, np.nan), *inputs[1:]), lanes, wide)
            return [result[..., :count] for result in (shared[-1], *run(shared, rows, lanes))]

        results = attempt(slice(None), wide=self.bits == 32)
        if len(doubtful := np.isnan(results[0]).nonzero()[0]):
            for result, exact in zip(results, attempt(doubtful, wide=True), strict=True):
                result[..., doubtful] = exact
        return results


def tile_rows(rows: int, slots: int, bytes_per_number: int) -> int:
    """Return how many rows to compute at once. Few different answers mean few kernels to compile."""
    if rows < 4:
        return 1
    for lanes in (SLOT_BYTES // bytes_per_number, 8):
        if slots * lanes * bytes_per_number <= _TILE_BYTES:
            return lanes
    return 1


def _up(shared: tuple, rows: slice | Integers, lanes: int) -> list[np.ndarray]:
    passes.up(*shared)
    return []


def _padded(array: np.ndarray, lanes: int, filler: float) -> np.ndarray:
    """Return a contiguous array whose last axis is filled up to whole tiles."""
    count = array.shape[-1]
    if count % lanes == 0:
        return np.ascontiguousarray(array)
    padded = np.full((*array.shape[:-1], count + -count % lanes), filler, array.dtype)
    padded[..., :count] = array
    return padded
