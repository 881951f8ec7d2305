"""Mixtures of thousands of products, which share a few hundred leaves of each column."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from sumprod.algebra.mixtures import mix
from sumprod.arrays import Floats, Integers
from sumprod.circuit import Circuit
from sumprod.data.evidence import Evidence
from sumprod.engine.routing import atom_flows
from sumprod.graph.assembler import Assembler
from sumprod.learn.auto.factors import Clusters, Draw, has_scores, score_edges
from sumprod.learn.binned import Binned
from sumprod.parallel import in_order

_WIDTH_STEP, _CENTRE_STEP = 0.4, 0.5  # leaves are rounded to these, in log-widths and in widths
_SPREADS = {1.0: 0.98, 3.0: 0.019}  # the share of a leaf at each multiple of its width; the rest is the marginal
_STRETCH = 1.2  # of the factors, so that the tails get more points than their share, with less weight each
_OWN = 0.7  # how far a kernel leans from what its factors predict to what its row holds
_SHARPNESS = 0.65  # a kernel's variance, over that of a score given the factors
_FOLDS = 6


class _Leaves(NamedTuple):
    """The leaves of one variable."""

    masses: Floats  # leaves by outcomes
    chosen: Integers  # by product


def factor_points(data: Binned, draws: Sequence[Draw], count: int, rng: np.random.Generator) -> Circuit:
    """Return the average of some factor models, with the integral over factors replaced by about `count` points."""
    models = [draw.clusters for draw in draws]
    labels, centres, weights = zip(*(_points(model, count // len(models), rng) for model in models), strict=True)
    variances = np.concatenate([model.variances[own] for model, own in zip(models, labels, strict=True)])
    firsts = np.cumsum([0, *(len(model.shares) for model in models)])
    chosen = np.concatenate([first + own for first, own in zip(firsts, labels, strict=False)])
    leaves = _bells(data, np.concatenate(centres), variances)
    for place, position in enumerate(np.flatnonzero(~has_scores(data)).tolist()):
        leaves[position] = _Leaves(np.concatenate([model.tables[place] for model in models]), chosen)
    return _mixture(data, leaves, np.concatenate(weights))


def kernels(data: Binned, draws: Sequence[Draw], others: Sequence[tuple[Circuit, float]] = ()) -> Circuit:
    """Return a kernel density, with one product around each row. It is narrow in the columns that are predictable.

    A row with gaps is answered for mostly by its own product, so the leaves of those gaps matter. Given the `others`
    of a mixture and their weights, they are what that mixture would say if it had not seen the row.
    """
    leaves = {}
    if draws:
        is_gap = (data.codes == data.sizes)[:, has_scores(data)]
        centres = np.array([draw.centres + _OWN * ~is_gap * (draw.scores - draw.centres) for draw in draws])
        variances = np.mean([draw.clusters.variances[draw.labels] for draw in draws], axis=0)
        leaves = _bells(
            data, centres.mean(axis=0), np.where(is_gap, variances + centres.var(axis=0), _SHARPNESS * variances)
        )
    for position, (codes, size) in enumerate(zip(data.codes.T, data.sizes, strict=True)):
        if position not in leaves:
            seen, chosen = np.unique(codes, return_inverse=True)
            is_own = seen[:, None] == np.arange(size)
            leaves[position] = _Leaves(_OWN * is_own + (1 - _OWN) * data.marginal(position), chosen)
    if others and (data.codes == data.sizes).any():
        leaves = _with_informed_gaps(data, leaves, others)
    return _mixture(data, leaves, data.sample.weights)


def _with_informed_gaps(
    data: Binned, leaves: dict[int, _Leaves], others: Sequence[tuple[Circuit, float]]
) -> dict[int, _Leaves]:
    """Return the leaves with one more for each gap. The first of the others has learned its rows almost by heart, so it
    gets its weight in a plain average; the rest and the kernels of other rows count by how well they fit the row."""
    (first, first_weight), *rest = others
    cells, folds = data.sample.cells, np.arange(len(data.codes)) % _FOLDS
    is_gap, own_weight = np.isnan(cells), 1 - sum(weight for _, weight in others)

    def answers(fold: int) -> list[Floats]:
        neighbours = _mixture(data, leaves, data.sample.weights * (folds != fold))
        models, weights = zip((neighbours, own_weight), *rest, strict=True)
        both = first, mix(models, np.divide(weights, sum(weights)))
        pairs = zip(*(_gap_posteriors(model, cells[:, folds == fold]) for model in both), strict=True)
        return [first_weight * one + (1 - first_weight) * other for one, other in pairs]

    guesses = [np.empty((np.count_nonzero(gaps), size)) for gaps, size in zip(is_gap, data.sizes, strict=True)]
    for fold, found in enumerate(in_order(answers, range(_FOLDS))):
        for total, own, gaps in zip(guesses, found, is_gap, strict=True):
            total[folds[gaps] == fold] = own
    informed = {}
    for position, (masses, chosen) in leaves.items():
        places = len(masses) + np.cumsum(is_gap[position]) - 1
        informed[position] = _Leaves(np.vstack([masses, guesses[position]]), np.where(is_gap[position], places, chosen))
    return informed


def _gap_posteriors(model: Circuit, cells: Floats) -> list[Floats]:
    """Return for each variable the posterior of its outcomes in each row that lacks it."""
    evaluator, cells = model.evaluator, cells.compress(np.isnan(cells).any(axis=0), axis=1)
    atoms, parts = evaluator.layout.atoms_of(list(range(len(cells))))
    flows = atom_flows(evaluator, evaluator.prepare(Evidence(cells, {})).inputs, atoms).atoms
    return [flows[part][:, np.isnan(own)].T for part, own in zip(parts, cells, strict=True)]


def _points(model: Clusters, count: int, rng: np.random.Generator) -> tuple[Integers, Floats, Floats]:
    """Return the cluster, the centre and the weight of points that cover each cluster's factors evenly."""
    factors, roots = model.slopes.shape[1] - 1, np.sqrt(model.shares)
    labels = np.repeat(np.arange(len(roots)), np.ceil(count * roots / roots.sum()).astype(int))
    ratio = 2.0
    for _ in range(30):  # the golden ratio of several dimensions, whose powers are the steps of an even lattice
        ratio = (1 + ratio) ** (1 / (factors + 1))
    lattice = (rng.random(factors) + np.outer(np.arange(len(labels)), ratio ** -np.arange(1.0, factors + 1))) % 1
    normal = scipy.special.ndtri(np.clip(lattice, 1e-9, 1 - 1e-9))
    weights = np.exp((1 - _STRETCH**2) * (normal**2).sum(axis=1) / 2)
    centres = model.slopes[labels, 0] + np.einsum("pf,pfs->ps", _STRETCH * normal, model.slopes[labels, 1:])
    return labels, centres, weights * (model.shares / np.bincount(labels, weights))[labels]


def _bells(data: Binned, centres: Floats, variances: Floats) -> dict[int, _Leaves]:
    """Return the leaves of each ordered variable, for normal scores that are given as products by those variables."""
    steps = np.round(np.log(variances) / (2 * _WIDTH_STEP))
    units = _CENTRE_STEP * np.exp(steps * _WIDTH_STEP)
    places, leaves = np.round(centres / units), {}
    for column, position in enumerate(np.flatnonzero(has_scores(data)).tolist()):
        _, first, chosen = np.unique(places[:, column] * 256 + steps[:, column], return_index=True, return_inverse=True)
        lows, highs = (
            (ends / units[first, column, None] - places[first, column, None]) * _CENTRE_STEP
            for ends in score_edges(data, position)
        )
        masses = sum(
            share * (scipy.special.ndtr(highs / k) - scipy.special.ndtr(lows / k)) for k, share in _SPREADS.items()
        )
        leaves[position] = _Leaves(masses + (1 - sum(_SPREADS.values())) * data.marginal(position), chosen)
    return leaves


def _mixture(data: Binned, leaves: dict[int, _Leaves], weights: Floats) -> Circuit:
    assembler, columns = Assembler(data.schema), []
    for position, family in enumerate(data.families):
        used, chosen = np.unique(leaves[position].chosen, return_inverse=True)
        masses = leaves[position].masses[used]
        columns.append(
            assembler.scalar_inputs(position, family, masses / masses.sum(axis=1, keepdims=True)).start + chosen
        )
    children, product = np.unique(np.column_stack(columns), axis=0, return_inverse=True)
    assembler.sum(assembler.scalar_products(children), np.bincount(product.ravel(), weights) / weights.sum())
    return Circuit.from_graph(*assembler.finish())
