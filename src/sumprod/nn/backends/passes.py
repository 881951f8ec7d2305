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
    """Evidence as a pass takes it. The last axis is over rows."""

    preset: Tensor  # the log-values of the first units: densities, indicators, and the insides of bins
    states: Tensor  # what the tables read: each variable's state, a row of zeros, and each histogram's bin

    @staticmethod
    def of(folding: Folding, cells: Tensor, parameters: Parameters) -> "Inputs":
        """Return the inputs for some cells."""
        logs = [densities.logs(cells, parameters.leaves[densities.family_number]) for densities in folding.densities]
        logs += [indicators.logs(cells) for indicators in folding.indicators]
        states = [cells.detach().nan_to_num(MISSING), cells.new_zeros(1, cells.shape[1])]
        for pieces in folding.pieces:
            bin_numbers, logs_within_bins = pieces.locate(cells)
            states.append(bin_numbers)
            logs.append(logs_within_bins)
        logs = [part.to(parameters.weights.dtype) for part in logs or [cells[:0]]]
        preset = torch.cat(logs) if len(logs) > 1 else logs[0].contiguous()
        return Inputs(preset, torch.cat([part.int() for part in states]))


class Pass(Protocol):
    """An upward pass that has been run, and that can send flows down."""

    root: Tensor  # the log of the unnormalised probability, by row

    def down(self, row_flows: Tensor, counts: Tensor | None, leaves: int) -> Tensor:
        """Return the flows into the first `leaves` units, and add those through the weights to `counts`."""


Run = Callable[[Inputs, Tensor], Pass]  # given inputs and log-weights


def leaf_values(folding: Folding, inputs: Inputs, weights: Tensor, *, with_room: bool = False) -> Tensor:
    """Return the log-values of the leaves, followed if `with_room` by room for those of all other units."""
    if not with_room and not folding.tables:
        return inputs.preset
    values = weights.new_empty(folding.unit_count if with_room else folding.leaf_count, inputs.states.shape[1])
    values[: folding.preset_count] = inputs.preset
    for tables in folding.tables:
        logs = tables.logs(inputs.states, weights)
        if tables.pieces is not None:  # a histogram is the mass of a bin times the density within it
            logs.add_(inputs.preset[tables.units])
        values[tables.units] = logs
    return values


class LayerPass:
    """A pass made of PyTorch's own operations. It is exact for every row, on any device and in any precision."""

    def __init__(self, folding: Folding, inputs: Inputs, weights: Tensor, drop: Drop | None = None) -> None:
        self.folding = folding
        self.states = inputs.states
        self.weights = weights
        self.saved: list[Any] = []  # by layer, for its flows
        with torch.autocast(weights.device.type, enabled=False):
            self.values = leaf_values(folding, inputs, weights, with_room=True)
            for layer in folding.layers:
                is_root = layer is folding.layers[-1]
                self.saved.append(layer.up(self.values, weights, None if is_root else drop))
        self.root = self.values[-1].clone()

    def down(self, row_flows: Tensor, counts: Tensor | None, leaves: int) -> Tensor:
        """Run the flows as `Pass.down` does."""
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
    return _LogMass.apply(run, inputs.preset, inputs.states, weights)


class _LogMass(torch.autograd.Function):
    """∂ ln root / ∂ ln value is the flow into a unit, and ∂ ln root / ∂ ln weight is the flow along an edge."""

    @staticmethod
    def forward(ctx: Any, run: Run, preset: Tensor, states: Tensor, weights: Tensor) -> Tensor:
        ctx.upward = run(Inputs(preset.detach(), states), weights.detach())
        ctx.preset_count = len(preset)
        ctx.save_for_backward(weights)
        return ctx.upward.root.clone()

    @staticmethod
    def backward(ctx: Any, row_flows: Tensor) -> tuple[Tensor | None, ...]:
        require_first_order()
        _, wants_leaves, _, wants_weights = ctx.needs_input_grad
        counts = torch.zeros_like(ctx.saved_tensors[0]) if wants_weights else None
        flows = ctx.upward.down(row_flows, counts, ctx.preset_count if wants_leaves else 0)
        return None, flows if wants_leaves else None, None, counts
