"""A mixture of factor analysers behind the ordered columns, learned by stochastic EM.

Each ordered cell is an interval of a hidden *score*, whose marginal is standard normal, so skew, caps and heavy values
need no care of their own. A row picks a cluster c and factors f ~ N(0, I); its scores are then independent, each
normal around mean_c + f·loadings_c. Text columns depend on the cluster alone.
"""

from typing import NamedTuple

import numpy as np
import scipy

from sumprod.arrays import Flags, Floats, Integers
from sumprod.data.variables import Discrete
from sumprod.learn.binned import Binned

_SWEEPS, _FIRST_SWEEPS, _KEPT, _SPACING = 50, 8, 4, 6  # the first sweeps have one cluster; the last few are kept
_LOADING_ROWS = 8.0  # that draw each cluster's loadings toward those of all
_VARIANCE_ROWS, _EXTRA_VARIANCE, _LEAST_VARIANCE = 6.0, 0.005, 0.0005


class Clusters(NamedTuple):
    """The parameters, by cluster."""

    shares: Floats
    slopes: Floats  # the means and then the loadings of each factor, by score
    variances: Floats  # by score, given the factors
    tables: list[Floats]  # for each text column, by state


class Draw(NamedTuple):
    """One state of the chain."""

    clusters: Clusters
    labels: Integers  # the cluster of each row
    centres: Floats  # of each row's scores, given its cluster and factors
    scores: Floats


def has_scores(data: Binned) -> Flags:
    """Return whether the outcomes of each variable have an order, as any two do."""
    variables = data.schema.variables
    return np.array([not isinstance(v, Discrete) or v.numbers is not None for v in variables]) | (data.sizes == 2)


def score_edges(data: Binned, position: int) -> tuple[Floats, Floats]:
    """Return the lowest and the highest score of each outcome of an ordered variable."""
    variable, masses = data.schema.variables[position], data.marginal(position)
    numbers = variable.numbers if isinstance(variable, Discrete) else None
    order = np.arange(len(masses)) if numbers is None else np.argsort(numbers)
    edges, ranks = scipy.special.ndtri(np.r_[0, np.cumsum(masses[order])[:-1], 1]), np.argsort(order)
    return edges[ranks], edges[ranks + 1]


def factor_draws(data: Binned, clusters: int, factors: int, seed: int) -> list[Draw]:
    """Return a few late states of one chain, which draws the hidden values and estimates the parameters in turn."""
    rng, is_scored = np.random.default_rng(seed), has_scores(data)
    lows, highs = np.empty((2, len(data.codes), np.count_nonzero(is_scored)))
    for place, position in enumerate(np.flatnonzero(is_scored).tolist()):
        for ends, edges, of_gap in zip((lows, highs), score_edges(data, position), (-np.inf, np.inf), strict=True):
            ends[:, place] = np.append(edges, of_gap)[data.codes[:, position]]
    texts, scores = np.flatnonzero(~is_scored).tolist(), _between(lows, highs, 0.0, 1.0, rng)
    model, draws = _principal_axes(scores, factors), []
    for sweep in range(_SWEEPS):
        labels, inputs = _hidden_causes(model, scores, [data.codes[:, position] for position in texts], rng)
        if sweep == _FIRST_SWEEPS:
            seeds = scores[rng.integers(len(scores), size=clusters)]
            labels = (scores @ seeds.T - (seeds**2).sum(axis=1) / 2).argmax(axis=1)
        count = clusters if sweep >= _FIRST_SWEEPS else 1
        products = _cross_products(np.column_stack([inputs, scores]), labels, data.sample.weights, count)
        slopes, variances = _regressions(products, model)
        centres = np.einsum("rf,rfs->rs", inputs, slopes[labels])
        scores = _between(lows, highs, centres, np.sqrt(variances)[labels], rng)
        sizes, tables = products[:, 0, 0] + 0.5, [_table(data, position, labels, count) for position in texts]
        model = Clusters(sizes / sizes.sum(), _standardised(slopes, products), variances, tables)
        if sweep in range(_SWEEPS - 1, 0, -_SPACING)[:_KEPT]:
            draws.append(Draw(model, labels, centres, scores))
    return draws


def _between(lows: Floats, highs: Floats, mean: Floats | float, sd: Floats | float, rng: np.random.Generator) -> Floats:
    """Return draws from normal distributions that are cut to intervals."""
    below, reached = scipy.special.ndtr((lows - mean) / sd), scipy.special.ndtr((highs - mean) / sd)
    levels = np.clip(below + (reached - below) * rng.random(lows.shape), 1e-12, 1 - 1e-12)
    return np.clip(mean + sd * scipy.special.ndtri(levels), lows, highs)


def _principal_axes(scores: Floats, factors: int) -> Clusters:
    variances, axes = np.linalg.eigh(scores.T @ scores / len(scores))
    loadings = (axes[:, -factors:] * np.sqrt(np.maximum(variances[-factors:] - 0.7 * variances[0], 0.01))).T
    slopes = np.vstack([np.zeros(len(axes)), loadings])
    return Clusters(np.ones(1), slopes[None], np.maximum(1 - (loadings**2).sum(axis=0), 0.1)[None], [])


def _hidden_causes(
    model: Clusters, scores: Floats, texts: list[Integers], rng: np.random.Generator
) -> tuple[Integers, Floats]:
    """Draw each row's cluster, with the factors summed out, and then a 1 and its factors."""
    means, loadings, precisions = model.slopes[:, 0], model.slopes[:, 1:], 1 / model.variances
    (clusters, factors, _), weighted = loadings.shape, loadings * precisions[:, None]
    roots = np.linalg.inv(np.linalg.cholesky(np.eye(factors) + weighted @ loadings.mT))  # of the factors' covariance
    whitening = roots @ weighted
    explained = (scores @ whitening.reshape(clusters * factors, -1).T).reshape(-1, clusters, factors)
    explained -= np.einsum("cfs,cs->cf", whitening, means)
    logs = (
        scores @ (means * precisions).T
        + (np.einsum("rcf,rcf->rc", explained, explained) - scores**2 @ precisions.T) / 2
    )
    logs += np.log(model.shares * np.linalg.det(roots)) + (np.log(precisions) - means**2 * precisions).sum(axis=1) / 2
    for codes, table in zip(texts, model.tables, strict=False):
        logs += np.vstack([np.log(table.T), np.zeros(clusters)])[codes]
    reached = np.exp(logs - logs.max(axis=1, keepdims=True)).cumsum(axis=1)
    labels = (reached < rng.random((len(scores), 1)) * reached[:, -1:]).sum(axis=1)
    white = explained[np.arange(len(scores)), labels] + rng.standard_normal((len(scores), factors))
    return labels, np.column_stack([np.ones(len(scores)), np.einsum("rf,rfg->rg", white, roots[labels])])


def _cross_products(values: Floats, labels: Integers, weights: Floats, clusters: int) -> Floats:
    order = np.argsort(labels, kind="stable")
    parts = np.split(
        (values * np.sqrt(weights)[:, None])[order], np.cumsum(np.bincount(labels, minlength=clusters))[:-1]
    )
    return np.array([part.T @ part for part in parts])


def _regressions(products: Floats, old: Clusters) -> tuple[Floats, Floats]:
    """Return the slopes and variances of each cluster's scores on its factors, drawn toward those of all clusters."""
    inputs = old.slopes.shape[1]
    gram, cross, rows = products[:, :inputs, :inputs], products[:, :inputs, inputs:], products[:, :1, 0]
    common = np.average(old.slopes, axis=0, weights=old.shares) * (len(products) > 1)
    common[0] = 0.0
    ridge = np.diag([0.5] + [_LOADING_ROWS] * (inputs - 1))
    slopes = np.linalg.solve(gram + ridge, cross + ridge @ common).astype(float, copy=False)
    squares = np.einsum("css->cs", products[:, inputs:, inputs:]) + (slopes * (gram @ slopes - 2 * cross)).sum(axis=1)
    usual = squares.sum(axis=0) / rows.sum() + _EXTRA_VARIANCE
    return slopes, (squares + _VARIANCE_ROWS * usual) / (rows + _VARIANCE_ROWS) + _LEAST_VARIANCE


def _standardised(slopes: Floats, products: Floats) -> Floats:
    """Return the slopes for factors that are standard normal in each cluster. The chain settles far sooner so."""
    inputs = slopes.shape[1]
    moments = products[:, :inputs, :inputs] + 4 * np.eye(inputs)
    return np.linalg.cholesky(moments / moments[:, :1, :1]).mT @ slopes


def _table(data: Binned, position: int, labels: Integers, clusters: int) -> Floats:
    size = data.sizes[position] + 1
    counts = np.bincount(labels * size + data.codes[:, position], data.sample.weights, clusters * size)
    table = counts.reshape(clusters, size)[:, :-1] + data.marginal(position)
    return table / table.sum(axis=1, keepdims=True)
