"""Turning evidence into the features that the engine reads."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, log
from sumprod.data.evidence import Evidence
from sumprod.data.variables import Discrete
from sumprod.engine.atoms import Atoms, NumberAtoms, StateAtoms
from sumprod.engine.inputs import CURVES, GIVEN, STATES, Inputs
from sumprod.engine.layout import Channel, Layout
from sumprod.leaves import Distribution, Histogram, LogQuadratic


class Prepared(NamedTuple):
    """Evidence as the engine takes it. The root's log plus `log_scale` is the log of the unnormalised probability."""

    inputs: Inputs
    log_scale: Floats | float


class Features:
    """The atoms of a circuit with its parameters.

    The features are the cells, in which histograms have replaced numbers by bins; then three for each LogQuadratic
    channel; then the log-values of all other atoms that the evidence bears on.
    """

    def __init__(self, layout: Layout, parameters: Floats) -> None:
        self._layout, self._parameters, width = layout, parameters, len(layout.graph.schema)
        # Until told otherwise a channel reads its variable's cell as a state, which is right for a missing cell too.
        variables = layout.channel_variable
        self.plain_channels = np.column_stack([np.full_like(variables, STATES), variables, np.zeros_like(variables)])
        by_family = defaultdict(list)
        for channel in layout.smooth_channels:
            if isinstance(channel.family, LogQuadratic):
                by_family[channel.family].append(channel)
        self._curves = [(family, np.array([c.variable for c in own])) for family, own in by_family.items()]
        self._fixed_count, first_row, coefficients = width, 0, [np.empty((0, 5))]
        for family, channels in by_family.items():
            index = np.concatenate([channel.parameter_index for channel in channels], axis=1)
            coefficients.append(np.column_stack(np.broadcast_arrays(*family.coefficients(parameters[index]))))
            for channel in channels:
                self.plain_channels[channel.number] = CURVES, self._fixed_count, first_row
                self._fixed_count, first_row = self._fixed_count + 3, first_row + len(channel.atoms)
        self._coefficients = np.concatenate(coefficients)
        self._others = [own for own in layout.smooth_channels if not isinstance(own.family, LogQuadratic)]
        self._other_variables = np.array([channel.variable for channel in self._others], np.int64)
        self.per_row = self._fixed_count + sum(len(own.atoms) for own in self._others)  # when there are no regions

    def atoms(self, position: int) -> Atoms:
        """Return the atoms of a variable."""
        if isinstance(variable := self._layout.graph.schema.variables[position], Discrete):
            return StateAtoms(variable)
        return NumberAtoms([self._distributions(channel) for channel in self._layout.channels_of[position]])

    def log_peaks(self) -> float:
        """Return the log of the most that densities above 1 can multiply any value by."""
        peaks: dict[int, float] = defaultdict(float)
        for channel in self._layout.smooth_channels:
            family, parameters = self._distributions(channel)
            peaks[channel.variable] = max(peaks[channel.variable], float(family.log_peak(parameters).max()))
        return sum(peaks.values()) + float(np.maximum(self._layout.locator.log_peaks, 0.0).sum())

    def of_states(self, cells: Floats) -> Inputs:
        """Return the inputs for cells of variables that are all discrete."""
        return Inputs(cells, self.plain_channels, self._coefficients)

    def prepare(self, evidence: Evidence, tilts: Mapping[int, Floats] | None = None) -> Prepared:
        """Return the inputs for some evidence. `tilts`, by atom or atoms by rows, add to a variable's log-values."""
        (cells, regions), tilts = evidence, tilts or {}
        if not (len(self._layout.numeric) or regions or tilts):
            return Prepared(self.of_states(cells), 0.0)
        features, log_scale = self._fixed_features(cells), np.zeros(cells.shape[1])
        given: list[tuple[Channel, Floats]] = []
        for position in sorted({*regions, *tilts}):
            logs, features[position] = self._atom_logs(position, evidence, log_scale), np.nan
            logs += tilts[position].reshape(len(logs), -1) if position in tilts else 0.0
            for channel in self._layout.channels_of[position]:
                given.append((channel, logs[: len(channel.atoms)]))
                logs = logs[len(channel.atoms) :]
        self._layout.locator.locate(features, log_scale)
        observed = np.flatnonzero(~np.isnan(cells[self._other_variables]).all(axis=1)) if self._others else ()
        for channel in map(self._others.__getitem__, observed):
            if (position := channel.variable) not in regions and position not in tilts:
                given.append((channel, _log_densities(NumberAtoms([self._distributions(channel)]), cells[position])))
        channels, count = self.plain_channels.copy() if given else self.plain_channels, len(features)
        for channel, logs in given:
            channels[channel.number], count = (GIVEN, count, 0), count + len(logs)
        stacked = np.concatenate([features, *(logs for _, logs in given)]) if given else features
        return Prepared(Inputs(stacked, channels, self._coefficients), log_scale)

    def _fixed_features(self, cells: Floats) -> Floats:
        features, start = np.empty((self._fixed_count, cells.shape[1])), len(cells)
        features[:start] = cells
        for family, positions in self._curves:
            own = features[start : start + 3 * len(positions)]
            own[0::3], own[1::3], own[2::3] = family.features_anywhere(cells[positions])
            start += len(own)
        return features

    def _atom_logs(self, position: int, evidence: Evidence, log_scale: Floats) -> Floats:
        """Return the log-value of each atom of a variable, by row, and add what was factored out to `log_scale`."""
        atoms, x = self.atoms(position), evidence.cells[position]
        logs = self._binned_logs(position, x) if self._is_binned(position) else _log_densities(atoms, x)
        if (region := evidence.regions.get(position)) is not None:
            largest = math.log(region.weights.max(initial=1.0))  # the underflow guard needs masses of at most 1
            log_scale += largest
            logs += np.where(np.isnan(x), atoms.log_masses(region)[:, None], log(region.weight_at(x))) - largest
        return logs

    def _is_binned(self, position: int) -> bool:
        return self._layout.reads_states(position) and not self._layout.graph.schema.state_counts[position]

    def _binned_logs(self, position: int, cells: Floats) -> Floats:
        """Return what `_log_densities` does, with one search for each cell instead of one density for each bin."""
        (channel,), bins, within = self._layout.channels_of[position], np.empty(len(cells)), np.zeros(len(cells))
        assert isinstance(channel.family, Histogram)
        channel.family.locate(cells, bins, within)
        return np.where((np.arange(len(channel.atoms))[:, None] == bins) | np.isnan(bins), within, -np.inf)

    def _distributions(self, channel: Channel) -> tuple[Distribution, Floats]:
        if isinstance(channel.family, Histogram):
            return channel.family.bin_family, channel.family.bins
        assert isinstance(channel.family, Distribution)
        return channel.family, self._parameters[channel.parameter_index]


def _log_densities(atoms: Atoms, cells: Floats) -> Floats:
    """Return the log-density of each atom at each cell, which is 0 where the cell is missing."""
    if (missing := np.isnan(cells)).all():
        return np.zeros((atoms.size, len(cells)))
    return np.where(missing, 0.0, atoms.log_densities(np.where(missing, 0.0, cells)))
