"""Fitting the parameters of a circuit by expectation-maximisation."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from sumprod.arrays import Floats, Integers, Seed, generator
from sumprod.circuit import Circuit
from sumprod.data.evidence import Evidence
from sumprod.data.rows import Table
from sumprod.data.variables import Unknown
from sumprod.errors import ImpossibleEvidenceError, InputError
from sumprod.files import PathLike
from sumprod.learn.epochs import Schedule, run_epochs
from sumprod.learn.training import Sample, split_validation
from sumprod.learn.update import BinPrior, Trainer
from sumprod.queries.counts import learnable_channels
from sumprod.queries.devices import device_support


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
    if not (min_std is None or (isinstance(min_std, Real) and min_std > 0)):
        raise InputError(f"min_std must be above 0, not {min_std!r}.")
    if not all(sample.weights.any() for sample in (train, held_out) if sample is not None):
        raise InputError("The training or the validation rows have no weight at all.")
    floors = default_floors(circuit, train) if min_std is None else np.full(len(circuit.variables), min_std)
    train = train.evened(schedule.batch_size)
    score = None if held_out is None else lambda current: mean_log_likelihood(current, held_out, device)
    inputs = [*circuit.graph.arrays, floors, *train, *(held_out or ())]
    learner: Any = _InPlace
    if device != "cpu" or distributed:
        learner = partial(device_support().learner, device=device, distributed=distributed)
    begin = partial(learner, train=train, pseudocount=schedule.pseudocount, floors=floors, bins=BinPrior(circuit))
    fitted = run_epochs(circuit, len(train.weights), schedule, begin, score, inputs)
    if "causal" in fitted.notes:  # the arrows of a learned circuit only describe the data
        return fitted.with_parameters(fitted.parameters, {k: v for k, v in fitted.notes.items() if k != "causal"})
    return fitted


class _InPlace:
    """The steps of plain EM."""

    def __init__(self, start: Circuit, train: Sample, pseudocount: float, floors: Floats, bins: BinPrior) -> None:
        self.start, self.train, self.pseudocount, self.total_weight = start, train, pseudocount, train.weights.sum()
        self.trainer, self.bins = Trainer(start, floors), bins

    def step(self, rows: Integers | None, size: float) -> float:
        batch = self.train if rows is None else self.train.take(rows)
        scale = batch.weights.max() or 1.0  # float32 counts need weights near 1, and only ratios matter
        log_likelihood = _weighted_sum(self.trainer.count(batch.cells, batch.weights / scale), batch.weights)
        if log_likelihood == -np.inf:
            require_possible(self.start, self.train)
        prior = self.pseudocount * batch.weights.sum() / self.total_weight  # one prior in an epoch
        self.trainer.update(prior / scale, size, self.bins)
        return float(log_likelihood / self.total_weight)

    def model(self) -> Circuit:
        return self.trainer.circuit()


def mean_log_likelihood(circuit: Circuit, sample: Sample, device: str = "cpu") -> float:
    """Return the weighted mean log-likelihood of encoded rows."""
    return _weighted_sum(_log_likelihoods(circuit, sample, device), sample.weights) / sample.weights.sum()


def _log_likelihoods(circuit: Circuit, sample: Sample, device: str = "cpu") -> Floats:
    evaluator = circuit.evaluator
    if device != "cpu":  # a copy that is not kept, since each epoch's circuit is scored once
        resident = device_support().Resident(evaluator, device)
        return resident.log_likelihoods(lambda start, stop: sample.cells[:, start:stop], len(sample.weights))

    def chunk(start: int, stop: int) -> Floats:
        cells = sample.cells[:, start:stop].astype(float, order="C")
        return evaluator.log_mass(Evidence(cells, {})) - evaluator.log_partition

    return np.concatenate(list(evaluator.in_chunks(len(sample.weights), chunk, evaluator.machine(look_up=True))))


def _weighted_sum(logs: Floats, weights: Floats) -> float:
    return float((logs[weights > 0] * weights[weights > 0]).sum())


def require_possible(circuit: Circuit, sample: Sample) -> None:
    """Raise if a row that has weight has probability zero."""
    impossible = np.flatnonzero((_log_likelihoods(circuit, sample) == -np.inf) & (sample.weights > 0))
    if len(impossible):
        raise ImpossibleEvidenceError(
            f"EM cannot learn from rows that have probability zero under the circuit, as {len(impossible)} do; the "
            f"first is at position {impossible[0]}. Remove them, or start from a circuit that allows them."
        ) from None


def default_floors(circuit: Circuit, sample: Sample) -> Floats:
    """Return the narrowest that each variable's leaves may become: a thousandth of its spread."""
    floors = np.ones(len(circuit.variables))
    for position in {channel.variable for channel in learnable_channels(circuit.evaluator)}:
        x = sample.cells[position][~np.isnan(sample.cells[position]) & (sample.weights > 0)].astype(float)
        if len(x):
            # Outliers inflate the standard deviation, and ties can empty the interquartile range.
            spread = np.ptp(np.quantile(x, [0.25, 0.75])) or x.std() or abs(x[0]) or 1.0
            floors[position] = 1e-3 * spread
    return floors
