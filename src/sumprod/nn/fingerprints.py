"""Modules that refuse saved weights which have the right shapes but another meaning."""

import json
import zlib
from typing import Any

import torch
from torch import Tensor

from sumprod.errors import InputError
from sumprod.nn.constants import whole_numbers

_BIT_VALUES = 2 ** torch.arange(32)


class Fingerprinted(torch.nn.Module):
    """A module whose `state_dict` holds a checksum of what the weights refer to, such as names in their order."""

    def refer_to(self, description: Any, mismatch: str) -> None:
        """Set what the weights refer to, as JSON. `mismatch` ends the sentence "The saved weights belong to ..."."""
        self._checksum = zlib.crc32(json.dumps(description, default=str).encode())
        self._mismatch = mismatch

    def get_extra_state(self) -> Tensor:
        """Return the checksum as bits, which an average of checkpoints in float32 leaves readable."""
        return self._checksum // _BIT_VALUES % 2

    def set_extra_state(self, state: Tensor) -> None:
        """Raise unless the saved checksum is this module's. Version 0.1 saved it as one number."""
        saved = whole_numbers(state.cpu())
        checksum = saved @ _BIT_VALUES if saved.ndim else saved
        if int(checksum) != self._checksum:
            raise InputError(f"The saved weights belong to {self._mismatch}.")
