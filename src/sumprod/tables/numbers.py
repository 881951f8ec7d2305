"""Numbers as people write them: 1,234.5 and 1.234,5, with signs of currency and per cent, or with other digits."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.arrays import Floats
from sumprod.errors import CellError
from sumprod.tables.spellings import Spelling, among, matches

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


def plain_numbers(cells: pa.ChunkedArray, spelling: Spelling, are_codes_text: bool) -> np.ndarray | None:
    """Return a column of numbers that a program wrote, or None for any other column. This is the fast path."""
    numbers = _cast(cells)
    if numbers is None:
        cells = pc.ascii_trim_whitespace(cells)
        numbers = _cast(pc.if_else(pc.is_in(cells, pa.array(spelling.missing)), None, cells))
    elif custom := [word for word in spelling.missing if word[-1:].isdigit()]:  # such as -999
        numbers = np.where(among(cells, custom), np.nan, numbers)
    if numbers is None or (are_codes_text and holds_codes(cells, numbers)):
        return None
    is_whole = bool((numbers == np.floor(numbers)).all())
    is_point_decimal = (spelling.decimal or spelling.decimal_with_point) == "."
    has_point = (is_whole or not is_point_decimal) and pc.any(pc.match_substring(cells, ".")).as_py()
    if has_point and not is_point_decimal:
        return None
    return narrowed(numbers) if is_whole and not has_point else numbers


def _cast(cells: pa.ChunkedArray) -> Floats | None:
    try:
        cells[:64].cast(pa.float64())  # a failing cast is slow, so most fail on a few cells
        return cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def narrowed(numbers: Floats) -> np.ndarray:
    """Return numbers as integers if they all are."""
    return numbers.astype(np.int64) if ((numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**53)).all() else numbers


def holds_codes(texts: pa.Array, numbers: Floats) -> bool:
    """Return whether digits are labels, since as numbers they would lose leading zeros or their last digits."""
    padded = texts.filter(pc.and_(pc.greater_equal(texts, "00"), pc.less(texts, "0:")))  # ":" follows "9"
    if len(padded) and pc.any(pc.ascii_is_decimal(padded)).as_py():
        return True
    return bool(
        (np.abs(numbers) >= 2.0**53).any() and matches(texts, r"^\d{16,}$").any() and not matches(texts, r"\.").any()
    )


def spelled_numbers(name: str, texts: pa.Array, spelling: Spelling) -> np.ndarray:
    """Return the number that each text stands for, or NaN. A `CellError` gives the position of a text."""
    plain = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), "^[−–]", "-")
    plain = pc.if_else(matches(texts, "[²³¹]"), texts, plain)  # 10³ is not 103
    if len(set(re.findall(_CURRENCY, "".join(plain.filter(matches(plain, _CURRENCY)).to_pylist())))) == 1:
        plain = pc.replace_substring_regex(plain, f" ?{_CURRENCY} ?", "")
    if not (is_owed := matches(plain, r"^\(.*\)$|-$")).all() and is_owed.any():  # accountants' negative numbers
        plain = pc.replace_substring_regex(plain, r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", r"-\1\2")
    plain = pc.replace_substring_regex(plain, r"(\d) ?%$", r"\1e-2")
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
