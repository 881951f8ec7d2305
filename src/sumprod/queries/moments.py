"""Means, variances, distribution functions and quantiles.

Given any evidence, one variable is a mixture of its atoms, weighted by their flows. So one pass serves all of these.
"""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from sumprod.arrays import Floats, log
from sumprod.data.conditions import EVERYWHERE, Region
from sumprod.data.evidence import Evidence
from sumprod.data.rows import Rows
from sumprod.data.variables import Discrete
from sumprod.engine.atoms import NumberAtoms, StateAtoms
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.impossible import report_impossible
from sumprod.engine.routing import atom_flows, in_batches
from sumprod.engine.simd.tallies import Pools
from sumprod.leaves import Ramp
from sumprod.leaves.family import first_where
from sumprod.queries.posteriors import atom_posteriors

_mean_pools: WeakKeyDictionary[Evaluator, dict[int, tuple[Pools, float]]] = WeakKeyDictionary()


class Marginal:
    """The distribution of one numeric variable given some evidence, on the axis of its cells or numeric states."""

    def __init__(self, evaluator: Evaluator, position: int, given: Evidence, weights: Floats) -> None:
        self.variable, self.atoms = evaluator.schema.variables[position], evaluator.atoms(position)
        self.region = given.regions.get(position, EVERYWHERE)
        self.means, self.variances = self.atoms.moments(self.region)
        self.weights = weights / weights.sum()
        cell = given.cells[position, 0]
        self.is_observed = not np.isnan(cell)
        self._is_binned = evaluator.layout.reads_states(position) and not self.is_observed
        if self.is_observed:
            self.means = self.means[[int(cell)]] if isinstance(self.atoms, StateAtoms) else np.array([cell])
            self.weights, self.variances = np.ones(1), np.zeros(1)
        self.mean = float(self.weights @ self.means)

    def variance(self) -> float:
        """Return the variance."""
        return float(self.weights @ (self.variances + (self.means - self.mean) ** 2))

    def cdf(self, x: Floats) -> Floats:
        """Return P(X <= x) at each point."""
        if self.is_observed or isinstance(self.atoms, StateAtoms):
            return np.minimum((self.means <= x[:, None]) @ self.weights, 1.0)
        return np.minimum(self._mass_up_to(self.atoms, np.floor(x) if self.variable.whole else x), 1.0)

    def quantile(self, levels: Floats) -> Floats:
        """Return, for each level, the least value at which the distribution function reaches it."""
        lows = highs = self.means
        if isinstance(self.atoms, NumberAtoms) and not self.is_observed:
            lows, highs = self.atoms.ends(self.region)
        low, high = (np.full(len(levels), end) for end in (lows[self.weights > 0].min(), highs[self.weights > 0].max()))
        goals = levels * (1 - 1e-13)  # a level that a step of the function meets exactly must not be missed by rounding
        inner = self._within_bins(levels, goals)
        if inner is None:
            is_whole = self.variable.whole and isinstance(self.atoms, NumberAtoms) and not self.is_observed
            inner = first_where(lambda x: self.cdf(x) >= goals, low, high, is_whole)
        return np.where(levels == 0, low, np.where(levels == 1, high, inner))

    def _within_bins(self, levels: Floats, goals: Floats) -> Floats | None:
        """Return the quantiles of one histogram, which need no long search, or None for any other distribution."""
        if not (self._is_binned and isinstance(self.atoms, NumberAtoms) and self.region is EVERYWHERE):
            return None
        ((family, bins),), (present,), reached = self.atoms.channels, self.weights.nonzero(), self.weights.cumsum()
        own = present[np.minimum(np.searchsorted(reached[present], goals), len(present) - 1)]
        shares = np.clip((levels - np.append(0.0, reached)[own]) / self.weights[own], 0.0, 1.0)
        low, high = bins[:2, own]
        is_far = np.isinf(high - low) & (np.minimum(shares, 1 - shares) < 1e-6)  # where the closed form loses digits
        if isinstance(family, Ramp) and not (family.whole or is_far.any()):
            return family.quantile(shares, bins[:, own])
        return first_where(lambda x: self.cdf(x) >= goals, low, high, family.whole)

    def _mass_up_to(self, atoms: NumberAtoms, x: Floats) -> Floats:
        present = self.weights > 0
        below = np.full((present.sum(), len(x)), -np.inf)
        for low, high, weight in zip(*self.region, strict=True):
            cut = Region(np.full(len(x), low), np.minimum(x, high), np.full(len(x), weight))
            below = np.logaddexp(below, np.where(x >= low, atoms.log_masses_by_range(cut)[present], -np.inf))
        return self.weights[present] @ np.exp(below - self._log_masses[present, None])

    @cached_property
    def _log_masses(self) -> Floats:
        return self.atoms.log_masses(self.region)


def numeric_marginals(evaluator: Evaluator, given: Evidence, positions: list[int]) -> list[Marginal]:
    """Return the distribution of each of some numeric variables, from one pass."""
    weights = atom_posteriors(evaluator, given, positions)
    return [Marginal(evaluator, position, given, own) for position, own in zip(positions, weights, strict=True)]


def mean_pool(evaluator: Evaluator, position: int) -> tuple[Pools, float]:
    """Return the pool of a variable's atoms whose flow is its mean less an origin, and that origin."""
    known = _mean_pools.setdefault(evaluator, {})
    if position not in known:
        means = evaluator.atoms(position).moments()[0]
        origin = float(np.clip(0.0, means.min(), means.max()))  # far from zero, rounding in the flows would show
        known[position] = Pools(np.array([len(means)]), means - origin), origin
    return known[position]


def by_row(evaluator: Evaluator, rows: Rows, position: int, *, variance: bool) -> Floats:
    """Return the mean or the variance of a numeric variable given each row; NaN where the row is impossible."""
    variable, (atoms, _) = evaluator.schema.variables[position], evaluator.layout.atoms_of([position])
    (pool, origin), spreads = mean_pool(evaluator, position), evaluator.atoms(position).moments()[1]
    logs, results = np.empty(rows.count), np.empty(rows.count)

    def chunk(start: int, stop: int) -> None:
        cells = rows.cells(start, stop)
        inputs, own = evaluator.prepare(Evidence(cells, {})).inputs, cells[position]
        logs[start:stop], flows = atom_flows(evaluator, inputs, atoms, None if variance else pool)
        if variance:
            deviations = pool.factors[:, None] - np.einsum("a,ar", pool.factors, flows)
            results[start:stop] = np.where(np.isnan(own), (flows * (spreads[:, None] + deviations**2)).sum(axis=0), 0.0)
        elif isinstance(variable, Discrete):
            states = variable.numeric_states()[np.nan_to_num(own).astype(int)]
            results[start:stop] = np.where(np.isnan(own), origin + flows[0], states)
        else:
            results[start:stop] = np.where(np.isnan(own), origin + flows[0], own)

    in_batches(evaluator, rows.count, chunk, numbers_per_row=3 * len(atoms) if variance else 1)
    report_impossible(logs, rows, "the answer there is NaN")
    return np.where(logs > -np.inf, results, np.nan)


def covariance(evaluator: Evaluator, first: int, second: int, given: Evidence) -> float:
    """Return the covariance of two numeric variables.

    Let D be the mean of the first variable's atom, less the overall mean. Then the covariance is E[D·Y]. Weighting the
    atoms by the positive or the negative part of D is soft evidence, and both parts have the same expectation.
    """
    if first == second:
        return numeric_marginals(evaluator, given, [first])[0].variance()
    x, y = numeric_marginals(evaluator, given, [first, second])
    deviations = np.where(x.weights > 0, x.means - x.mean, 0.0)
    if x.is_observed or y.is_observed or deviations.max() <= 0 or deviations.min() >= 0:
        return 0.0
    result = 0.0
    for sign in (1, -1):
        part = np.maximum(sign * deviations, 0.0)
        (tilted,) = atom_posteriors(evaluator, given, [second], {first: log(part / part.max())})
        result += sign * (x.weights @ part) * (tilted @ (y.means - y.mean))
    return float(result)
