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
    states: Tensor

    def logs(self, cells: Tensor) -> Tensor:
        """Return the log-value of each unit in each row."""
        # A distance of 0 or NaN becomes NaN and then 0. This is several times as fast as comparing and choosing.
        distances = cells.detach().float().index_select(0, self.variables).sub_(self.states[:, None]).abs_()
        return distances.mul_(-torch.inf).nan_to_num_(0.0, neginf=-torch.inf)


@dataclass(frozen=True, eq=False)
class Densities(Units):
    """The leaves of one family of distributions. Its parameters are columns by distinct leaves by rows of data."""

    family: Distribution
    variables: Tensor  # by node
    leaves: Tensor  # by node and unit: which of the family's distinct leaves it is
    number: int  # of the family among the parameters

    def logs(self, cells: Tensor, parameters: Tensor) -> Tensor:
        """Return the log-value of each unit in each row."""
        x = cells[self.variables, None]
        missing, own = x.isnan(), parameters[:, self.leaves]
        x = x.masked_fill(missing, 1.0)  # masking only the result would let NaN into the gradients
        if isinstance(self.family, Spline):
            logs = spline_log_density(self.family, x, own)
        else:
            logs = self.family.log_density(Operand(x), Operand(own)).tensor  # type: ignore[arg-type, attr-defined]
        return logs.masked_fill(missing, 0.0).flatten(0, 1)

    def peaks(self, parameters: Tensor) -> Tensor:
        """Return the highest log-density of each unit."""
        own = parameters[:, self.leaves.flatten()].numpy(force=True)
        flat = own.reshape(len(own), -1)
        return parameters.new_tensor(self.family.log_density(self.family.mode(flat), flat).reshape(own.shape[1:]))


@dataclass(frozen=True, eq=False)
class Pieces(Units):
    """Fixed densities on ranges: the bins that the units of each histogram node share, or one for each uniform unit."""

    family: Ramp
    variables: Tensor  # by node
    bins: Tensor  # the low end, high end, slope, mode and highest log-density, each as nodes by bins

    def locate(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Return each node's bin in each row, and for each unit the log-density within that bin."""
        x = cells[self.variables]
        missing = x.isnan()
        x = x.masked_fill(missing, 0.0)
        found = (torch.searchsorted(self.bins[0], x.detach().contiguous(), right=True) - 1).clamp_(min=0)
        low, high, slope, mode, peak = self.bins.gather(2, found.expand(5, -1, -1))
        inside = (low <= x) & (x <= high) & ((x == x.floor()) | (not self.family.whole))
        logs = torch.where(inside, peak + slope * (x - mode), -torch.inf).masked_fill(missing, 0.0)
        width = (self.units.stop - self.units.start) // len(x)
        return found.masked_fill(missing, MISSING), logs.repeat_interleave(width, 0)

    def fill(self, node: Tensor, found: Tensor, rng: np.random.Generator | None) -> Tensor:
        """Return a draw from each of some bins, or without a generator its mode."""
        return drawn(self.family, self.bins[:3, node, found], rng)


@dataclass(frozen=True, eq=False)
class Tables(Weighted):
    """Nodes of one shape whose units each read one entry of their row: categoricals, histograms or constants."""

    variables: Tensor  # by node
    states: Tensor  # by node: the row of the states that it reads
    pieces: int | None  # which Pieces, if any, give the densities within the bins of these units

    def logs(self, states: Tensor, weights: Tensor) -> Tensor:
        """Return the log-value of each unit in each row."""
        own, (index, missing) = self.own(weights), self._index(states)
        entries = own.gather(2, index[:, :, None])[:, :, 0] if weights.shape[1] > 1 else own[..., 0].gather(2, index)
        return (entries.masked_fill_(missing, 0.0) if _may_hold(missing) else entries).flatten(0, 1)

    def down(self, flows: Tensor, states: Tensor, weights: Tensor, counts: Tensor) -> None:
        """Add the flows of the units to the counts of their entries. A missing cell spreads over its whole row."""
        own, (index, missing) = self.own(weights), self._index(states)
        flows = flows.unflatten(0, self.rows.shape)
        if _may_hold(missing):
            parts = own.exp() * (flows * missing)[:, :, None].sum_to_size(*own.shape[:2], 1, own.shape[3])
            flows = flows.masked_fill(missing, 0.0)
        else:
            parts = torch.zeros_like(own)
        if weights.shape[1] > 1:
            parts.scatter_add_(2, index[:, :, None], flows[:, :, None])
        else:
            parts[..., 0].scatter_add_(2, index, flows)
        self.count(counts, parts)

    def mixtures(self, nodes: Tensor, flows: Tensor, weights: Tensor) -> Tensor:
        """Return Σ_u flow_u · p_u(state) for some nodes, as nodes by states by rows."""
        own, flows = self.own(weights)[nodes].exp(), flows.unflatten(0, self.rows.shape)[nodes]
        return (own * flows[:, :, None]).sum(1) if weights.shape[1] > 1 else own[..., 0].mT @ flows

    def pick(self, unit: Tensor, row: Tensor, logs: Tensor, choose: Choose) -> Tensor:
        """Return an entry for each of some pairs of a unit and a row, given log-values in the shape of `own`."""
        return choose(logs.flatten(0, 1)[unit, :, row % logs.shape[-1], None])[:, 0]

    def _index(self, states: Tensor) -> tuple[Tensor, Tensor]:
        own = states[self.states, None].long()
        return own.clamp(min=0).expand(*self.rows.shape, -1), own == MISSING


def drawn(family: Distribution, parameters: Tensor, rng: np.random.Generator | None) -> Tensor:
    """Return a draw from each of some leaves, or without a generator its mode."""
    values = parameters.numpy(force=True)
    return parameters.new_tensor(family.mode(values) if rng is None else family.draw(values, rng))


def _may_hold(flags: Tensor) -> bool:
    return not flags.is_cpu or bool(flags.any())  # asking a GPU would wait for it
