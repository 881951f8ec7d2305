"""The upward pass and the flows of a folded circuit, and the two as a function and its gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from sumprod.nn.derivatives import require_first_order
from sumprod.nn.folded.folding import Folding
from sumprod.nn.folded.layers import MISSING, Drop
from sumprod.nn.folded.parameters import Parameters


class Inputs(NamedTuple):
    """Evidence as a pass takes it, by rows."""

    given: Tensor  # the log-values of the first units: distributions, indicators, and the insides of bins
    states: Tensor  # what the tables read

    @staticmethod
    def of(folding: Folding, cells: Tensor, parameters: Parameters) -> "Inputs":
        """Return the inputs for some cells."""
        located = [pieces.locate(cells) for pieces in folding.pieces]
        given = [
            *(densities.logs(cells, parameters.leaves[densities.number]) for densities in folding.densities),
            *(indicators.logs(cells) for indicators in folding.indicators),
            *(logs for _, logs in located),
        ]
        given = [logs.to(parameters.weights.dtype) for logs in given or [cells[:0]]]
        states = [cells.detach().nan_to_num(MISSING), cells.new_zeros(1, cells.shape[1]), *(b for b, _ in located)]
        joined = torch.cat(given) if len(given) > 1 else given[0].contiguous()
        return Inputs(joined, torch.cat([own.int() for own in states]))


class Pass(Protocol):
    """An upward pass that has been run, and that can send flows down."""

    root: Tensor  # the log of the unnormalised probability, by row

    def down(self, row_flows: Tensor, counts: Tensor | None, leaves: int) -> Tensor:
        """Return the flows into the first `leaves` units, and add those through the weights to `counts`."""


Run = Callable[[Inputs, Tensor], Pass]  # given inputs and log-weights


def leaf_values(folding: Folding, inputs: Inputs, weights: Tensor, *, only: bool = False) -> Tensor:
    """Return the values of the leaves, followed by room for those of all other units unless `only` is set."""
    if only and not folding.tables:
        return inputs.given
    values = weights.new_empty(folding.leaf_count if only else folding.unit_count, inputs.states.shape[1])
    values[: folding.given_count] = inputs.given
    for tables in folding.tables:
        logs = tables.logs(inputs.states, weights)
        values[tables.units] = logs if tables.pieces is None else logs.add_(inputs.given[tables.units])
    return values


class LayerPass:
    """A pass made of PyTorch's own operations. It is exact for every row, on any device and in any precision."""

    def __init__(self, folding: Folding, inputs: Inputs, weights: Tensor, drop: Drop | None = None) -> None:
        self.folding, self.states, self.weights = folding, inputs.states, weights
        with torch.autocast(weights.device.type, enabled=False):
            self.values = leaf_values(folding, inputs, weights)
            self.saved = [
                layer.up(self.values, weights, None if layer is folding.layers[-1] else drop)
                for layer in folding.layers
            ]
        self.root = self.values[-1].clone()

    def down(self, row_flows: Tensor, counts: Tensor | None, leaves: int) -> Tensor:
        flows = torch.zeros_like(self.values)
        flows[-1] = row_flows.masked_fill(self.root == -torch.inf, 0.0)
        with torch.autocast(flows.device.type, enabled=False):
            for layer, saved in zip(self.folding.layers[::-1], self.saved[::-1], strict=True):
                layer.down(flows, saved, self.weights, counts)
        if counts is not None:
            for tables in self.folding.tables:
                tables.down(flows[tables.units], self.states, self.weights, counts)
        return flows[:leaves]


def log_mass(run: Run, inputs: Inputs, weights: Tensor) -> Tensor:
    """Return the log of the root by row. Its gradient is the flows, so an impossible row has a gradient of zero."""
    return _LogMass.apply(run, *inputs, weights)


class _LogMass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Run, given: Tensor, states: Tensor, weights: Tensor) -> Tensor:
        ctx.done, ctx.given_count = run(Inputs(given.detach(), states), weights.detach()), len(given)
        ctx.save_for_backward(weights)
        return ctx.done.root.clone()

    @staticmethod
    def backward(ctx: Any, row_flows: Tensor) -> tuple[Tensor | None, ...]:
        require_first_order()
        counts = torch.zeros_like(ctx.saved_tensors[0]) if ctx.needs_input_grad[3] else None
        flows = ctx.done.down(row_flows, counts, ctx.given_count if ctx.needs_input_grad[1] else 0)
        return None, flows if ctx.needs_input_grad[1] else None, None, counts
