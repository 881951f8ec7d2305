"""Monte Carlo averages, for circuits that allow nothing exact."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Seed
from sumprod.circuit import Circuit
from sumprod.data.evidence import Evidence, encode_evidence
from sumprod.engine.routing import in_batches, log_mass
from sumprod.errors import require_count
from sumprod.queries import sampling

_CHUNK_CELLS = 1 << 22

# Takes a circuit and some of its variables, and gives the log-probability of those cells in each sample.
Score = Callable[[Circuit, Iterable[str]], Floats]


class Estimate(NamedTuple):
    """The mean over independent samples, which is unbiased, and its standard error."""

    value: float
    standard_error: float


def log_probs(circuit: Circuit, names: list[str], count: int, cells: Callable[[int, int], Floats]) -> Floats:
    """Return the log-probability of `count` rows of some variables, whose cells `cells(start, stop)` gives."""
    logs = np.empty(count)
    positions = circuit.schema.find_all(names)

    def chunk(start: int, stop: int) -> None:
        all_cells = np.full((len(circuit.schema), stop - start), np.nan)
        all_cells[positions] = cells(start, stop)
        logs[start:stop] = log_mass(circuit.evaluator, Evidence(all_cells, {}))

    in_batches(circuit.evaluator, count, chunk)
    return logs - circuit.log_partition


def estimate(circuit: Circuit, term: Callable[[Score], Floats], samples: int, seed: Seed) -> Estimate:
    """Return the mean of a term over samples of a circuit."""
    require_count("samples", samples, 2)
    rng = sampling.Seeds(seed).for_chunk(0)
    chunk_size = max(_CHUNK_CELLS // max(len(circuit.schema), 1), 1)

    def terms(count: int) -> Floats:
        cells = sampling.sample(circuit.evaluator, count, encode_evidence(circuit.schema, None), rng, obey_rules=False)

        def score(model: Circuit, names: Iterable[str]) -> Floats:
            listed = list(names)
            scored = cells[circuit.schema.find_all(listed)]
            return log_probs(model, listed, count, lambda start, stop: scored[:, start:stop])

        return term(score)

    values = np.concatenate([terms(min(chunk_size, samples - start)) for start in range(0, samples, chunk_size)])
    if np.isinf(values).any():
        return Estimate(float(values[np.isinf(values)][0]), 0.0)
    return Estimate(float(values.mean()), float(values.std(ddof=1)) / math.sqrt(samples))
