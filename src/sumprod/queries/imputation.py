"""Filling in missing cells, with best guesses or with draws."""

import functools
from typing import Any

import numpy as np

from sumprod.arrays import Floats, Seed
from sumprod.data.evidence import Evidence
from sumprod.data.filling import filled
from sumprod.data.rows import Rows
from sumprod.data.variables import Discrete
from sumprod.errors import InputError
from sumprod.queries.evaluator import Evaluator
from sumprod.queries.impossible import report_impossible
from sumprod.queries.routing import atom_flows, in_batches
from sumprod.queries.sampling import Seeds, complete

_OUTCOME = "the missing cells there stay missing"


def impute(evaluator: Evaluator, rows: Rows) -> Any:
    """Return the table with each missing cell replaced: by the nearest legal value to its posterior mean if it is
    numeric, and otherwise by its most probable state."""
    variables = evaluator.schema.variables
    logs, guesses = np.zeros(rows.count), np.full((len(variables), rows.count), np.nan)

    @functools.cache  # only the variables with gaps need them
    def atom_means(position: int) -> Floats | None:
        variable = variables[position]
        is_text = isinstance(variable, Discrete) and variable.numbers is None
        return None if is_text else evaluator.atoms(position).moments()[0]

    def chunk(start: int, stop: int) -> None:
        cells, gaps, places = _rows_with_gaps(rows, start, stop)
        positions = np.flatnonzero(gaps.any(axis=1)).tolist()
        atoms, parts = evaluator.layout.atoms_of(positions)
        logs[places], flows = atom_flows(evaluator, evaluator.prepare(Evidence(cells, {})).inputs, atoms)
        gaps &= logs[places] > -np.inf
        for position, part in zip(positions, parts, strict=True):
            own, mean = flows[part][:, gaps[position]], atom_means(position)
            best = (
                own.argmax(axis=0) if mean is None else variables[position].nearest_cells(np.einsum("a,ar", mean, own))
            )
            guesses[position, places[gaps[position]]] = best

    in_batches(evaluator, rows.count, chunk, look_up=False, numbers_per_row=int(evaluator.layout.atom_start[-1]))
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

    in_batches(evaluator, rows.count, chunk, look_up=False, numbers_per_row=width * draws)
    report_impossible(logs, rows, _OUTCOME)
    return [filled(rows, guesses[:, draw]) for draw in range(draws)]


def _rows_with_gaps(rows: Rows, start: int, stop: int) -> tuple[Floats, Any, Any]:
    """Return the cells of the incomplete rows of a chunk, which of them are missing, and the numbers of those rows."""
    cells = rows.cells(start, stop)
    places = np.flatnonzero(np.isnan(cells).any(axis=0))
    cells = cells.take(places, axis=1)
    return cells, np.isnan(cells), start + places
