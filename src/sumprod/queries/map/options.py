"""The values that a search tries for each variable, and bounds on the best assignment among some of them.

Each variable has a list of *options*, and a *branch* allows some of them. The upward pass, with a maximum at each sum
that the variables decide, bounds the best value in a branch. Its flows bound the branch once more for each option.
"""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, log, ranges, starts_of
from sumprod.data.conditions import EVERYWHERE, Region
from sumprod.data.evidence import Evidence
from sumprod.engine.atoms import Atoms
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.inputs import FEATURE, Inputs
from sumprod.engine.machine import Machine

_MOST_DENSITIES = 1 << 22  # atoms times the whole numbers between their modes


class Options(NamedTuple):
    """The values to try for one variable."""

    cells: Floats
    logs: Floats  # the weighted log-density of atom i at option i or, if atoms overlap, of each atom at each option
    are_complete: bool  # whether the best value is sure to be among them


def peaks_within(atoms: Atoms, region: Region) -> tuple[Floats, Floats]:
    """Return each atom's best cell and its weighted log-density. An atom that only touches the region has none."""
    cells, logs = atoms.peaks(region)
    return cells, np.where(atoms.log_masses(region) > -np.inf, logs, -np.inf)


def options_of(evaluator: Evaluator, position: int, given: Evidence) -> Options:
    """Return the options of a variable within its region."""
    atoms, region = evaluator.atoms(position), given.regions.get(position, EVERYWHERE)
    cells, logs = peaks_within(atoms, region)
    if evaluator.layout.reads_states(position):
        return Options(cells, logs, True)
    cells, are_complete = np.unique(cells[logs > -np.inf]), False
    if evaluator.schema.variables[position].whole:  # beyond the outermost modes, every leaf falls
        modes = atoms.peaks(EVERYWHERE)[0]
        firsts, lasts = (np.clip(end, region.lows, region.highs) for end in (modes.min(), modes.max()))
        counts = lasts - firsts + 1
        if are_complete := bool(counts.sum() * len(logs) <= _MOST_DENSITIES):
            cells = ranges(0 * counts, counts) + np.repeat(firsts, counts.astype(int))
    return Options(cells, atoms.log_densities(cells) + log(region.weight_at(cells)), are_complete)


def with_atoms_given(
    evaluator: Evaluator, positions: list[int], given: Evidence, searched: list[int]
) -> tuple[Inputs, Integers, Floats]:
    """Return inputs in which each atom of some variables has a feature, those features, and each row's log-scale.

    The regions of the searched variables are left to their options.
    """
    layout, regions = evaluator.layout, {p: region for p, region in given.regions.items() if p not in searched}
    blank = {p: np.zeros(layout.atom_start[p + 1] - layout.atom_start[p]) for p in positions}
    inputs, log_scale = evaluator.prepare(Evidence(given.cells, regions), blank)
    channels = [channel for position in positions for channel in layout.channels_of[position]]
    firsts = inputs.channels[[channel.number for channel in channels], FEATURE]
    return inputs, ranges(firsts, [len(channel.atoms) for channel in channels]), np.asarray(log_scale)


class Bounder(NamedTuple):
    """Runs branches through the engine. Each belongs to one row of evidence."""

    machine: Machine
    channel_variable: Integers
    inputs: Inputs
    log_scales: Floats  # by row
    atoms: Integers  # of the searched variables
    features: Integers  # of those atoms
    is_observed: Flags  # those atoms by rows
    logs: list[Floats]  # those of `Options`, at most 0; neighbours whose atoms do not overlap may be joined

    @staticmethod
    def of(
        evaluator: Evaluator, machine: Machine, positions: list[int], options: list[Options], given: Evidence
    ) -> "Bounder":
        """Return the bounder that runs the whole circuit."""
        inputs, features, log_scales = with_atoms_given(evaluator, positions, given, positions)
        is_observed = ~np.isnan(given.cells[positions])
        excess = np.array([own.logs.max(initial=0.0) for own in options])  # the guard needs values of at most 1
        logs = [own.logs - over for own, over in zip(options, excess, strict=True)]
        by_atom = is_observed.repeat([len(own) for own in logs], axis=0)
        logs = [np.concatenate(logs)] if all(own.ndim == 1 for own in logs) else logs
        layout, log_scales = evaluator.layout, log_scales + excess @ ~is_observed
        atoms = layout.atoms_of(positions)[0]
        return Bounder(machine, layout.channel_variable, inputs, log_scales, atoms, features, by_atom, logs)

    def values(self, rows: Integers, allowed: Flags) -> Floats:
        """Return the log-bound of each branch, which for one assignment is its value."""
        return self.machine.up(self._inputs_of(rows, self._atom_logs(allowed))) + self.log_scales[rows]

    def bounds(self, rows: Integers, allowed: Flags) -> tuple[Floats, Floats]:
        """Return the log-bound of each branch, and that bound's share for each option, as branches by options."""
        atom_logs = self._atom_logs(allowed)
        tops, flows = self.machine.flows(self._inputs_of(rows, atom_logs), self.atoms)
        return tops + self.log_scales[rows], self._by_option(allowed, atom_logs, flows)

    def greedy(self, rows: Integers, allowed: Flags) -> Floats:
        """Return shares that are highest on the path through each sum's greatest term, which is sure to be possible."""
        atom_logs = self._atom_logs(allowed)
        chosen = self.machine.select(self._inputs_of(rows, atom_logs), None, self.channel_variable)[1][:, 0]
        marks = np.zeros((len(self.machine.plan.two_way.program.atom_channel), len(rows)))
        np.put_along_axis(marks, chosen, 1.0, axis=0)
        return self._by_option(allowed, atom_logs, marks[self.atoms])

    def _by_option(self, allowed: Flags, atom_logs: list[Floats], flows: Floats) -> Floats:
        parts = np.split(flows, starts_of([len(logs) for logs in self.logs])[1:-1])
        shares = np.concatenate(list(map(_shares, self.logs, atom_logs, parts)))
        # A flow that underflowed is not known to be zero, and one that overflowed says nothing.
        return np.where(allowed, np.fmin(shares.T, 1.0) + 1e-300, 0.0)

    def _atom_logs(self, allowed: Flags) -> list[Floats]:
        """Return the best log-value of each atom in each branch, as atoms by branches."""
        parts = np.split(allowed.T, starts_of([logs.shape[-1] for logs in self.logs])[1:-1])
        masked = (np.where(own, logs[..., None], -np.inf) for logs, own in zip(self.logs, parts, strict=True))
        return [own if own.ndim == 2 else own.max(axis=1) for own in masked]

    def _inputs_of(self, rows: Integers, atom_logs: list[Floats]) -> Inputs:
        features, logs = self.inputs.features.take(rows, axis=1), np.concatenate(atom_logs)
        if self.is_observed.any():
            logs = np.where(self.is_observed.take(rows, axis=1), features[self.features], logs)
        features[self.features] = logs
        return self.inputs._replace(features=features)


def _shares(logs: Floats, atom_logs: Floats, flows: Floats) -> Floats:
    """Return the flows by option, from those by atom."""
    if logs.ndim == 1:
        return flows
    with np.errstate(invalid="ignore"):
        return np.nansum(flows[:, None] * np.exp(np.minimum(logs[:, :, None] - atom_logs[:, None], 0.0)), axis=0)
