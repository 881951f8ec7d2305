"""EM across the processes that `torchrun` starts, which add up their counts."""

import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, distributed

from sumprod.arrays import Floats, Integers
from sumprod.circuit import Circuit
from sumprod.errors import ImpossibleEvidenceError, InputError
from sumprod.learn.training import Sample
from sumprod.learn.update import BinPrior, require_free_weights, updated_parameters
from sumprod.queries.counts import expected_counts


class Team:
    """The default process group, all of whose members must hold the same `inputs` and take the same batches."""

    def __init__(self, inputs: Sequence[np.ndarray]) -> None:
        if not (distributed.is_available() and distributed.is_initialized()):
            raise InputError(
                "Distributed EM needs a process group: start the program with torchrun, and call "
                "torch.distributed.init_process_group first."
            )
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        checksums = [None] * self.size
        distributed.all_gather_object(checksums, tuple(zlib.crc32(array.ravel("K").data) for array in inputs))
        if len(set(checksums)) > 1:
            raise InputError("Every process must give EM the same circuit and all the rows; each takes its own share.")
        self._batch = 0

    def share(self, rows: Integers) -> Integers:
        """Return this process's rows of a batch."""
        self._batch = zlib.crc32(rows.tobytes())
        return rows[self.rank :: self.size]

    def add_up(self, score: float, counts: list[Tensor]) -> float:
        """Replace counts by their sums over all processes, and return the sum of the scores."""
        totals = counts[0].new_tensor([score, self._batch], dtype=torch.float64)
        for part in (totals, *counts):
            distributed.all_reduce(part)
        score, batches = totals.tolist()
        if batches != self._batch * self.size:
            raise InputError("The processes drew different batches. Give every one the same seed and batch size.")
        return score


class SharedEM:
    """The steps of EM on the CPUs of a team, each of which counts its rows with the engine."""

    def __init__(
        self, start: Circuit, train: Sample, pseudocount: float, floors: Floats, bins: BinPrior, team: Team
    ) -> None:
        require_free_weights(start.graph)
        self.circuit, self.train, self.pseudocount, self.floors, self.team = start, train, pseudocount, floors, team
        self.bins, self._total_weight = bins, train.weights.sum()

    def step(self, rows: Integers | None, size: float) -> float:
        """Take a step on some rows, or on all, and return their share of the mean log-likelihood before it."""
        rows = np.arange(len(self.train.weights)) if rows is None else rows
        cells, weights = self.train.take(self.team.share(rows))
        logs, counts = expected_counts(self.circuit.evaluator, cells, weights)
        parts = [torch.from_numpy(part) for part in (counts.weights, *counts.leaves)]
        score = self.team.add_up(float(logs[weights > 0] @ weights[weights > 0]), parts)
        require_possible(score)
        prior = self.pseudocount * self.train.weights[rows].sum() / self._total_weight  # one prior in an epoch
        self.bins.shift(counts.weights[None], prior)
        parameters = updated_parameters(self.circuit.evaluator, counts, prior, size, self.floors)
        self.circuit = self.circuit.with_parameters(parameters)
        return float(score / self._total_weight)

    def model(self) -> Circuit:
        """Return the circuit with the current parameters."""
        return self.circuit


def require_possible(log_likelihood: float) -> None:
    """Raise if a batch holds a row of probability zero."""
    if log_likelihood == -np.inf:
        raise ImpossibleEvidenceError("EM cannot learn from rows that have probability zero under the circuit.")
