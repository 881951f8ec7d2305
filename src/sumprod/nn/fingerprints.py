"""Modules that refuse saved weights which have the right shapes but another meaning."""

import json
import zlib
from typing import Any

import torch
from torch import Tensor

from sumprod.errors import InputError


class Fingerprinted(torch.nn.Module):
    """Its `state_dict` holds a checksum of what the weights refer to, such as names in their order."""

    def refer_to(self, description: Any, mismatch: str) -> None:
        """Set what the weights refer to, as JSON, and the words for what others could belong to."""
        self._checksum, self._mismatch = zlib.crc32(json.dumps(description, default=str).encode()), mismatch

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._checksum)

    def set_extra_state(self, state: Tensor) -> None:
        if int(state) != self._checksum:
            raise InputError(f"The saved weights belong to {self._mismatch}.")
