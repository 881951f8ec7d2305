"""A graph with parameters, ready to run: it turns evidence into the engine's inputs and splits batches into chunks."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from sumprod.arrays import Floats, log
from sumprod.data.evidence import Evidence
from sumprod.engine.buffers import FULL_TILE
from sumprod.engine.inputs import CURVES, GIVEN, Inputs
from sumprod.engine.lowering import WEIGHTS_TAIL
from sumprod.engine.machine import Machine, bind
from sumprod.errors import InputError
from sumprod.graph.graph import INPUT, NONE, SUM
from sumprod.jit import kernel
from sumprod.leaves import Distribution, Histogram, LogQuadratic
from sumprod.parallel import in_order
from sumprod.queries.atoms import Atoms, NumberAtoms, StateAtoms
from sumprod.queries.layout import Channel, Layout

Result = TypeVar("Result")

# A chunk is long enough to hide the cost of a call, and short enough to stay in the cache and to let Ctrl-C through.
_LEAST_OPERATIONS, _MOST_OPERATIONS, _MOST_NUMBERS = 1 << 23, 1 << 32, 1 << 20
_CHUNKS = 8  # not the number of threads, so that results never depend on that


class Prepared(NamedTuple):
    """Evidence as the engine takes it. The root's log plus `log_scale` is the log of the unnormalised probability."""

    inputs: Inputs
    log_scale: Floats | float


class Evaluator:
    """The parameters of a circuit, bound to the layout of its graph."""

    def __init__(self, layout: Layout, parameters: Floats, float32: bool = False) -> None:
        self.layout, self.graph, self.schema, self.float32 = layout, layout.graph, layout.graph.schema, float32
        self.weights = np.concatenate([parameters, WEIGHTS_TAIL])
        self.weights.flags.writeable = False
        self.parameters = self.weights[: len(parameters)]
        self._machines: dict[bool, Machine] = {}

    def machine(self, *, look_up: bool) -> Machine:
        """Return the engine. Lookups make tables fast, but take no regions and give no posteriors or samples."""
        look_up &= self.layout.has_lookups
        if look_up not in self._machines:
            log_gain = self._mass_and_gain[1] + self._log_peaks
            self._machines[look_up] = self._machine(look_up, self._fast_weights, log_gain)
        return self._machines[look_up]

    def _machine(self, look_up: bool, fast: np.ndarray, log_gain: float) -> Machine:
        largest = 1.0 if self._is_normalised else self.weights.max()
        return Machine(self.layout.plan(self.weights, look_up), bind(self.weights, fast, largest, log_gain))

    @cached_property
    def _fast_weights(self) -> np.ndarray:
        """The weights in float32, if that was asked for and holds every table entry to full precision."""
        if not (self.float32 and self._is_normalised):
            return self.weights
        fast = np.empty(len(self.weights), np.float32)
        if _narrow(self.weights, fast):
            tiny = np.flatnonzero((fast == 0) & (self.weights > 0))
            a = self.graph.arrays
            if np.isin(np.searchsorted(a.block_start, tiny, "right") - 1, a.block[self.layout.wiring.is_table]).any():
                return self.weights
        fast.flags.writeable = False
        return fast

    @property
    def log_partition(self) -> float:
        """The log of the total mass."""
        return self._mass_and_gain[0]

    def atoms(self, position: int) -> Atoms:
        """Return the atoms of a variable."""
        if self.schema.state_counts[position]:
            return StateAtoms(self.schema.variables[position])  # type: ignore[arg-type]
        return NumberAtoms([self._distributions(channel) for channel in self.layout.channels_of[position]])

    def log_mass(self, evidence: Evidence) -> Floats:
        """Return the log of the unnormalised probability of each row of some evidence."""
        inputs, log_scale = self.prepare(evidence)
        return self.machine(look_up=not evidence.regions).up(inputs) + log_scale

    def prepare(self, evidence: Evidence, tilts: Mapping[int, Floats] | None = None) -> Prepared:
        """Return the inputs for some evidence. `tilts` multiply the atoms of some variables by exp(tilt), at most 1."""
        layout, (cells, regions) = self.layout, evidence
        coefficients, coefficient_rows = self._curves
        if not (len(layout.numeric) or regions or tilts):
            return Prepared(Inputs(cells, layout.channel_table, coefficients), 0.0)
        observed = layout.numeric[~np.isnan(cells[layout.numeric]).all(axis=1)]
        table, log_scale = layout.channel_table.copy(), np.zeros(cells.shape[1])
        features, feature_count = [cells.copy()], len(cells)

        def add(channel: Channel, form: int, rows: Floats) -> None:
            nonlocal feature_count
            table[channel.number] = form, feature_count, coefficient_rows.get(channel.number, 0)
            features.append(rows)
            feature_count += len(rows)

        for position in sorted({*observed.tolist(), *regions, *(tilts or ())}):
            x, channels = cells[position], layout.channels_of[position]
            if position in regions or position in (tilts or ()):
                logs = (
                    self._atom_logs(position, evidence, log_scale) + (tilts or {}).get(position, np.zeros(1))[:, None]
                )
                for channel in channels:
                    add(channel, GIVEN, logs[channel.atoms.start - channels[0].atoms.start :][: len(channel.atoms)])
            elif layout.reads_states(position) and isinstance(channels[0].family, Histogram):
                channels[0].family.locate(x, features[0][position], log_scale)
            else:
                for channel in channels:
                    if isinstance(channel.family, LogQuadratic):
                        add(channel, CURVES, np.array(np.broadcast_arrays(*channel.family.features_anywhere(x))))
                    else:
                        add(channel, GIVEN, _log_densities(NumberAtoms([self._distributions(channel)]), x))
        stacked = np.concatenate(features) if len(features) > 1 else features[0]
        return Prepared(Inputs(stacked, table, coefficients), log_scale)

    def in_chunks(
        self, count: int, function: Callable[[int, int], Result], machine: Machine, numbers_per_row: int = 0
    ) -> Iterator[Result]:
        """Yield `function(start, stop)` for consecutive chunks of `count` rows, computed on all cores.

        `numbers_per_row` is the size of what the function allocates, beyond the evidence.
        """
        cost = machine.plan.cost
        size = max(-(-count // _CHUNKS), _LEAST_OPERATIONS // cost)
        size = min(size, _MOST_OPERATIONS // cost, _MOST_NUMBERS // (self._features_per_row + numbers_per_row + 1))
        unit = FULL_TILE if cost * FULL_TILE <= _MOST_OPERATIONS else 8
        size = max(-(-size // unit), 1) * unit
        return in_order(lambda start: function(start, min(start + size, count)), range(0, count, size))

    def _atom_logs(self, position: int, evidence: Evidence, log_scale: Floats) -> Floats:
        """Return the log-value of each atom of a variable, by row, and add what was factored out to `log_scale`."""
        atoms, x = self.atoms(position), evidence.cells[position]
        logs = _log_densities(atoms, x)
        if (region := evidence.regions.get(position)) is not None:
            largest = region.weights.max(initial=1.0)  # the underflow guard needs masses of at most 1
            log_scale += math.log(largest)
            logs += np.where(np.isnan(x), atoms.log_masses(region)[:, None], log(region.weight_at(x))) - math.log(
                largest
            )
        return logs

    def _distributions(self, channel: Channel) -> tuple[Distribution, Floats]:
        if isinstance(channel.family, Histogram):
            return channel.family.bin_family, channel.family.bins
        assert isinstance(channel.family, Distribution)
        return channel.family, self.parameters[channel.parameter_index]

    @cached_property
    def _features_per_row(self) -> int:
        layout = self.layout
        given = (c for c in layout.channels if not layout.reads_states(c.variable))
        return len(self.schema) + sum(3 if isinstance(c.family, LogQuadratic) else len(c.atoms) for c in given)

    @cached_property
    def _curves(self) -> tuple[Floats, dict[int, int]]:
        """The coefficients of all LogQuadratic atoms, and the first row of each channel among them."""
        blocks, first_rows, count = [np.empty((0, 5))], {}, 0
        for channel in self._numeric_channels:
            if isinstance(channel.family, LogQuadratic):
                columns = channel.family.coefficients(self.parameters[channel.parameter_index])
                blocks.append(np.column_stack(np.broadcast_arrays(*columns)))
                first_rows[channel.number], count = count, count + len(channel.atoms)
        return np.concatenate(blocks), first_rows

    @property
    def _numeric_channels(self) -> list[Channel]:
        return [channel for position in self.layout.numeric for channel in self.layout.channels_of[position]]

    @cached_property
    def _log_peaks(self) -> float:
        """The log of the most that densities above 1 can multiply any value by."""
        peaks = np.zeros(len(self.schema))
        for channel in self._numeric_channels:
            family, parameters = self._distributions(channel)
            peaks[channel.variable] = max(peaks[channel.variable], family.log_peak(parameters).max())
        return float(peaks.sum())

    @cached_property
    def _mass_and_gain(self) -> tuple[float, float]:
        if self._is_normalised:
            return 0.0, 0.0
        nothing = self.prepare(Evidence(np.full((len(self.schema), 1), np.nan), {})).inputs
        log_mass, log_gain = self._machine(self.layout.has_lookups, self.weights, 0.0).measure(nothing)
        if log_mass == -np.inf:
            raise InputError("The circuit is zero everywhere, so it describes no distribution.")
        return log_mass, log_gain

    @cached_property
    def _is_normalised(self) -> bool:
        """Whether every unit is a distribution, as it is in learned circuits."""
        a = self.graph.arrays
        if ((a.kind == INPUT) & (a.variable == NONE)).any() or ((a.kind == SUM) & (a.block == NONE)).any():
            return False
        starts, lengths = self.layout.weight_rows
        totals = np.add.reduceat(self.weights, np.column_stack([starts, starts + lengths]).ravel())[::2]
        return bool((np.abs(totals - 1) < 1e-13).all())


@kernel
def _narrow(weights: Floats, narrowed: np.ndarray) -> bool:
    """Copy to float32, with zero for what would be subnormal. Return whether there was any such number."""
    lost = False
    for place in range(len(weights)):
        is_tiny = weights[place] < 2.0**-126
        narrowed[place] = 0.0 if is_tiny else weights[place]
        lost |= is_tiny & (weights[place] > 0)
    return lost


def _log_densities(atoms: Atoms, cells: Floats) -> Floats:
    """Return the log-density of each atom at each cell, which is 0 where the cell is missing."""
    missing = np.isnan(cells)
    return np.where(missing, 0.0, atoms.log_densities(np.where(missing, 0.0, cells)))
