"""The loop of expectation-maximisation (EM), for any model: epochs, mini-batches, stopping rules and checkpoints."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from sumprod import storage
from sumprod.arrays import Floats, Integers, Seed
from sumprod.errors import InputError, require_count, require_number, require_type
from sumprod.files import PathLike, as_path
from sumprod.learn.parameters.checkpoint_model import pack_structure
from sumprod.queries.sampling import Seeds


class _Parametric(Protocol):
    @property
    def parameters(self) -> Floats: ...

    def with_parameters(self, parameters: Floats) -> Self: ...


Model = TypeVar("Model")
Model_co = TypeVar("Model_co", covariant=True)
Parametric = TypeVar("Parametric", bound=_Parametric)


class Learner(Protocol[Model_co]):
    """A model in training."""

    def step(self, rows: Integers | None, size: float) -> float:
        """Take an E-step on some rows, or on all, and an M-step of this size.

        Return those rows' share of the mean log-likelihood before the step, so that the shares of an epoch add up.
        """

    def model(self) -> Model_co:
        """Return the model as it is now. Later steps leave it alone."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The settings of a run, as `em` describes them.

    A run also ends after an epoch that changes the mean log-likelihood by less than `tolerance`.
    """

    epochs: int = 10
    batch_size: int | None = None
    step_size: float | Sequence[float] = 0.1
    pseudocount: float = 0.1
    patience: int = 3
    tolerance: float = 0.0
    seed: Seed = 0
    checkpoint: PathLike | None = None
    on_epoch: Callable[[int, float], None] | None = None

    def __post_init__(self) -> None:
        require_count("epochs", self.epochs, 0)
        require_count("patience", self.patience)
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)
        sizes = np.ravel(np.asarray(self.step_size))
        if sizes.dtype.kind not in "iuf" or not len(sizes) or not ((sizes > 0) & (sizes <= 1)).all():
            raise InputError(f"A step size must be above 0 and at most 1, not {self.step_size!r}.")
        require_number("The pseudocount", self.pseudocount)
        require_type("checkpoint", self.checkpoint, str | os.PathLike | None, "the path of a file, such as 'run.ckpt'")
        require_type("on_epoch", self.on_epoch, Callable | None, "a function")
        if self.checkpoint is not None and self.seed is None:
            raise InputError("A run with a checkpoint needs a seed, so that it can resume with the same batches.")
        Seeds(self.seed)  # refuses what is no seed

    def batches(self, count: int, epoch: int, rng: np.random.Generator) -> Iterator[tuple[Integers | None, float]]:
        """Yield each batch of an epoch over `count` rows, with its step size. The full batch is None, with size 1.

        The step size is interpolated geometrically between the given ones, over all the steps of the run.
        """
        if self.batch_size is None or self.batch_size >= count:
            yield None, 1.0
            return
        per_epoch = math.ceil(count / self.batch_size)
        batches = np.array_split(rng.permutation(count), per_epoch)
        step_numbers = (epoch - 1) * per_epoch + np.arange(per_epoch)
        fractions_done = step_numbers / (self.epochs * per_epoch - 1)
        log_sizes = np.log(np.ravel(np.asarray(self.step_size)))
        sizes = np.exp(np.interp(fractions_done, np.linspace(0, 1, len(log_sizes)), log_sizes))
        yield from zip(batches, sizes.tolist(), strict=True)


@dataclass(kw_only=True)
class _Progress(Generic[Model]):
    """Where a run stands at the end of an epoch."""

    epoch: int
    model: Model
    best_epoch: int
    best_model: Model
    best_score: float


class Checkpoint(Generic[Model]):
    """The file from which an interrupted run resumes. It knows its run by a digest of all the run's inputs."""

    def __init__(self, path: PathLike, digest: str, start: _Parametric) -> None:
        self._path = as_path(path)
        self._digest = digest
        self._start = start

    @staticmethod
    def of(schedule: Schedule, start: Parametric, inputs: Sequence[np.ndarray]) -> "Checkpoint[Parametric] | None":
        """Return the checkpoint that a schedule asks for, if any. `inputs` are the run's other arrays, such as rows."""
        if schedule.checkpoint is None:
            return None
        # With one step size, the steps do not depend on the number of epochs, so a finished run can be continued.
        epochs = schedule.epochs if np.size(schedule.step_size) > 1 else 0
        first_draw = Seeds(schedule.seed).for_chunk(0).random()
        settings = np.array([epochs, schedule.batch_size or 0, schedule.pseudocount, first_draw], float)
        digest = hashlib.sha256()
        for array in (start.parameters, settings, np.asarray(schedule.step_size, float), *inputs):
            digest.update(repr(array.shape).encode())
            digest.update(array.ravel("K").data)
        return Checkpoint(schedule.checkpoint, digest.hexdigest(), start)

    def read(self, epochs: int) -> _Progress | None:
        """Return the saved progress of a run of so many epochs, or None if there is no file yet."""
        if not self._path.exists():
            return None
        with storage.reading(self._path, "checkpoint") as (tensors, state):
            is_this_run = state["run"] == self._digest and state["epoch"] <= epochs
            parameters = tensors["parameters"]
            best_parameters = tensors.get("best_parameters", parameters)
            numbers = {name: state[name] for name in ("epoch", "best_epoch", "best_score")}
        if not is_this_run:
            raise InputError(
                f"The checkpoint {self._path} is from a run with another starting model, other rows or other settings. "
                "Repeat that run's call, or name a new file."
            )
        model = self._start.with_parameters(parameters)
        return _Progress(model=model, best_model=self._start.with_parameters(best_parameters), **numbers)

    def write(self, progress: _Progress) -> None:
        """Save the progress. An interruption leaves the file as it was."""
        tensors = {"parameters": progress.model.parameters}
        if progress.best_epoch != progress.epoch:
            tensors["best_parameters"] = progress.best_model.parameters
        state = {
            "run": self._digest,
            "epoch": progress.epoch,
            "best_epoch": progress.best_epoch,
            "best_score": progress.best_score,
        }
        structure, description = pack_structure(self._start)
        storage.write_tensors(self._path, "checkpoint", structure | tensors, description | state)


def run_epochs(
    start: Model,
    schedule: Schedule,
    begin: Callable[[Model], Learner[Model]],
    *,
    count: int = 1,
    score: Callable[[Model], float] | None = None,
    checkpoint: Checkpoint[Model] | None = None,
) -> Model:
    """Run EM, and return the model with the best held-out `score` or, without one, the last.

    `begin` starts training a model on the `count` rows that the batches are drawn from.
    """
    seeds = Seeds(schedule.seed)
    progress = None if checkpoint is None else checkpoint.read(schedule.epochs)
    if progress is None:
        start_score = -math.inf if score is None else score(start)
        progress = _Progress(epoch=0, model=start, best_epoch=0, best_model=start, best_score=start_score)
        if checkpoint is not None:  # so that a path that cannot be written fails before any work is done
            checkpoint.write(progress)

    learner = begin(progress.model)
    previous = float(progress.best_score)
    while progress.epoch < schedule.epochs and progress.epoch - progress.best_epoch < schedule.patience:
        progress.epoch += 1
        batches = schedule.batches(count, progress.epoch, seeds.for_chunk(progress.epoch))
        log_likelihood = float(sum(learner.step(rows, size) for rows, size in batches))
        if score is not None:
            progress.model = learner.model()
            log_likelihood = float(score(progress.model))
        has_converged = abs(log_likelihood - previous) < schedule.tolerance
        is_last = has_converged or progress.epoch == schedule.epochs
        if score is None and (is_last or checkpoint is not None):  # only when needed, since each model taken is a copy
            progress.model = learner.model()

        if score is None or log_likelihood > progress.best_score or progress.best_score == -math.inf:
            progress.best_epoch = progress.epoch
            progress.best_model = progress.model
            progress.best_score = log_likelihood
        if checkpoint is not None:
            checkpoint.write(progress)
        if schedule.on_epoch is not None:
            schedule.on_epoch(progress.epoch, log_likelihood)
        if has_converged:
            break
        previous = log_likelihood
    return progress.best_model


def run_full_batch(
    start: Model,
    schedule: Schedule,
    step: Callable[[Model], tuple[Model, float]],
    score: Callable[[Model], float] | None = None,
) -> Model:
    """Run EM whose `step` takes a model, and returns the next one and the mean log-likelihood under the one it took."""
    return run_epochs(start, schedule, partial(_FullBatch, step=step), score=score)


class _FullBatch(Generic[Model]):
    def __init__(self, start: Model, step: Callable[[Model], tuple[Model, float]]) -> None:
        self._current = start
        self._step = step

    def step(self, rows: Integers | None, size: float) -> float:
        self._current, log_likelihood = self._step(self._current)
        return log_likelihood

    def model(self) -> Model:
        return self._current
