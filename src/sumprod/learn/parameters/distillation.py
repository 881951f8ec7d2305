"""Latent variable distillation (Liu, Zhang and Van den Broeck, 2023): a teacher's clusters supervise the latents."""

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
from sumprod.learn.parameters.baum_welch import reestimated_hmm, training_sequences
from sumprod.learn.parameters.expectation_maximization import em_on_samples
from sumprod.learn.parameters.loop import Schedule
from sumprod.learn.training import Sample
from sumprod.sequences.batches import MISSING
from sumprod.sequences.hmm import HMM

# The budget of k-means, chosen by hand.
_LLOYD_ROUNDS = 15
_POINTS_PER_CLUSTER = 100  # that the centres are fitted to
_SEEDING_POINTS_PER_CLUSTER = 10  # that the first centres are drawn from
_CHUNK_POINTS = 4096  # whose distances to all centres are held at a time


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
    rng = generator(seed)
    sample = Sample.compact(rows, circuit.schema)
    schedule = Schedule(epochs=epochs, batch_size=batch_size, step_size=step_size, pseudocount=pseudocount, seed=rng)
    prefix = max(circuit.schema.names, key=len) + " latent"  # so that no variable has such a name
    exposed = expose_latents(circuit, {f"{prefix} {number}": scope for number, scope in enumerate(scopes)})
    state_counts = exposed.schema.state_counts[len(circuit.schema) :].tolist()
    latent_cells = []
    for states, matrix in _paired(state_counts, embeddings):
        labels = cluster(matrix, states, rng)
        if len(labels) != len(sample.weights):
            raise InputError(
                f"Each scope needs an embedding for each of {len(sample.weights)} rows, not {len(labels)}."
            )
        latent_cells.append(labels.astype(np.min_scalar_type(labels.max())))  # so that rows of bytes stay bytes
    cells = np.vstack([sample.cells, *latent_cells])
    try:
        fitted = em_on_samples(exposed, Sample(cells, sample.weights), None, schedule)
    except ImpossibleEvidenceError as error:
        raise ImpossibleEvidenceError(f"{error} (Two scopes with no sum between them share one latent.)") from None
    return circuit.with_parameters(fitted.parameters, fitted.notes)


def distill_hmm(
    sequences: Table,
    embeddings: Iterable[ArrayLike],
    states: int,
    vocabulary: int,
    pseudocount: float = 0.001,
    seed: Seed = 0,
) -> HMM:
    """Return the hidden Markov model whose states are clusters of a teacher's embeddings, to start `baum_welch` from.

    `embeddings` holds a matrix for each sequence, with a row for each token. One clustering serves all positions.

    >>> model = distill_hmm([[0, 1, 0, 1]], [[[0.0], [9.0], [0.1], [9.1]]], states=2, vocabulary=2)
    >>> model.sample(1, 4, seed=0).tolist()
    [[0, 1, 0, 1]]
    """
    rng = generator(seed)
    model = HMM.random(states, vocabulary, rng)
    checked = training_sequences(sequences, vocabulary)
    if not 0 < pseudocount < np.inf:
        raise InputError(f"The pseudocount must be above 0, since EM never revives a zero, not {pseudocount!r}.")
    matrices = []
    for row, (length, matrix) in enumerate(_paired(checked.lengths.tolist(), embeddings)):
        if len(matrix) != length:
            raise InputError(f"The sequence in row {row} has {length} tokens but {len(matrix)} embeddings.")
        if length:
            matrices.append(matrix)
    if len({np.shape(matrix)[1:] for matrix in matrices}) > 1:
        raise InputError("The embeddings of all tokens must have the same length.")
    labels = cluster(np.concatenate(matrices), states, rng)

    # With every token's state observed, the parameters are counted frequencies.
    counts = np.zeros(len(model.parameters))
    start, transitions, emissions = model.tables_of(counts)
    is_first = np.isin(np.arange(len(labels)), checked.starts)
    later = np.flatnonzero(~is_first)
    is_seen = checked.tokens != MISSING
    np.add.at(start, labels[is_first], 1)
    np.add.at(transitions, (labels[later - 1], labels[later]), 1)
    np.add.at(emissions, (checked.tokens[is_seen], labels[is_seen]), 1)
    return reestimated_hmm(model, counts, pseudocount)


def cluster(embeddings: ArrayLike, count: int, seed: Seed = 0) -> Integers:
    """Return the cluster of each row of a matrix, by k-means++ and Lloyd's algorithm on a random share of many rows."""
    from sklearn.cluster import kmeans_plusplus  # importing it takes longer than most commands do

    require_counts(count=count)
    rng = generator(seed)
    points = _standardised(embeddings)
    fitted_points = points[rng.permutation(len(points))[: _POINTS_PER_CLUSTER * count]]
    candidates = fitted_points[: _SEEDING_POINTS_PER_CLUSTER * count]
    centres, _ = kmeans_plusplus(candidates, min(count, len(candidates)), random_state=int(rng.integers(2**31)))
    for _ in range(_LLOYD_ROUNDS):
        labels = _nearest(fitted_points, centres)
        membership = scipy.sparse.csr_array((np.ones(len(labels), np.float32), (labels, np.arange(len(labels)))))
        sizes = np.bincount(labels)
        occupied = np.flatnonzero(sizes)
        centres[occupied] = (membership @ fitted_points)[occupied] / sizes[occupied, None]
    return _nearest(points, centres)


def _standardised(embeddings: ArrayLike) -> np.ndarray:
    """Return checked embeddings in float32, centred and scaled so that their squares stay within its range."""
    given = np.asarray(embeddings)
    if given.ndim != 2 or not given.size or given.dtype.kind not in "biuf" or not np.isfinite(given).all():
        raise InputError("Embeddings must be a matrix of finite numbers, with one row for each case.")
    points = np.subtract(given, given.mean(axis=0, dtype=float), out=np.empty(given.shape, np.float32))
    points /= max(points.max(), -points.min()) or 1.0
    return points


def _nearest(points: np.ndarray, centres: np.ndarray) -> Integers:
    """Return the centre c nearest to each point x, which is the one with the greatest x·c − |c|²/2."""
    half_squares = (centres**2).sum(axis=1) / 2
    chunks = (points[first : first + _CHUNK_POINTS] for first in range(0, len(points), _CHUNK_POINTS))
    return np.concatenate([np.argmax(chunk @ centres.T - half_squares, axis=1) for chunk in chunks])


def _paired(sizes: list[int], embeddings: Iterable[Any]) -> Iterable[tuple[int, Any]]:
    """Yield each size with its matrix. The matrices may come from a generator, so that one is held at a time."""
    for size, matrix in itertools.zip_longest(sizes, embeddings if isinstance(embeddings, Iterable) else ()):
        if size is None or not isinstance(matrix, Sized):
            raise InputError(f"Expected {len(sizes)} matrices of embeddings, one for each scope or sequence.")
        yield size, matrix
