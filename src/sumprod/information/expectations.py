"""The expectation of one circuit under another."""

import math
from typing import overload

import numpy as np

from sumprod.algebra.operands import joint_schema, require_circuits
from sumprod.algebra.products import product_or_none
from sumprod.algebra.restriction import marginal_of
from sumprod.arrays import LOG_RANGE, Seed, log_sum
from sumprod.circuit import Circuit
from sumprod.errors import InputError, LimitError, StructureError
from sumprod.information.enumeration import Grid
from sumprod.information.estimates import Estimate, estimate
from sumprod.information.refusals import advising, first_that_works


@overload
def expectation(function: Circuit, under: Circuit, *, samples: None = None, seed: Seed = None) -> float: ...
@overload
def expectation(function: Circuit, under: Circuit, *, samples: int, seed: Seed = None) -> Estimate: ...
def expectation(
    function: Circuit, under: Circuit, *, samples: int | None = None, seed: Seed = None
) -> float | Estimate:
    """Return E_p[f], where f is the value of `function` before normalising, over some of the variables of p.

    A function of zeros and ones gives the probability of an event, and a distribution gives its expected likelihood.
    It is exact if the circuits are compatible or f has few outcomes. With `samples`, return an `Estimate`.

    >>> import sumprod as sp
    >>> coin = sp.Binary("coin")
    >>> winnings = sp.Sum([sp.Indicator(coin, 0), sp.Indicator(coin, 1)], [2, 10], normalized=False)
    >>> round(expectation(sp.Circuit(winnings), under=sp.Circuit(sp.Bernoulli(coin, 0.25))), 6)
    4.0
    """
    if samples is not None:
        names = _variables(function, under)
        return estimate(under, lambda score: np.exp(score(function, names) + function.log_partition), samples, seed)
    logarithm = log_expectation(function, under)
    if LOG_RANGE < abs(logarithm) < math.inf:
        raise LimitError(f"The expectation is exp({logarithm:.6g}), which no float can hold. Use log_expectation.")
    return math.exp(logarithm)


def log_expectation(function: Circuit, under: Circuit) -> float:
    """Return ln E_p[f], for expectations too small or too large for `expectation`."""
    names = _variables(function, under)

    def by_product() -> float:
        product = product_or_none(marginal_of(under, names), function)
        if product is None:
            return -math.inf
        try:
            return product.log_partition - under.log_partition
        except InputError:  # it is zero everywhere
            return -math.inf

    def by_listing() -> float:
        numeric = function.evaluator.layout.numeric
        if len(numeric):
            raise StructureError(f"The outcomes of {names[numeric[0]]} cannot be listed, as it is not discrete.")
        grid = Grid(names, under, function)
        return float(log_sum(grid.log_masses + grid.mean_logs(1))) + function.log_partition

    with advising("expectation"):
        return first_that_works(by_product, by_listing)


def _variables(function: Circuit, under: Circuit) -> list[str]:
    require_circuits(function, under)
    extra = joint_schema(under.schema, function.schema).names[len(under.schema) :]
    if extra:
        raise InputError(f"The function depends on {extra[0]}, which the distribution does not have.")
    return function.schema.names
