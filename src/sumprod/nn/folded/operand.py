"""Running the NumPy formulas of the leaf families on tensors, so that each formula is written once."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

_UNDER_OTHER_NAMES: dict[str, Callable[..., Tensor]] = {
    "betaln": lambda a, b: torch.lgamma(a) + torch.lgamma(b) - torch.lgamma(a + b),
    "equal": torch.eq,
    "invert": torch.bitwise_not,
    "power": torch.pow,
}


class Operand(np.lib.mixins.NDArrayOperatorsMixin):
    """A tensor that NumPy's and SciPy's elementwise functions accept. They keep its device and its gradients.

    >>> np.where(Operand(torch.tensor([1.0, -1.0])) > 0, 2.0, 3.0).tensor.tolist()
    [2.0, 3.0]
    """

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __getitem__(self, index: Any) -> "Operand":
        return Operand(self.tensor[index])

    def __iter__(self) -> Iterator["Operand"]:
        return map(Operand, self.tensor.unbind())

    def __array_ufunc__(self, function: Any, method: str, *arguments: Any, **options: Any) -> "Operand":
        return self.__array_function__(function, (), arguments, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> "Operand":
        name = function.__name__
        in_torch = _UNDER_OTHER_NAMES.get(name) or getattr(torch, name, None) or getattr(torch.special, name)
        return Operand(in_torch(*map(self._tensor_of, arguments), **options))

    def _tensor_of(self, value: Any) -> Tensor:
        if isinstance(value, Operand):
            return value.tensor
        dtype = torch.bool if isinstance(value, bool) else torch.float64
        return torch.full((), value, dtype=dtype, device=self.tensor.device)
