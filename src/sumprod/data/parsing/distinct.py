"""The distinct texts of a column, on which all slow work is done."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.arrays import Flags, Integers
from sumprod.data.parsing.formulas import unguarded
from sumprod.data.parsing.spelling import among
from sumprod.data.variables import Column
from sumprod.errors import CellError

_INVISIBLE = "\0\u200b\u200e\u200f\ufeff"
_SAMPLED = 50  # texts, whose look decides which types are tried; chosen by hand


class Distinct:
    """The trimmed `texts` of a column other than its `gaps`, and as `codes` each row's position among them, or -1."""

    def __init__(self, cells: pa.ChunkedArray, gaps: Collection[str] = ()) -> None:
        encoded = cells.dictionary_encode().combine_chunks()
        self.texts = unguarded(pc.utf8_trim(pc.utf8_trim_whitespace(encoded.dictionary), _INVISIBLE))
        self.codes = np.array(encoded.indices.fill_null(-1))
        self.drop(among(self.texts, ("", *gaps)))

    def drop(self, is_gap: Flags) -> None:
        """Make some texts gaps."""
        if is_gap.any():
            self.texts = self.texts.filter(~is_gap)
            new_codes = np.where(is_gap, -1, np.cumsum(~is_gap) - 1)
            self.codes = np.append(new_codes, -1)[self.codes]

    def are_among(self, words: Collection[str]) -> Flags:
        """Return which texts are one of some words, in any letter case."""
        return among(pc.utf8_lower(self.texts), words)

    def sample(self) -> list[str]:
        """Return a few texts from all over the column."""
        return self.texts[:: len(self.texts) // _SAMPLED + 1].to_pylist()

    def counts(self) -> Integers:
        """Return the number of rows that hold each text."""
        return np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]

    def expand(self, values: Column) -> Column:
        """Return the column in which each text has a value."""
        if not isinstance(values, pa.Array):
            return pd.api.extensions.take(values, self.codes, allow_fill=True)
        has_gaps = self.codes.min(initial=0) < 0
        codes = pa.array(self.codes, mask=self.codes < 0) if has_gaps else self.codes
        return values.cast(pa.large_string()).take(codes).to_pandas().array  # pandas keeps text as large strings

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Move an error about a text to the first row that holds it."""
        try:
            yield
        except CellError as error:
            raise CellError(error.problem, int(np.argmax(self.codes == error.row))) from None
