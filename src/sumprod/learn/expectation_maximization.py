"""Fitting the parameters of a circuit by expectation-maximisation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sumprod.arrays import Floats, Seed
from sumprod.circuit import Circuit
from sumprod.data.evidence import Evidence
from sumprod.data.rows import Table
from sumprod.data.variables import Unknown
from sumprod.errors import ImpossibleEvidenceError, InputError
from sumprod.learn.training import Sample, split_validation
from sumprod.learn.update import require_free_weights, updated_parameters
from sumprod.queries.counts import expected_counts, learnable_channels


def em(
    circuit: Circuit,
    rows: Table,
    epochs: int = 10,
    batch_size: int | None = None,
    pseudocount: float = 0.1,
    *,
    weights: Any = None,
    validation: Table | float | None = None,
    patience: int = 3,
    step_size: float = 0.1,
    min_std: float | None = None,
    seed: Seed = 0,
    unknown: Unknown = "error",
    on_epoch: Callable[[int, float], None] | None = None,
) -> Circuit:
    """Return a circuit with the same structure and parameters that fit the rows better. Cells may be missing.

    Full-batch EM with no pseudocount never lowers the likelihood. With `batch_size`, each batch moves the parameters a
    fraction `step_size` of the way to its own estimate. With `validation`, rows or a fraction to hold out, training
    stops after `patience` epochs without a gain there, and the best circuit is returned. No leaf becomes narrower than
    `min_std`, by default a thousandth of its column's spread. `on_epoch` receives the number of each epoch and a mean
    log-likelihood: of the validation rows after it, or else of the training rows during it.

    >>> import sumprod as sp
    >>> fitted = em(sp.Circuit(sp.Bernoulli(sp.Binary("coin"), 0.5)), [[1], [1], [1], [0]], pseudocount=0)
    >>> round(fitted.prob({"coin": 1}), 6)
    0.75
    """
    if epochs < 0 or patience < 1 or (batch_size is not None and batch_size < 1):
        raise InputError("EM needs epochs from 0 up, and a patience and batch size from 1 up.")
    if not (0 <= pseudocount < np.inf and 0 < step_size <= 1 and (min_std is None or min_std > 0)):
        raise InputError("EM needs a pseudocount from 0 up, a step size above 0 and at most 1, and a min_std above 0.")
    require_free_weights(circuit.graph)
    rng = np.random.default_rng(seed)
    sample = Sample.of(rows, circuit.schema, weights, unknown)
    _require_possible(circuit, sample)
    train, held_out = split_validation(sample, validation, circuit.schema, rng, unknown)
    floors = _default_floors(circuit, train) if min_std is None else np.full(len(circuit.variables), min_std)
    count, total_weight = len(train.weights), train.weights.sum()
    is_online = batch_size is not None and batch_size < count

    best, best_epoch = circuit, 0
    best_score = -np.inf if held_out is None else mean_log_likelihood(circuit, held_out)
    for epoch in range(1, epochs + 1):
        parts = np.array_split(rng.permutation(count), -(-count // batch_size)) if batch_size and is_online else None
        score = 0.0
        for batch in [train] if parts is None else map(train.take, parts):
            logs, counts = expected_counts(circuit.evaluator, *batch)
            score += _weighted_sum(logs, batch.weights) / total_weight
            prior = pseudocount * batch.weights.sum() / total_weight  # the prior counts once in an epoch
            step = step_size if is_online else 1.0
            circuit = circuit.with_parameters(updated_parameters(circuit.evaluator, counts, prior, step, floors))
        if held_out is not None:
            score = mean_log_likelihood(circuit, held_out)
        if on_epoch is not None:
            on_epoch(epoch, score)
        if held_out is None or score > best_score or best_score == -np.inf:
            best, best_epoch, best_score = circuit, epoch, score
        elif epoch - best_epoch >= patience:
            break
    return best


def mean_log_likelihood(circuit: Circuit, sample: Sample) -> float:
    """Return the weighted mean log-likelihood of encoded rows."""
    return _weighted_sum(_log_likelihoods(circuit, sample.cells), sample.weights) / sample.weights.sum()


def _log_likelihoods(circuit: Circuit, cells: Floats) -> Floats:
    evaluator = circuit.evaluator

    def chunk(start: int, stop: int) -> Floats:
        return evaluator.log_mass(Evidence(cells[:, start:stop], {})) - evaluator.log_partition

    return np.concatenate(list(evaluator.in_chunks(cells.shape[1], chunk, evaluator.machine(look_up=True))))


def _weighted_sum(logs: Floats, weights: Floats) -> float:
    return float((logs[weights > 0] * weights[weights > 0]).sum())


def _require_possible(circuit: Circuit, sample: Sample) -> None:
    impossible = np.flatnonzero((_log_likelihoods(circuit, sample.cells) == -np.inf) & (sample.weights > 0))
    if len(impossible):
        raise ImpossibleEvidenceError(
            f"EM cannot learn from rows that have probability zero under the circuit, as {len(impossible)} do; the "
            f"first is at position {impossible[0]}. Remove them, or start from a circuit that allows them."
        )


def _default_floors(circuit: Circuit, sample: Sample) -> Floats:
    floors = np.ones(len(circuit.variables))
    for position in {channel.variable for channel in learnable_channels(circuit.evaluator)}:
        x = sample.cells[position][~np.isnan(sample.cells[position])]
        if len(x):
            # Outliers inflate the standard deviation, and ties can empty the interquartile range.
            spread = np.ptp(np.quantile(x, [0.25, 0.75])) or x.std() or abs(x[0]) or 1.0
            floors[position] = 1e-3 * spread
    return floors
