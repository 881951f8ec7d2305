"""The atoms of one variable: the fixed distributions that all its leaves are mixtures of."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers, log, log_sum, starts_of
from sumprod.data.conditions import EVERYWHERE, Region
from sumprod.data.variables import Discrete
from sumprod.leaves import Distribution


class StateAtoms(NamedTuple):
    """The atoms of a discrete variable, which are its states."""

    variable: Discrete

    @property
    def size(self) -> int:
        """The number of atoms."""
        return len(self.variable.states)

    def log_densities(self, cells: Floats) -> Floats:
        """Return the log-density of each atom at some observed cells, as atoms by cells."""
        return log(np.arange(len(self.variable.states))[:, None] == cells)

    def log_masses(self, region: Region) -> Floats:
        """Return the log of the weighted mass that each atom has in a region."""
        return log(region.weight_at(np.arange(len(self.variable.states), dtype=float)))

    def moments(self, region: Region = EVERYWHERE) -> tuple[Floats, Floats]:
        """Return the mean and variance of each atom within a region."""
        numbers = self.variable.numeric_states()
        return numbers, np.zeros(len(numbers))

    def peaks(self, region: Region) -> tuple[Floats, Floats]:
        """Return the cell at which each atom's weighted density is highest within a region, and the log of that."""
        return np.arange(len(self.variable.states), dtype=float), self.log_masses(region)

    def draw(self, atoms: Integers, region: Region, rng: np.random.Generator) -> Floats:
        """Return one cell from each of some atoms, within a region."""
        return atoms.astype(float)


class NumberAtoms(NamedTuple):
    """The atoms of a numeric variable: for each of its channels, a family and the parameters of each atom."""

    channels: Sequence[tuple[Distribution, Floats]]

    @property
    def size(self) -> int:
        """The number of atoms."""
        return sum(values.shape[1] for _, values in self.channels)

    def log_densities(self, cells: Floats) -> Floats:
        """Return the log-density of each atom at some observed cells, as atoms by cells."""
        return np.concatenate([family.log_density(cells, values[:, :, None]) for family, values in self.channels])

    def log_masses(self, region: Region) -> Floats:
        """Return the log of the weighted mass that each atom has in a region."""
        return log_sum(self.log_masses_by_range(region), axis=1)

    def log_masses_by_range(self, region: Region) -> Floats:
        """Return the log of the weighted mass of each atom in each range of a region, as atoms by ranges."""
        logs = [family.log_mass(region.lows, region.highs, values[:, :, None]) for family, values in self.channels]
        return np.concatenate(logs) + log(region.weights)

    def moments(self, region: Region = EVERYWHERE) -> tuple[Floats, Floats]:
        """Return the mean and variance of each atom within a region; 0 for an atom with no mass there."""
        lows, highs, shares = region.lows, region.highs, self._shares(region)
        parts = [family.moments(lows, highs, values[:, :, None]) for family, values in self.channels]
        means, variances = (np.concatenate(moment) for moment in zip(*parts, strict=True))
        # Rounding must not move a moment past what its range allows.
        means = np.where(shares > 0, np.clip(means, lows, highs), 0.0)
        with np.errstate(over="ignore"):
            variances = np.where(shares > 0, np.clip(variances, 0.0, (highs - lows) ** 2 / 4), 0.0)
        mean = (shares * means).sum(axis=1)
        return mean, (shares * (variances + (means - mean[:, None]) ** 2)).sum(axis=1)

    def peaks(self, region: Region) -> tuple[Floats, Floats]:
        """Return the cell at which each atom's weighted density is highest within a region, and the log of that."""
        if not len(region.lows):
            return self.log_masses(EVERYWHERE), self.log_masses(region)
        parts = []
        for family, values in self.channels:
            cells = family.mode_within(region.lows, region.highs, values[:, :, None])
            parts.append([cells, family.log_density(cells, values[:, :, None]) + log(region.weights)])
        both = np.concatenate(parts, axis=1)
        cells, logs = np.take_along_axis(both, both[1].argmax(axis=1)[None, :, None], axis=2)[:, :, 0]
        return cells, logs

    def ends(self, region: Region) -> tuple[Floats, Floats]:
        """Return the least and the greatest value that each atom can take within a region."""
        parts = [np.broadcast_arrays(*family.ends(values), values[0])[:2] for family, values in self.channels]
        lows, highs = np.concatenate(parts, axis=1)[:, :, None]
        reached = self.log_masses_by_range(region) > -np.inf
        return (
            np.maximum(lows, region.lows).min(axis=1, where=reached, initial=np.inf),
            np.minimum(highs, region.highs).max(axis=1, where=reached, initial=-np.inf),
        )

    def draw(self, atoms: Integers, region: Region, rng: np.random.Generator) -> Floats:
        """Return one cell from each of some atoms, within a region."""
        if region is not EVERYWHERE:
            reached = np.cumsum(self._shares(region), axis=1)[atoms]
            ranges = (reached <= rng.random((len(atoms), 1)) * reached[:, -1:]).sum(axis=1)
        cells = np.empty(len(atoms))
        starts = starts_of([values.shape[1] for _, values in self.channels])
        for (family, values), start in zip(self.channels, starts, strict=False):
            own = np.flatnonzero((atoms >= start) & (atoms < start + values.shape[1]))
            chosen = values[:, atoms[own] - start]
            if region is EVERYWHERE:
                cells[own] = family.draw(chosen, rng)
            else:
                cells[own] = family.draw_within(region.lows[ranges[own]], region.highs[ranges[own]], chosen, rng)
        return cells

    def _shares(self, region: Region) -> Floats:
        logs = self.log_masses_by_range(region)
        totals = log_sum(logs, axis=1)[:, None]
        return np.exp(logs - np.where(totals > -np.inf, totals, 0.0))


Atoms = StateAtoms | NumberAtoms
