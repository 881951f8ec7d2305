"""EM across the processes that `torchrun` starts, which add up their counts."""

import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, distributed

from sumprod.arrays import Integers
from sumprod.engine.counts import expected_counts
from sumprod.errors import ImpossibleEvidenceError, InputError
from sumprod.learn.parameters.m_step import Trainer
from sumprod.learn.training import Sample, weighted_sum


class Team:
    """The default process group, all of whose members must hold the same `inputs` and take the same batches."""

    def __init__(self, inputs: Sequence[np.ndarray]) -> None:
        if not (distributed.is_available() and distributed.is_initialized()):
            raise InputError(
                "Distributed EM needs a process group: start the program with torchrun, and call "
                "torch.distributed.init_process_group first."
            )
        self.rank = distributed.get_rank()
        self.size = distributed.get_world_size()
        checksums = [None] * self.size
        distributed.all_gather_object(checksums, tuple(zlib.crc32(array.ravel("K").data) for array in inputs))
        if len(set(checksums)) > 1:
            raise InputError("Every process must give EM the same circuit and all the rows; each takes its own share.")
        self._batch_checksum = 0

    def share(self, rows: Integers) -> Integers:
        """Return this process's rows of a batch."""
        self._batch_checksum = zlib.crc32(rows.tobytes())
        return rows[self.rank :: self.size]

    def add_up(self, score: float, counts: list[Tensor]) -> float:
        """Replace counts by their sums over all processes, and return the sum of the scores."""
        totals = counts[0].new_tensor([score, self._batch_checksum], dtype=torch.float64)
        for part in (totals, *counts):
            distributed.all_reduce(part)
        score, checksum_total = totals.tolist()
        if checksum_total != self._batch_checksum * self.size:
            raise InputError("The processes drew different batches. Give every one the same seed and batch size.")
        return score


class Shared:
    """Rows that a team counts on its CPUs, each member its own share of a batch."""

    def __init__(self, train: Sample, team: Team) -> None:
        self._train = train
        self._team = team
        self.weight = float(train.weights.sum())
        self._scale = float(train.weights.max())  # the counts are of weights divided by this

    def count(self, trainer: Trainer, batch: Integers | None) -> tuple[float, float, float]:
        """Run the E-step on a batch. Return its log-likelihood, its total weight and the scale of its counts."""
        rows = np.arange(len(self._train.weights)) if batch is None else batch
        cells, weights = self._train.take(self._team.share(rows))
        logs, counts = expected_counts(trainer.evaluator, cells, weights / self._scale)
        parts = [torch.from_numpy(part) for part in (counts.weights, *counts.leaves)]
        score = self._team.add_up(weighted_sum(logs, weights), parts)
        require_possible(score)
        trainer.add(counts)
        return score, self._train.weights[rows].sum(), self._scale


def require_possible(log_likelihood: float) -> None:
    """Raise if a batch holds a row of probability zero."""
    if log_likelihood == -np.inf:
        raise ImpossibleEvidenceError("EM cannot learn from rows that have probability zero under the circuit.")
