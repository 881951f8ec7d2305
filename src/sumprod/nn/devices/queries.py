"""What `device=` calls. Batch queries run in the circuit's own precision, and take and give NumPy arrays."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from sumprod.arrays import Floats
from sumprod.engine.counts import Counts
from sumprod.engine.evaluator import Evaluator
from sumprod.nn.backends import queries
from sumprod.nn.backends.choice import chunk_rows, require_device, run_for
from sumprod.nn.backends.passes import Inputs
from sumprod.nn.devices.em import learner
from sumprod.nn.folded.folding import Folding
from sumprod.nn.folded.parameters import Parameters

__all__ = ["Resident", "learner", "require_device", "resident"]

Cells = Callable[[int, int], np.ndarray]  # from a range of rows to their cells, as `Rows.cells` gives them

_RESIDENT: WeakKeyDictionary[Evaluator, dict[torch.device, "Resident"]] = WeakKeyDictionary()


def resident(evaluator: Evaluator, device: str) -> "Resident":
    """Return a circuit's copy on a device, which is made once and lasts as long as the circuit."""
    checked = require_device(device)
    copies = _RESIDENT.setdefault(evaluator, {})
    if checked not in copies:
        copies[checked] = Resident(evaluator, checked)
    return copies[checked]


class Resident:
    """A circuit's layers and parameters on a device."""

    def __init__(self, evaluator: Evaluator, device: str | torch.device) -> None:
        self.device = require_device(device)
        self.folding = Folding(evaluator).on(self.device)
        dtype = torch.float32 if evaluator.float32 else torch.float64
        self.parameters = Parameters.of(self.folding, evaluator.parameters, dtype, self.device)
        self._run = run_for(self.folding, self.parameters.weights)
        self._log_partition = evaluator.log_partition

    def log_likelihoods(self, cells: Cells, count: int) -> Floats:
        """Return the normalised log-probability of each of `count` rows."""
        logs = np.empty(count)
        for rows in self._chunks(count):
            inputs = Inputs.of(self.folding, self._upload(cells, rows), self.parameters)
            logs[rows] = self._run(inputs, self.parameters.weights).root.numpy(force=True)
        return logs - self._log_partition

    def posteriors(self, cells: Cells, count: int, positions: list[int]) -> tuple[Floats, Floats]:
        """Return those logs, and the posteriors of some discrete variables as all their states by rows."""
        targets = np.array(positions, int)
        logs = np.empty(count)
        table = np.empty((self.folding.graph.schema.state_counts[targets].sum(), count))
        for rows in self._chunks(count):
            uploaded = self._upload(cells, rows)
            roots, posteriors = queries.posteriors(self.folding, self._run, uploaded, self.parameters, targets)
            logs[rows] = roots.numpy(force=True)
            table[:, rows] = posteriors.numpy(force=True)
        return logs - self._log_partition, table

    def expected_counts(self, evaluator: Evaluator, cells: Floats, row_weights: Floats) -> tuple[Floats, Counts]:
        """Return the rows' logs and the counts of the weights, under other normalised parameters of the same graph."""
        parameters = Parameters.of(self.folding, evaluator.parameters, self.parameters.weights.dtype, self.device)
        weights = parameters.weights
        run = run_for(self.folding, weights)
        logs = np.empty(len(row_weights))
        counts = torch.zeros_like(weights)
        for rows in self._chunks(len(logs)):
            uploaded = self._upload(lambda start, stop: cells[:, start:stop], rows)
            upward = run(Inputs.of(self.folding, uploaded, parameters), weights)
            upward.down(weights.new_tensor(row_weights[rows]), counts, 0)
            logs[rows] = upward.root.numpy(force=True)
        folded = counts[:, 0].double().numpy(force=True)
        return logs, Counts(self.folding.unfold(folded, np.zeros(len(evaluator.parameters))), [])

    def _chunks(self, count: int) -> list[slice]:
        size = chunk_rows(self.folding, self.device)
        return [slice(start, min(start + size, count)) for start in range(0, count, size)]

    def _upload(self, cells: Cells, rows: slice) -> Tensor:
        return torch.tensor(cells(rows.start, rows.stop), device=self.device).double().contiguous()
