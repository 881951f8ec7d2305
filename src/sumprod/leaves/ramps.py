"""Densities that are flat or exponential on a range: the uniform leaf, and the bins and tails of histograms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sumprod.arrays import Flags, Floats
from sumprod.data.variables import Count, Discrete, Variable
from sumprod.leaves.family import Distribution


def _log_area(width: Floats, decay: Floats) -> Floats:
    """Return the log of the integral of exp(-decay·t) from 0 to `width`."""
    return np.log(np.where(decay == 0, width, -np.expm1(-decay * width) / decay))


def _moments_from_peak(width: Any, decay: Floats) -> tuple[Floats, Floats]:
    """Return the mean and variance of t, with a density proportional to exp(-decay·t) from 0 to `width`."""
    u = np.minimum(decay * width, 1e3)
    nearly_flat = u < 0.03  # the closed forms cancel here, and a short series is exact
    return (
        np.where(nearly_flat, width * (1 / 2 - u / 12 + u**3 / 720), (1 - u / np.expm1(u)) / decay),
        np.where(
            nearly_flat,
            width**2 * (1 / 12 - u**2 / 240 + u**4 / 6048),
            (1 - (u / 2 / np.sinh(u / 2)) ** 2) / decay**2,
        ),
    )


@dataclass(frozen=True)
class Ramp(Distribution):
    """A density proportional to exp(slope·x) from `low` to `high`, both included; a slope of zero is uniform.

    An end may be infinite if the density falls toward it. Equal ends make a point mass. Over whole numbers it is the
    floor of the same density from `low` to `high + 1`.
    """

    whole: bool = False
    names = ("low", "high", "slope")
    requirement = "a low end below its high end"

    def fits(self, variable: Variable | None) -> bool:
        return variable is not None and variable.whole == self.whole and not isinstance(variable, Discrete)

    def is_valid(self, parameters: Floats) -> Flags:
        low, high, _ = parameters
        return (low <= high) & (low == np.floor(low)) & (high == np.floor(high)) if self.whole else low < high

    def respects(self, variable: Variable, parameters: Floats) -> Any:
        return not isinstance(variable, Count) or variable.optional or parameters[0] >= 0

    @np.errstate(all="ignore")
    def log_density(self, x: Floats, parameters: Floats) -> Floats:
        low, high, slope = parameters
        if self.whole:
            return np.where(x == np.floor(x), self.log_mass(x, x, parameters), -np.inf)
        value = slope * (x - self.mode(parameters)) - _log_area(high - low, np.abs(slope))
        return np.where((low <= x) & (x <= high), np.where(low == high, 0.0, value), -np.inf)

    @np.errstate(all="ignore")
    def log_mass(self, low: Any, high: Any, parameters: Floats) -> Floats:
        part = self._within(low, high, parameters)
        decay = np.abs(parameters[2])
        fall = parameters[2] * (self.mode(part) - self.mode(parameters))
        share = fall + _log_area(self._width(part), decay) - _log_area(self._width(parameters), decay)
        return np.where(part[0] <= part[1], np.where(self._width(parameters) == 0, 0.0, share), -np.inf)

    @np.errstate(all="ignore")
    def moments(self, low: Any, high: Any, parameters: Floats) -> tuple[Floats, Floats]:
        part = self._within(low, high, parameters)
        distance, variance = _moments_from_peak(self._width(part), np.abs(part[2]))
        if self.whole:  # the fraction that flooring drops is independent of the whole part
            dropped = _moments_from_peak(1.0, np.abs(part[2]))
            distance = distance - dropped[0]
            variance = variance - dropped[1]
        return self._from_peak(distance, part), variance

    def mode(self, parameters: Floats) -> Floats:
        low, high, slope = parameters
        return np.where(slope > 0, high, low)

    @np.errstate(invalid="ignore")
    def mode_within(self, low: Floats, high: Floats, parameters: Floats) -> Floats:
        part = self._within(low, high, parameters)
        middle = (part[0] + part[1]) / 2  # the natural choice where all are equal
        return np.clip(np.where(part[2] == 0, np.floor(middle) if self.whole else middle, self.mode(part)), low, high)

    def ends(self, parameters: Floats) -> tuple[Any, Any]:
        return parameters[0], parameters[1]

    def draw(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        return self._beyond_peak(rng.random(len(parameters[0])), parameters)

    def quantile(self, levels: Floats, parameters: Floats) -> Floats:
        """Return where the distribution function of each ramp over real numbers reaches its level."""
        return self._beyond_peak(np.where(parameters[2] > 0, 1 - levels, levels), parameters)

    def draw_within(self, low: Floats, high: Floats, parameters: Floats, rng: np.random.Generator) -> Floats:
        return self.draw(self._within(low, high, parameters), rng)

    @np.errstate(all="ignore")
    def _beyond_peak(self, share: Floats, parameters: Floats) -> Floats:
        """Return the point that has some share of the mass between it and the peak."""
        width = self._width(parameters)
        decay = np.abs(parameters[2])
        distance = np.where(decay == 0, share * width, -np.log1p(share * np.expm1(-decay * width)) / decay)
        x = self._from_peak(np.floor(distance) if self.whole else distance, parameters)
        return np.clip(x, parameters[0], parameters[1])

    def _width(self, parameters: Floats) -> Floats:
        return parameters[1] - parameters[0] + self.whole

    def _from_peak(self, distance: Floats, parameters: Floats) -> Floats:
        return self.mode(parameters) + np.where(parameters[2] > 0, -distance, distance)

    @staticmethod
    def _within(low: Any, high: Any, parameters: Floats) -> Floats:
        return np.array(
            np.broadcast_arrays(np.maximum(low, parameters[0]), np.minimum(high, parameters[1]), parameters[2])
        )
