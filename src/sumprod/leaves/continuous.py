"""Families of densities over real numbers."""

import math
from typing import Any

import numpy as np
import scipy

from sumprod.arrays import Flags, Floats, log
from sumprod.leaves.family import Learnable, LogQuadratic
from sumprod.leaves.tails import gamma_tails, log_between, normal_tails

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


class Normal(LogQuadratic, Learnable):
    """The normal distribution."""

    names = ("mean", "std")
    requirement = "a standard deviation above 0"

    def is_valid(self, parameters: Floats) -> Flags:
        return (parameters[1] >= 1e-150) & (parameters[1] <= 1e150)  # so that its square is a normal float

    def supports(self, x: Floats) -> Any:
        return True

    def features(self, x: Floats) -> tuple[Any, Any, Any]:
        return 0.0, x, 0.0

    def coefficients(self, parameters: Floats) -> tuple[Any, Any, Any, Any, Any]:
        mean, std = parameters
        return -np.log(std) - _LOG_ROOT_TAU, 0.0, 0.0, -0.5 / std**2, mean

    @np.errstate(over="ignore")
    def log_mass(self, low: Any, high: Any, parameters: Floats) -> Floats:
        mean, std = parameters
        return log_between(normal_tails((low - mean) / std), normal_tails((high - mean) / std))

    @np.errstate(all="ignore")
    def moments(self, low: Any, high: Any, parameters: Floats) -> tuple[Floats, Floats]:
        mean, std = parameters
        ends = [np.clip((end - mean) / std, -1e100, 1e100) for end in (low, high)]
        log_mass = self.log_mass(low, high, parameters)
        at_low, at_high = (np.exp(-0.5 * end**2 - _LOG_ROOT_TAU - log_mass) for end in ends)
        shift = at_low - at_high
        return mean + std * shift, std**2 * (1 + ends[0] * at_low - ends[1] * at_high - shift**2)

    def mode(self, parameters: Floats) -> Floats:
        return parameters[0]

    def ends(self, parameters: Floats) -> tuple[Any, Any]:
        return -np.inf, np.inf

    def draw(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        return rng.normal(parameters[0], parameters[1])

    def statistics(self, x: Floats, parameters: Floats) -> list[Floats]:
        offset = x - parameters[0]  # about the current mean, so that the variance suffers no cancellation
        return [offset, offset**2]

    def expected_statistics(self, parameters: Floats) -> list[Floats]:
        return [np.zeros_like(parameters[0]), parameters[1] ** 2]

    def estimate(self, averages: Floats, parameters: Floats, min_std: Any) -> list[Floats]:
        offset, square = averages
        return [parameters[0] + offset, np.sqrt(np.maximum(square - offset**2, np.square(min_std)))]


class LogNormal(Normal):
    """The distribution of exp(X), where X is normal with mean `mu` and standard deviation `sigma`."""

    names = ("mu", "sigma")

    def supports(self, x: Floats) -> Any:
        return x > 0

    def features(self, x: Floats) -> tuple[Any, Any, Any]:
        logs = np.log(x)
        return 0.0, logs, -logs

    def log_mass(self, low: Any, high: Any, parameters: Floats) -> Floats:
        return super().log_mass(log(np.maximum(low, 0.0)), log(np.maximum(high, 0.0)), parameters)

    @np.errstate(all="ignore")
    def moments(self, low: Any, high: Any, parameters: Floats) -> tuple[Floats, Floats]:
        mu, sigma = parameters
        # Weighting by x^k moves mu by k·sigma².
        masses = [self.log_mass(low, high, np.array([mu + k * sigma**2, sigma])) for k in range(3)]
        mean = np.exp(mu + sigma**2 / 2 + masses[1] - masses[0])
        return mean, mean**2 * np.expm1(sigma**2 + masses[2] - 2 * masses[1] + masses[0])

    def mode(self, parameters: Floats) -> Floats:
        return np.exp(parameters[0] - parameters[1] ** 2)

    def ends(self, parameters: Floats) -> tuple[Any, Any]:
        return 0.0, np.inf

    def log_peak(self, parameters: Floats) -> Floats:
        mu, sigma = parameters
        return sigma**2 / 2 - mu - np.log(sigma) - _LOG_ROOT_TAU

    def draw(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        return np.exp(super().draw(parameters, rng))

    def statistics(self, x: Floats, parameters: Floats) -> list[Floats]:
        return super().statistics(np.log(np.where(x > 0, x, 1.0)), parameters)

    def estimate(self, averages: Floats, parameters: Floats, min_std: Any) -> list[Floats]:
        # The floor is relative in log space; it never widens a leaf, so it cannot lower the likelihood.
        return super().estimate(averages, parameters, np.minimum(min_std / np.exp(parameters[0]), parameters[1]))


class Gamma(LogQuadratic, Learnable):
    """The gamma distribution over positive numbers, with mean `shape / rate`."""

    names: tuple[str, ...] = ("shape", "rate")
    requirement = "parameters above 0 and at most 1e300"

    def is_valid(self, parameters: Floats) -> Flags:
        return np.all((parameters > 0) & (parameters <= 1e300), axis=0)

    def supports(self, x: Floats) -> Any:
        return x > 0

    def features(self, x: Floats) -> tuple[Any, Any, Any]:
        return np.log(x), x, 0.0

    def coefficients(self, parameters: Floats) -> tuple[Any, Any, Any, Any, Any]:
        shape, rate = self._shape_and_rate(parameters)
        return shape * np.log(rate) - scipy.special.gammaln(shape), shape - 1, -rate, 0.0, 0.0

    def log_mass(self, low: Any, high: Any, parameters: Floats) -> Floats:
        return _gamma_log_mass(low, high, *self._shape_and_rate(parameters))

    @np.errstate(all="ignore")
    def moments(self, low: Any, high: Any, parameters: Floats) -> tuple[Floats, Floats]:
        shape, rate = self._shape_and_rate(parameters)
        # Weighting by x raises the shape by one.
        masses = [_gamma_log_mass(low, high, shape + k, rate) for k in range(3)]
        mean = shape / rate * np.exp(masses[1] - masses[0])
        return mean, mean**2 * np.expm1(np.log1p(1 / shape) + masses[2] - 2 * masses[1] + masses[0])

    def mode(self, parameters: Floats) -> Floats:
        shape, rate = self._shape_and_rate(parameters)
        return np.maximum((shape - 1) / rate, np.finfo(np.float64).smallest_subnormal)

    def draw(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        shape, rate = self._shape_and_rate(parameters)
        return np.maximum(rng.gamma(shape, 1 / rate), np.finfo(np.float64).smallest_subnormal)

    def statistics(self, x: Floats, parameters: Floats) -> list[Floats]:
        return [x, np.log(np.where(x > 0, x, 1.0))]

    def expected_statistics(self, parameters: Floats) -> list[Floats]:
        shape, rate = parameters
        return [shape / rate, scipy.special.digamma(shape) - np.log(rate)]

    def estimate(self, averages: Floats, parameters: Floats, min_std: float) -> list[Floats]:
        mean, mean_log = averages
        gap = np.maximum(np.log(mean) - mean_log, 1e-9)
        shape = 0.5 / gap
        for _ in range(12):  # Newton's method on ln(shape) - digamma(shape) = gap, in 1 / shape
            error, slope = (
                np.log(shape) - scipy.special.digamma(shape) - gap,
                1 / shape - scipy.special.polygamma(1, shape),
            )
            shape = 1 / (1 / shape + error / (shape**2 * slope))
        shape = np.minimum(shape, np.maximum((mean / min_std) ** 2, parameters[0]))
        return [shape, shape / mean]

    def _shape_and_rate(self, parameters: Floats) -> tuple[Floats, Floats]:
        return parameters[0], parameters[1]


class Exponential(Gamma):
    """The exponential distribution, with mean `1 / rate`."""

    names = ("rate",)
    requirement = "a rate above 0"

    def supports(self, x: Floats) -> Any:
        return x >= 0

    def mode(self, parameters: Floats) -> Floats:
        return np.zeros_like(parameters[0])

    def features(self, x: Floats) -> tuple[Any, Any, Any]:
        return 0.0, x, 0.0

    def statistics(self, x: Floats, parameters: Floats) -> list[Floats]:
        return [x]

    def expected_statistics(self, parameters: Floats) -> list[Floats]:
        return [1 / parameters[0]]

    def estimate(self, averages: Floats, parameters: Floats, min_std: float) -> list[Floats]:
        return [1 / np.maximum(averages[0], min_std)]

    def _shape_and_rate(self, parameters: Floats) -> tuple[Floats, Floats]:
        return np.ones_like(parameters[0]), parameters[0]


@np.errstate(over="ignore")
def _gamma_log_mass(low: Any, high: Any, shape: Floats, rate: Floats) -> Floats:
    return log_between(gamma_tails(shape, low * rate), gamma_tails(shape, high * rate))
