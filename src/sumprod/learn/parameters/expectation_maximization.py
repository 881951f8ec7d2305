"""Fitting the parameters of a circuit by expectation-maximisation."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from sumprod.arrays import Floats, Seed, generator
from sumprod.circuit import Circuit
from sumprod.data.rows import Table
from sumprod.data.variables import Unknown
from sumprod.engine.counts import learnable_channels
from sumprod.errors import ImpossibleEvidenceError, InputError, require_type
from sumprod.files import PathLike
from sumprod.learn.parameters.feeds import InMemory, InParts, Shuffled, Steps, require_possible
from sumprod.learn.parameters.loop import Schedule, run_epochs
from sumprod.learn.parameters.m_step import BinPrior, require_free_weights
from sumprod.learn.parameters.streaming import Choice, Outline, Tallier
from sumprod.learn.training import Sample, log_likelihoods, split_validation, weighted_sum
from sumprod.queries.devices import device_support
from sumprod.tables.stream import as_parts, in_parts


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

    Full-batch EM with no pseudocount never lowers the likelihood. With `batch_size`, each batch moves the parameters a
    fraction `step_size` of the way to its own estimate; several sizes, such as (0.5, 0.02), are passed through in turn
    over the run. With `validation`, rows or a fraction to hold out, training stops after `patience` epochs without a
    gain there, and the best circuit is returned. No leaf becomes narrower than `min_std`, by default a thousandth of
    its column's spread. Each epoch is saved to the file `checkpoint`, from which the same call resumes. `on_epoch`
    receives the number of each epoch and a mean log-likelihood: of the validation rows after it, or else of the
    training rows during it.

    The rows may be a path or a Dask data frame of any length, and `weights` then names a column.

    With `device="cuda"` it runs on a GPU, in float32. With `distributed`, the processes of `torchrun` all make the same
    call, and each counts a share of every batch.

    >>> import sumprod as sp
    >>> fitted = em(sp.Circuit(sp.Bernoulli(sp.Binary("coin"), 0.5)), [[1], [1], [1], [0]], pseudocount=0)
    >>> round(fitted.prob({"coin": 1}), 6)
    0.75
    """
    if not isinstance(circuit, Circuit):
        raise InputError(f"em fits a Circuit, not this {type(circuit).__name__}. For an HMM, use baum_welch.")
    schedule = Schedule(epochs, batch_size, step_size, pseudocount, patience, seed, checkpoint, on_epoch)
    if in_parts(rows):
        if device != "cpu" or distributed:
            raise InputError(
                "A file or a Dask frame is learned from on CPUs, so `device` and `distributed` do not apply."
            )
        require_type("For a file or a Dask frame, weights", weights, str | None, "the name of a column")
        choice = Choice(weights, unknown, int(generator(seed).integers(2**63)))
        return _em_in_parts(circuit, rows, choice, validation, schedule, min_std)
    sample = Sample.compact(rows, circuit.schema, weights, unknown)
    train, held_out = split_validation(sample, validation, circuit.schema, generator(seed), unknown)
    try:
        return em_on_samples(circuit, train, held_out, schedule, min_std, device, distributed)
    except ImpossibleEvidenceError:
        require_possible(circuit, sample)  # to name the row by its place in the caller's table
        raise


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
    _require_weight(sample.weights.sum() for sample in (train, held_out) if sample is not None)
    floors = _floors(circuit, train, min_std)
    train = train.evened(schedule.batch_size)
    score = None if held_out is None else lambda current: mean_log_likelihood(current, held_out, device)
    inputs = [*circuit.graph.arrays, floors, *train, *(held_out or ())]
    learner: Any = partial(Steps, feed=InMemory(circuit, train))
    if device != "cpu" or distributed:
        learner = partial(device_support().learner, train=train, device=device, distributed=distributed)
    begin = partial(learner, pseudocount=schedule.pseudocount, floors=floors, bins=BinPrior(circuit))
    return _not_causal(run_epochs(circuit, len(train.weights), schedule, begin, score, inputs))


def _em_in_parts(
    circuit: Circuit, rows: Any, choice: Choice, validation: Any, schedule: Schedule, min_std: float | None
) -> Circuit:
    schema, parts = circuit.schema, as_parts(rows).read_by(circuit.variables)
    require_free_weights(circuit.graph)
    tallier = judge = Tallier(parts, circuit)
    held, score, inputs = choice._replace(weights=None), None, []
    if isinstance(validation, Real):
        if not 0 < float(validation) < 1:
            raise InputError(f"Cannot hold out {validation!r} of the rows: give rows, or a fraction between 0 and 1.")
        choice, held = choice._replace(low=float(validation)), choice._replace(high=float(validation))
    elif in_parts(validation):
        judge = Tallier(as_parts(validation).read_by(circuit.variables), circuit)
    if isinstance(validation, Real) or in_parts(validation):
        judged = Outline.of(judge.parts, schema, held, [])
        _require_weight([judged.weight])
        inputs = [np.array(judged.checksums)]
        score = partial(_mean_of_parts, judge=judge, choice=held)
    elif validation is not None:
        inputs = list(held_out := Sample.of(validation, schema, unknown=choice.unknown))
        score = partial(mean_log_likelihood, sample=held_out)

    positions = sorted({channel.variable for channel in learnable_channels(circuit.evaluator)})
    outline = Outline.of(parts, schema, choice, positions)
    if not outline.rows:
        raise InputError("The table has no rows to learn from.")
    _require_weight([outline.weight])
    floors = _floors(circuit, Sample(outline.kept[1:], np.ones(outline.kept.shape[1])), min_std, positions)
    batches = -(-outline.rows // (schedule.batch_size or outline.rows))
    inputs += [*circuit.graph.arrays, floors, np.array([batches, *outline.checksums])]
    with ExitStack() as stack:
        feed = InParts(tallier, choice, outline, batches)
        if batches > 1 and parts.is_local:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sumprod-")))
            feed = Shuffled(tallier, choice, outline, batches, schema, folder)
        begin = partial(Steps, feed=feed, pseudocount=schedule.pseudocount, floors=floors, bins=BinPrior(circuit))
        # What each epoch shuffles and takes one at a time is here whole batches, not rows.
        return _not_causal(run_epochs(circuit, batches, replace(schedule, batch_size=1), begin, score, inputs))


def _mean_of_parts(circuit: Circuit, judge: Tallier, choice: Choice) -> float:
    total = judge.tally(circuit.parameters, choice, counted=False)
    return total.log_likelihood / total.weight


def _require_weight(totals: Iterable[float]) -> None:
    if not all(totals):
        raise InputError("The training or the validation rows have no weight at all.")


def _not_causal(fitted: Circuit) -> Circuit:
    """Return a circuit that makes no causal claim, since the arrows of a learned one only describe the data."""
    if "causal" not in fitted.notes:
        return fitted
    return fitted.with_parameters(fitted.parameters, {k: v for k, v in fitted.notes.items() if k != "causal"})


def mean_log_likelihood(circuit: Circuit, sample: Sample, device: str = "cpu") -> float:
    """Return the weighted mean log-likelihood of encoded rows."""
    return weighted_sum(log_likelihoods(circuit, sample, device), sample.weights) / sample.weights.sum()


def _floors(circuit: Circuit, sample: Sample, min_std: float | None, positions: list[int] | None = None) -> Floats:
    if not (min_std is None or (isinstance(min_std, Real) and min_std > 0)):
        raise InputError(f"min_std must be above 0, not {min_std!r}.")
    return default_floors(circuit, sample, positions) if min_std is None else np.full(len(circuit.variables), min_std)


def default_floors(circuit: Circuit, sample: Sample, positions: list[int] | None = None) -> Floats:
    """Return the narrowest that each variable's leaves may become: a thousandth of its spread.

    The sample may hold only the variables at some `positions`.
    """
    floors = np.ones(len(circuit.variables))
    for position in {channel.variable for channel in learnable_channels(circuit.evaluator)}:
        cells = sample.cells[position if positions is None else positions.index(position)]
        x = cells[~np.isnan(cells) & (sample.weights > 0)].astype(float)
        if len(x):
            # Outliers inflate the standard deviation, and ties can empty the interquartile range.
            spread = np.ptp(np.quantile(x, [0.25, 0.75])) or x.std() or abs(x[0]) or 1.0
            floors[position] = 1e-3 * spread
    return floors
