"""Circuits in PyTorch: as layers of a neural network, on a GPU and across processes."""

from importlib.util import find_spec

from sumprod.errors import MissingExtraError

if find_spec("torch") is None:
    raise MissingExtraError("sumprod.nn needs PyTorch. Install it with: pip install 'sumprod[torch]'")

from sumprod.nn.module import CircuitModule

__all__ = ["CircuitModule"]
