"""Leaves, folded by family. Cells are float64, as variables by rows."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sumprod.leaves import Distribution, Ramp, Spline
from sumprod.nn.folded.layers import MISSING, Choose, Units, Weighted
from sumprod.nn.folded.operand import Operand
from sumprod.nn.folded.splines import spline_log_density


@dataclass(frozen=True, eq=False)
class Indicators(Units):
    """Indicators of any states of any variables."""

    variables: Tensor  # by unit
    states: Tensor  # by unit

    def logs(self, cells: Tensor) -> Tensor:
        """Return the log-value of each unit in each row: 0 if the cell has its state or is missing, or else -inf."""
        # A distance of 0 or NaN becomes NaN and then 0. This is several times as fast as comparing and choosing.
        distances = cells.detach().float().index_select(0, self.variables).sub_(self.states[:, None]).abs_()
        return distances.mul_(-torch.inf).nan_to_num_(0.0, neginf=-torch.inf)


@dataclass(frozen=True, eq=False)
class Densities(Units):
    """The leaves of one parametric family, whose tensor is its parameters by distinct leaves by rows of data."""

    family: Distribution
    variables: Tensor  # by node
    leaves: Tensor  # by node and unit: which of the family's distinct leaves it is
    family_number: int  # the place of the family's tensor in `Parameters.leaves`

    def logs(self, cells: Tensor, parameters: Tensor) -> Tensor:
        """Return the log-density of each unit in each row, and 0 where its cell is missing."""
        x = cells[self.variables, None]
        is_missing = x.isnan()
        x = x.masked_fill(is_missing, 1.0)  # masking only the result would let NaN into the gradients
        by_unit = parameters[:, self.leaves]
        if isinstance(self.family, Spline):
            logs = spline_log_density(self.family, x, by_unit)
        else:
            logs = self.family.log_density(Operand(x), Operand(by_unit)).tensor  # type: ignore[arg-type, attr-defined]
        return logs.masked_fill(is_missing, 0.0).flatten(0, 1)

    def peaks(self, parameters: Tensor) -> Tensor:
        """Return the log-density of each unit at its mode."""
        by_unit = parameters[:, self.leaves.flatten()].numpy(force=True)
        flat = by_unit.reshape(len(by_unit), -1)
        peaks = self.family.log_density(self.family.mode(flat), flat)
        return parameters.new_tensor(peaks.reshape(by_unit.shape[1:]))


@dataclass(frozen=True, eq=False)
class Pieces(Units):
    """Fixed densities on intervals: the bins that a histogram node's units share, or one bin for each uniform unit."""

    family: Ramp
    variables: Tensor  # by node
    bins: Tensor  # the low end, high end, slope, mode and log-density at the mode, each as nodes by bins

    @property
    def peaks(self) -> Tensor:
        """The highest log-density within each bin, as nodes by bins."""
        return self.bins[4]

    def locate(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Return each node's bin in each row, and for each unit the log-density within that bin."""
        x = cells[self.variables]
        is_missing = x.isnan()
        x = x.masked_fill(is_missing, 0.0)
        lows = self.bins[0]
        bin_numbers = (torch.searchsorted(lows, x.detach().contiguous(), right=True) - 1).clamp_(min=0)
        low, high, slope, mode, peak = self.bins.gather(2, bin_numbers.expand(len(self.bins), -1, -1))
        is_inside = (low <= x) & (x <= high)
        if self.family.whole:
            is_inside &= x == x.floor()
        logs = torch.where(is_inside, peak + slope * (x - mode), -torch.inf).masked_fill(is_missing, 0.0)
        units_per_node = (self.units.stop - self.units.start) // len(x)
        return bin_numbers.masked_fill(is_missing, MISSING), logs.repeat_interleave(units_per_node, 0)

    def fill(self, nodes: Tensor, bin_numbers: Tensor, rng: np.random.Generator | None) -> Tensor:
        """Return a draw from each of some bins, or without a generator its mode."""
        return draw_or_mode(self.family, self.bins[:3, nodes, bin_numbers], rng)


@dataclass(frozen=True, eq=False)
class Tables(Weighted):
    """Nodes of one shape whose units each look up one entry of their weights: categoricals, histograms or constants."""

    variables: Tensor  # by node
    states: Tensor  # by node: the row of `Inputs.states` that it reads
    pieces: int | None  # which Pieces, if any, give the densities within the bins of these units

    def logs(self, states: Tensor, weights: Tensor) -> Tensor:
        """Return the log-value of each unit in each row, and 0 where its cell is missing."""
        log_tables = self.weights_in(weights)
        entries, is_missing = self._entries(states)
        if weights.shape[1] > 1:
            logs = log_tables.gather(2, entries[:, :, None])[:, :, 0]
        else:
            logs = log_tables[..., 0].gather(2, entries)
        if _may_be_set(is_missing):
            logs.masked_fill_(is_missing, 0.0)
        return logs.flatten(0, 1)

    def down(self, flows: Tensor, states: Tensor, weights: Tensor, counts: Tensor) -> None:
        """Add the flows of the units to the counts of their entries. A missing cell spreads over its whole table."""
        log_tables = self.weights_in(weights)
        entries, is_missing = self._entries(states)
        flows = flows.unflatten(0, self.rows.shape)
        if _may_be_set(is_missing):
            nodes, units, _, sets = log_tables.shape
            missing_flows = (flows * is_missing)[:, :, None].sum_to_size(nodes, units, 1, sets)
            entry_flows = log_tables.exp() * missing_flows
            flows = flows.masked_fill(is_missing, 0.0)
        else:
            entry_flows = torch.zeros_like(log_tables)
        if weights.shape[1] > 1:
            entry_flows.scatter_add_(2, entries[:, :, None], flows[:, :, None])
        else:
            entry_flows[..., 0].scatter_add_(2, entries, flows)
        self.count(counts, entry_flows)

    def mixtures(self, nodes: Tensor, flows: Tensor, weights: Tensor) -> Tensor:
        """Return Σ_u flow_u · p_u(state) for some nodes, as nodes by states by rows."""
        tables = self.weights_in(weights)[nodes].exp()
        flows = flows.unflatten(0, self.rows.shape)[nodes]
        if weights.shape[1] > 1:
            return (tables * flows[:, :, None]).sum(1)
        return tables[..., 0].mT @ flows

    def pick(self, units: Tensor, rows: Tensor, logs: Tensor, choose: Choose) -> Tensor:
        """Return an entry for each of some pairs of a unit and a row, given log-values shaped like `weights_in`."""
        sets = rows % logs.shape[-1]  # all 0 if the rows share their weights
        return choose(logs.flatten(0, 1)[units, :, sets, None])[:, 0]

    def _entries(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the entry that each unit of each node reads in each row, and where a cell is missing instead."""
        observed = states[self.states, None].long()
        return observed.clamp(min=0).expand(*self.rows.shape, -1), observed == MISSING


def draw_or_mode(family: Distribution, parameters: Tensor, rng: np.random.Generator | None) -> Tensor:
    """Return a draw from each of some leaves, or without a generator its mode."""
    values = parameters.numpy(force=True)
    return parameters.new_tensor(family.mode(values) if rng is None else family.draw(values, rng))


def _may_be_set(flags: Tensor) -> bool:
    return not flags.is_cpu or bool(flags.any())  # asking a GPU would wait for it
