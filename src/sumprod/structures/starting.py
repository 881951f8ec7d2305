"""Random parameters to start from. Units must differ, or EM could never tell them apart."""

import numpy as np

from sumprod import leaves
from sumprod.arrays import Floats, random_weights
from sumprod.data.variables import Count, Discrete, Real, Variable
from sumprod.errors import InputError


def typical_cells(variable: Variable, cells: Floats) -> Floats:
    """Return the observed cells of a variable or, where there are none, a stand-in that spans ordinary values."""
    observed = cells[~np.isnan(cells)] if np.isnan(cells).any() else cells
    if len(observed) or isinstance(variable, Discrete):
        return observed
    if isinstance(variable, Real):
        return np.linspace(-2, 2, 33)
    return np.arange(1.0, 17) if isinstance(variable, Count) else np.trunc(np.sinh(np.linspace(-8, 8, 33)), dtype=float)


def default_family(variable: Variable, x: Floats) -> leaves.Family:
    """Return a family that gives every value of a variable some probability. `x` are typical cells."""
    if isinstance(variable, Discrete):
        return leaves.Categorical()
    if isinstance(variable, Real):
        return leaves.Normal()
    if isinstance(variable, Count):
        return leaves.Poisson()
    edges = np.unique([*np.floor(np.quantile(x, np.arange(32) / 32)), np.floor(x.max()) + 1])
    decay = 1 / (x.std() + 1)
    return leaves.Histogram((-np.inf, *edges, np.inf), (decay, *[0.0] * (len(edges) - 1), -decay), whole=True)


def random_leaves(rng: np.random.Generator, variable: Variable, family: leaves.Family, x: Floats, units: int) -> Floats:
    """Return the parameters of some leaves, one row each, spread over the typical cells `x`."""
    if isinstance(family, leaves.Table):
        outcomes = x.copy()
        if isinstance(family, leaves.Histogram):
            family.locate(x, outcomes, np.zeros(len(x)))
        counts = np.bincount(outcomes[outcomes >= 0].astype(int), minlength=family.size(variable))
        return random_weights(rng, units, len(counts), counts + 0.5)
    if isinstance(family, leaves.LogNormal):
        x = np.log(x[x > 0]) if (x > 0).any() else np.zeros(1)
    spread = x.std() or abs(x[0]) or 1.0
    centres = np.quantile(x, rng.random(units)) + 0.1 * spread * rng.standard_normal(units)
    means = np.abs(centres) + 0.1 * spread
    match family:
        case leaves.Normal():
            columns = [centres, spread]
        case leaves.Exponential():
            columns = [1 / means]
        case leaves.Gamma():
            columns = [2.0, 2 / means]
        case leaves.Poisson():
            columns = [means]
        case leaves.NegativeBinomial():
            columns = [2.0, 2 / (2 + means)]
        case leaves.Binomial():
            trials = max(np.ceil(x.max()), 1.0)
            columns = [trials, np.clip(means / trials, 0.01, 0.99)]
        case _:
            raise InputError(f"EM cannot learn {type(family).__name__} leaves, as were asked for {variable.name}.")
    return np.column_stack(np.broadcast_arrays(*columns))
