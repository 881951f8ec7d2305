"""The *options* of each variable: the values that a search tries for it."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers, log, ranges, starts_of
from sumprod.data.conditions import EVERYWHERE, Region
from sumprod.data.evidence import Evidence
from sumprod.engine.atoms import Atoms
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.features import Prepared
from sumprod.engine.inputs import FEATURE

_MOST_DENSITIES = 1 << 22  # atoms times the whole numbers between their modes; chosen by hand


class Options(NamedTuple):
    """The values to try for one variable."""

    cells: Floats
    logs: Floats  # the weighted log-density of atom i at option i or, if atoms overlap, of each atom at each option
    are_complete: bool  # whether the best value is sure to be among them


class Problem:
    """Some variables to search over, with their options, under rows of evidence."""

    def __init__(self, evaluator: Evaluator, positions: list[int], given: Evidence) -> None:
        self.evaluator = evaluator
        self.positions = positions
        self.given = given
        self.options = [_options_of(evaluator, position, given) for position in positions]
        self.option_start = starts_of([len(options.cells) for options in self.options])
        self.is_observed = ~np.isnan(given.cells[positions])  # variables by rows

    def with_atoms_given(self, positions: list[int]) -> tuple[Prepared, Integers]:
        """Return the evidence with a feature for each atom of some variables, and those features.

        The regions of the searched variables are left to their options.
        """
        layout = self.evaluator.layout
        regions = {
            position: region for position, region in self.given.regions.items() if position not in self.positions
        }
        atom_counts = np.diff(layout.atom_start)
        no_tilts = {position: np.zeros(atom_counts[position]) for position in positions}
        prepared = self.evaluator.prepare(Evidence(self.given.cells, regions), no_tilts)
        channels = [channel for position in positions for channel in layout.channels_of[position]]
        first_features = prepared.inputs.channels[[channel.number for channel in channels], FEATURE]
        return prepared, ranges(first_features, [len(channel.atoms) for channel in channels])


def peaks_within(atoms: Atoms, region: Region) -> tuple[Floats, Floats]:
    """Return each atom's best cell and its weighted log-density. An atom that only touches the region has none."""
    cells, logs = atoms.peaks(region)
    return cells, np.where(atoms.log_masses(region) > -np.inf, logs, -np.inf)


def _options_of(evaluator: Evaluator, position: int, given: Evidence) -> Options:
    """Return the options of a variable within its region."""
    atoms = evaluator.atoms(position)
    region = given.regions.get(position, EVERYWHERE)
    cells, logs = peaks_within(atoms, region)
    if evaluator.layout.reads_states(position):
        return Options(cells, logs, are_complete=True)
    cells = np.unique(cells[logs > -np.inf])
    are_complete = False
    if evaluator.schema.variables[position].whole:  # beyond the outermost modes, every leaf falls
        modes, _ = atoms.peaks(EVERYWHERE)
        firsts = np.clip(modes.min(), region.lows, region.highs)  # by range of the region
        counts = np.clip(modes.max(), region.lows, region.highs) - firsts + 1
        are_complete = bool(counts.sum() * atoms.size <= _MOST_DENSITIES)
        if are_complete:
            cells = np.repeat(firsts, counts.astype(int)) + ranges(np.zeros_like(counts), counts)
    return Options(cells, atoms.log_densities(cells) + log(region.weight_at(cells)), are_complete)
