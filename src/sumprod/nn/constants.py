"""A base for modules whose structure must survive casts and weight averaging.

PyTorch treats a buffer as a statistic: `.half()` rounds it, and `AveragedModel(use_buffers=True)` averages it, which
can turn the index 3 into 2. So a buffer of ours is a real number whose average makes sense, and anything else, such
as an index or a mask, is a *constant*.
"""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor


class ModuleWithConstants(torch.nn.Module):
    """A module whose buffers keep their precision when it is cast, and whose constants only follow it to a device.

    >>> module = ModuleWithConstants()
    >>> module.register_buffer("mean", torch.tensor(48.8566, dtype=torch.float64))
    >>> module.register_constant("order", torch.tensor([2, 0, 1]))
    >>> module.half().mean.item(), len(list(module.buffers()))
    (48.8566, 1)
    """

    def __init__(self) -> None:
        super().__init__()
        self._constant_names: list[str] = []
        self._saved_constant_names: list[str] = []

    def register_constant(self, name: str, values: Tensor, *, saved: bool = False) -> None:
        """Add a tensor of integers or flags as an attribute. If it is `saved`, it is part of the `state_dict`."""
        setattr(self, name, values)
        self._constant_names.append(name)
        if saved:
            self._saved_constant_names.append(name)

    def _apply(self, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Carry out `.to()`, `.cuda()`, `.half()` and the like, which all come through here."""
        exact_buffers = dict(self.named_buffers(recurse=False))
        super()._apply(convert, recurse)
        for name, exact in exact_buffers.items():
            converted = getattr(self, name)
            if converted.dtype != exact.dtype:
                setattr(self, name, exact.to(converted.device))
        for name in self._constant_names:
            constant = getattr(self, name)
            device = convert(constant.new_empty(0)).device
            setattr(self, name, constant.to(device))
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self._saved_constant_names:
            # A copy, since some trainers average the entries of a live module's state_dict in place.
            destination[prefix + name] = getattr(self, name).clone()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        for name in self._saved_constant_names:
            key = prefix + name
            constant = getattr(self, name)
            saved = state_dict.pop(key, None)  # from PyTorch's own copy of the caller's dictionary
            if saved is None:
                missing_keys.append(key)
            elif saved.shape != constant.shape:
                error_msgs.append(
                    f"{key} has the shape {tuple(constant.shape)}, but was saved as {tuple(saved.shape)}."
                )
            else:
                setattr(self, name, whole_numbers(saved).to(constant))
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )


def whole_numbers(saved: Tensor) -> Tensor:
    """Return saved integers or flags, which an average of checkpoints may have made into floats that are just off."""
    return saved.double().round().long()
