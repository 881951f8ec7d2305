"""Sequences of tokens of any lengths, and batches of them that need no padding."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sumprod.arrays import Integers, ranges, starts_of
from sumprod.data.rows import as_pandas
from sumprod.errors import CellError, InputError

MISSING = -1
_BATCH_NUMBERS, _BATCH_TOKENS = 1 << 21, 1 << 14  # of tokens times states, and of tokens


class Batch(NamedTuple):
    """Some sequences, longest first, laid out step by step: those that still go on at a step are always the first."""

    rows: Integers  # the number of each sequence
    tokens: Integers
    step_starts: Integers  # where the tokens of each step start, and where the last end
    places: Integers  # of each token, among those of all sequences


class Sequences(NamedTuple):
    """Checked tokens end to end, and where each sequence starts and the last one ends."""

    tokens: Integers
    starts: Integers

    @staticmethod
    def of(sequences: Any, vocabulary: int) -> "Sequences":
        """Return the rows of a matrix, or a list of lists, of tokens below `vocabulary`. NaN or None is missing."""
        if isinstance(sequences, Sequences):
            return sequences
        if not isinstance(sequences, list | tuple | pd.Series) and (frame := as_pandas(sequences)) is not None:
            sequences = frame.to_numpy()
        try:
            if isinstance(sequences, np.ndarray) and sequences.ndim == 2:
                flat, lengths = _unmasked(sequences).ravel(), [sequences.shape[1]] * len(sequences)
            else:
                rows = list(map(_unmasked, sequences))
                flat, lengths = np.concatenate([np.empty(0, np.int64), *rows]), list(map(len, rows))
        except (TypeError, ValueError):
            raise InputError("Expected a list of sequences of tokens, such as [[0, 2, 1], [3, 1]].") from None
        starts, missing = starts_of(lengths), pd.isna(flat)
        numbers = flat if flat.dtype.kind in "biuf" else np.asarray(pd.to_numeric(flat, errors="coerce"), float)
        if (wrong := ~(missing | ((numbers >= 0) & (numbers < vocabulary) & (numbers == np.floor(numbers))))).any():
            place = int(np.argmax(wrong))
            row = int(np.searchsorted(starts, place, "right")) - 1
            problem = f"A token is a whole number from 0 to {vocabulary - 1}, not {flat[place : place + 1].item()!r}."
            raise CellError(problem, row, f"row {row}, column {place - starts[row]}")
        tokens = np.full(len(flat), MISSING, np.int32)
        tokens[~missing] = numbers[~missing]
        return Sequences(tokens, starts)

    @property
    def lengths(self) -> Integers:
        """The number of tokens in each sequence."""
        return np.diff(self.starts)

    def take(self, rows: Integers) -> "Sequences":
        """Return some of the sequences."""
        lengths = self.starts[rows + 1] - self.starts[rows]
        return Sequences(self.tokens[ranges(self.starts[rows], lengths)], starts_of(lengths))

    def split(self, by_token: np.ndarray) -> list[np.ndarray]:
        """Return the part of an array, which has an entry for each token, that belongs to each sequence."""
        return np.split(by_token, self.starts[1:])[:-1]

    def batches(self, states: int) -> Iterator[Batch]:
        """Yield all sequences that are not empty, in batches of similar lengths and of bounded memory."""
        lengths = self.lengths
        order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
        numbers = starts_of(lengths[order])[:-1] // max(min(_BATCH_NUMBERS // states, _BATCH_TOKENS), 1024)
        for rows in np.split(order, np.flatnonzero(np.diff(numbers)) + 1) if len(order) else ():
            going_on = np.searchsorted(-lengths[rows], -np.arange(lengths[rows[0]]))
            steps = np.repeat(np.arange(len(going_on)), going_on)
            places = self.starts[rows][ranges(np.zeros_like(going_on), going_on)] + steps
            yield Batch(rows, self.tokens[places], starts_of(going_on), places)


def _unmasked(tokens: Any) -> np.ndarray:
    return np.ma.filled(tokens.astype(float), np.nan) if np.ma.isMaskedArray(tokens) else np.asarray(tokens)
