"""Latent variable distillation (Liu, Zhang and Van den Broeck 2023): a teacher's clusters tell latents what to mean."""

import itertools
from collections.abc import Iterable, Sequence, Sized
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from sumprod.algebra import expose_latents
from sumprod.arrays import Integers, Seed, generator
from sumprod.circuit import Circuit
from sumprod.data.rows import Table
from sumprod.data.schema import Name
from sumprod.errors import ImpossibleEvidenceError, InputError, require_counts
from sumprod.learn.parameters.baum_welch import training_sequences, updated
from sumprod.learn.parameters.expectation_maximization import em_on_samples
from sumprod.learn.parameters.loop import Schedule
from sumprod.learn.training import Sample
from sumprod.sequences.batches import MISSING
from sumprod.sequences.hmm import HMM

_ROUNDS, _POINTS_PER_CLUSTER = 15, 100


def distill(
    circuit: Circuit,
    rows: Table,
    scopes: Sequence[Name | Iterable[Name]],
    embeddings: Iterable[ArrayLike],
    epochs: int = 3,
    batch_size: int | None = None,
    pseudocount: float = 0.1,
    *,
    step_size: float | Sequence[float] = 0.5,
    seed: Seed = 0,
) -> Circuit:
    """Return the circuit fitted to ln p(x, z), where the latent z of each scope is the cluster of its embedding.

    A scope names the variables of one region, such as an image patch, and has a matrix of `embeddings` with a row for
    each row. This bounds ln p(x) from below, so continue with `em`, whose options these are.

    >>> import sumprod as sp
    >>> x = sp.Real("x")
    >>> start, rows = sp.Circuit(0.5 * sp.Normal(x, 0, 1) + 0.5 * sp.Normal(x, 0, 1)), [[-4.1], [-3.9], [3.9], [4.1]]
    >>> round(distill(start, rows, ["x"], [np.sign(rows)]).prob({"x": sp.Interval(3, 5)}), 3)
    0.5
    """
    rng, sample = generator(seed), Sample.compact(rows, circuit.schema)
    schedule = Schedule(epochs, batch_size, step_size, pseudocount, seed=rng)
    prefix = max(circuit.schema.names, key=len) + " latent"  # so that no variable has such a name
    exposed = expose_latents(circuit, {f"{prefix} {number}": scope for number, scope in enumerate(scopes)})
    sizes = exposed.schema.state_counts[len(circuit.schema) :]
    labels = [cluster(matrix, size, rng) for size, matrix in _paired(sizes.tolist(), embeddings)]
    if wrong := [len(own) for own in labels if len(own) != len(sample.weights)]:
        raise InputError(f"Each scope needs an embedding for each of {len(sample.weights)} rows, not {wrong[0]}.")
    cells = np.vstack([sample.cells, *(own.astype(np.min_scalar_type(own.max())) for own in labels)])
    try:
        fitted = em_on_samples(exposed, Sample(cells, sample.weights), None, schedule)
    except ImpossibleEvidenceError as error:
        raise ImpossibleEvidenceError(f"{error} (Two scopes with no sum between them share one latent.)") from None
    return circuit.with_parameters(fitted.parameters, fitted.notes)


def distill_hmm(
    sequences: Any, embeddings: Any, states: int, vocabulary: int, pseudocount: float = 0.001, seed: Seed = 0
) -> HMM:
    """Return the hidden Markov model whose states are clusters of a teacher's embeddings, to start `baum_welch` from.

    `embeddings` holds a matrix for each sequence, with a row for each token. One clustering serves all positions.

    >>> model = distill_hmm([[0, 1, 0, 1]], [[[0.0], [9.0], [0.1], [9.1]]], states=2, vocabulary=2)
    >>> model.sample(1, 4, seed=0).tolist()
    [[0, 1, 0, 1]]
    """
    rng = generator(seed)
    model, checked = HMM.random(states, vocabulary, rng), training_sequences(sequences, vocabulary)
    if not 0 < pseudocount < np.inf:
        raise InputError(f"The pseudocount must be above 0, since EM never revives a zero, not {pseudocount!r}.")
    matrices = []
    for row, (length, matrix) in enumerate(_paired(checked.lengths.tolist(), embeddings)):
        if len(matrix) != length:
            raise InputError(f"The sequence in row {row} has {length} tokens but {len(matrix)} embeddings.")
        matrices += [matrix] * (length > 0)
    if len({np.shape(matrix)[1:] for matrix in matrices}) > 1:
        raise InputError("The embeddings of all tokens must have the same length.")
    labels, counts = cluster(np.concatenate(matrices), states, rng), np.zeros(len(model.parameters))
    is_first, seen = np.isin(np.arange(len(labels)), checked.starts), checked.tokens != MISSING
    start, transitions, emissions = model.tables_of(counts)
    np.add.at(start, labels[is_first], 1)
    np.add.at(transitions, (labels[np.flatnonzero(~is_first) - 1], labels[~is_first]), 1)
    np.add.at(emissions, (checked.tokens[seen], labels[seen]), 1)
    return updated(model, counts, pseudocount, 1.0)


def cluster(embeddings: ArrayLike, count: int, seed: Seed = 0) -> Integers:
    """Return the cluster of each row of a matrix, by k-means. The centres are fitted to a random share of many rows."""
    require_counts(count=count)
    rng, points = generator(seed), np.asarray(embeddings)
    if points.ndim != 2 or not points.size or points.dtype.kind not in "biuf" or not np.isfinite(points).all():
        raise InputError("Embeddings must be a matrix of finite numbers, with one row for each case.")
    points = np.subtract(points, points.mean(axis=0, dtype=float), out=np.empty(points.shape, np.float32))
    points /= max(points.max(), -points.min()) or 1.0  # so that squares stay within float32
    some = points[rng.permutation(len(points))[: _POINTS_PER_CLUSTER * count]]
    centres = _spread_out(some[: _POINTS_PER_CLUSTER * count // 10], count, rng)
    for _ in range(_ROUNDS):
        labels = _nearest(some, centres)
        members = scipy.sparse.csr_array((np.ones(len(some), np.float32), (labels, np.arange(len(some)))))
        sizes = np.bincount(labels)
        centres[np.flatnonzero(sizes)] = (members @ some)[sizes > 0] / sizes[sizes > 0, None]
    return np.concatenate([_nearest(points[first : first + 4096], centres) for first in range(0, len(points), 4096)])


def _spread_out(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return some points, each drawn in proportion to its squared distance from those before it (k-means++)."""
    norms, gaps, chosen = (points**2).sum(axis=1), np.full(len(points), np.inf), [0]
    for _ in range(count - 1):
        gaps = np.clip(norms - 2 * (points @ points[chosen[-1]]) + norms[chosen[-1]], 0, gaps)
        chosen.append(int(np.searchsorted(np.cumsum(gaps), rng.random() * gaps.sum())) % len(points))
    return points[chosen]


def _nearest(points: np.ndarray, centres: np.ndarray) -> Integers:
    return np.argmax(points @ centres.T - (centres**2).sum(axis=1) / 2, axis=1)


def _paired(sizes: list[int], embeddings: Iterable[Any]) -> Iterable[tuple[int, Any]]:
    """Yield each size with its matrix. The matrices may come from a generator, so that one is held at a time."""
    for size, matrix in itertools.zip_longest(sizes, embeddings if isinstance(embeddings, Iterable) else ()):
        if size is None or not isinstance(matrix, Sized):
            raise InputError(f"Expected {len(sizes)} matrices of embeddings, one for each scope or sequence.")
        yield size, matrix
