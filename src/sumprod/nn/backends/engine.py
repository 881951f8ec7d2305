"""The compiled CPU engine behind autograd, for a normalised circuit whose rows share their parameters."""

import threading
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sumprod.arrays import Floats, Integers, ranges
from sumprod.circuit import Circuit
from sumprod.data.evidence import Evidence
from sumprod.engine.evaluator import Evaluator
from sumprod.jit import kernel
from sumprod.nn.derivatives import require_first_order
from sumprod.nn.folded.folding import Folding
from sumprod.nn.folded.parameters import IS_ZERO_BELOW
from sumprod.parallel import core_count, in_order

_ENTRIES_PER_TASK = 1 << 18  # of weights; chosen by hand


class UnfitParameters(Exception):
    """A parameter is NaN or out of range, or a weight is too small for its precision, except as a logarithm."""


class _Result(NamedTuple):
    logs: Tensor
    gradient: Tensor  # of the weighted sum of the logs, by the logits
    flows: Tensor  # into the units that are densities, by row


class Engine:
    """A circuit whose weights are overwritten at each call. For millions, fresh memory costs more than a pass."""

    def __init__(self, circuit: Circuit, folding: Folding) -> None:
        self.circuit = circuit
        self.folding = folding
        self._lock = threading.Lock()
        self._buffers: dict[Any, np.ndarray] = {}

    def __reduce__(self) -> tuple[type, tuple[Circuit, Folding]]:
        return Engine, (self.circuit, self.folding)

    def log_mass(self, cells: Tensor, logits: Tensor, leaves: list[Tensor]) -> Tensor:
        """Return the log-probability of each row, with gradients by the logits and by the leaves' parameters."""
        leaf_values = [parameters.detach() for parameters in leaves]
        if not (torch.is_grad_enabled() and logits.requires_grad):
            return self.run(cells, logits.detach(), leaf_values, None).logs
        # The engine finds the log-densities itself. These only carry its flows on to the leaves' parameters.
        logs = [densities.logs(cells, leaves[densities.family_number]) for densities in self.folding.densities]
        return _EngineLogs.apply(self, cells, leaf_values, logits, torch.cat([cells[:0], *logs]))

    def run(self, cells: Tensor, logits: Tensor, leaves: list[Tensor], row_weights: Floats | None) -> _Result:
        """Run the upward pass and, if the rows have weights, the flows."""
        row_count = cells.shape[1]
        cores = core_count()
        with self._lock:
            softmax = self._buffer("softmax", logits.numpy().dtype, len(logits))
            evaluator = self._bind(logits, softmax, leaves)
            machine = evaluator.machine(look_up=True)
            atoms = self._density_atoms
            counts_by_core = self._buffer("counts", machine.weights.fast.dtype, cores, len(evaluator.weights))
            starts = evaluator.chunks(row_count, machine, len(atoms), aim=cores)
            logs = np.empty(row_count)
            flows = np.empty((0 if row_weights is None else len(atoms), row_count))
            gradient = logits.new_empty(0 if row_weights is None else len(logits))

            def run_chunk(start: int) -> None:
                rows = slice(start, start + starts.step)
                inputs, log_scale = evaluator.prepare(Evidence(np.ascontiguousarray(cells[:, rows].numpy()), {}))
                if row_weights is None:
                    logs[rows] = machine.up(inputs) + log_scale
                    return
                counts = counts_by_core[start // starts.step % cores]
                result = machine.flows(inputs, atoms, row_weights[rows], counts)
                logs[rows] = result.logs + log_scale
                flows[:, rows] = result.atoms

            try:
                list(in_order(run_chunk, starts, window=cores))
                if row_weights is not None:
                    self._by_blocks(_gradient, counts_by_core[: len(starts)], softmax, gradient.numpy())
            except BaseException:  # an interrupted pass must leave no counts behind
                self._buffers.clear()
                raise
        return _Result(torch.from_numpy(logs).to(logits.dtype), gradient, torch.from_numpy(flows))

    def _bind(self, logits: Tensor, softmax: np.ndarray, leaves: list[Tensor]) -> Evaluator:
        """Fill in the softmax of the logits, and return an evaluator with those weights and these leaves."""
        for group in self.folding.groups:
            torch.softmax(group.of(logits), 1, out=group.of(torch.from_numpy(softmax)))
        in_float32 = self.circuit.evaluator.float32 and logits.dtype == torch.float32
        weights = self._weights
        float32_weights = self._buffer("float32 weights", np.float32, len(weights) if in_float32 else 0)
        least = float(np.finfo(softmax.dtype).tiny)
        if not all(self._by_blocks(_unfold, logits.numpy(), softmax, least, weights, float32_weights)):
            raise UnfitParameters
        for (family, index), tensor in zip(self.folding.families.items(), leaves, strict=True):
            parameters = tensor[..., 0].numpy()
            weights[index] = parameters
            if not (np.isfinite(parameters).all() and family.is_valid(parameters).all()):
                raise UnfitParameters
        evaluator = Evaluator(self.circuit.evaluator.layout, weights, in_float32)
        evaluator.vouch(float32_weights if in_float32 else None)
        return evaluator

    def _buffer(self, name: str, dtype: Any, *shape: int) -> np.ndarray:
        key = (name, np.dtype(dtype), shape)
        if key not in self._buffers:
            self._buffers[key] = np.zeros(shape, dtype)
        return self._buffers[key]

    def _by_blocks(self, function: Callable, *arrays: Any) -> list:
        """Call a kernel on about equal parts of the blocks of weights, in parallel."""
        blocks = self.folding.blocks
        task_count = min(1 + self.folding.weight_count // _ENTRIES_PER_TASK, 4 * core_count())
        bounds = np.searchsorted(blocks[:, 1], np.linspace(0, self.folding.weight_count, task_count + 1))
        parts = [blocks[start:stop] for start, stop in pairwise(bounds)]
        return list(in_order(lambda part: function(part, *arrays), parts))

    @cached_property
    def _weights(self) -> Floats:
        return self.circuit.evaluator.weights.copy()

    @cached_property
    def _density_atoms(self) -> Integers:
        """The engine's number for each of the first units, which are densities."""
        nodes = np.flatnonzero(self.folding.first_unit < self.folding.density_count)
        nodes = nodes[np.argsort(self.folding.first_unit[nodes])]
        return ranges(self.circuit.evaluator.layout.wiring.first_atom[nodes], self.circuit.graph.arrays.width[nodes])


class _EngineLogs(torch.autograd.Function):
    """Most losses weigh all rows alike, so the forward pass already sends flows down, and is repeated only if not."""

    @staticmethod
    def forward(
        ctx: Any, engine: Engine, cells: Tensor, leaves: list[Tensor], logits: Tensor, log_densities: Tensor
    ) -> Tensor:
        result = engine.run(cells, logits.detach(), leaves, np.ones(cells.shape[1]))
        ctx.for_equal_rows = result.gradient, result.flows
        ctx.engine = engine
        ctx.leaves = leaves
        ctx.flows_shape = log_densities.shape
        ctx.is_impossible = result.logs == -torch.inf
        ctx.save_for_backward(cells, logits)
        return result.logs

    @staticmethod
    def backward(ctx: Any, row_flows: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of the logits and of the leaves, from the engine's flows with each row weighted."""
        require_first_order()
        cells, logits = ctx.saved_tensors
        if ctx.for_equal_rows and (row_flows == row_flows[0]).all():
            gradient, flows = ctx.for_equal_rows
            ctx.for_equal_rows = None  # they are scaled in place, so they serve once
            return None, None, None, gradient.mul_(row_flows[0]), flows.mul_(row_flows[0])

        gradient = torch.zeros_like(logits)
        flows = cells.new_zeros(ctx.flows_shape)
        row_flows = row_flows.masked_fill(ctx.is_impossible, 0.0)
        if not row_flows.isfinite().all():
            return None, None, None, gradient.fill_(torch.nan), flows.fill_(torch.nan)
        # The engine takes no negative weights, so the rows of each sign have a pass of their own.
        for rows, scale in [(row_flows > 0, row_flows.max()), (row_flows < 0, row_flows.min())]:
            if rows.any():
                row_weights = (row_flows[rows] / scale).double().numpy()
                result = ctx.engine.run(cells[:, rows], logits.detach(), ctx.leaves, row_weights)
                gradient.add_(result.gradient, alpha=scale.item())
                flows[:, rows] = result.flows * scale
        return None, None, None, gradient, flows


@kernel
def _unfold(
    blocks: Integers,
    logits: np.ndarray,
    softmax: np.ndarray,
    least: float,
    weights: Floats,
    float32_weights: np.ndarray,
) -> bool:
    """Copy the softmax of some blocks to its places among the weights. Return whether none is NaN or underflows."""
    fits = True
    for start, folded_start, size, _ in blocks:
        source = softmax[folded_start : folded_start + size]
        target = weights[start:]
        tiny_count = 0
        for entry in range(size):
            target[entry] = source[entry]
            tiny_count += not source[entry] >= least
        if len(float32_weights):
            float32_target = float32_weights[start:]
            for entry in range(size):
                float32_target[entry] = source[entry]
        if tiny_count:  # which is fine for the weights that are meant to be zero
            for entry in range(size):
                fits &= source[entry] >= least or logits[folded_start + entry] < IS_ZERO_BELOW
    return fits


@kernel(fastmath={"reassoc", "contract"})
def _gradient(blocks: Integers, counts_by_core: np.ndarray, softmax: np.ndarray, gradient: np.ndarray) -> None:
    """Turn the counts n of some blocks into n − w·Σn, the gradient by their logits, and clear them."""
    for start, folded_start, size, columns in blocks:
        totals = gradient[folded_start : folded_start + size]
        totals[:] = 0
        for core in range(len(counts_by_core)):
            counts = counts_by_core[core][start:]
            for entry in range(size):
                totals[entry] += counts[entry]
                counts[entry] = 0
        for first in range(0, size, columns):
            row = totals[first:]
            weights = softmax[folded_start + first :]
            flow = totals.dtype.type(0)
            for entry in range(columns):
                flow += row[entry]
            for entry in range(columns):
                row[entry] -= weights[entry] * flow
