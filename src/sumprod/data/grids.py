"""The values that a numeric column can have, numbered in rising order: even steps, or a list.

A variable on a grid is discrete. Its cell is the number of its grid point, so leaves and the engine see whole numbers.
"""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real

import numpy as np

from sumprod.arrays import Floats
from sumprod.errors import InputError

_ROUNDING = 2e-7  # the relative error of a number that has been through float32
_MOST_ROUNDING = 0.01  # of a step


@dataclass(frozen=True)
class Steps:
    """The numbers `origin + k·step` for every whole k.

    >>> Steps(0.1).numbers(np.array([3.0, 12.0])).tolist()
    [0.3, 1.2]
    """

    step: float
    origin: float = 0.0

    def __post_init__(self) -> None:
        are_numbers = isinstance(self.step, Real) and isinstance(self.origin, Real)
        if not (are_numbers and 1e-150 < self.step < 1e150 and math.isfinite(self.origin)):
            raise InputError(f"A grid needs a positive step and a finite origin, not {self.step!r}, {self.origin!r}.")

    def numbers(self, positions: Floats) -> Floats:
        """Return the number at each position. At a grid point it is 0.3, and not 0.30000000000000004."""
        numbers = self.origin + positions * self.step
        return np.where(positions == np.floor(positions), np.round(numbers, self._decimals) + 0.0, numbers)

    def positions(self, numbers: Floats) -> Floats:
        """Return where each number lies, as a fraction if it is between two points."""
        return _without_rounding_error((numbers - self.origin) / self.step)

    @cached_property
    def _decimals(self) -> int:
        exponents = [Decimal(repr(float(number))).as_tuple().exponent for number in (self.step, self.origin)]
        return -min(map(int, exponents))


@dataclass(frozen=True)
class Listed:
    """Some numbers in rising order, such as the prices of a price list. Its first and last gaps continue outwards.

    >>> Listed((5, 10, 50)).positions(np.array([10.0, 30.0, 90.0])).tolist()
    [1.0, 1.5, 3.0]
    """

    values: tuple[float, ...]

    def __post_init__(self) -> None:
        values = np.array(self.values, float)
        if values.ndim != 1 or len(values) < 2 or not (np.isfinite(values).all() and (np.diff(values) > 0).all()):
            raise InputError("A listed grid needs at least two finite numbers, in rising order.")
        object.__setattr__(self, "values", tuple(values.tolist()))

    def __repr__(self) -> str:
        return f"<Listed: {len(self.values)} values from {self.values[0]:g} to {self.values[-1]:g}>"

    def numbers(self, positions: Floats) -> Floats:
        """Return the number at each position."""
        return _piecewise_linear(positions, np.arange(len(self._points), dtype=float), self._points)

    def positions(self, numbers: Floats) -> Floats:
        """Return where each number lies, as a fraction if it is between two points."""
        positions = _piecewise_linear(numbers, self._points, np.arange(len(self._points), dtype=float))
        return _without_rounding_error(positions)

    @cached_property
    def _points(self) -> Floats:
        return np.array(self.values)


Grid = Steps | Listed


def _piecewise_linear(x: Floats, knots: Floats, heights: Floats) -> Floats:
    below = np.minimum(x - knots[0], 0.0) * (heights[1] - heights[0]) / (knots[1] - knots[0])
    above = np.maximum(x - knots[-1], 0.0) * (heights[-1] - heights[-2]) / (knots[-1] - knots[-2])
    return np.interp(x, knots, heights) + below + above


@np.errstate(invalid="ignore")  # an end of an interval may be infinite
def _without_rounding_error(positions: Floats) -> Floats:
    nearest = np.round(positions)
    tolerance = np.minimum(_ROUNDING * (1 + np.abs(nearest)), _MOST_ROUNDING)
    return np.where(np.abs(positions - nearest) <= tolerance, nearest, positions)
