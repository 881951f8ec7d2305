"""Why this answer: what each piece of evidence does to a probability, and which cells make a row unlikely."""

import math
from typing import Any

import numpy as np
import pandas as pd

from sumprod.arrays import Flags, Floats
from sumprod.data.conditions import Region
from sumprod.data.evidence import Conditions, Evidence, encode_evidence
from sumprod.data.rows import Rows, Table
from sumprod.data.variables import Discrete, Unknown
from sumprod.engine.atoms import NumberAtoms
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.impossible import require_possible
from sumprod.engine.routing import atom_flows, in_batches, log_mass
from sumprod.errors import InputError
from sumprod.explain.models import Model, circuit_of
from sumprod.queries.moments import mean_pool

MAX_SHARED = 12  # pieces of evidence for which all subsets are tried
_COPIES = 16  # of its cells that a row is allowed, which keeps the batches of a wide table in the cache


def why(model: Model, event: Conditions, given: Conditions, *, unknown: Unknown = "error") -> pd.DataFrame:
    """Return how much each piece of evidence moves P(event | given), the strongest first.

    - `alone` is the probability given that piece only, and `without` is that given all the others.
    - `effect` is P(event | given) less `without`. It is near 0 for a piece that the others make redundant.
    - `share`, for up to 12 pieces, is the Shapley value: the piece's effect, averaged over all orders of learning the
      pieces. The shares add up to P(event | given) − P(event).

    >>> import sumprod as sp
    >>> ill, test, tall = map(sp.Binary, ["ill", "test", "tall"])
    >>> well, sick = (sp.Indicator(ill, state) * sp.Bernoulli(test, p) for state, p in [(0, 0.1), (1, 0.9)])
    >>> model = sp.Circuit((0.5 * well + 0.5 * sick) * sp.Bernoulli(tall, 0.5))
    >>> why(model, {"ill": 1}, {"tall": 1, "test": 1})["share"].abs().round(2).to_dict()
    {'test': 0.4, 'tall': 0.0}
    """
    model = circuit_of(model)
    schema, evaluator = model.schema, model.evaluator
    asked, known = (encode_evidence(schema, conditions, unknown) for conditions in (event, given))
    pieces = known.positions
    if both := sorted(set(pieces) & set(asked.positions)):
        raise InputError(f"{schema.names[both[0]]} is in both the event and the evidence; it can be in only one.")
    count = len(pieces)
    subsets = np.arange(2**count if count <= MAX_SHARED else 0)
    members = (subsets >> np.arange(count)[:, None] & 1) > 0
    single = np.eye(count, dtype=bool)
    chosen = np.hstack([np.ones((count, 1), bool), single, ~single, members])
    nothing = encode_evidence(schema, None)
    logs, joint = (_log_masses(evaluator, fixed, known, pieces, chosen) for fixed in (nothing, asked))
    require_possible(logs[0], known, schema)
    answer, alone, without, by_subset = np.split(np.exp(joint - logs), [1, 1 + count, 1 + 2 * count])
    stated = () if given is None else given.items()
    said = {schema.find(name): value for name, value in stated if str(name) not in schema.left_out}
    index = pd.Index([schema.names[position] for position in pieces], name="evidence")
    conditions = pd.Series([said[position] for position in pieces], index, object)
    frame = pd.DataFrame({"given": conditions, "alone": alone, "without": without, "effect": answer - without})
    if len(subsets):
        weights = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)] + [0.0])
        gains = by_subset[subsets | 1 << np.arange(count)[:, None]] - by_subset
        frame["share"] = gains @ weights[members.sum(axis=0)]
    return frame.sort_values(frame.columns[-1], key=abs, ascending=False, kind="stable")


def _log_masses(evaluator: Evaluator, fixed: Evidence, known: Evidence, pieces: list[int], chosen: Flags) -> Floats:
    """Return the log-mass of `fixed` together with each column's choice among the pieces of `known`."""
    regions = {v: evaluator.atoms(v).log_masses(region)[:, None] for v, region in known.regions.items()}
    logs = np.empty(chosen.shape[1])

    def chunk(start: int, stop: int) -> None:
        own, cells = chosen[:, start:stop], np.repeat(fixed.cells, len(logs[start:stop]), axis=1)
        cells[pieces] = np.where(own, known.cells[pieces], np.nan)
        if not regions:
            logs[start:stop] = log_mass(evaluator, Evidence(cells, fixed.regions))
            return
        tilts = {v: np.where(own[pieces.index(v)], masses, 0.0) for v, masses in regions.items()}
        inputs, log_scale = evaluator.prepare(Evidence(cells, fixed.regions), tilts)
        logs[start:stop] = atom_flows(evaluator, inputs, np.empty(0, np.int64)).logs + log_scale

    expanded = {*regions, *fixed.regions}
    in_batches(evaluator, len(logs), chunk, expanded=expanded, numbers_per_row=_COPIES * len(fixed.cells))
    return logs


def surprises(model: Model, row: Table, *, unknown: Unknown = "error") -> pd.DataFrame:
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
    model = circuit_of(model)
    rows = Rows(row, model.schema, unknown)
    if rows.count != 1:
        raise InputError(f"Give one row to explain, such as table.iloc[7], not {rows.count:,}.")
    return surprises_in(model.evaluator, rows.cells())


def surprises_in(evaluator: Evaluator, cells: Floats) -> pd.DataFrame:
    """Return the `surprises` of one row of cells."""
    seen = np.flatnonzero(~np.isnan(cells[:, 0])).tolist()
    given_rest: list[Floats] = [np.empty(0)] * len(seen)

    def posteriors(evidence: Floats, positions: list[int]) -> tuple[Floats, list[slice]]:
        atoms, parts = evaluator.layout.atoms_of(positions)
        flows = atom_flows(evaluator, evaluator.prepare(Evidence(evidence, {})).inputs, atoms)
        return np.where(flows.logs > -np.inf, flows.atoms, np.nan), parts

    def chunk(start: int, stop: int) -> None:
        own = seen[start:stop]
        others = np.repeat(cells, len(own), axis=1)
        others[own, np.arange(len(own))] = np.nan
        table, parts = posteriors(others, own)
        given_rest[start:stop] = [table[part, place].copy() for place, part in enumerate(parts)]

    records = []
    if seen:
        in_batches(evaluator, len(seen), chunk, numbers_per_row=int(evaluator.layout.atom_start[-1]))
        alone, parts = posteriors(np.full_like(cells, np.nan), seen)
        for position, rest, part in zip(seen, given_rest, parts, strict=True):
            records.append(_judged(evaluator, position, cells[position, 0], np.array([rest, alone[part, 0]])))
    index = pd.Index([evaluator.schema.names[position] for position in seen], name="column")
    frame = pd.DataFrame(records, index, ["value", "expected", "chance", "chance_alone"], dtype=object)
    frame = frame.astype({"chance": float, "chance_alone": float})
    return frame.iloc[np.lexsort([frame["chance_alone"], frame["chance"].fillna(frame["chance_alone"])])]


def _judged(evaluator: Evaluator, position: int, cell: float, weights: Floats) -> list[Any]:
    """Return a cell's value, what the first row of its atoms' weights expects, and its chance under each row."""
    variable, atoms, is_possible = evaluator.schema.variables[position], evaluator.atoms(position), weights[0, 0] >= 0
    if isinstance(variable, Discrete):
        chances = (weights * (weights <= weights[:, [int(cell)]] * (1 + 1e-9))).sum(axis=1)
        value, expected = variable.states[int(cell)], variable.states[int(weights[0].argmax())]
    else:
        assert isinstance(atoms, NumberAtoms)
        tails = Region(np.array([-np.inf, cell]), np.array([cell, np.inf]), np.ones(2))
        chances = 2 * (weights @ np.exp(atoms.log_masses_by_range(tails))).min(axis=1)
        value = variable.decode(np.array([cell]))[0] if cell % 1 == 0 else cell
        pool, origin = mean_pool(evaluator, position)
        expected = variable.value_at(origin + weights[0] @ pool.factors)
    return [value, expected if is_possible else None, *np.minimum(chances, 1.0)]
