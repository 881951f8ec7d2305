"""Numbers as people write them: 1,234.5 and 1.234,5, with signs of currency and per cent, or with other digits."""

import re
from collections.abc import Iterable
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.arrays import Flags, Floats
from sumprod.data.parsing.spelling import Spelling, among, matches
from sumprod.errors import CellError

NUMBER_LIKE = re.compile(r"(?i)[-+−–($€£¥₹ ]*[.,]?\d[\d.,'’\s]*(?:e[+-]?\d+)?[-)%$€£¥₹]*|[+-]?inf")
CURRENCY = "[$€£¥₹]"
EXACT_INTEGERS = 2**53  # a float holds every whole number below this
TRIAL_CELLS = 64  # a cast that fails is slow, so each is first tried on a few cells

_EXACT_DIGITS = 15  # of a whole number that a float surely holds
_LONG_COLUMN = 20_000  # cells, from which joining a column's chunks costs more than a trial; chosen by hand
_PLAIN_NUMBER = re.compile(r"(?i)[+-]?(?:[\d.]+(?:e[+-]?\d+)?|nan|inf|infinity)")
_AMOUNT = rf" ?{CURRENCY} ?[\d.,' ]+|[\d.,' ]+{CURRENCY}|[\d.,' ]*\d[.,]\d+"  # it has a currency or a mark
_OTHER_MARK = {".": ",", ",": "."}


def _number_pattern(decimal: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER_MARK[decimal]} '’]\d{{3}})+"
    digits = rf"(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return rf"(?i)^[+-]?(?:(?:{digits})(?:e[+-]?\d+)?|inf|infinity)$"


def _proof_pattern(decimal: str) -> re.Pattern[str]:
    """Return the pattern of a number in which a mark cannot stand between thousands."""
    not_three_after = rf"\d+[{decimal}](?:\d\d?|\d{{4,}})"
    no_group_before = rf"(?:0|\d{{4,}})[{decimal}]\d+"
    return re.compile(rf"^-?(?:{not_three_after}|{no_group_before})$", re.MULTILINE)


_NUMBER = {decimal: _number_pattern(decimal) for decimal in _OTHER_MARK}
_PROOF = {decimal: _proof_pattern(decimal) for decimal in _OTHER_MARK}


def with_decimal_hints(spelling: Spelling, cells: Iterable[str], separator: str) -> Spelling:
    """Return a spelling that says how to read 1.234 and 1,234, if some cells of the file or its separator show it."""
    text = "\n".join(cells)
    proved = [decimal for decimal, proof in _PROOF.items() if decimal in text and proof.search(text)]
    if proved == ["."]:
        return spelling._replace(decimal_with_point=".", decimal_with_comma=".")
    if proved == [","]:
        return spelling._replace(decimal_with_point=None if separator == "," else ",", decimal_with_comma=",")
    return spelling._replace(decimal_with_point=None if separator == ";" else ".", decimal_with_comma=None)


def plain_numbers(column: pa.ChunkedArray, spelling: Spelling) -> np.ndarray | None:
    """Return a column of numbers that a program wrote, or None for any other column. This is the fast path."""
    first = (column[0].as_py() or "").strip() if len(column) else ""
    if first not in spelling.gaps and not _PLAIN_NUMBER.fullmatch(first):
        return None
    if len(column) > _LONG_COLUMN and plain_numbers(column[:TRIAL_CELLS], spelling) is None:
        return None
    cells = column.combine_chunks()
    has_numeric_gaps = any(word[-1:].isdigit() for word in spelling.missing)  # such as -999
    if not has_numeric_gaps and (counts := _counts(cells)) is not None:
        return counts
    numbers = None if has_numeric_gaps else _cast(cells)
    if numbers is None and _cast(_with_gaps(cells[:TRIAL_CELLS], spelling)) is not None:
        cells = _with_gaps(cells, spelling)
        numbers = _cast(cells)
    if numbers is None or has_padded_codes(cells):
        return None
    numbers = np.require(numbers, requirements="W")  # Arrow's own memory is read-only
    if not _has_point(cells):
        numbers = narrowed(numbers)
        return None if numbers.dtype.kind == "f" and has_long_codes(cells, numbers) else numbers
    return numbers if (spelling.decimal or spelling.decimal_with_point) == "." else None


def _counts(cells: pa.StringArray) -> np.ndarray | None:
    """Return a column of nothing but digits as integers, which is quicker than by way of floats, or else None."""
    letters, bounds = _letters(cells)
    if cells.null_count or not _are_digits(letters[:TRIAL_CELLS]).all() or not _are_digits(letters).all():
        return None
    lengths = np.diff(bounds)
    if len(letters) == len(cells) and lengths.all():  # as in tables of bits
        return (letters - ord("0")).astype(np.int64)
    if lengths.min() < 1 or lengths.max() > _EXACT_DIGITS or has_padded_codes(cells):
        return None
    return np.array(cells.cast(pa.int64()))


def narrowed(numbers: Floats) -> np.ndarray:
    """Return numbers as integers if they all are."""
    if not (numbers.min(initial=0) > -EXACT_INTEGERS and numbers.max(initial=0) < EXACT_INTEGERS):  # or NaN
        return numbers
    whole = numbers.astype(np.int64)
    return whole if (whole == numbers).all() else numbers


def has_padded_codes(texts: pa.Array) -> bool:
    """Return whether some digits would lose their start as numbers, as 007 and the phone number +4930123456 would."""
    letters, bounds = _letters(texts)
    if not len(letters):
        return False
    firsts = letters.take(bounds[:-1], mode="clip")
    suspects = np.flatnonzero((firsts == ord("0")) | (firsts == ord("+")))
    suspects = suspects[bounds[suspects + 1] - bounds[suspects] > 1]
    has_digit_next = _are_digits(letters[bounds[suspects] + 1]).any()  # which spares most columns the search
    return bool(has_digit_next and matches(texts, r"^(?:0\d+|\+\d{8,})$").any())


def has_long_codes(texts: pa.Array, numbers: Floats) -> bool:
    """Return whether whole numbers would lose their last digits as floats."""
    largest = max(np.fmax.reduce(numbers, initial=0), -np.fmin.reduce(numbers, initial=0))
    return bool(largest >= EXACT_INTEGERS and matches(texts, r"^-?\d{16,}$").any() and not _has_point(texts))


def spelled_numbers(name: str, texts: pa.Array, spelling: Spelling) -> Floats:
    """Return the number that each text stands for, or NaN. A `CellError` gives the position of a text."""
    plain = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), "^[−–]", "-")
    plain = pc.if_else(matches(texts, "[²³¹]"), texts, plain)  # 10³ is not 103
    plain = _without_per_cent(name, _without_currency(_with_leading_minus(plain)))
    fits = {decimal: matches(plain, pattern) for decimal, pattern in _NUMBER.items()}
    decimal = spelling.decimal or _decimal_mark(name, texts, fits, spelling)
    ungrouped = pc.replace_substring_regex(plain, f"[{_OTHER_MARK[decimal]} '’+]", "")
    with_points = pc.replace_substring(ungrouped, decimal, ".")
    return np.array(pc.if_else(fits[decimal], with_points, None).cast(pa.float64()))


def _without_currency(texts: pa.Array) -> pa.Array:
    """Drop the sign of currency, if there is only one."""
    amounts = "".join(texts.filter(matches(texts, CURRENCY)).to_pylist())
    if len(set(re.findall(CURRENCY, amounts))) != 1:
        return texts
    return pc.replace_substring_regex(texts, f" ?{CURRENCY} ?", "")


def _with_leading_minus(texts: pa.Array) -> pa.Array:
    """Rewrite accountants' (7.25), ($7) and 7.25- as negative. Bare digits, as in (2) or the grade 2-, stay words."""
    texts = pc.replace_substring_regex(texts, rf"^({CURRENCY}) ?\(", r"(\1")
    is_debt = matches(texts, r"^\(|-$")
    if is_debt.all() or not is_debt.any():
        return texts
    return pc.replace_substring_regex(texts, rf"^\(({_AMOUNT})\)$|^({_AMOUNT})-$", r"-\1\2")


def _without_per_cent(name: str, texts: pa.Array) -> pa.Array:
    if not matches(texts, "%$").any():
        return texts
    is_bare = matches(texts, r"^-?[0.,]*[1-9][\d.,]*$")  # 0.5 could be a half, or lack its sign
    if is_bare.any():
        advice = "Write all with %, or none, or name the column in the `text` option."
        refuse_first(name, texts, is_bare, f" beside values in per cent. {advice}")
    return pc.replace_substring_regex(texts, r"(\d) ?%$", r"\1e-2")


def _decimal_mark(name: str, texts: pa.Array, fits: dict[str, Flags], spelling: Spelling) -> str:
    """Return the mark under which more texts are numbers, or in a tie the one that the rest of the file has."""
    if (fits["."] != fits[","]).any():
        return max(fits, key=lambda mark: fits[mark].sum())
    decimal = "."
    for mark, hint in ((".", spelling.decimal_with_point), (",", spelling.decimal_with_comma)):
        is_ambiguous = fits[mark] & matches(texts, f"[{mark}]")
        if is_ambiguous.any():
            if hint is None:
                advice = "Set the `decimal` option to '.' or ','."
                refuse_first(name, texts, is_ambiguous, f", where {mark!r} could mark decimals or thousands. {advice}")
            decimal = hint
    return decimal


def refuse_first(name: str, texts: pa.Array, is_wrong: Flags, reason: str) -> NoReturn:
    """Raise the error for the first wrong text of a column. `reason` continues the sentence that quotes it."""
    position = int(is_wrong.argmax())
    raise CellError(f"{name} holds {texts[position].as_py()!r}{reason}", position)


def _letters(texts: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of all texts, and where each starts and the last one ends."""
    _, offsets, letters = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    start = bounds[0]
    return np.frombuffer(letters or b"", np.uint8)[start : bounds[-1]], bounds - start if start else bounds


def _are_digits(letters: np.ndarray) -> Flags:
    return letters - ord("0") < 10  # lower bytes wrap round to high ones


def _has_point(texts: pa.StringArray) -> bool:
    letters, _ = _letters(texts)
    is_point = letters[:TRIAL_CELLS] == ord(".")
    return bool(is_point.any() or (letters == ord(".")).any())


def _with_gaps(cells: pa.Array, spelling: Spelling) -> pa.Array:
    trimmed = pc.ascii_trim_whitespace(cells)
    return pc.if_else(among(trimmed, spelling.gaps), None, trimmed)


def _cast(cells: pa.Array) -> Floats | None:
    try:
        cells[:TRIAL_CELLS].cast(pa.float64())
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
