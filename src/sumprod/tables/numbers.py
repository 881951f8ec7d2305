"""Numbers as people write them: 1,234.5 and 1.234,5, with signs of currency and per cent, or with other digits."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.arrays import Floats
from sumprod.errors import CellError
from sumprod.tables.spellings import MISSING, Spelling, among, matches

NUMBER_LIKE = re.compile(r"(?i)[-+−–($€£¥₹ ]*[.,]?\d[\d.,'’\s]*(?:e[+-]?\d+)?[-)%$€£¥₹]*|[+-]?inf")

_CURRENCY = "[$€£¥₹]"
_OTHER_MARK = {".": ",", ",": "."}


def _pattern(decimal: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_OTHER_MARK[decimal]} '’]\d{{3}})+)"
    return rf"(?i)^[+-]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?|inf|infinity)$"


_NUMBER = {decimal: _pattern(decimal) for decimal in _OTHER_MARK}
_PROOF = {  # a mark that cannot be between thousands
    decimal: re.compile(rf"^-?(?:\d+[{decimal}](?:\d\d?|\d{{4,}})|(?:0|\d{{4,}})[{decimal}]\d+)$", re.MULTILINE)
    for decimal in _OTHER_MARK
}


def decimal_hints(cells: Iterable[str], separator: str) -> tuple[str | None, str | None]:
    """Return the decimal mark by which to read 1.234 and 1,234 in a file with these cells, or None if it is open."""
    text = "\n".join(cells)
    proved = [decimal for decimal, proof in _PROOF.items() if decimal in text and proof.search(text)]
    if proved == ["."]:
        return ".", "."
    if proved == [","]:
        return None if separator == "," else ",", ","
    return None if separator == ";" else ".", None


def plain_numbers(column: pa.ChunkedArray, spelling: Spelling, are_codes_text: bool) -> np.ndarray | None:
    """Return a column of numbers that a program wrote, or None for any other column. This is the fast path."""
    if len(column) > 20_000 and plain_numbers(column[:64], spelling, are_codes_text) is None:  # before any copying
        return None
    cells = column.combine_chunks()
    numeric_gaps = any(word[-1:].isdigit() for word in spelling.missing[len(MISSING) :])  # such as -999
    letters = _letters(cells)[0]
    if len(letters) == len(cells) and not (cells.null_count or numeric_gaps) and (letters - ord("0") < 10).all():
        return (letters - ord("0")).astype(np.int64)  # one digit in each cell, as in tables of bits
    numbers = None if numeric_gaps else _cast(cells)
    if numbers is None and _cast(_with_gaps(cells[:64], spelling)) is not None:
        numbers = _cast(cells := _with_gaps(cells, spelling))
    if numbers is None or (are_codes_text and holds_codes(cells, numbers)):
        return None
    numbers = np.require(numbers, requirements="W")  # Arrow's own memory is read-only
    if not (_letters(cells)[0] == ord(".")).any():
        return narrowed(numbers)
    return numbers if (spelling.decimal or spelling.decimal_with_point) == "." else None


def _letters(texts: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of all texts, and where each starts and the last one ends."""
    _, offsets, letters = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return np.frombuffer(letters or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def _with_gaps(cells: pa.Array, spelling: Spelling) -> pa.Array:
    trimmed = pc.ascii_trim_whitespace(cells)
    return pc.if_else(among(trimmed, spelling.missing), None, trimmed)


def _cast(cells: pa.Array) -> Floats | None:
    try:
        cells[:64].cast(pa.float64())  # a failing cast is slow, so most fail on a few cells
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def narrowed(numbers: Floats) -> np.ndarray:
    """Return numbers as integers if they all are."""
    if not (numbers.min(initial=0) > -(2.0**53) and numbers.max(initial=0) < 2.0**53):
        return numbers
    whole = numbers.astype(np.int64)
    return whole if (whole == numbers).all() else numbers


def holds_codes(texts: pa.Array, numbers: Floats) -> bool:
    """Return whether digits are labels, since as numbers they would lose leading zeros or their last digits."""
    letters, bounds = _letters(texts)
    zeros = np.flatnonzero(letters.take(bounds[:-1], mode="clip") == ord("0")) if len(letters) else bounds[:0]
    starts = bounds[zeros[bounds[zeros + 1] - bounds[zeros] > 1]]
    has_zero_and_digit = (letters[starts + 1] - ord("0") < 10).any()
    if has_zero_and_digit and matches(texts, r"^0\d+$").any():
        return True
    is_long = np.fmax.reduce(numbers, initial=0) >= 2.0**53 and matches(texts, r"^\d{16,}$").any()
    return bool(is_long and not (letters == ord(".")).any())


def spelled_numbers(name: str, texts: pa.Array, spelling: Spelling) -> np.ndarray:
    """Return the number that each text stands for, or NaN. A `CellError` gives the position of a text."""
    plain = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), "^[−–]", "-")
    plain = pc.if_else(matches(texts, "[²³¹]"), texts, plain)  # 10³ is not 103
    if len(set(re.findall(_CURRENCY, "".join(plain.filter(matches(plain, _CURRENCY)).to_pylist())))) == 1:
        plain = pc.replace_substring_regex(plain, f" ?{_CURRENCY} ?", "")
    if not (is_owed := matches(plain, r"^\(.*\)$|-$")).all() and is_owed.any():  # accountants' negative numbers
        plain = pc.replace_substring_regex(plain, r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", r"-\1\2")
    if (is_percent := matches(plain, "%$")).any():
        plain = pc.replace_substring_regex(plain, r"(\d) ?%$", r"\1e-2")
        if (is_bare := ~is_percent & matches(plain, r"^-?(?:[2-9]|[1-9]\d+)(?:[.,]\d+)?$")).any():
            position = int(is_bare.argmax())
            problem = f"{name} holds {texts[position].as_py()!r} beside values in per cent"
            raise CellError(f"{problem}. Write all with %, or none, or name the column in the `text` option.", position)
    fits = {decimal: matches(plain, pattern) for decimal, pattern in _NUMBER.items()}
    decimal = spelling.decimal or max(fits, key=lambda mark: fits[mark].sum())
    if not spelling.decimal and (fits["."] == fits[","]).all():
        for mark, hint in ((".", spelling.decimal_with_point), (",", spelling.decimal_with_comma)):
            if (is_open := fits[mark] & matches(plain, f"[{mark}]")).any():
                decimal = hint or _refuse_mark(name, texts, int(is_open.argmax()), mark)
    digits = pc.replace_substring(pc.replace_substring_regex(plain, f"[{_OTHER_MARK[decimal]} '’+]", ""), decimal, ".")
    return np.array(pc.if_else(fits[decimal], digits, None).cast(pa.float64()))


def _refuse_mark(name: str, texts: pa.Array, position: int, mark: str) -> str:
    raise CellError(
        f"{name} holds {texts[position].as_py()!r}, where {mark!r} could mark decimals or thousands. Set the `decimal` "
        "option to '.' or ','.",
        position,
    )
