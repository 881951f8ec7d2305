"""Turning evidence into the features that the engine reads."""

import math
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers, log
from sumprod.data.evidence import Evidence
from sumprod.data.variables import Discrete
from sumprod.engine.atoms import Atoms, NumberAtoms, StateAtoms
from sumprod.engine.inputs import CURVE_COEFFICIENTS, CURVE_FEATURES, CURVES, GIVEN, STATES, Inputs
from sumprod.engine.layout import Channel, Layout
from sumprod.leaves import Distribution, Histogram, LogQuadratic

_Given = list[tuple[Channel, Floats]]  # channels in the GIVEN form, each with its log-values as atoms by rows


class Prepared(NamedTuple):
    """Evidence as the engine takes it. The root's log plus `log_scale` is the log of the unnormalised probability."""

    inputs: Inputs
    log_scale: Floats | float


class Features:
    """The atoms of a circuit with its parameters.

    The *fixed* features are the cells, in which histograms have replaced numbers by bins, and then three for each
    LogQuadratic channel. After them come the log-values of all other atoms that the evidence bears on.
    """

    def __init__(self, layout: Layout, parameters: Floats) -> None:
        self._layout = layout
        self._parameters = parameters
        # Until told otherwise a channel reads its variable's cell as a state, which is right for a missing cell too.
        variables = layout.channel_variable
        self.plain_channels = np.column_stack([np.full_like(variables, STATES), variables, np.zeros_like(variables)])
        self._fixed_count = len(layout.graph.schema)
        self._coefficients = np.empty((0, CURVE_COEFFICIENTS))
        self._curves: list[tuple[LogQuadratic, Integers]] = []  # each family, with the positions of its variables
        self._numpy_channels: list[Channel] = []  # whose densities the kernels cannot compute

        by_family = defaultdict(list)
        for channel in layout.smooth_channels:
            if isinstance(channel.family, LogQuadratic):
                by_family[channel.family].append(channel)
            else:
                self._numpy_channels.append(channel)
        for family, channels in by_family.items():
            self._add_curves(family, channels)
        self._numpy_variables = np.array([channel.variable for channel in self._numpy_channels], np.int64)
        # The most features that a row has when there are no regions.
        self.per_row = self._fixed_count + sum(len(channel.atoms) for channel in self._numpy_channels)

    def _add_curves(self, family: LogQuadratic, channels: list[Channel]) -> None:
        self._curves.append((family, np.array([channel.variable for channel in channels])))
        first_row = len(self._coefficients)
        for channel in channels:
            self.plain_channels[channel.number] = CURVES, self._fixed_count, first_row
            self._fixed_count += CURVE_FEATURES
            first_row += len(channel.atoms)
        index = np.concatenate([channel.parameter_index for channel in channels], axis=1)
        rows = np.column_stack(np.broadcast_arrays(*family.coefficients(self._parameters[index])))
        self._coefficients = np.concatenate([self._coefficients, rows])

    def atoms(self, position: int) -> Atoms:
        """Return the atoms of a variable."""
        variable = self._layout.graph.schema.variables[position]
        if isinstance(variable, Discrete):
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
        cells, regions = evidence
        tilts = tilts or {}
        if not (len(self._layout.numeric) or regions or tilts):
            return Prepared(self.of_states(cells), 0.0)

        features = self._fixed_features(cells)
        log_scale = np.zeros(cells.shape[1])
        expanded = {*regions, *tilts}
        given: _Given = []
        for position in sorted(expanded):
            logs = self._atom_logs(position, evidence, log_scale)
            if position in tilts:
                logs += tilts[position].reshape(len(logs), -1)
            given += self._by_channel(position, logs)
            features[position] = np.nan  # or the locator would count its density a second time
        self._layout.locator.locate(features, log_scale)
        given += self._numpy_densities(cells, expanded)
        return Prepared(self._inputs(features, given), log_scale)

    def _fixed_features(self, cells: Floats) -> Floats:
        features = np.empty((self._fixed_count, cells.shape[1]))
        start = len(cells)
        features[:start] = cells
        for family, positions in self._curves:
            stop = start + CURVE_FEATURES * len(positions)
            for offset, feature in enumerate(family.features_anywhere(cells[positions])):
                features[start + offset : stop : CURVE_FEATURES] = feature
            start = stop
        return features

    def _by_channel(self, position: int, logs: Floats) -> _Given:
        first = self._layout.atom_start[position]
        channels = self._layout.channels_of[position]
        return [(channel, logs[channel.atoms.start - first : channel.atoms.stop - first]) for channel in channels]

    def _numpy_densities(self, cells: Floats, skipped: Container[int]) -> _Given:
        """Return the log-densities that the kernels cannot compute, for the variables that some row observes."""
        if not self._numpy_channels:
            return []
        given = []
        for place in np.flatnonzero(~np.isnan(cells[self._numpy_variables]).all(axis=1)):
            channel = self._numpy_channels[place]
            if channel.variable not in skipped:
                atoms = NumberAtoms([self._distributions(channel)])
                given.append((channel, _log_densities(atoms, cells[channel.variable])))
        return given

    def _inputs(self, fixed_features: Floats, given: _Given) -> Inputs:
        if not given:
            return Inputs(fixed_features, self.plain_channels, self._coefficients)
        channels = self.plain_channels.copy()
        first_feature = len(fixed_features)
        for channel, logs in given:
            channels[channel.number] = GIVEN, first_feature, 0
            first_feature += len(logs)
        features = np.concatenate([fixed_features, *(logs for _, logs in given)])
        return Inputs(features, channels, self._coefficients)

    def _atom_logs(self, position: int, evidence: Evidence, log_scale: Floats) -> Floats:
        """Return the log-value of each atom of a variable, by row, and add what was factored out to `log_scale`."""
        atoms = self.atoms(position)
        cells = evidence.cells[position]
        logs = self._binned_logs(position, cells) if self._is_binned(position) else _log_densities(atoms, cells)
        region = evidence.regions.get(position)
        if region is not None:
            log_weights = np.where(np.isnan(cells), atoms.log_masses(region)[:, None], log(region.weight_at(cells)))
            largest = math.log(region.weights.max(initial=1.0))  # the underflow guard needs masses of at most 1
            log_scale += largest
            logs += log_weights - largest
        return logs

    def _is_binned(self, position: int) -> bool:
        return self._layout.reads_states(position) and not self._layout.graph.schema.state_counts[position]

    def _binned_logs(self, position: int, cells: Floats) -> Floats:
        """Return what `_log_densities` does, with one search for each cell instead of one density for each bin."""
        (channel,) = self._layout.channels_of[position]
        assert isinstance(channel.family, Histogram)
        bins = np.empty(len(cells))
        log_densities = np.zeros(len(cells))  # within the bin
        channel.family.locate(cells, bins, log_densities)
        is_allowed = (np.arange(len(channel.atoms))[:, None] == bins) | np.isnan(bins)
        return np.where(is_allowed, log_densities, -np.inf)

    def _distributions(self, channel: Channel) -> tuple[Distribution, Floats]:
        if isinstance(channel.family, Histogram):
            return channel.family.bin_family, channel.family.bins
        assert isinstance(channel.family, Distribution)
        return channel.family, self._parameters[channel.parameter_index]


def _log_densities(atoms: Atoms, cells: Floats) -> Floats:
    """Return the log-density of each atom at each cell, which is 0 where the cell is missing."""
    is_missing = np.isnan(cells)
    if is_missing.all():
        return np.zeros((atoms.size, len(cells)))
    return np.where(is_missing, 0.0, atoms.log_densities(np.where(is_missing, 0.0, cells)))
