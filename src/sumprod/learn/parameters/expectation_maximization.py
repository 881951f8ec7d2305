"""Fitting the parameters of a circuit by expectation-maximisation (EM)."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Real

import numpy as np

from sumprod.arrays import Floats, Seed, generator
from sumprod.circuit import Circuit
from sumprod.data.rows import Table
from sumprod.data.streamed import in_parts
from sumprod.data.variables import Unknown
from sumprod.engine.counts import Counts, expected_counts
from sumprod.errors import ImpossibleEvidenceError, InputError
from sumprod.files import PathLike
from sumprod.learn.parameters.em_in_parts import em_in_parts
from sumprod.learn.parameters.loop import Checkpoint, Learner, Schedule, run_epochs, run_full_batch
from sumprod.learn.parameters.m_step import BinPrior, updated_parameters
from sumprod.learn.parameters.steps import InMemory, Steps, leaf_floors, require_possible, require_weight
from sumprod.learn.parameters.streaming import RowChoice
from sumprod.learn.training import (
    Sample,
    Weights,
    held_out_repeats,
    held_out_rows,
    held_out_share,
    mean_log_likelihood,
    weight_column,
)
from sumprod.queries.devices import device_support

_UNTIL_CONVERGED = Schedule(epochs=30, tolerance=1e-4)  # chosen by hand


def em(
    circuit: Circuit,
    rows: Table,
    epochs: int = 10,
    batch_size: int | None = None,
    pseudocount: float = 0.1,
    *,
    weights: Weights = None,
    survey_weights: Weights = None,
    validation: Table | float | None = None,
    patience: int = 3,
    step_size: float | Sequence[float] = 0.1,
    min_std: float | None = None,
    seed: Seed = 0,
    unknown: Unknown = "error",
    checkpoint: PathLike | None = None,
    on_epoch: Callable[[int, float], None] | None = None,
    device: str = "cpu",
    distributed: bool = False,
) -> Circuit:
    """Return a circuit with the same structure and parameters that fit the rows better. Cells may be missing.

    The E-step finds the expected count, or flow, n_k = Σ_rows ∂ln p(x)/∂ln θ_k of each weight. The M-step sets the
    weights of a sum in proportion to n_k + `pseudocount`, and matches the sufficient statistics of each leaf. A weight
    of zero stays zero, and a unit that no row reaches keeps its parameters. Full-batch EM with no pseudocount never
    lowers the likelihood.

    With `batch_size` it is stochastic EM: each batch moves the parameters a fraction `step_size` of the way to its own
    estimate. Several sizes, such as (0.5, 0.02), are passed through in turn over the run.

    With `validation`, rows or a fraction to hold out, training stops after `patience` epochs without a gain there, and
    the best circuit is returned. `on_epoch` receives the number of each epoch and a mean log-likelihood: of the
    validation rows after it, or else of the training rows during it. Each epoch is saved to the file `checkpoint`, from
    which the same call resumes. No leaf becomes narrower than `min_std`, by default 0.1% of its column's spread.

    `weights` and `survey_weights` are those of `fit`. The rows may be a path or a Dask data frame of any length, and
    either then names a column. With `device="cuda"` it runs on a GPU, in float32. With `distributed`, the processes of
    `torchrun` all make the same call, and each counts a share of every batch.

    >>> import sumprod as sp
    >>> fitted = em(sp.Circuit(sp.Bernoulli(sp.Binary("coin"), 0.5)), [[1], [1], [1], [0]], pseudocount=0)
    >>> round(fitted.prob({"coin": 1}), 6)
    0.75
    """
    if not isinstance(circuit, Circuit):
        raise InputError(f"em fits a Circuit, not this {type(circuit).__name__}. For an HMM, use baum_welch.")
    schedule = Schedule(
        epochs=epochs,
        batch_size=batch_size,
        step_size=step_size,
        pseudocount=pseudocount,
        patience=patience,
        seed=seed,
        checkpoint=checkpoint,
        on_epoch=on_epoch,
    )
    is_survey = survey_weights is not None
    if in_parts(rows):
        if device != "cpu" or distributed:
            raise InputError(
                "A file or a Dask frame is learned from on CPUs, so `device` and `distributed` do not apply."
            )
        choice = RowChoice(weight_column(weights, survey_weights), unknown, key=int(generator(seed).integers(2**63)))
        return em_in_parts(circuit, rows, choice, schedule, validation=validation, min_std=min_std, is_survey=is_survey)

    sample = Sample.compact(rows, circuit.schema, unknown=unknown).weighted(weights, survey_weights)
    train = sample
    held_out = None
    if isinstance(validation, Real):
        train, held_out = _split(sample, validation, is_survey, generator(seed))
    elif validation is not None:
        held_out = Sample.of(validation, circuit.schema, unknown=unknown)
    try:
        return em_on_samples(circuit, train, held_out, schedule, min_std, device, distributed)
    except ImpossibleEvidenceError:
        require_possible(circuit, sample)  # to name the row by its place in the caller's table
        raise


def _split(sample: Sample, fraction: Real, is_survey: bool, rng: np.random.Generator) -> tuple[Sample, Sample]:
    """Return the rows to train on and a fraction to hold out. The repeats of a row can fall on both sides."""
    if is_survey or sample.weights.max() <= 1:
        kept_rows, held_rows = held_out_rows(len(sample.weights), fraction, rng)
        return sample.take(kept_rows), sample.take(held_rows)
    held = held_out_repeats(sample.weights, held_out_share(fraction), rng)
    kept = sample.weights - held
    return Sample(sample.cells, kept).take(np.flatnonzero(kept)), Sample(sample.cells, held).take(np.flatnonzero(held))


def em_on_samples(
    circuit: Circuit,
    train: Sample,
    held_out: Sample | None,
    schedule: Schedule,
    min_std: float | None = None,
    device: str = "cpu",
    distributed: bool = False,
) -> Circuit:
    """Run `em` on rows that are already encoded and split."""
    require_weight(sample.weights.sum() for sample in (train, held_out) if sample is not None)
    floors = leaf_floors(circuit, train, min_std)
    bins = BinPrior(circuit)
    train = train.evened(schedule.batch_size)

    def begin(start: Circuit) -> Learner[Circuit]:
        if device == "cpu" and not distributed:
            return Steps(start, InMemory(circuit, train), schedule.pseudocount, floors, bins)
        return device_support().learner(start, train, schedule.pseudocount, floors, bins, device, distributed)

    score = None if held_out is None else partial(mean_log_likelihood, sample=held_out, device=device)
    checkpoint = Checkpoint.of(schedule, circuit, [*circuit.graph.arrays, floors, *train, *(held_out or ())])
    return run_epochs(circuit, schedule, begin, count=len(train.weights), score=score, checkpoint=checkpoint)


def em_with_prior(start: Circuit, sample: Sample, posterior_counts: Callable[[Floats], Floats]) -> Circuit:
    """Return a circuit whose leaves are all tables, after full-batch EM to convergence under a prior of the caller's.

    `posterior_counts` takes the expected count of each parameter, and returns the counts to normalise.
    """

    def step(circuit: Circuit) -> tuple[Circuit, float]:
        logs, counts = expected_counts(circuit.evaluator, *sample)
        parameters = updated_parameters(circuit.evaluator, Counts(posterior_counts(counts.weights), []))
        return circuit.with_parameters(parameters), float(np.average(logs, weights=sample.weights))

    return run_full_batch(start, _UNTIL_CONVERGED, step)


def with_member_parameters(mixture: Circuit, members: Iterable[Circuit]) -> Circuit:
    """Return a mixture, whose parameters begin with those of each member in turn, with the members refitted.

    An ensemble takes EM a member at a time. On the whole mixture, EM would share out the rows, and overfit.
    """
    refitted = np.concatenate([member.parameters for member in members])
    return mixture.with_parameters(np.concatenate([refitted, mixture.parameters[len(refitted) :]]))
