"""Expected counts: how much of the data passes through each weight and each leaf."""

import math
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, ranges
from sumprod.data.evidence import Evidence
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.layout import Channel
from sumprod.engine.program.steps import WEIGHTS_TAIL
from sumprod.errors import InputError
from sumprod.leaves import Learnable
from sumprod.parallel import core_count, in_order

_FLOAT32_ROWS = 1 << 16  # that float32 sums hold without losing digits that matter


class Counts(NamedTuple):
    """Sums over weighted rows. Those of separate rows add up, field by field."""

    weights: Floats  # by parameter: the flow through a sum weight, table entry or constant, which is ∂ln p/∂ln w
    leaves: list[Floats]  # by learnable channel: its observed flow and then each statistic's total, by atom


def learnable_channels(evaluator: Evaluator) -> list[Channel]:
    """Return the channels whose atoms have parameters to learn."""
    return [channel for channel in evaluator.layout.channels if isinstance(channel.family, Learnable)]


class Counter:
    """Running counts. Chunks of rows take turns among a few *stripes*, so that no two threads add to one array."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.channels = learnable_channels(evaluator)
        self._atoms = ranges([c.atoms.start for c in self.channels], [len(c.atoms) for c in self.channels])
        dtype = evaluator.machine(look_up=True).weights.fast.dtype
        self.stripes = np.zeros((core_count(), len(evaluator.weights)), dtype)  # pages that stay unused cost no memory
        self.used = 1  # stripes
        self.leaves: list[Floats] = []
        self.carried = np.zeros(0)  # in float64, once there are too many rows for float32 stripes
        self._rows = 0

    def add(self, evaluator: Evaluator, cells: np.ndarray, row_weights: Floats) -> Floats:
        """Count some rows, and return the log-probability of each. An impossible row adds nothing."""
        machine, logs = evaluator.machine(look_up=True), np.empty(cells.shape[1])
        if machine.bits == 32 and not 1e-12 < (heaviest := row_weights.max(initial=0.0) or 1.0) < 1e12:
            raise InputError(f"Row weights near {heaviest:.0e} do not suit a float32 circuit; scale them toward 1.")
        starts = evaluator.chunks(len(logs), machine, 3 * len(self._atoms), aim=core_count(), passes=4)

        def chunk(start: int) -> list[Floats]:
            rows = slice(start, start + starts.step)
            own = np.ascontiguousarray(cells[:, rows], float)
            inputs, log_scale = evaluator.prepare(Evidence(own, {}))
            flows = machine.flows(
                inputs, self._atoms, row_weights[rows], self.stripes[start // starts.step % core_count()]
            )
            logs[rows] = flows.logs + log_scale - evaluator.log_partition
            parts = np.split(flows.atoms, np.cumsum([len(channel.atoms) for channel in self.channels]))
            return [
                _leaf_totals(evaluator, c, part, own[c.variable]) for c, part in zip(self.channels, parts, strict=False)
            ]

        self.used = max(self.used, min(len(starts), core_count()))
        per_group = -(-_FLOAT32_ROWS // (starts.step * core_count())) * core_count()
        for first in range(0, max(len(starts), 1), per_group):
            if self._rows >= _FLOAT32_ROWS and self.stripes.dtype == np.float32:
                self.carried, self._rows = self.counts().weights, 0
                self.stripes[: self.used] = 0
            group = starts[first : first + per_group]
            for totals in in_order(chunk, group or [0], window=core_count()):
                self.leaves = [a + b for a, b in zip(self.leaves, totals, strict=True)] if self.leaves else totals
            self._rows += len(group) * starts.step
        return logs

    def counts(self) -> Counts:
        """Return the counts so far."""
        weights = self.stripes[: self.used, : -len(WEIGHTS_TAIL)].sum(axis=0, dtype=float)
        return Counts(weights + self.carried if len(self.carried) else weights, self.leaves)

    def restart(self) -> None:
        """Forget all but the stripes, which whoever read them has cleared."""
        self.leaves, self.carried, self._rows = [], np.zeros(0), 0


def expected_counts(evaluator: Evaluator, cells: Floats, row_weights: Floats) -> tuple[Floats, Counts]:
    """Return the log-probability of each row, and the counts of all. An impossible row adds nothing to them."""
    counter = Counter(evaluator)
    return counter.add(evaluator, cells, row_weights), counter.counts()


def merged_counts(evaluator: Evaluator, cells: Floats, row_weights: Floats) -> tuple[Floats, Counts]:
    """Return what `expected_counts` does, faster for many rows of a few variables whose leaves are tables.

    Rows with the same states and bins have the same flows, so they are counted as one. They also go in order, since a
    tile whose rows agree on a variable adds to each of its tables only once.
    """
    layout = evaluator.layout
    sizes = np.diff(layout.atom_start) + 2  # a cell may also be missing, or outside all bins
    if math.prod(sizes.tolist()) >= 2**63 or not all(map(layout.reads_states, range(len(sizes)))):
        return expected_counts(evaluator, cells, row_weights)
    inputs, within_bins = evaluator.prepare(Evidence(cells, {}))
    keys = np.zeros(len(row_weights), np.int64)
    for position in np.argsort(-sizes, kind="stable"):
        keys = keys * sizes[position] + np.nan_to_num(inputs.features[position] + 2).astype(np.int64)
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    weights = np.bincount(places, row_weights).astype(float)  # of no rows, it would be integers
    logs, counts = expected_counts(evaluator, cells[:, firsts], weights)
    within_bins = np.broadcast_to(within_bins, len(keys))
    return (logs - within_bins[firsts])[places] + within_bins, counts


def _leaf_totals(evaluator: Evaluator, channel: Channel, flows: Floats, x: Floats) -> Floats:
    assert isinstance(channel.family, Learnable)
    observed = ~np.isnan(x)
    flows = flows[:, observed]
    statistics = channel.family.statistics(x[observed], evaluator.parameters[channel.parameter_index][:, :, None])
    return np.array([flows.sum(axis=1), *((flows * statistic).sum(axis=1) for statistic in statistics)])
