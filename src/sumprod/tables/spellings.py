"""How a file spells things: the reader's options, missing values, and text that a spreadsheet must not run."""

import unicodedata
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.arrays import Flags

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV", "#N/D")
_NOT_AVAILABLE = ("NA", "N/A", "N/a", "n/a", "N.A.", "n.a.", "<NA>")

MISSING = ("", "?", "NaN", "nan", "NaT", "NULL", "Null", "null", "\\N", *_NOT_AVAILABLE, *_SPREADSHEET_ERRORS)
# These are missing except in a column of text, where they could be states. They match in any letter case.
MISSING_MARKS = ("-", "--", "–", "—", ".", "..", "na", "n/a", "n.a.", "nan", "null")
# Among measurements and dates, so are words that could be states beside a few numbers or booleans.
MISSING_MEASURED = (*MISSING_MARKS, "none", "nil", "missing", "unknown")

_FORMULA = r"^'*(?:[=+\-@\t\r].|[=\t\r])"
_SIGNED_NUMBER = r"^[+-](?:[\d.,]+(?:[eE][+-]?\d+)?%?|inf)$"


class Spelling(NamedTuple):
    """The options that settle how cells are read, and what the file itself suggests."""

    missing: tuple[str, ...] = MISSING
    decimal: str | None = None
    date_order: str | None = None
    decimal_with_point: str | None = "."  # the decimal mark of a column that holds only values such as 1.234
    decimal_with_comma: str | None = None  # and of one that holds only values such as 1,234


def bare_name(name: str) -> str:
    """Return what the spellings of a column's name have in common, such as Body Mass and body_mass."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def matches(texts: pa.Array, pattern: str) -> Flags:
    """Return which texts match a regular expression."""
    return _flags(pc.match_substring_regex(texts, pattern))


def among(texts: pa.Array, choices: Collection[str]) -> Flags:
    """Return which texts are in a collection."""
    return _flags(pc.is_in(texts, pa.array(list(choices), pa.string())))


def _flags(answers: pa.Array) -> Flags:
    return np.asarray(answers.fill_null(False), bool)


def guarded(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before each text that a spreadsheet would run as a formula.

    >>> guarded(pa.array(["=1+1", "'=1+1", "-5", "-", "a=b"])).to_pylist()
    ["'=1+1", "''=1+1", '-5', '-', 'a=b']
    """
    if not (risky := matches(texts, f"(?s){_FORMULA}")).any():
        return texts
    return pc.if_else(risky & ~matches(texts, _SIGNED_NUMBER), pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def unguarded(texts: pa.Array) -> pa.Array:
    """Undo `guarded`, and the ="007" by which other programs keep a spreadsheet from reading text as a number."""
    if pc.any(pc.starts_with(texts, '="')).as_py():
        texts = pc.replace_substring_regex(texts, '^="([^"]*)"$', r"\1")
    if not pc.any(pc.starts_with(texts, "'")).as_py():
        return texts
    return pc.if_else(matches(texts, f"(?s)^'{_FORMULA[1:]}"), pc.utf8_slice_codeunits(texts, 1), texts)
