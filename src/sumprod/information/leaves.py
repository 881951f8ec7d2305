"""The cross-entropy of one leaf distribution with another of its family."""

import math

import numpy as np

from sumprod.arrays import Floats
from sumprod.errors import StructureError
from sumprod.information.enumeration import MAX_OUTCOMES, mean_surprise
from sumprod.leaves import Distribution, Exponential, Gamma, LogNormal, Normal, Ramp

_TAIL = 50  # standard deviations and mean excesses, beyond which a count has no mass that a float would notice


def cross_entropies(family: Distribution, p: Floats, q: Floats) -> Floats:
    """Return −E_p[ln q] for each pair of units. Those of a `Ramp` must have the same ends."""
    if isinstance(family, Normal):
        mean, std = p
        log_jacobian = mean if isinstance(family, LogNormal) else 0.0  # E[ln x]
        return log_jacobian + 0.5 * (std / q[1]) ** 2 - Normal().log_density(mean, q)
    if isinstance(family, Gamma):  # whose log-density is linear in ln x and x
        constant, per_log, per_unit, _, _ = family.coefficients(q)
        means = family.expected_statistics(p)
        log_term = 0.0 if isinstance(family, Exponential) else per_log * means[1]
        return -(constant + per_unit * means[0] + log_term)
    if isinstance(family, Ramp):  # whose log-density is linear in x
        low, high, slope = q
        mean, _ = family.moments(-np.inf, np.inf, p)
        mode = family.mode(q)
        return -family.log_density(mode, q) - np.where(low == high, 0.0, slope * (mean - mode))
    if family.whole:
        return np.array([_by_summing(family, ours, theirs) for ours, theirs in zip(p.T, q.T, strict=True)])
    raise StructureError(f"The entropy of a {type(family).__name__} leaf has no closed form.")


def _by_summing(family: Distribution, p: Floats, q: Floats) -> float:
    """Return the cross-entropy -Σ p(k) ln q(k) of two leaves over counts, summed far into the tails of p."""
    low, high = family.ends(p)
    their_low, their_high = family.ends(q)
    if low < their_low or high > their_high:
        return math.inf
    mean, variance = (float(np.nan_to_num(moment[0])) for moment in family.moments(-np.inf, np.inf, p[:, None]))
    mean_excess = variance / mean if mean else 0.0
    reach = _TAIL * (1 + math.sqrt(max(variance, 0.0)) + mean_excess)
    if reach > MAX_OUTCOMES:
        raise StructureError(
            f"A {type(family).__name__} leaf with a variance of {variance:.2g} is too wide to sum over."
        )
    counts = np.arange(max(math.floor(mean - reach), 0.0), mean + reach)
    return mean_surprise(family.log_density(counts, p), family.log_density(counts, q))
