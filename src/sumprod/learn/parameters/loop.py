"""The loop around the steps of EM, for any model: batches, step sizes, early stopping and checkpoints."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import numpy as np

from sumprod.arrays import Floats, Integers, Seed
from sumprod.errors import InputError, require_count, require_number, require_type
from sumprod.files import PathLike
from sumprod.learn.parameters.checkpoints import Checkpoint, Progress
from sumprod.queries.sampling import Seeds


class _Parametric(Protocol):
    @property
    def parameters(self) -> Floats: ...

    def with_parameters(self, parameters: Floats) -> Self: ...


Model = TypeVar("Model", bound=_Parametric)
Learned = TypeVar("Learned", covariant=True)


class Learner(Protocol[Learned]):
    """A model in training."""

    def step(self, rows: Integers | None, size: float) -> float:
        """Learn from some rows, or all, with a step size. Return their share of the mean log-likelihood before it."""

    def model(self) -> Learned:
        """Return the model as it is now."""


@dataclass(frozen=True)
class Schedule:
    """The settings of a run, as `em` describes them."""

    epochs: int = 10
    batch_size: int | None = None
    step_size: float | Sequence[float] = 0.1
    pseudocount: float = 0.1
    patience: int = 3
    seed: Seed = 0
    checkpoint: PathLike | None = None
    on_epoch: Callable[[int, float], None] | None = None

    def __post_init__(self) -> None:
        require_count("epochs", self.epochs, 0)
        require_count("patience", self.patience)
        require_count("batch_size", 1 if self.batch_size is None else self.batch_size)
        sizes = np.ravel(np.asarray(self.step_size))
        if sizes.dtype.kind not in "iuf" or not len(sizes) or not ((sizes > 0) & (sizes <= 1)).all():
            raise InputError(f"A step size must be above 0 and at most 1, not {self.step_size!r}.")
        require_number("The pseudocount", self.pseudocount)
        require_type("checkpoint", self.checkpoint, str | os.PathLike | None, "the path of a file, such as 'run.ckpt'")
        require_type("on_epoch", self.on_epoch, Callable | None, "a function")
        if self.checkpoint is not None and self.seed is None:
            raise InputError("A run with a checkpoint needs a seed, so that it can resume with the same batches.")
        Seeds(self.seed)

    def batches(self, count: int, epoch: int, rng: np.random.Generator) -> Iterator[tuple[Integers | None, float]]:
        """Yield the rows of each batch of an epoch, or None for all, and its step size."""
        if self.batch_size is None or self.batch_size >= count:
            yield None, 1.0
            return
        parts = np.array_split(rng.permutation(count), -(-count // self.batch_size))
        done = ((epoch - 1) * len(parts) + np.arange(len(parts))) / (self.epochs * len(parts) - 1)
        logs = np.log(np.ravel(np.asarray(self.step_size)))
        yield from zip(parts, np.exp(np.interp(done, np.linspace(0, 1, len(logs)), logs)).tolist(), strict=True)


def run_epochs(
    start: Model,
    count: int,
    schedule: Schedule,
    begin: Callable[[Model], Learner[Model]],
    score: Callable[[Model], float] | None,
    inputs: Sequence[np.ndarray],
) -> Model:
    """Return the model with the best held-out `score` or, without one, the last.

    `begin` starts training a model on the `count` rows. `inputs` are the other arrays that the result depends on, by
    which a checkpoint knows its run.
    """
    seeds, checkpoint = Seeds(schedule.seed), None
    if schedule.checkpoint is not None:
        # With one step size, a finished run can be continued for more epochs.
        span = schedule.epochs * (np.size(schedule.step_size) > 1)
        settings = np.r_[span, schedule.batch_size or 0, schedule.pseudocount, seeds.for_chunk(0).random()]
        identity = [start.parameters, settings, np.asarray(schedule.step_size, float), *inputs]
        checkpoint = Checkpoint(schedule.checkpoint, identity)
    if checkpoint is not None and (saved := checkpoint.read(schedule.epochs)) is not None:
        model, best = start.with_parameters(saved.parameters), start.with_parameters(saved.best_parameters)
        epoch, best_epoch, best_score = saved.epoch, saved.best_epoch, saved.best_score
    else:
        model, best, epoch, best_epoch = start, start, 0, 0
        best_score = -np.inf if score is None else score(start)
        if checkpoint is not None:  # so that a path that cannot be written fails before any work is done
            checkpoint.write(Progress(0, start.parameters, 0, start.parameters, best_score))

    learner = begin(model)
    while epoch < schedule.epochs and epoch - best_epoch < schedule.patience:
        epoch += 1
        mean = sum(learner.step(*batch) for batch in schedule.batches(count, epoch, seeds.for_chunk(epoch)))
        if score is not None or checkpoint is not None or epoch == schedule.epochs:  # each model taken is a copy
            model = learner.model()
        if score is not None:
            mean = score(model)
        if score is None or mean > best_score or best_score == -np.inf:
            best, best_epoch, best_score = model, epoch, mean
        if checkpoint is not None:
            checkpoint.write(Progress(epoch, model.parameters, best_epoch, best.parameters, best_score))
        if schedule.on_epoch is not None:
            schedule.on_epoch(epoch, mean)
    return best
