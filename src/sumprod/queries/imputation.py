"""Filling in missing cells, with best guesses or with draws."""

import functools
from typing import Any

import numpy as np

from sumprod.arrays import Floats, Seed, starts_of
from sumprod.data.evidence import Evidence
from sumprod.data.filling import filled
from sumprod.data.rows import Rows
from sumprod.data.variables import Discrete, Variable
from sumprod.engine.buffers import FULL_TILE
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.impossible import report_impossible
from sumprod.engine.routing import atom_flows, in_batches, is_routed
from sumprod.engine.simd.tallies import Pools
from sumprod.errors import require_count
from sumprod.queries.moments import mean_pool
from sumprod.queries.sampling import Seeds, complete

_OUTCOME = "the missing cells there stay missing"


def impute(evaluator: Evaluator, rows: Rows) -> Any:
    """Return the table with each missing cell replaced: by the nearest legal value to its posterior mean if it is
    numeric, and otherwise by its most probable state."""
    schema, layout = evaluator.schema, evaluator.layout
    logs, guesses = np.zeros(rows.count), np.full((len(schema), rows.count), np.nan)
    reading_of = functools.lru_cache(4)(functools.partial(_Reading, evaluator))

    def chunk(start: int, stop: int) -> None:
        cells, gaps, places = _rows_with_gaps(rows, start, stop)
        if not len(positions := np.flatnonzero(gaps.any(axis=1))):
            return
        reading, inputs = reading_of(tuple(positions.tolist())), evaluator.prepare(Evidence(cells, {})).inputs
        logs[places], totals = atom_flows(evaluator, inputs, reading.atoms, reading.pools)
        is_wanted = gaps[positions] & (logs[places] > -np.inf)
        guesses[np.ix_(positions, places)] = np.where(is_wanted, reading.guesses(totals), np.nan)

    numbers = int(layout.atom_start[-1] if is_routed(evaluator) else schema.state_counts.sum())
    in_batches(evaluator, rows.count, chunk, numbers_per_row=numbers + len(schema))
    report_impossible(logs, rows, _OUTCOME)
    for position in np.flatnonzero(~np.isnan(guesses).all(axis=1)).tolist():
        if (variable := schema.variables[position]).whole and not _is_text(variable):
            is_guessed = ~np.isnan(guesses[position])
            guesses[position, is_guessed] = variable.nearest_cells(guesses[position, is_guessed])
    return filled(rows, guesses)


def impute_draws(evaluator: Evaluator, rows: Rows, draws: int, seed: Seed) -> list[Any]:
    """Return several tables, in each of which the missing cells of a row are one joint draw from their posterior."""
    require_count("The number of draws", draws)
    seeds, width = Seeds(seed), len(evaluator.schema)
    logs, guesses = np.zeros(rows.count), np.full((width, draws, rows.count), np.nan)

    def chunk(start: int, stop: int) -> None:
        cells, gaps, places = _rows_with_gaps(rows, start, stop)
        logs[places], drawn = complete(evaluator, Evidence(cells, {}), draws, seeds.for_chunk(start))
        guesses[:, :, places] = np.where(gaps[:, None], drawn, np.nan)

    in_batches(evaluator, rows.count, chunk, numbers_per_row=width * draws)
    report_impossible(logs, rows, _OUTCOME)
    return [filled(rows, guesses[:, draw]) for draw in range(draws)]


def _is_text(variable: Variable) -> bool:
    return isinstance(variable, Discrete) and variable.numbers is None


class _Reading:
    """The flows that give the guesses for some variables: one for a mean, and for text one for each state."""

    def __init__(self, evaluator: Evaluator, positions: tuple[int, ...]) -> None:
        self.atoms, parts = evaluator.layout.atoms_of(list(positions))
        is_text = np.array([_is_text(evaluator.schema.variables[position]) for position in positions])
        factors, self._origins = np.ones(len(self.atoms)), np.zeros((len(positions), 1))
        for place in np.flatnonzero(~is_text).tolist():
            pool, self._origins[place] = mean_pool(evaluator, positions[place])
            factors[parts[place]] = pool.factors
        sizes = np.diff(evaluator.layout.atom_start)[list(positions)]
        self._counts = np.where(is_text, sizes, 1)
        self.pools = Pools(np.where(is_text, 1, sizes).repeat(self._counts), factors)
        self._firsts, self._is_text = starts_of(self._counts)[:-1], is_text

    def guesses(self, totals: Floats) -> Floats:
        """Return each variable's mean or the position of its likeliest state, by row."""
        guesses = totals[self._firsts] + self._origins
        for count in np.unique(self._counts[self._is_text]):
            own = self._is_text & (self._counts == count)
            guesses[own] = totals[self._firsts[own, None] + np.arange(count)].argmax(axis=1)
        return guesses


def _rows_with_gaps(rows: Rows, start: int, stop: int) -> tuple[Floats, Any, Any]:
    """Return the cells of the incomplete rows of a chunk, which of them are missing, and the numbers of those rows."""
    cells = rows.cells(start, stop)
    places = np.flatnonzero((gaps := np.isnan(cells)).any(axis=0))
    if len(places) > FULL_TILE:  # a tile in which a variable has no gap skips that variable's tables
        largest = np.argsort(rows.schema.state_counts)[-8:]
        places = places[np.lexsort(gaps[largest][:, places])]
    cells = cells.take(places, axis=1)
    return cells, np.isnan(cells), start + places
