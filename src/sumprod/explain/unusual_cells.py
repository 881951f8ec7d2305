"""Why this row is unlikely: how unusual each of its cells is, given the others."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sumprod.arrays import Floats
from sumprod.data.conditions import Region
from sumprod.data.evidence import Evidence
from sumprod.data.rows import Rows, Table
from sumprod.data.variables import NOT_APPLICABLE, Discrete, Unknown
from sumprod.engine.atoms import NumberAtoms
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.routing import atom_flows, in_batches
from sumprod.errors import InputError
from sumprod.explain.explainable import Explainable, circuit_of
from sumprod.queries.moments import atom_moments

_TIE = 1e-9  # states whose probabilities differ by a smaller share count as equally likely


class _Verdict(NamedTuple):
    """A row of the result of `surprises`."""

    value: object
    expected: object
    chance: float
    chance_alone: float


def surprises(model: Explainable, row: Table, *, unknown: Unknown = "error") -> pd.DataFrame:
    """Return how unusual each observed cell of one row is, the most unusual first.

    - `expected` is the likeliest state, or the mean, given the row's other cells.
    - `chance` is that of a value at least as unusual, given the other cells: of a state that is no likelier, or twice
      the smaller tail of a number. It is NaN if the other cells are impossible already.
    - `chance_alone` is the same given nothing. Where it is much the larger, the fault lies in the combination.

    >>> import sumprod as sp
    >>> age, height = sp.Real("age"), sp.Real("height")
    >>> child, adult = (sp.Normal(age, a, 3) * sp.Normal(height, h, 10) for a, h in [(8, 125), (40, 172)])
    >>> round(surprises(sp.Circuit(0.5 * child + 0.5 * adult), {"age": 8, "height": 172})["expected"]["height"])
    125
    """
    circuit = circuit_of(model)
    rows = Rows(row, circuit.schema, unknown)
    if rows.count != 1:
        raise InputError(f"Give one row to explain, such as table.iloc[7], not {rows.count:,}.")
    return surprises_in(circuit.evaluator, rows.cells())


def surprises_in(evaluator: Evaluator, cells: Floats) -> pd.DataFrame:
    """Return the `surprises` of one row of cells."""
    observed = np.flatnonzero(~np.isnan(cells[:, 0])).tolist()
    verdicts = []
    if observed:
        posteriors = _leave_one_out_posteriors(evaluator, cells, observed)
        priors, parts = _atom_posteriors(evaluator, np.full_like(cells, np.nan), observed)
        for position, posterior, part in zip(observed, posteriors, parts, strict=True):
            verdicts.append(_verdict(evaluator, position, cells[position, 0], posterior, priors[part, 0]))
    index = pd.Index([evaluator.schema.names[position] for position in observed], name="column")
    frame = pd.DataFrame(verdicts, index, _Verdict._fields, dtype=object)
    frame = frame.astype({"chance": float, "chance_alone": float})
    return frame.iloc[np.lexsort([frame["chance_alone"], frame["chance"].fillna(frame["chance_alone"])])]


def _atom_posteriors(evaluator: Evaluator, cells: Floats, positions: list[int]) -> tuple[Floats, list[slice]]:
    """Return some variables' atoms by rows, with NaN in an impossible row, and which of those are each variable's."""
    atoms, parts = evaluator.layout.atoms_of(positions)
    flows = atom_flows(evaluator, evaluator.prepare(Evidence(cells, {})).inputs, atoms)
    return np.where(flows.logs > -np.inf, flows.atoms, np.nan), parts


def _leave_one_out_posteriors(evaluator: Evaluator, cells: Floats, positions: list[int]) -> list[Floats]:
    """Return the posterior of the atoms of each of some variables, given the other cells of one row."""
    posteriors: list[Floats] = [np.empty(0)] * len(positions)

    def fill_chunk(start: int, stop: int) -> None:
        left_out = positions[start:stop]
        copies = np.repeat(cells, len(left_out), axis=1)
        copies[left_out, np.arange(len(left_out))] = np.nan
        table, parts = _atom_posteriors(evaluator, copies, left_out)
        posteriors[start:stop] = [table[part, copy].copy() for copy, part in enumerate(parts)]

    in_batches(evaluator, len(positions), fill_chunk, numbers_per_row=int(evaluator.layout.atom_start[-1]))
    return posteriors


def _verdict(evaluator: Evaluator, position: int, cell: float, posterior: Floats, prior: Floats) -> _Verdict:
    """Judge a cell by the probabilities of its variable's atoms, given the other cells and given nothing."""
    variable = evaluator.schema.variables[position]
    both = np.array([posterior, prior])
    value: object
    expected: object
    if isinstance(variable, Discrete):
        value = variable.states[int(cell)]
        expected = variable.states[int(posterior.argmax())]
        is_no_likelier = both <= both[:, [int(cell)]] * (1 + _TIE)
        chances = (both * is_no_likelier).sum(axis=1)
    else:
        atoms = evaluator.atoms(position)
        assert isinstance(atoms, NumberAtoms)
        value = variable.decode(np.array([cell]))[0] if cell % 1 == 0 else cell
        means = atom_moments(evaluator, position)[0]
        applies = ~np.isnan(means)
        applicable = both @ applies
        both = both * applies / np.maximum(applicable, 1e-300)[:, None]
        expected = variable.value_at(float(variable.positions_of(both[:1] @ np.nan_to_num(means))[0]))
        tails = Region(np.array([-np.inf, cell]), np.array([cell, np.inf]), np.ones(2))
        chances = 2 * (both @ np.exp(atoms.log_masses_by_range(tails))).min(axis=1)
        chances = np.where(applicable < 0.5, np.minimum(chances, applicable), chances)  # any value is unusual there
        expected = NOT_APPLICABLE if applicable[0] < 0.5 else expected
    if np.isnan(posterior[0]):
        expected = None
    return _Verdict(value, expected, *np.minimum(chances, 1.0))
