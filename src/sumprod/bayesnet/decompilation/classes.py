"""Classes of equal rows, from which both exact methods tell the arcs that matter."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from sumprod.arrays import Floats, Integers
from sumprod.errors import LimitError

TOLERANCE = 1e-9  # relative, so that rare events keep their arcs and zero equals only zero
MAX_TABLE = 100_000_000  # entries
_MAX_AXES = 63  # NumPy's limit, less one


def check_table_size(name: str, shape: Sequence[int]) -> None:
    """Raise if a table would be too large to make."""
    if math.prod(shape) > MAX_TABLE or len(shape) > _MAX_AXES:
        raise LimitError(
            f"The table of {name} would have {len(shape) - 1:,} parents and about 1e{sum(map(math.log10, shape)):.0f} "
            f"entries, and the limits are {_MAX_AXES - 1} and {MAX_TABLE:.0e}."
        )


def equal_rows(rows: Integers) -> tuple[Integers, Integers]:
    """Return the class of each row of whole numbers from 0 up, and the first row of each class.

    >>> [part.tolist() for part in equal_rows(np.array([[5, 1], [0, 1], [5, 1]]))]
    [[0, 1, 0], [0, 1]]
    """
    keys, count = np.zeros(len(rows), np.int64), 1
    radix = int(rows.max()) + 1
    for column in rows.T:
        if count * radix >= 2**63:
            keys, distinct = pd.factorize(keys)
            count = len(distinct)
        keys, count = keys * radix + column, count * radix
    classes, distinct = pd.factorize(keys)
    first = np.empty(len(distinct), np.int64)
    first[classes[::-1]] = np.arange(len(rows))[::-1]
    return classes, first


def close_rows(rows: Floats, tolerance: float) -> tuple[Integers, Integers]:
    """Return the same for rows of weights. Within a class, no entry exceeds another by more than the tolerance."""
    distinct, places = np.unique(rows, return_inverse=True)
    groups = np.arange(len(distinct))
    near = np.flatnonzero(distinct[1:] <= distinct[:-1] * (1 + tolerance)) + 1
    for place in near.tolist():  # measured from the group's least, so that small steps cannot add up to a large one
        if distinct[place] <= distinct[groups[place - 1]] * (1 + tolerance):
            groups[place] = groups[place - 1]
    return equal_rows(groups[places.reshape(rows.shape)])


def without_idle_parents(parents: tuple[str, ...], table: Floats, tolerance: float) -> tuple[tuple[str, ...], Floats]:
    """Return the parents whose state changes some row of a table, and the table over them alone."""
    classes = close_rows(table.reshape(-1, table.shape[-1]), tolerance)[0].reshape(table.shape[:-1])
    matters = [bool(np.diff(classes, axis=axis).any()) for axis in range(len(parents))]
    kept = tuple(parent for parent, keep in zip(parents, matters, strict=True) if keep)
    return kept, table[tuple(slice(None) if keep else 0 for keep in matters)]
