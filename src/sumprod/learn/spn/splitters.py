"""The ways in which LearnSPN splits a slice of a table. Any function from a `Slice` to labels can take their place."""

import random
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from sumprod.arrays import Flags, Floats, Integers
from sumprod.errors import InputError, require_type
from sumprod.learn.binned import Binned
from sumprod.statistics.clusters import two_clusters
from sumprod.statistics.g_test import MOST_LEVELS, dependent_groups

# All chosen by hand.
_RDC_ROWS = 2000  # that the coefficients are estimated from
_RDC_FEATURES = 6  # of each variable, at most
_RDC_ROWS_PER_FEATURE = 25  # since many features of few rows correlate by chance
_VARIED_SHARE = 0.6  # of the variables, that one run of a mixture clusters by


class Slice(NamedTuple):
    """Some rows and variables of a table, by position, and a seed of their own."""

    data: Binned
    rows: Integers
    variables: Integers
    seed: int


Splitter = Callable[[Slice], ArrayLike]  # gives a label from 0 up to each variable, or to each row


def g_test(significance: float = 0.001) -> Splitter:
    """Return a splitter of columns that links a pair when the G-test rejects its independence at this level.

    G = 2 Σ n_ab ln(n_ab n / (n_a n_b)) is compared with the χ² distribution of (r − 1)(c − 1) degrees of freedom.
    """
    require_type("The significance", significance, Real, "a number")
    if not 0 < significance < 1:
        raise InputError(f"The significance of the G-test lies between 0 and 1, not at {significance!r}.")
    degrees_of_freedom = np.maximum(np.arange(MOST_LEVELS**2), 1)
    thresholds = scipy.special.chdtri(degrees_of_freedom, significance)

    def split(part: Slice) -> Integers:
        data = part.data
        return dependent_groups(*_kernel_arguments(part), data.is_ordered, data.is_weighted, thresholds)

    return split


def rdc(threshold: float = 0.3) -> Splitter:
    """Return a splitter of columns that links a pair when its randomised dependence coefficient exceeds a threshold."""
    require_type("The threshold", threshold, Real, "a number")
    if not 0 < threshold < 1:
        raise InputError(f"The threshold of the dependence coefficient lies between 0 and 1, not at {threshold!r}.")
    return partial(_split_by_rdc, threshold)


def _split_by_rdc(threshold: float, part: Slice) -> Integers:
    _, labels = scipy.sparse.csgraph.connected_components(dependence_coefficients(part) > threshold, directed=False)
    return labels


def dependence_coefficients(part: Slice) -> Floats:
    """Return the RDC (Lopez-Paz, Hennig and Schölkopf, 2013) of each pair of variables.

    That is the top canonical correlation between random features of the two variables' ranks or states.
    """
    rng = np.random.default_rng(part.seed)
    rows = part.rows if len(part.rows) <= _RDC_ROWS else rng.choice(part.rows, _RDC_ROWS, replace=False)
    width = int(np.clip(len(rows) // _RDC_ROWS_PER_FEATURE, 1, _RDC_FEATURES))
    features = np.array([_random_features(part.data, rows, variable, width, rng) for variable in part.variables])

    # The canonical correlations are the singular values of the product of two orthonormal bases.
    bases, singular_values, _ = np.linalg.svd(features, full_matrices=False)
    is_spanned = singular_values > 1e-8 * singular_values[:, :1]  # collinear features span less, and constants nothing
    bases *= is_spanned[:, None, :]
    stacked = bases.transpose(0, 2, 1).reshape(-1, len(rows))
    coefficients = np.zeros((len(features), len(features)))
    for place, basis in enumerate(bases):
        products = (stacked[place * width :] @ basis).reshape(-1, width, width)  # with this and each later variable
        top_correlations = np.linalg.svd(products, compute_uv=False)[:, 0]
        coefficients[place, place:] = top_correlations
        coefficients[place:, place] = top_correlations
    return coefficients


def _random_features(data: Binned, rows: Integers, variable: int, width: int, rng: np.random.Generator) -> Floats:
    """Return centred features of a variable, as rows by features. A missing cell takes the mean of each."""
    codes = data.codes[rows, variable]
    weights = data.sample.weights[rows]
    size = data.sizes[variable]
    shares = np.bincount(codes, weights, size + 1)[:size].astype(float)
    if np.count_nonzero(shares) < 2:
        return np.zeros((len(rows), width))
    shares /= shares.sum()
    by_outcome = rng.normal(size=(size, width))
    if data.is_ordered[variable]:
        ranks = np.cumsum(shares) - shares / 2
        frequencies = np.pi * (np.arange(width) + rng.uniform(0.5, 1, width))
        by_outcome = np.cos(np.outer(ranks, frequencies))
    centred = np.vstack([by_outcome - shares @ by_outcome, np.zeros(width)])
    return centred[codes] * np.sqrt(weights)[:, None]


def mixture_clusters(part: Slice) -> Flags:
    """Split rows in two, by EM on a naive Bayes mixture."""
    data = part.data
    return two_clusters(*_kernel_arguments(part), data.lengths, data.marginals, data.starts[part.variables], part.seed)


def varied_clusters(part: Slice) -> Flags:
    """Split rows in two by a random subspace of the variables, so that the runs of a mixture differ more."""
    count = len(part.variables)
    rng = random.Random(part.seed)  # much quicker to seed than NumPy's
    chosen = rng.sample(range(count), max(2, round(_VARIED_SHARE * count)))
    return mixture_clusters(part._replace(variables=part.variables[sorted(chosen)]))


def _kernel_arguments(part: Slice) -> tuple[Integers, Floats, Integers, Integers, Integers]:
    return part.data.codes, part.data.sample.weights, part.rows, part.variables, part.data.sizes
