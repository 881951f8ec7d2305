"""The ways in which LearnSPN splits a slice of a table. Any function from a `Slice` to labels can take their place."""

import random
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import scipy

from sumprod.arrays import Floats, Integers
from sumprod.errors import InputError, require_type
from sumprod.learn.binned import Binned
from sumprod.statistics.clusters import two_clusters
from sumprod.statistics.g_test import MOST_GROUPS, dependent_groups

_RDC_FEATURES, _RDC_ROWS = 6, 2000
_VARIED_SHARE = 0.6


class Slice(NamedTuple):
    """Some rows and variables of a table, by position, and a seed of their own."""

    data: Binned
    rows: Integers
    variables: Integers
    seed: int


Splitter = Callable[[Slice], Any]  # gives a label from 0 up to each variable, or to each row


def g_test(significance: float = 0.001) -> Splitter:
    """Return a splitter of columns that links a pair when the G-test rejects its independence at this level."""
    require_type("The significance", significance, Real, "a number")
    if not 0 < significance < 1:
        raise InputError(f"The significance of the G-test lies between 0 and 1, not at {significance!r}.")
    thresholds = scipy.special.chdtri(np.maximum(np.arange(MOST_GROUPS**2), 1), significance)

    def split(part: Slice) -> Integers:
        data = part.data
        return dependent_groups(*_arrays(part), data.is_ordered, data.is_weighted, thresholds)

    return split


def rdc(threshold: float = 0.3) -> Splitter:
    """Return a splitter of columns that links a pair when its randomised dependence coefficient exceeds a threshold."""
    require_type("The threshold", threshold, Real, "a number")
    if not 0 < threshold < 1:
        raise InputError(f"The threshold of the dependence coefficient lies between 0 and 1, not at {threshold!r}.")
    return partial(_split_by_rdc, threshold)


def dependence_coefficients(part: Slice) -> Floats:
    """Return for each pair of variables the top canonical correlation of random features of their ranks or states.

    See Lopez-Paz, Hennig and Schölkopf, 2013. A missing cell takes the mean of each feature.
    """
    data, rng = part.data, np.random.default_rng(part.seed)
    rows = part.rows if len(part.rows) <= _RDC_ROWS else rng.choice(part.rows, _RDC_ROWS, replace=False)
    weights, count = data.sample.weights[rows], len(part.variables)
    width = int(np.clip(len(rows) // 25, 1, _RDC_FEATURES))  # many features of few rows correlate by chance
    features = np.zeros((count, len(rows), width))
    for own, variable in zip(features, part.variables, strict=True):
        codes, size = data.codes[rows, variable], data.sizes[variable]
        shares = np.bincount(codes, weights, size + 1)[:size].astype(float)
        if np.count_nonzero(shares) > 1:
            shares /= shares.sum()
            table = rng.normal(size=(size, width))
            if data.is_ordered[variable]:
                ranks = np.cumsum(shares) - shares / 2
                table = np.cos(np.outer(ranks, np.pi * (np.arange(width) + rng.uniform(0.5, 1, width))))
            own[:] = np.vstack([table - shares @ table, np.zeros(width)])[codes] * np.sqrt(weights)[:, None]
    bases, lengths, _ = np.linalg.svd(features, full_matrices=False)
    bases *= (lengths > 1e-8 * lengths[:, :1])[:, None, :]  # collinear features span less, and constants nothing
    flat = bases.transpose(0, 2, 1).reshape(-1, len(rows))
    coefficients = np.zeros((count, count))
    for place in range(count):
        blocks = (flat[place * width :] @ bases[place]).reshape(-1, width, width)
        coefficients[place, place:] = coefficients[place:, place] = np.linalg.svd(blocks, compute_uv=False)[:, 0]
    return coefficients


def _split_by_rdc(threshold: float, part: Slice) -> Integers:
    return scipy.sparse.csgraph.connected_components(dependence_coefficients(part) > threshold, directed=False)[1]


def mixture_clusters(part: Slice) -> Any:
    """Split rows in two, by EM on a mixture of two products of leaves."""
    data, variables = part.data, part.variables
    return two_clusters(*_arrays(part), data.lengths, data.marginals, data.starts[variables], part.seed)


def varied_clusters(part: Slice) -> Any:
    """Split rows in two by a random part of the variables, so that the runs of a mixture differ more."""
    count = len(part.variables)
    chosen = random.Random(part.seed).sample(range(count), max(2, round(_VARIED_SHARE * count)))  # quick to seed
    return mixture_clusters(part._replace(variables=part.variables[sorted(chosen)]))


def _arrays(part: Slice) -> tuple[Any, ...]:
    return part.data.codes, part.data.sample.weights, part.rows, part.variables, part.data.sizes
