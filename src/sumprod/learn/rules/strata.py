"""How the width of a narrow band depends on other columns, as a stay in hospital does on the illness.

The circuit's bins are too coarse to hold that. An additive model of the slack sorts rows into a few strata instead, and
each stratum keeps its own quantiles.
"""

from collections.abc import Collection

import numpy as np
import scipy

from sumprod.arrays import Floats
from sumprod.data.rules import Effect, Strata
from sumprod.data.schema import Schema
from sumprod.learn.training import Sample

# These were chosen by hand.
_MOST_EFFECTS = 8
_LEVEL = 0.01  # of the test of an effect, over all columns together
_MOST_STRATA = 10
_STRATUM_ROWS = 40
_NUMERIC_GROUPS = 5
_MOST_ROWS = 50_000


def strata_of(
    schema: Schema, sample: Sample, slacks: Floats, levels: Floats, excepted: Collection[str]
) -> Strata | None:
    """Return strata with the quantiles of their slacks at some levels, or None if no column bears on the slack."""
    known = np.flatnonzero(~np.isnan(slacks))
    known = known[:: len(known) // _MOST_ROWS + 1]
    cells, weights = sample.take(known)
    slacks = slacks[known]
    candidates = [position for position, name in enumerate(schema.names) if name not in excepted]

    effects = []
    scores = np.zeros(len(slacks))
    for _ in range(min(_MOST_EFFECTS, len(candidates))):
        trials = [_effect(schema, position, cells[position], slacks - scores, weights) for position in candidates]
        best = int(np.argmin([log_chance for log_chance, _ in trials]))
        log_chance, effect = trials[best]
        if effect is None or log_chance > np.log(_LEVEL / len(candidates)):
            break
        effects.append(effect)
        scores += effect.at(cells[candidates.pop(best)])

    cuts = _cuts(scores, weights)
    if not len(cuts):
        return None
    stratum_of = np.searchsorted(cuts, scores)
    quantiles = [
        np.quantile(slacks[is_inside], levels, weights=weights[is_inside], method="inverted_cdf").tolist()
        for is_inside in stratum_of == np.arange(len(cuts) + 1)[:, None]
    ]
    return Strata(tuple(effects), tuple(cuts.tolist()), tuple(map(tuple, quantiles)))


def _effect(
    schema: Schema, position: int, cells: Floats, residuals: Floats, weights: Floats
) -> tuple[float, Effect | None]:
    """Return ln p of an analysis of variance by a variable's states or fifths, and the mean residual in each."""
    is_known = ~np.isnan(cells)
    cells, residuals, weights = (values[is_known] for values in (cells, residuals, weights))
    if weights.sum() < 2 * _STRATUM_ROWS:
        return 0.0, None
    groups: np.ndarray = cells
    if not schema.state_counts[position]:
        groups = np.searchsorted(np.quantile(cells, np.arange(1, _NUMERIC_GROUPS) / _NUMERIC_GROUPS), cells)
    group_of = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(group_of, weights).astype(float)
    residuals = residuals - np.average(residuals, weights=weights)
    means = np.bincount(group_of, weights * residuals) / (sizes + 1)  # a rare state is shrunk
    total = weights @ residuals**2
    if len(sizes) < 2 or total <= 0:
        return 0.0, None
    log_chance = scipy.stats.chi2.logsf(weights.sum() * (sizes @ means**2) / total, len(sizes) - 1)
    knots = np.bincount(group_of, weights * cells) / sizes
    return float(log_chance), Effect(schema.names[position], tuple(knots.tolist()), tuple(means.tolist()))


def _cuts(scores: Floats, weights: Floats) -> Floats:
    """Return scores that part the rows into strata of about equal size, or of equal scores where those are common."""
    values, place = np.unique(scores, return_inverse=True)
    reached = np.cumsum(np.bincount(place, weights))
    least = max(_STRATUM_ROWS, reached[-1] / (_MOST_STRATA + 1))
    cuts: list[float] = []
    before = 0.0
    while True:
        last = int(np.searchsorted(reached, before + least))
        if last >= len(values) - 1 or reached[-1] - reached[last] < _STRATUM_ROWS:
            return np.array(cuts)
        cuts.append((values[last] + values[last + 1]) / 2)
        before = reached[last]
