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
        return log(np.arange(self.size)[:, None] == cells)

    def log_masses(self, region: Region) -> Floats:
        """Return the log of the weighted mass that each atom has in a region."""
        return log(region.weight_at(np.arange(self.size, dtype=float)))

    def moments(self, region: Region = EVERYWHERE) -> tuple[Floats, Floats]:
        """Return the mean and variance of each atom within a region."""
        numbers = self.variable.numeric_states()
        return numbers, np.zeros(len(numbers))

    def peaks(self, region: Region) -> tuple[Floats, Floats]:
        """Return the cell at which each atom's weighted density is highest within a region, and the log of that."""
        return np.arange(self.size, dtype=float), self.log_masses(region)

    def draw(self, atoms: Integers, region: Region, rng: np.random.Generator) -> Floats:
        """Return one cell from each of some atoms, within a region."""
        return atoms.astype(float)


class NumberAtoms(NamedTuple):
    """The atoms of a numeric variable: for each of its channels, a family and the parameters of each atom."""

    channels: Sequence[tuple[Distribution, Floats]]

    @property
    def size(self) -> int:
        """The number of atoms."""
        return sum(parameters.shape[1] for _, parameters in self.channels)

    def log_densities(self, cells: Floats) -> Floats:
        """Return the log-density of each atom at some observed cells, as atoms by cells."""
        return np.concatenate(
            [family.log_density(cells, parameters[:, :, None]) for family, parameters in self.channels]
        )

    def log_masses(self, region: Region) -> Floats:
        """Return the log of the weighted mass that each atom has in a region."""
        return log_sum(self.log_masses_by_range(region), axis=1)

    def log_masses_by_range(self, region: Region) -> Floats:
        """Return the log of the weighted mass of each atom in each range of a region, as atoms by ranges."""
        logs = [
            family.log_mass(region.lows, region.highs, parameters[:, :, None]) for family, parameters in self.channels
        ]
        return np.concatenate(logs) + log(region.weights)

    def moments(self, region: Region = EVERYWHERE) -> tuple[Floats, Floats]:
        """Return the mean and variance of each atom within a region; 0 for an atom with no mass there."""
        lows = region.lows
        highs = region.highs
        shares = self._shares(region)
        parts = [family.moments(lows, highs, parameters[:, :, None]) for family, parameters in self.channels]
        means, variances = (np.concatenate(moment) for moment in zip(*parts, strict=True))
        # Rounding must not move a moment past what its range allows.
        means = np.where(shares > 0, np.clip(means, lows, highs), 0.0)
        with np.errstate(over="ignore"):
            variances = np.where(shares > 0, np.clip(variances, 0.0, (highs - lows) ** 2 / 4), 0.0)
        mean = (shares * means).sum(axis=1)
        variance = (shares * (variances + (means - mean[:, None]) ** 2)).sum(axis=1)  # the law of total variance
        return mean, variance

    def peaks(self, region: Region) -> tuple[Floats, Floats]:
        """Return the cell at which each atom's weighted density is highest within a region, and the log of that."""
        if not len(region.lows):
            return self.log_masses(EVERYWHERE), self.log_masses(region)
        cells = []
        logs = []
        for family, parameters in self.channels:
            modes = family.mode_within(region.lows, region.highs, parameters[:, :, None])  # atoms by ranges
            log_peaks = family.log_density(modes, parameters[:, :, None]) + log(region.weights)
            best = np.arange(len(modes)), log_peaks.argmax(axis=1)
            cells.append(modes[best])
            logs.append(log_peaks[best])
        return np.concatenate(cells), np.concatenate(logs)

    def ends(self, region: Region) -> tuple[Floats, Floats]:
        """Return the least and the greatest value that each atom can take within a region."""
        parts = [
            np.broadcast_arrays(*family.ends(parameters), parameters[0])[:2] for family, parameters in self.channels
        ]
        lows, highs = np.concatenate(parts, axis=1)[:, :, None]
        has_mass = self.log_masses_by_range(region) > -np.inf
        least = np.maximum(lows, region.lows).min(axis=1, where=has_mass, initial=np.inf)
        greatest = np.minimum(highs, region.highs).max(axis=1, where=has_mass, initial=-np.inf)
        return least, greatest

    def draw(self, atoms: Integers, region: Region, rng: np.random.Generator) -> Floats:
        """Return one cell from each of some atoms, within a region."""
        if region is not EVERYWHERE:
            cumulative = np.cumsum(self._shares(region), axis=1)[atoms]
            levels = rng.random((len(atoms), 1)) * cumulative[:, -1:]
            drawn_ranges = (cumulative <= levels).sum(axis=1)
        cells = np.empty(len(atoms))
        starts = starts_of([parameters.shape[1] for _, parameters in self.channels])
        for (family, parameters), start in zip(self.channels, starts, strict=False):
            places = np.flatnonzero((atoms >= start) & (atoms < start + parameters.shape[1]))
            chosen = parameters[:, atoms[places] - start]
            if region is EVERYWHERE:
                cells[places] = family.draw(chosen, rng)
            else:
                within = drawn_ranges[places]
                cells[places] = family.draw_within(region.lows[within], region.highs[within], chosen, rng)
        return cells

    def _shares(self, region: Region) -> Floats:
        """Return how each atom's mass in a region is shared among its ranges, as atoms by ranges."""
        logs = self.log_masses_by_range(region)
        totals = log_sum(logs, axis=1)[:, None]
        return np.exp(logs - np.where(totals > -np.inf, totals, 0.0))


Atoms = StateAtoms | NumberAtoms
