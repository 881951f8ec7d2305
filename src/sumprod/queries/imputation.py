"""Filling in missing cells, with best guesses or with draws."""

from typing import Any

import numpy as np

from sumprod.arrays import Floats, Seed
from sumprod.data.evidence import Evidence
from sumprod.data.filling import filled
from sumprod.data.rows import Rows
from sumprod.data.variables import Discrete
from sumprod.engine.buffers import FULL_TILE
from sumprod.engine.tallies import Pools
from sumprod.errors import InputError
from sumprod.queries.evaluator import Evaluator
from sumprod.queries.impossible import report_impossible
from sumprod.queries.moments import mean_pool
from sumprod.queries.routing import atom_flows, in_batches, is_routed
from sumprod.queries.sampling import Seeds, complete

_OUTCOME = "the missing cells there stay missing"


def impute(evaluator: Evaluator, rows: Rows) -> Any:
    """Return the table with each missing cell replaced: by the nearest legal value to its posterior mean if it is
    numeric, and otherwise by its most probable state."""
    variables, layout = evaluator.schema.variables, evaluator.layout
    logs, guesses = np.zeros(rows.count), np.full((len(variables), rows.count), np.nan)

    def chunk(start: int, stop: int) -> None:
        cells, gaps, places = _rows_with_gaps(rows, start, stop)
        if not (positions := np.flatnonzero(gaps.any(axis=1)).tolist()):
            return
        readings = [_reading(evaluator, position) for position in positions]
        pools = Pools(*map(np.concatenate, zip(*(own for own, _ in readings), strict=True)))
        inputs = evaluator.prepare(Evidence(cells, {})).inputs
        logs[places], totals = atom_flows(evaluator, inputs, layout.atoms_of(positions)[0], pools)
        gaps &= logs[places] > -np.inf
        for position, (own_pools, origin) in zip(positions, readings, strict=True):
            own, totals = totals[: len(own_pools.sizes), gaps[position]], totals[len(own_pools.sizes) :]
            best = own.argmax(axis=0) if origin is None else variables[position].nearest_cells(origin + own[0])
            guesses[position, places[gaps[position]]] = best

    numbers = int(layout.atom_start[-1] if is_routed(layout.graph) else evaluator.schema.state_counts.sum())
    in_batches(evaluator, rows.count, chunk, look_up=True, numbers_per_row=numbers + len(variables))
    report_impossible(logs, rows, _OUTCOME)
    return filled(rows, guesses)


def impute_draws(evaluator: Evaluator, rows: Rows, draws: int, seed: Seed) -> list[Any]:
    """Return several tables, in each of which the missing cells of a row are one joint draw from their posterior."""
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise InputError(f"The number of draws must be a whole number from 1 up, not {draws!r}.")
    seeds, width = Seeds(seed), len(evaluator.schema)
    logs, guesses = np.zeros(rows.count), np.full((width, draws, rows.count), np.nan)

    def chunk(start: int, stop: int) -> None:
        cells, gaps, places = _rows_with_gaps(rows, start, stop)
        logs[places], drawn = complete(evaluator, Evidence(cells, {}), draws, seeds.for_chunk(start))
        guesses[:, :, places] = np.where(gaps[:, None], drawn, np.nan)

    in_batches(evaluator, rows.count, chunk, look_up=True, numbers_per_row=width * draws)
    report_impossible(logs, rows, _OUTCOME)
    return [filled(rows, guesses[:, draw]) for draw in range(draws)]


def _reading(evaluator: Evaluator, position: int) -> tuple[Pools, float | None]:
    """Return how flows give a variable's guess: as its mean less an origin, or for text as each state's posterior."""
    if isinstance(variable := evaluator.schema.variables[position], Discrete) and variable.numbers is None:
        return Pools(np.ones(len(variable.states), np.int64), np.ones(len(variable.states))), None
    return mean_pool(evaluator, position)


def _rows_with_gaps(rows: Rows, start: int, stop: int) -> tuple[Floats, Any, Any]:
    """Return the cells of the incomplete rows of a chunk, which of them are missing, and the numbers of those rows."""
    cells = rows.cells(start, stop)
    places = np.flatnonzero((gaps := np.isnan(cells)).any(axis=0))
    if len(places) > FULL_TILE:  # a tile in which a variable has no gap skips that variable's tables
        largest = np.argsort(rows.schema.state_counts)[-8:]
        places = places[np.lexsort(gaps[largest][:, places])]
    cells = cells.take(places, axis=1)
    return cells, np.isnan(cells), start + places
