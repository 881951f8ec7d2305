"""Means, variances, distribution functions and quantiles.

Given any evidence, one variable is a mixture of its atoms, weighted by their flows. So one pass serves all of these.
"""

import numpy as np

from sumprod.arrays import Floats, log, log_sum
from sumprod.data.conditions import EVERYWHERE, Region
from sumprod.data.evidence import Evidence
from sumprod.leaves.family import first_where
from sumprod.queries.atoms import NumberAtoms, StateAtoms
from sumprod.queries.evaluator import Evaluator
from sumprod.queries.posteriors import atom_posteriors


class Marginal:
    """The distribution of one numeric variable given some evidence, on the axis of its cells or numeric states."""

    def __init__(self, evaluator: Evaluator, position: int, given: Evidence) -> None:
        self.variable, self.atoms = evaluator.schema.variables[position], evaluator.atoms(position)
        self.region = given.regions.get(position, EVERYWHERE)
        self.means, self.variances = self.atoms.moments(self.region)
        (weights,) = atom_posteriors(evaluator, given, [position])
        self.weights = weights / weights.sum()
        cell = given.cells[position, 0]
        self.is_observed = not np.isnan(cell)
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
        # A level that a step of the function meets exactly must not be missed by rounding.
        inner = first_where(lambda x: self.cdf(x) >= levels * (1 - 1e-13), low, high, whole=False)
        return np.where(levels == 0, low, np.where(levels == 1, high, inner))

    def _mass_up_to(self, atoms: NumberAtoms, x: Floats) -> Floats:
        present = self.weights > 0
        below = np.full((present.sum(), len(x)), -np.inf)
        for low, high, weight in zip(*self.region, strict=True):
            cut = Region(np.full(len(x), low), np.minimum(x, high), np.full(len(x), weight))
            below = np.logaddexp(below, np.where(x >= low, atoms.log_masses_by_range(cut)[present], -np.inf))
        return self.weights[present] @ np.exp(below - log_sum(atoms.log_masses_by_range(self.region), 1)[present, None])


def covariance(evaluator: Evaluator, first: int, second: int, given: Evidence) -> float:
    """Return the covariance of two numeric variables.

    Let D be the mean of the first variable's atom, less the overall mean. Then the covariance is E[D·Y]. Weighting the
    atoms by the positive or the negative part of D is soft evidence, and both parts have the same expectation.
    """
    x, y = Marginal(evaluator, first, given), Marginal(evaluator, second, given)
    if first == second:
        return x.variance()
    deviations = np.where(x.weights > 0, x.means - x.mean, 0.0)
    if x.is_observed or y.is_observed or deviations.max() <= 0 or deviations.min() >= 0:
        return 0.0
    result = 0.0
    for sign in (1, -1):
        part = np.maximum(sign * deviations, 0.0)
        (tilted,) = atom_posteriors(evaluator, given, [second], {first: log(part / part.max())})
        result += sign * (x.weights @ part) * (tilted @ (y.means - y.mean))
    return float(result)
