"""What autograd needs beside a circuit's passes: ratios of masses, no second derivatives, and no tracing."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from sumprod.errors import ImpossibleEvidenceWarning, InputError, warn

Function = TypeVar("Function", bound=Callable)


def untraced(function: Function) -> Function:
    """Make `torch.compile` call a function as it is. Unlike `torch.compiler.disable`, this imports no compiler."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*arguments, **options)
        return function(*arguments, **options)

    return cast(Function, call)


def require_first_order() -> None:
    """Raise in a backward pass that is recorded. `once_differentiable` would let most such passes go on, wrongly."""
    if torch.is_grad_enabled():
        raise InputError("A circuit has first derivatives only, so create_graph=True cannot pass through it.")


def log_ratio(joint: Tensor, evidence: Tensor) -> Tensor:
    """Return ln p(x | e) = ln p(x, e) - ln p(e) from those two logs, with no gradient in a row that is impossible."""
    warn_of_impossible(evidence, "the answer there is NaN")
    return joint - torch.where(joint == -torch.inf, evidence.detach(), evidence)


def warn_of_impossible(logs: Tensor, outcome: str) -> None:
    """Warn if the evidence of some rows has probability zero."""
    rows = (logs == -torch.inf).nonzero()[:, 0].tolist()
    if rows:
        message = f"The evidence has probability zero in {len(rows)} of the rows, first row {rows[0]}, so {outcome}."
        warn(ImpossibleEvidenceWarning(message, rows))
