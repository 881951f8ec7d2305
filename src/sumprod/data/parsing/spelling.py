"""How a file spells its gaps, decimals and dates, and searches in columns of text."""

import functools
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.arrays import Flags

SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV", "#N/D")
_NOT_AVAILABLE = ("NA", "N/A", "N/a", "n/a", "N.A.", "n.a.", "<NA>")

GAPS = ("", "?", "NaN", "nan", "NaT", "NULL", "Null", "null", "\\N", *_NOT_AVAILABLE, *SPREADSHEET_ERRORS)
# These are gaps too, except in a column of text, where they could be states. They match in any letter case.
GAP_MARKS = ("?", "-", "--", "–", "—", ".", "..", "na", "n/a", "n.a.", "nan", "null")
# Beside a few whole numbers these words could be states. "none" and "nil" are never gaps, as they can mean zero.
GAPS_AMONG_MEASUREMENTS = (*GAP_MARKS, "missing", "unknown")


class Spelling(NamedTuple):
    """The options that settle how cells are read, and what the rest of the file shows about decimal marks."""

    missing: tuple[str, ...] = ()  # the user's further spellings of a gap
    decimal: str | None = None
    date_order: str | None = None
    decimal_with_point: str | None = "."  # the decimal mark of a column that holds only values such as 1.234
    decimal_with_comma: str | None = None  # and of one that holds only values such as 1,234

    @property
    def gaps(self) -> tuple[str, ...]:
        """The texts that are gaps in any column."""
        return (*GAPS, *self.missing)


def bare_name(name: str) -> str:
    """Return what the spellings of a column's name have in common, such as Body Mass and body_mass."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def matches(texts: pa.Array, pattern: str) -> Flags:
    """Return which texts match a regular expression."""
    return _flags(pc.match_substring_regex(texts, pattern))


def among(texts: pa.Array, choices: Collection[str]) -> Flags:
    """Return which texts are in a collection."""
    return _flags(pc.is_in(texts, _as_array(tuple(choices))))


@functools.lru_cache(32)
def _as_array(choices: tuple[str, ...]) -> pa.Array:
    return pa.array(choices, pa.string())


def _flags(answers: pa.Array) -> Flags:
    return np.asarray(answers.fill_null(False), bool)
