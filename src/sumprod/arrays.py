"""Array types, random generators, logarithms, and the index arithmetic of ragged arrays."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sumprod.errors import InputError, LimitError

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Seed = int | np.random.Generator | None

LOG_RANGE = 700.0  # a float holds exp(±700) to full precision
_LEAST_PROBABILITY = 1e-305  # a little above where floats begin to lose digits


def generator(seed: Seed) -> np.random.Generator:
    """Return the generator that a user's seed stands for."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"A seed is a whole number from 0 up, a NumPy generator or None, not {seed!r}.") from None


def random_weights(rng: np.random.Generator, rows: int, columns: int, base: ArrayLike = 1.0) -> Floats:
    """Return rows of positive weights that sum to 1, scattered around `base`."""
    weights = np.exp(-4 * rng.random((rows, columns))) * np.asarray(base)
    return weights / weights.sum(axis=1, keepdims=True)


def starts_of(lengths: ArrayLike) -> Integers:
    """Return where each of several consecutive runs starts, followed by where the last one ends.

    >>> starts_of([2, 0, 3]).tolist()
    [0, 2, 2, 5]
    """
    counts = np.asarray(lengths, np.int64).ravel()
    starts = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, out=starts[1:])
    return starts


def ranges(starts: ArrayLike, lengths: ArrayLike) -> Integers:
    """Return the concatenation of `range(start, start + length)` over all pairs.

    >>> ranges([10, 20], [2, 3]).tolist()
    [10, 11, 20, 21, 22]
    """
    bounds = starts_of(lengths)
    shifts = np.asarray(starts, np.int64) - bounds[:-1]
    return np.arange(bounds[-1]) + shifts.repeat(bounds[1:] - bounds[:-1])


def log(values: ArrayLike) -> Floats:
    """Return the natural logarithm, which is exactly -inf at zero, without a warning."""
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(values, np.float64))


def log_sum(logs: Floats, axis: int = 0) -> Floats:
    """Return ln Σ exp(logs) along an axis; an empty sum gives -inf."""
    return np.logaddexp.reduce(logs, axis=axis, initial=-np.inf)


def as_probabilities(logs: Floats) -> tuple[Floats, Floats]:
    """Return the rows of exp(logs) divided by their totals, and the log of each total. A row of zeros becomes flat."""
    largest = logs.max(axis=1)
    is_zero = largest == -np.inf
    rows = np.exp(logs - np.where(is_zero, 0.0, largest)[:, None])
    log_totals = largest + log(rows.sum(axis=1))
    if rows.min() < _LEAST_PROBABILITY and ((rows < _LEAST_PROBABILITY) & (logs > -np.inf)).any():
        log_shares = logs - np.where(is_zero, 0.0, log_totals)[:, None]
        power = log_shares[logs > -np.inf].min() / math.log(10)
        raise LimitError(f"The result needs a probability of 1e{power:.0f}, which no float can hold.")
    rows[is_zero] = 1.0
    rows /= rows.sum(axis=1, keepdims=True)
    return rows, log_totals
