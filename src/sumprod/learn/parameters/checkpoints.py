"""The file from which an interrupted run of EM resumes."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sumprod import storage
from sumprod.arrays import Floats
from sumprod.errors import InputError
from sumprod.files import PathLike, as_path


class Progress(NamedTuple):
    """Where a run stands at the end of an epoch."""

    epoch: int
    parameters: Floats
    best_epoch: int
    best_parameters: Floats
    best_score: float


class Checkpoint:
    """The file of one run, which is known by all the arrays that its result depends on."""

    def __init__(self, path: PathLike, inputs: Iterable[np.ndarray]) -> None:
        digest = hashlib.sha256()
        for array in inputs:
            digest.update(repr(array.shape).encode())
            digest.update(array.ravel("K").data)
        self.path, self.run = as_path(path), digest.hexdigest()

    def read(self, epochs: int) -> Progress | None:
        """Return the saved progress of a run of so many epochs, or None if there is no file yet."""
        if not self.path.exists():
            return None
        with storage.reading(self.path, "checkpoint") as (tensors, state):
            run, best = state.pop("run"), tensors.get("best_parameters", tensors["parameters"])
            progress = Progress(parameters=tensors["parameters"], best_parameters=best, **state)
        if run != self.run or progress.epoch > epochs:
            raise InputError(
                f"The checkpoint {self.path} is from a run with another starting model, other rows or other settings. "
                "Repeat that run's call, or name a new file."
            )
        return progress

    def write(self, progress: Progress) -> None:
        """Save the progress. An interruption leaves the file as it was."""
        state = {"run": self.run, **progress._asdict()}
        tensors = {name: state.pop(name) for name in ("parameters", "best_parameters")}
        if progress.best_epoch == progress.epoch:
            del tensors["best_parameters"]
        storage.write_tensors(self.path, "checkpoint", tensors, state)
