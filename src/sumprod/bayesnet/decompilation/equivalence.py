"""Equivalence classes of rows, from which both exact methods tell the arcs that matter."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sumprod.arrays import Floats, Integers
from sumprod.errors import LimitError
from sumprod.limits import MAX_ENTRIES

TOLERANCE = 1e-9  # relative, so that rare events keep their arcs and zero equals only zero

_MAX_PARENTS = 62  # NumPy allows 64 axes


class Classes(NamedTuple):
    """Rows sorted into classes, which are numbered as they first appear."""

    of_row: Integers
    first_row: Integers  # by class


class Cpt(NamedTuple):
    """A variable's parents, and its conditional probability table."""

    parents: tuple[str, ...]
    table: Floats


def check_table_size(name: str, shape: Sequence[int]) -> None:
    """Raise if a CPT would be too large to make."""
    parents = len(shape) - 1
    if math.prod(shape) > MAX_ENTRIES or parents > _MAX_PARENTS:
        raise LimitError(
            f"The table of {name} would have {parents:,} parents and about 1e{sum(map(math.log10, shape)):.0f} "
            f"entries, and the limits are {_MAX_PARENTS} and {MAX_ENTRIES:.0e}."
        )


def equal_rows(rows: Integers) -> Classes:
    """Return the classes of equal rows of whole numbers from 0 up.

    >>> [part.tolist() for part in equal_rows(np.array([[5, 1], [0, 1], [5, 1]]))]
    [[0, 1, 0], [0, 1]]
    """
    # Each row is read as the digits of one number, which is renumbered whenever it would overflow.
    radix = int(rows.max()) + 1
    keys = np.zeros(len(rows), np.int64)
    possible_keys = 1
    for column in rows.T:
        if possible_keys * radix >= 2**63:
            keys, distinct = pd.factorize(keys)
            possible_keys = len(distinct)
        keys = keys * radix + column
        possible_keys *= radix
    of_row, distinct = pd.factorize(keys)
    first_row = np.empty(len(distinct), np.int64)
    first_row[of_row[::-1]] = np.arange(len(rows))[::-1]  # the last write wins
    return Classes(of_row, first_row)


def close_rows(rows: Floats, tolerance: float) -> Classes:
    """Return classes of rows of weights. Within a class, no entry exceeds another by more than the tolerance."""
    values, places = np.unique(rows, return_inverse=True)
    least_equal = np.arange(len(values))  # by value: the place of the least that it counts as equal to
    near_the_last = np.flatnonzero(values[1:] <= values[:-1] * (1 + tolerance)) + 1
    for place in near_the_last.tolist():  # measured from the least, so that small steps cannot add up to a large one
        if values[place] <= values[least_equal[place - 1]] * (1 + tolerance):
            least_equal[place] = least_equal[place - 1]
    return equal_rows(least_equal[places.reshape(rows.shape)])


def without_idle_parents(cpt: Cpt, tolerance: float) -> Cpt:
    """Return a CPT over only the parents whose state changes some row."""
    parents, table = cpt
    classes = close_rows(table.reshape(-1, table.shape[-1]), tolerance).of_row.reshape(table.shape[:-1])
    matters = [bool(np.diff(classes, axis=axis).any()) for axis in range(len(parents))]
    kept = tuple(parent for parent, is_kept in zip(parents, matters, strict=True) if is_kept)
    return Cpt(kept, table[tuple(slice(None) if is_kept else 0 for is_kept in matters)])
