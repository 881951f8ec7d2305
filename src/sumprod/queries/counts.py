"""Expected counts: how much of the data passes through each weight and each leaf."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, ranges
from sumprod.data.evidence import Evidence
from sumprod.leaves import Learnable
from sumprod.queries.evaluator import Evaluator
from sumprod.queries.layout import Channel


class Counts(NamedTuple):
    """Sums over weighted rows. Those of separate rows add up, field by field."""

    weights: Floats  # by parameter: the flow through a sum weight, table entry or constant, which is ∂ln p/∂ln w
    leaves: list[Floats]  # by learnable channel: its observed flow and then each statistic's total, by atom


def learnable_channels(evaluator: Evaluator) -> list[Channel]:
    """Return the channels whose atoms have parameters to learn."""
    return [channel for channel in evaluator.layout.channels if isinstance(channel.family, Learnable)]


def expected_counts(evaluator: Evaluator, cells: Floats, row_weights: Floats) -> tuple[Floats, Counts]:
    """Return the log-probability of each row, and the counts of all. An impossible row adds nothing to them."""
    machine, channels = evaluator.machine(look_up=True), learnable_channels(evaluator)
    atoms = ranges([channel.atoms.start for channel in channels], [len(channel.atoms) for channel in channels])
    logs = np.empty(cells.shape[1])

    def chunk(start: int, stop: int) -> list[Floats]:
        inputs, log_scale = evaluator.prepare(Evidence(cells[:, start:stop], {}))
        totals, first = [np.zeros(len(evaluator.weights))], 0
        flows = machine.flows(inputs, atoms, row_weights[start:stop], totals[0])
        logs[start:stop] = flows.logs + log_scale - evaluator.log_partition
        for channel in channels:
            own, first = flows.atoms[first : first + len(channel.atoms)], first + len(channel.atoms)
            totals.append(_leaf_totals(evaluator, channel, own, cells[channel.variable, start:stop]))
        return totals

    parts = evaluator.in_chunks(cells.shape[1], chunk, machine, 3 * len(atoms))
    totals = next(parts, None) or chunk(0, 0)
    for part in parts:
        for total, addition in zip(totals, part, strict=True):
            total += addition
    return logs, Counts(totals[0][: len(evaluator.parameters)], totals[1:])


def _leaf_totals(evaluator: Evaluator, channel: Channel, flows: Floats, x: Floats) -> Floats:
    assert isinstance(channel.family, Learnable)
    observed = ~np.isnan(x)
    flows = flows[:, observed]
    statistics = channel.family.statistics(x[observed], evaluator.parameters[channel.parameter_index][:, :, None])
    return np.array([flows.sum(axis=1), *((flows * statistic).sum(axis=1) for statistic in statistics)])
