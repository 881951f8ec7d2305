"""Choosing the device, the size of a chunk of rows, and the backend that runs a pass."""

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
from sumprod.wording import counted

if TYPE_CHECKING:
    from sumprod.nn.backends.fused.launch import Halves
    from sumprod.nn.backends.fused.plan import Plan

# The size of a chunk bounds the memory of a pass. These were chosen by hand.
_CHUNK_VALUES = {"cpu": 1 << 26, "cuda": 1 << 28}  # units times rows
_CHUNK_STEP = 512  # the rows of a chunk are a multiple of this
_MOST_CHUNK_ROWS = 1 << 16

_FUSED_SLOTS = 1 << 22  # the kernels count slots times rows in 32 bits


def require_device(device: str | torch.device) -> torch.device:
    """Return a device that exists, with its number, or raise."""
    unknown = InputError(f"device={device!r} is not an option. The choices are 'cpu', 'cuda' and 'cuda:N'.")
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError):
        raise unknown from None
    if parsed.type == "cpu":
        return torch.device("cpu")
    if parsed.type != "cuda":
        raise unknown
    gpu_count = torch.cuda.device_count()
    if (parsed.index or 0) >= gpu_count:
        if torch.backends.cuda.is_built():
            cause = f"PyTorch finds {counted(gpu_count, 'GPU') if gpu_count else 'no GPU'}"
        else:
            cause = f"PyTorch {torch.__version__} was built without CUDA"
        raise InputError(f"device={str(device)!r} is not available: {cause}. Use device='cpu'.")
    return torch.device("cuda", torch.cuda.current_device() if parsed.index is None else parsed.index)


def chunk_rows(folding: Folding, device: torch.device) -> int:
    """Return how many rows to take at a time."""
    values_per_row = folding.unit_count + folding.child_count // 4
    steps = max(_CHUNK_VALUES[device.type] // values_per_row // _CHUNK_STEP, 1)
    return min(steps * _CHUNK_STEP, _MOST_CHUNK_ROWS)


def fused_plan(folding: Folding, weights: Tensor) -> "Plan | None":
    """Return the plan for the Triton kernels, if they can run a circuit with weights like these."""
    if not _runs_triton(weights.device) or weights.dtype != torch.float32 or weights.shape[1] > 1:
        return None
    if folding.plan is None:
        if not folding.is_normalized and any(isinstance(layer, Dense) for layer in folding.layers):
            return None  # the guard against underflow needs weights of at most 1
        if folding.unit_count + folding.child_count >= _FUSED_SLOTS * 2:
            return None  # too large to be worth planning
        from sumprod.nn.backends.fused.plan import Plan

        folding.plan = Plan(folding, weights.device)
    return folding.plan if folding.plan.slot_count < _FUSED_SLOTS else None


def run_for(folding: Folding, weights: Tensor) -> Run:
    """Return the fastest pass on tensors for some weights."""
    if tiles.suits(folding, weights):
        return partial(tiles.TilePass, folding, wants_flows=weights.requires_grad and torch.is_grad_enabled())
    plan = fused_plan(folding, weights)
    if plan is None:
        return partial(LayerPass, folding)
    from sumprod.nn.backends.fused.launch import halves_of

    return partial(CheckedPass, plan, halves_of(plan, weights.detach()))


class CheckedPass:
    """The Triton kernels, with PyTorch's operations for the rows in which they may have underflowed."""

    def __init__(self, plan: "Plan", halves: "Halves", inputs: Inputs, weights: Tensor) -> None:
        from sumprod.nn.backends.fused.launch import FusedPass

        with torch.cuda.device_of(weights):
            self.fused = FusedPass(plan, inputs, weights, halves)
        self.root = self.fused.root.clone()
        self.doubtful_rows = self.fused.root.isnan().nonzero()[:, 0]
        self.redone = None
        if len(self.doubtful_rows):
            doubtful_inputs = Inputs(*(part[:, self.doubtful_rows] for part in inputs))
            self.redone = LayerPass(plan.folding, doubtful_inputs, weights)
            self.root[self.doubtful_rows] = self.redone.root

    def down(self, row_flows: Tensor, counts: Tensor | None, leaves: int) -> Tensor:
        """Run the flows as `Pass.down` does."""
        with torch.cuda.device_of(row_flows):
            flows = self.fused.down(row_flows, counts, leaves)
        if self.redone:
            flows[:, self.doubtful_rows] = self.redone.down(row_flows[self.doubtful_rows], counts, leaves)
        return flows


def _runs_triton(device: torch.device) -> bool:
    """Return whether Triton is installed and the device is an NVIDIA GPU from Ampere on, which has bfloat16."""
    is_nvidia = device.type == "cuda" and torch.version.hip is None
    return is_nvidia and torch.cuda.get_device_capability(device)[0] >= 8 and find_spec("triton") is not None
