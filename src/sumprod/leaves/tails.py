"""Logarithms of distribution functions that stay exact where the functions themselves underflow."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from sumprod.arrays import Floats

Tails = tuple[Floats, Floats]  # the logs of the masses below and above a point

_FAR = -600.0  # beyond this a continued fraction takes over, and converges within a few terms
_TERMS = 60


@np.errstate(all="ignore")
def log_between(low: Tails, high: Tails) -> Floats:
    """Return the log of the mass between two points, from whichever pair of tails loses no digits."""
    in_upper_half = low[1] < high[0]
    larger = np.where(in_upper_half, low[1], high[0])
    smaller = np.where(in_upper_half, high[1], low[0])
    return np.where(larger > smaller, larger + np.log(-np.expm1(smaller - larger)), -np.inf)


def normal_tails(z: Any) -> Tails:
    """Return the tails of the standard normal distribution."""
    return scipy.special.log_ndtr(z), scipy.special.log_ndtr(-z)


@np.errstate(all="ignore")
def gamma_tails(shape: Any, x: Any) -> Tails:
    """Return the tails of the gamma distribution with rate one."""

    def front(a: Floats, x: Floats) -> Floats:
        return a * np.log(x) - x - scipy.special.gammaln(a)

    def far_below(a: Floats, x: Floats) -> Floats:
        return front(a, x) - np.log(_fraction(lambda n: (n // 2 if n % 2 == 0 else -(a + n // 2)) * x, lambda n: a + n))

    def far_above(a: Floats, x: Floats) -> Floats:
        return front(a, x) - np.log(_fraction(lambda n: n * (a - n), lambda n: x + 2 * n + 1 - a))

    x = np.maximum(x, 0.0)
    inside = (x > 0) & (x < np.inf) & (shape > 0)
    return (
        _refined(scipy.special.gammainc(shape, x), inside, far_below, shape, x),
        _refined(scipy.special.gammaincc(shape, x), inside, far_above, shape, x),
    )


@np.errstate(all="ignore")
def beta_tails(a: Any, b: Any, x: Any) -> Tails:
    """Return the tails of the beta distribution."""

    def far_below(a: Floats, b: Floats, x: Floats) -> Floats:
        def numerator(n: int) -> Floats:
            m = n // 2
            return x * (m * (b - m) if n % 2 == 0 else -(a + m) * (a + b + m)) / ((a + n - 1) * (a + n))

        front = a * np.log(x) + b * np.log1p(-x) - np.log(a) - scipy.special.betaln(a, b)
        return front - np.log(_fraction(numerator, lambda n: 1.0))

    inside = (x > 0) & (x < 1)
    return (
        _refined(scipy.special.betainc(a, b, x), inside, far_below, a, b, x),
        _refined(scipy.special.betaincc(a, b, x), inside, far_below, b, a, 1 - x),
    )


def _fraction(numerator: Callable[[int], Any], denominator: Callable[[int], Any]) -> Floats:
    """Return d0 + n1 / (d1 + n2 / (d2 + ...))."""
    value = denominator(_TERMS)
    for n in range(_TERMS, 0, -1):
        value = denominator(n - 1) + numerator(n) / value
    return value


def _refined(masses: Floats, inside: Any, far_log_mass: Callable[..., Floats], *arguments: Any) -> Floats:
    logs = np.array(np.log(masses))
    far = (logs < _FAR) & inside
    if far.any():
        logs[far] = far_log_mass(*(np.broadcast_to(argument, logs.shape)[far] for argument in arguments))
    return logs
