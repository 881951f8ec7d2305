"""The compiled CPU engine behind autograd, for a normalised circuit whose rows share their parameters."""

import threading
from collections.abc import Callable
from functools import cached_property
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

_ENTRIES_PER_TASK = 1 << 18


class UnfitParameters(Exception):
    """A parameter is NaN or out of range, or a weight is too small for its precision, except as a logarithm."""


class _Result(NamedTuple):
    logs: Tensor
    gradient: Tensor  # of the weighted sum of the logs, by the logits
    flows: Tensor  # into the units that are distributions, by row


class Engine:
    """A circuit whose weights are overwritten at each call. For millions, fresh memory costs more than a pass."""

    def __init__(self, circuit: Circuit, folding: Folding) -> None:
        self.circuit, self.folding, self._lock = circuit, folding, threading.Lock()
        self._buffers: dict[Any, np.ndarray] = {}

    def __reduce__(self) -> tuple[type, tuple[Circuit, Folding]]:
        return Engine, (self.circuit, self.folding)

    def log_mass(self, cells: Tensor, logits: Tensor, leaves: list[Tensor]) -> Tensor:
        """Return the log-probability of each row, with gradients by the logits and by the leaves' parameters."""
        values = [own.detach() for own in leaves]
        if not (torch.is_grad_enabled() and logits.requires_grad):
            return self.run(cells, logits.detach(), values, None).logs
        logs = [densities.logs(cells, leaves[densities.family_number]) for densities in self.folding.densities]
        return _EngineLogs.apply(self, cells, values, logits, torch.cat([cells[:0], *logs]))

    def run(self, cells: Tensor, logits: Tensor, leaves: list[Tensor], row_weights: Floats | None) -> _Result:
        """Run the upward pass and, if the rows have weights, the flows."""
        with self._lock:
            shares = self._buffer("shares", logits.numpy().dtype, len(logits))
            evaluator = self._bind(logits, shares, leaves)
            machine, atoms = evaluator.machine(look_up=True), self._atoms
            stripes = self._buffer("stripes", machine.weights.fast.dtype, core_count(), len(evaluator.weights))
            starts = evaluator.chunks(cells.shape[1], machine, len(atoms), aim=core_count())
            logs, flows = np.empty(cells.shape[1]), np.empty((len(atoms) * (row_weights is not None), cells.shape[1]))

            def chunk(start: int) -> None:
                rows = slice(start, start + starts.step)
                inputs, log_scale = evaluator.prepare(Evidence(np.ascontiguousarray(cells[:, rows].numpy()), {}))
                if row_weights is None:
                    logs[rows] = machine.up(inputs) + log_scale
                else:
                    found = machine.flows(
                        inputs, atoms, row_weights[rows], stripes[start // starts.step % core_count()]
                    )
                    logs[rows], flows[:, rows] = found.logs + log_scale, found.atoms

            gradient = logits.new_empty(0 if row_weights is None else len(logits))
            try:
                list(in_order(chunk, starts, window=core_count()))
                if row_weights is not None:
                    self._by_blocks(_gradient, stripes[: min(len(starts), core_count())], shares, gradient.numpy())
            except BaseException:  # an interrupted pass must leave no counts behind
                self._buffers.clear()
                raise
        return _Result(torch.from_numpy(logs).to(logits.dtype), gradient, torch.from_numpy(flows))

    def _bind(self, logits: Tensor, shares: np.ndarray, leaves: list[Tensor]) -> Evaluator:
        for group in self.folding.groups:
            torch.softmax(group.of(logits), 1, out=group.of(torch.from_numpy(shares)))
        float32 = self.circuit.evaluator.float32 and logits.dtype == torch.float32
        weights = self._weights
        narrowed = self._buffer("narrowed", np.float32, len(weights) * float32)
        if not all(
            self._by_blocks(_spread, logits.numpy(), shares, float(np.finfo(shares.dtype).tiny), weights, narrowed)
        ):
            raise UnfitParameters
        for (family, index), values in zip(self.folding.families.items(), leaves, strict=True):
            weights[index] = own = values[..., 0].numpy()
            if not (np.isfinite(own).all() and family.is_valid(own).all()):
                raise UnfitParameters
        evaluator = Evaluator(self.circuit.evaluator.layout, weights, float32)
        evaluator.vouch(narrowed if float32 else None)
        return evaluator

    def _buffer(self, name: str, dtype: Any, *shape: int) -> np.ndarray:
        if (key := (name, np.dtype(dtype), shape)) not in self._buffers:
            self._buffers[key] = np.zeros(shape, dtype)
        return self._buffers[key]

    def _by_blocks(self, function: Callable, *arrays: Any) -> list:
        blocks = self.folding.blocks
        tasks = 1 + min(self.folding.weight_count // _ENTRIES_PER_TASK, 4 * core_count() - 1)
        bounds = np.searchsorted(blocks[:, 1], np.linspace(0, self.folding.weight_count, tasks + 1))
        return list(in_order(lambda own: function(blocks[own], *arrays), list(map(slice, bounds, bounds[1:]))))

    @cached_property
    def _weights(self) -> Floats:
        return self.circuit.evaluator.weights.copy()

    @cached_property
    def _atoms(self) -> Integers:
        """The atom of each of the first units, which are distributions."""
        nodes = np.flatnonzero(self.folding.first_unit < self.folding.density_count)
        nodes = nodes[np.argsort(self.folding.first_unit[nodes])]
        return ranges(self.circuit.evaluator.layout.wiring.first_atom[nodes], self.circuit.graph.arrays.width[nodes])


class _EngineLogs(torch.autograd.Function):
    """Most losses weigh all rows alike, so the forward pass already sends flows down, and is repeated only if not."""

    @staticmethod
    def forward(ctx: Any, engine: Engine, cells: Tensor, leaves: list[Tensor], logits: Tensor, given: Tensor) -> Tensor:
        logs, *ctx.guess = engine.run(cells, logits.detach(), leaves, np.ones(cells.shape[1]))
        ctx.engine, ctx.leaves, ctx.given_shape, ctx.is_impossible = engine, leaves, given.shape, logs == -torch.inf
        ctx.save_for_backward(cells, logits)
        return logs

    @staticmethod
    def backward(ctx: Any, row_flows: Tensor) -> tuple[Tensor | None, ...]:
        require_first_order()
        cells, logits = ctx.saved_tensors
        if ctx.guess and (row_flows == row_flows[0]).all():
            (gradient, flows), ctx.guess = ctx.guess, None
            return None, None, None, gradient.mul_(row_flows[0]), flows.mul_(row_flows[0])
        gradient, flows = torch.zeros_like(logits), cells.new_zeros(ctx.given_shape)
        row_flows = row_flows.masked_fill(ctx.is_impossible, 0.0)
        if not row_flows.isfinite().all():
            return None, None, None, gradient.fill_(torch.nan), flows.fill_(torch.nan)
        for rows, scale in (row_flows > 0, row_flows.max()), (row_flows < 0, row_flows.min()):  # flows have one sign
            if rows.any():
                found = ctx.engine.run(
                    cells[:, rows], logits.detach(), ctx.leaves, (row_flows[rows] / scale).double().numpy()
                )
                gradient.add_(found.gradient, alpha=scale.item())
                flows[:, rows] = found.flows * scale
        return None, None, None, gradient, flows


@kernel
def _spread(
    blocks: Integers, logits: np.ndarray, shares: np.ndarray, least: float, weights: Floats, narrowed: np.ndarray
) -> bool:
    """Copy the shares of some blocks to their places among the weights. Return whether none is NaN or underflows."""
    fits = True
    for start, folded, size, _ in blocks:
        read, written, tiny = shares[folded : folded + size], weights[start:], 0
        for entry in range(size):
            written[entry] = read[entry]
            tiny += not read[entry] >= least
        if len(narrowed):
            short = narrowed[start:]
            for entry in range(size):
                short[entry] = read[entry]
        for entry in range(size if tiny else 0):
            fits &= read[entry] >= least or logits[folded + entry] < IS_ZERO_BELOW
    return fits


@kernel(fastmath={"reassoc", "contract"})
def _gradient(blocks: Integers, stripes: np.ndarray, shares: np.ndarray, gradient: np.ndarray) -> None:
    """Turn the counts n of some blocks into n − w·Σn, the gradient by their logits, and clear them."""
    for start, folded, size, columns in blocks:
        own = gradient[folded : folded + size]
        own[:] = 0
        for stripe in range(len(stripes)):
            seen = stripes[stripe][start:]
            for entry in range(size):
                own[entry] += seen[entry]
                seen[entry] = 0
        for first in range(0, size, columns):
            row, weights, flow = own[first:], shares[folded + first :], own.dtype.type(0)
            for entry in range(columns):
                flow += row[entry]
            for entry in range(columns):
                row[entry] -= weights[entry] * flow
