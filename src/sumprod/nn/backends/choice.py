"""Choosing what runs a pass on a device."""

from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sumprod.errors import InputError
from sumprod.nn.backends import tiles
from sumprod.nn.backends.passes import Inputs, LayerPass, Run
from sumprod.nn.folded.folding import Folding
from sumprod.nn.folded.layers import Dense

if TYPE_CHECKING:
    from sumprod.nn.backends.fused.launch import Halves
    from sumprod.nn.backends.fused.plan import Plan

_CHUNK_VALUES = {"cpu": 1 << 26, "cuda": 1 << 28}  # units times rows
_FUSED_SLOTS = 1 << 22  # the kernels count slots times rows in 32 bits


def require_device(device: str | torch.device) -> torch.device:
    """Return a device that exists, with its number, or raise."""
    try:
        found = torch.device(device)
    except (RuntimeError, TypeError):
        found = torch.device("meta")
    if found.type == "cpu":
        return torch.device("cpu")
    if found.type != "cuda":
        raise InputError(f"device={device!r} is not an option. The choices are 'cpu', 'cuda' and 'cuda:N'.")
    if (found.index or 0) >= (count := torch.cuda.device_count()):
        cause = f"PyTorch finds {count or 'no'} GPU{'s' * (count > 1)}"
        cause = cause if torch.backends.cuda.is_built() else f"PyTorch {torch.__version__} was built without CUDA"
        raise InputError(f"device={str(device)!r} is not available: {cause}. Use device='cpu'.")
    return torch.device("cuda", torch.cuda.current_device() if found.index is None else found.index)


def chunk_rows(folding: Folding, device: torch.device) -> int:
    """Return how many rows to take at a time."""
    slots = folding.unit_count + folding.child_count // 4
    return min(max(_CHUNK_VALUES[device.type] // slots // 512, 1) * 512, 1 << 16)


def fused_plan(folding: Folding, weights: Tensor) -> "Plan | None":
    """Return the plan for the Triton kernels, if they can run a circuit with weights like these."""
    if not _has_kernels(weights.device) or weights.dtype != torch.float32 or weights.shape[1] > 1:
        return None
    if folding.plan is None:
        if not folding.is_normalized and any(isinstance(layer, Dense) for layer in folding.layers):
            return None  # the guard against underflow needs weights of at most 1
        if folding.unit_count + folding.child_count >= _FUSED_SLOTS * 2:
            return None
        from sumprod.nn.backends.fused.plan import Plan

        folding.plan = Plan(folding, weights.device)
    return folding.plan if folding.plan.slot_count < _FUSED_SLOTS else None


def run_for(folding: Folding, weights: Tensor) -> Run:
    """Return the fastest pass on tensors for some weights."""
    if tiles.suits(folding, weights):
        return partial(tiles.TilePass, folding, wants_flows=weights.requires_grad and torch.is_grad_enabled())
    if (plan := fused_plan(folding, weights)) is None:
        return partial(LayerPass, folding)
    from sumprod.nn.backends.fused.launch import halves_of

    return partial(CheckedPass, plan, halves_of(plan, weights.detach()))


class CheckedPass:
    """The Triton kernels, with PyTorch's operations for the rows that they cannot vouch for."""

    def __init__(self, plan: "Plan", halves: "Halves", inputs: Inputs, weights: Tensor) -> None:
        from sumprod.nn.backends.fused.launch import FusedPass

        with torch.cuda.device_of(weights):
            self.fused = FusedPass(plan, inputs, weights, halves)
        self.root, self.doubtful = self.fused.root.clone(), self.fused.root.isnan().nonzero()[:, 0]
        self.redone = None
        if len(self.doubtful):
            self.redone = LayerPass(plan.folding, Inputs(*(part[:, self.doubtful] for part in inputs)), weights)
            self.root[self.doubtful] = self.redone.root

    def down(self, row_flows: Tensor, counts: Tensor | None, leaves: int) -> Tensor:
        with torch.cuda.device_of(row_flows):
            flows = self.fused.down(row_flows, counts, leaves)
        if self.redone:
            flows[:, self.doubtful] = self.redone.down(row_flows[self.doubtful], counts, leaves)
        return flows


def _has_kernels(device: torch.device) -> bool:
    is_recent = device.type == "cuda" and torch.version.hip is None and torch.cuda.get_device_capability(device)[0] >= 8
    return is_recent and find_spec("triton") is not None
