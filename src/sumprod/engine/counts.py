"""Expected counts, the E-step of EM: how much of the data flows through each weight and each leaf."""

import math
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, ranges, starts_of
from sumprod.data.evidence import Evidence
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.layout import Channel
from sumprod.engine.program.steps import WEIGHTS_TAIL
from sumprod.errors import InputError
from sumprod.leaves import Learnable
from sumprod.parallel import core_count, in_order

_FLOAT32_ROWS = 1 << 16  # that float32 sums hold without losing digits that matter
_FLOAT32_WEIGHT_RANGE = 1e12  # the heaviest row must be within this factor of 1
# What counting costs, for the size of a chunk; chosen by hand.
_UPWARD_PASSES_PER_ROW = 4
_NUMBERS_PER_ATOM = 3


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
        sizes = [len(channel.atoms) for channel in self.channels]
        self._atoms = ranges([channel.atoms.start for channel in self.channels], sizes)
        self._atom_starts = starts_of(sizes)
        dtype = evaluator.machine(look_up=True).weights.fast.dtype
        self.stripes = np.zeros((core_count(), len(evaluator.weights)), dtype)  # unused pages cost no memory
        self.used = 1  # how many stripes
        self.leaves: list[Floats] = []
        self.carried = np.zeros(0)  # in float64, once there are too many rows for float32 stripes
        self._rows_in_stripes = 0

    def add(self, evaluator: Evaluator, cells: np.ndarray, row_weights: Floats) -> Floats:
        """Count some rows, and return the log-probability of each. An impossible row adds nothing."""
        machine = evaluator.machine(look_up=True)
        if machine.bits == 32:
            _require_moderate(row_weights)
        logs = np.empty(cells.shape[1])
        stripe_count = len(self.stripes)
        starts = evaluator.chunks(
            len(logs), machine, _NUMBERS_PER_ATOM * len(self._atoms), aim=stripe_count, passes=_UPWARD_PASSES_PER_ROW
        )

        def count_chunk(start: int) -> list[Floats]:
            rows = slice(start, start + starts.step)
            chunk_cells = np.ascontiguousarray(cells[:, rows], float)
            inputs, log_scale = evaluator.prepare(Evidence(chunk_cells, {}))
            stripe = self.stripes[start // starts.step % stripe_count]
            flows = machine.flows(inputs, self._atoms, row_weights[rows], stripe)
            logs[rows] = flows.logs + log_scale - evaluator.log_partition
            by_channel = zip(self.channels, np.split(flows.atoms, self._atom_starts[1:]), strict=False)
            return [
                _leaf_totals(evaluator, channel, part, chunk_cells[channel.variable]) for channel, part in by_channel
            ]

        self.used = max(self.used, min(len(starts), stripe_count))
        chunks_per_group = math.ceil(_FLOAT32_ROWS / (starts.step * stripe_count)) * stripe_count
        for first in range(0, max(len(starts), 1), chunks_per_group):
            self._carry_if_full()
            group = starts[first : first + chunks_per_group]
            for totals in in_order(count_chunk, group or [0], window=stripe_count):  # no rows still give zero totals
                self.leaves = list(map(np.add, self.leaves, totals)) if self.leaves else totals
            self._rows_in_stripes += len(group) * starts.step
        return logs

    def counts(self) -> Counts:
        """Return the counts so far."""
        weights = self.stripes[: self.used, : -len(WEIGHTS_TAIL)].sum(axis=0, dtype=float)
        return Counts(weights + self.carried if len(self.carried) else weights, self.leaves)

    def restart(self) -> None:
        """Forget all but the stripes, which whoever read them has cleared."""
        self.leaves = []
        self.carried = np.zeros(0)
        self._rows_in_stripes = 0

    def _carry_if_full(self) -> None:
        if self._rows_in_stripes >= _FLOAT32_ROWS and self.stripes.dtype == np.float32:
            self.carried = self.counts().weights
            self.stripes[: self.used] = 0
            self._rows_in_stripes = 0


def expected_counts(evaluator: Evaluator, cells: Floats, row_weights: Floats) -> tuple[Floats, Counts]:
    """Return the log-probability of each row, and the counts of all. An impossible row adds nothing to them."""
    counter = Counter(evaluator)
    logs = counter.add(evaluator, cells, row_weights)
    return logs, counter.counts()


def merged_counts(evaluator: Evaluator, cells: Floats, row_weights: Floats) -> tuple[Floats, Counts]:
    """Return what `expected_counts` does, faster for many rows of a few variables whose leaves are tables.

    Rows with the same states and bins have the same flows, so they are counted as one. They also go in order, since a
    tile whose rows agree on a variable adds to each of its tables only once.
    """
    layout = evaluator.layout
    outcome_counts = np.diff(layout.atom_start) + 2  # a cell may also be missing, or outside all bins
    fits_in_key = math.prod(outcome_counts.tolist()) < 2**63
    if not (fits_in_key and all(map(layout.reads_states, range(len(outcome_counts))))):
        return expected_counts(evaluator, cells, row_weights)
    inputs, log_scale = evaluator.prepare(Evidence(cells, {}))
    keys = np.zeros(len(row_weights), np.int64)
    for position in np.argsort(-outcome_counts, kind="stable"):
        outcomes = np.nan_to_num(inputs.features[position] + 2).astype(np.int64)
        keys = keys * outcome_counts[position] + outcomes
    _, distinct, places = np.unique(keys, return_index=True, return_inverse=True)
    merged_weights = np.bincount(places, row_weights).astype(float)  # of no rows, it would be integers
    logs, counts = expected_counts(evaluator, cells[:, distinct], merged_weights)
    within_bins = np.broadcast_to(log_scale, len(keys))  # the log-densities, in which merged rows still differ
    return (logs - within_bins[distinct])[places] + within_bins, counts


def _require_moderate(row_weights: Floats) -> None:
    heaviest = row_weights.max(initial=0.0) or 1.0
    if not 1 / _FLOAT32_WEIGHT_RANGE < heaviest < _FLOAT32_WEIGHT_RANGE:
        raise InputError(f"Row weights near {heaviest:.0e} do not suit a float32 circuit; scale them toward 1.")


def _leaf_totals(evaluator: Evaluator, channel: Channel, flows: Floats, cells: Floats) -> Floats:
    """Return for each atom its flow in the observed rows, and the flow-weighted total of each sufficient statistic."""
    assert isinstance(channel.family, Learnable)
    is_observed = ~np.isnan(cells)
    flows = flows[:, is_observed]
    parameters = evaluator.parameters[channel.parameter_index]
    statistics = channel.family.statistics(cells[is_observed], parameters[:, :, None])
    return np.array([flows.sum(axis=1), *((flows * statistic).sum(axis=1) for statistic in statistics)])
