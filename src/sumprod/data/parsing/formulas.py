"""Keeping a spreadsheet from running the text of a CSV file as a formula."""

import pyarrow as pa
import pyarrow.compute as pc

from sumprod.data.parsing.spelling import matches

_FORMULA = r"'*(?:[=+\-@\t\r].|[=\t\r])"
_SIGNED_NUMBER = r"^[+-](?:[\d.,]+(?:[eE][+-]?\d+)?%?|inf)$"


def guarded(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before each text that a spreadsheet would run as a formula.

    >>> guarded(pa.array(["=1+1", "'=1+1", "-5", "-", "a=b"])).to_pylist()
    ["'=1+1", "''=1+1", '-5', '-', 'a=b']
    """
    is_risky = matches(texts, f"(?s)^{_FORMULA}")
    if not is_risky.any():
        return texts
    return pc.if_else(is_risky & ~matches(texts, _SIGNED_NUMBER), pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def unguarded(texts: pa.Array) -> pa.Array:
    """Undo `guarded`, and the ="007" by which other programs keep a spreadsheet from reading text as a number."""
    if pc.any(pc.starts_with(texts, '="')).as_py():
        texts = pc.replace_substring_regex(texts, '^="([^"]*)"$', r"\1")
    if not pc.any(pc.starts_with(texts, "'")).as_py():
        return texts
    return pc.if_else(matches(texts, f"(?s)^'{_FORMULA}"), pc.utf8_slice_codeunits(texts, 1), texts)
