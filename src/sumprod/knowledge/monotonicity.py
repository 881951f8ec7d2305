"""How far a table of probabilities is from rising as stated, and the penalty of Mathur, Gogate and Natarajan (2023).

A *joint* has any leading axes, then the levels of each cause, then those of the effect. With the conditional
distribution function F = P(effect ≤ c | causes), a statement says that δ = sign × (the difference of F along each cause
in turn) is at most 0.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.knowledge.influences import Influence

TOLERANCE = 1e-3  # the violation up to which a statement holds


class Finding(NamedTuple):
    """How a statement fares in a model. Both figures are differences between probabilities."""

    influence: Influence
    violation: float  # the largest move against the statement, between any two levels
    strength: float  # the largest move with it

    @property
    def holds(self) -> bool:
        """Whether the violation is at most 0.001."""
        return self.violation <= TOLERANCE

    def __str__(self) -> str:
        if self.holds:
            return f"{self.influence}: holds, moving a probability by up to {self.strength:.3f}"
        return f"{self.influence}: does not hold, by up to {self.violation:.3f}"


def distribution_function(joint: Floats) -> Floats:
    """Return F, which is NaN where the causes are impossible."""
    with np.errstate(invalid="ignore"):
        return joint.cumsum(axis=-1)[..., :-1] / joint.sum(axis=-1, keepdims=True)


def _largest_rises(values: Floats) -> Floats:
    """Return how much each value exceeds the least before it, along the last axis but one."""
    return np.nan_to_num(values - np.fmin.accumulate(values, axis=-2))


def finding(influence: Influence, joint: Floats) -> Finding:
    """Return how a statement fares in a joint."""
    signed = influence.sign * distribution_function(joint)
    curves: Iterable[Floats] = [signed]
    if len(influence.causes) > 1:  # what each rise of the first cause does, at each level of the second
        curves = (signed[..., low + 1 :, :, :] - signed[..., [low], :, :] for low in range(signed.shape[-3]))
    violation = 0.0
    strength = 0.0
    for curve in curves:
        violation = max(violation, float(_largest_rises(curve).max(initial=0.0)))
        strength = max(strength, float(_largest_rises(-curve).max(initial=0.0)))
    return Finding(influence, violation, strength)


def penalty(influence: Influence, joint: Floats) -> tuple[float, Floats]:
    """Return ζ = Σ max(0, δ)² over the steps δ between neighbouring levels, and ∂ζ/∂joint.

    The paper adds a margin to δ. Where a model can only be flat, a growing penalty would wreck it to reach that margin.
    """
    cumulative = distribution_function(joint)
    cause_axes = range(-1 - len(influence.causes), -1)
    differences = cumulative
    for axis in cause_axes:
        differences = np.diff(differences, axis=axis)
    excess = np.fmax(influence.sign * differences, 0.0)

    # The chain rule, back through the differences to F, and then through F = cumulative sum / total.
    slopes = 2 * influence.sign * excess
    for axis in cause_axes:
        slopes = -np.diff(slopes, axis=axis, prepend=0, append=0)
    gradient = np.zeros(joint.shape)
    gradient[..., :-1] = slopes[..., ::-1].cumsum(axis=-1)[..., ::-1]
    gradient -= np.nansum(slopes * cumulative, axis=-1, keepdims=True)
    totals = joint.sum(axis=-1, keepdims=True)
    gradient /= np.where(totals > 1e-200, totals, np.inf)
    return float((excess**2).sum()), gradient
