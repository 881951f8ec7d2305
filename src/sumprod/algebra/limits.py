"""Checks that run before anything large is allocated."""

import os
from typing import Any

from sumprod.errors import LimitError, require_count
from sumprod.limits import MAX_SIZE

MAX_PARTS = 2_000_000  # of all the partitions of a region graph together
_BYTES_PER_PARAMETER = 32  # learning holds the old and new parameters, their counts and the engine's copy


def require_counts(**counts: Any) -> None:
    """Raise unless each named argument is a whole number from 1 up."""
    for name, count in counts.items():
        require_count(name, count)


def require_few_parts(parts: int) -> None:
    """Raise if a region graph would be too large to build."""
    if parts > MAX_PARTS:
        raise LimitError(f"The region graph would have about {parts:,} parts, and the limit is {MAX_PARTS:,}.")


def require_room(parameters: int) -> None:
    """Raise if a model with so many parameters could not be trained on this machine."""
    if parameters > (limit := _most_parameters()):
        raise LimitError(
            f"The model would have {parameters:,} parameters and need about "
            f"{parameters * _BYTES_PER_PARAMETER / 1e9:,.0f} GB to train; the limit on this machine is {limit:,} "
            "parameters. Use fewer units."
        )


def require_size(size: int, what: str = "The result") -> None:
    """Raise if a circuit with so many edges and parameters could not be evaluated on this machine."""
    if size > (limit := _most_parameters()):
        raise LimitError(f"{what} would have a size of {size:,}, and the limit on this machine is {limit:,}.")


def _most_parameters() -> int:
    if not hasattr(os, "sysconf"):
        return MAX_SIZE
    return min(MAX_SIZE, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _BYTES_PER_PARAMETER)
