"""Why this answer: what each piece of evidence does to a probability."""

import math

import numpy as np
import pandas as pd

from sumprod.arrays import Flags, Floats
from sumprod.data.evidence import Conditions, Evidence, encode_evidence
from sumprod.data.variables import Unknown
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.impossible import require_possible
from sumprod.engine.routing import atom_flows, in_batches, log_mass
from sumprod.errors import InputError
from sumprod.explain.explainable import Explainable, circuit_of

MAX_SHAPLEY_PIECES = 12  # of evidence, since all their subsets are tried

_COPIES = 16  # of its cells that a row is allowed, which keeps the batches of a wide table in the cache


def why(model: Explainable, event: Conditions, given: Conditions, *, unknown: Unknown = "error") -> pd.DataFrame:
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
    circuit = circuit_of(model)
    schema = circuit.schema
    asked = encode_evidence(schema, event, unknown)
    known = encode_evidence(schema, given, unknown)
    pieces = known.positions
    in_both = set(pieces) & set(asked.positions)
    if in_both:
        raise InputError(f"{schema.names[min(in_both)]} is in both the event and the evidence; it can be in only one.")

    # Each column is a subset of the pieces: all of them, each alone, all but each, and then every subset.
    count = len(pieces)
    has_shares = count <= MAX_SHAPLEY_PIECES
    each_alone = np.eye(count, dtype=bool)
    every_subset = _all_subsets(count) if has_shares else np.empty((count, 0), bool)
    subsets = np.hstack([np.ones((count, 1), bool), each_alone, ~each_alone, every_subset])
    log_evidence = _log_masses(circuit.evaluator, encode_evidence(schema, None), known, subsets)
    log_joint = _log_masses(circuit.evaluator, asked, known, subsets)
    require_possible(log_evidence[0], known, schema)
    answer, alone, without, by_subset = np.split(np.exp(log_joint - log_evidence), [1, 1 + count, 1 + 2 * count])

    stated = () if given is None else given.items()
    condition_at = {schema.find(name): value for name, value in stated if str(name) not in schema.left_out}
    index = pd.Index([schema.names[position] for position in pieces], name="evidence")
    conditions = pd.Series([condition_at[position] for position in pieces], index, object)
    frame = pd.DataFrame({"given": conditions, "alone": alone, "without": without, "effect": answer - without})
    if has_shares:
        frame["share"] = _shapley_values(by_subset, count)
    return frame.sort_values("share" if has_shares else "effect", key=abs, ascending=False, kind="stable")


def _all_subsets(count: int) -> Flags:
    """Return pieces by subsets, where subset s has piece i if bit i of s is set."""
    bits = (np.arange(2**count) >> np.arange(count)[:, None]) & 1
    return bits.astype(bool)


def _shapley_values(values: Floats, count: int) -> Floats:
    """Return φ_i = Σ_S (v(S ∪ {i}) − v(S)) / (n C(n − 1, |S|)), given the value v of each subset S of n pieces."""
    weight_by_size = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)] + [0.0])
    with_piece = np.arange(2**count) | (1 << np.arange(count)[:, None])
    gains = values[with_piece] - values  # which are 0 for a subset that has the piece already
    return gains @ weight_by_size[_all_subsets(count).sum(axis=0)]


def _log_masses(evaluator: Evaluator, fixed: Evidence, known: Evidence, subsets: Flags) -> Floats:
    """Return the log-mass of `fixed` together with each subset of the pieces of `known`."""
    pieces = known.positions
    # A condition such as an interval holds in all rows of a batch or in none, so here it weights the atoms instead.
    region_masses = {
        position: evaluator.atoms(position).log_masses(region)[:, None] for position, region in known.regions.items()
    }
    logs = np.empty(subsets.shape[1])

    def fill_chunk(start: int, stop: int) -> None:
        has_piece = subsets[:, start:stop]
        cells = np.repeat(fixed.cells, has_piece.shape[1], axis=1)
        cells[pieces] = np.where(has_piece, known.cells[pieces], np.nan)
        evidence = Evidence(cells, fixed.regions)
        if not region_masses:
            logs[start:stop] = log_mass(evaluator, evidence)
            return
        tilts = {
            position: np.where(has_piece[pieces.index(position)], masses, 0.0)
            for position, masses in region_masses.items()
        }
        inputs, log_scale = evaluator.prepare(evidence, tilts)
        logs[start:stop] = atom_flows(evaluator, inputs, np.empty(0, np.int64)).logs + log_scale

    expanded = {*region_masses, *fixed.regions}
    in_batches(evaluator, len(logs), fill_chunk, expanded=expanded, numbers_per_row=_COPIES * len(fixed.cells))
    return logs
