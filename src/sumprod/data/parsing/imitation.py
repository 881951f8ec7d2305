"""Spelling new values as the other cells of a column of text are spelled, so that all read back alike."""

import datetime
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.data.arrow import as_cells, as_texts
from sumprod.data.parsing.dates import TIME
from sumprod.data.parsing.numbers import narrowed, spelled_numbers
from sumprod.data.parsing.spelling import Spelling, matches

_EXAMPLES = 50  # cells that a spelling must fit; chosen by hand
_AROUND_DIGITS = re.compile(r"(?P<before>[^\d.,]*)[\d.,](?:.*\d)?[.,]?(?P<after>\D*)")
_DAY_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y-%m", "%Y/%m", "%b %Y"),
    *("%d/%m/%Y", "%d/%m/%y", "%d.%m.%Y", "%d.%m.%y", "%d-%m-%Y", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y"),
    *("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%b %d, %Y", "%B %d, %Y"),
)
_ISO_DAY_LENGTH = len("2024-01-31")


def spelled_like(values: pd.Series, cells: pa.ChunkedArray, read: pd.Series, spelling: Spelling) -> pa.Array:
    """Return the texts for some values, given the `cells` of their column and the values that were `read` from those.

    >>> cells, read = pa.chunked_array([["12,5 %", None]]), pd.Series([0.125, None])
    >>> spelled_like(pd.Series([0.0725]), cells, read, Spelling()).to_pylist()
    ['7,25 %']
    """
    is_example = read.notna().to_numpy()
    kind = values.dtype.kind
    if kind not in "biufM":
        return as_texts(as_cells(values))
    examples, read = cells.filter(is_example), read[is_example]
    if kind == "b":
        return _booleans_like(values, examples, read)
    if kind == "M":
        return _dates_like(values, examples, read)
    return _numbers_like(values.to_numpy(), examples, read, spelling)


def _booleans_like(values: pd.Series, examples: pa.ChunkedArray, read: pd.Series) -> pa.Array:
    words = {True: "true", False: "false"}
    for position in np.flatnonzero(~read.duplicated()):
        words[read.iloc[position]] = examples[position].as_py().strip()
    return pa.array([words[value] for value in values.tolist()], pa.string())


def _numbers_like(numbers: np.ndarray, examples: pa.ChunkedArray, read: pd.Series, spelling: Spelling) -> pa.Array:
    """Return numbers with the decimal mark of the examples, and with their currency, unit or per cent sign."""
    found = next(filter(None, (_AROUND_DIGITS.fullmatch(text) for text in examples[:_EXAMPLES].to_pylist())), None)
    before = found["before"].lstrip(" (+-−–").rstrip("(+-−–") if found else ""
    after = found["after"].replace(")", "").rstrip() if found else ""
    if after.endswith("%"):
        texts = pa.array([f"{Decimal(repr(number)).scaleb(2):f}" for number in numbers.tolist()], pa.string())
    else:
        texts = pa.array(narrowed(numbers) if numbers.dtype.kind == "f" else numbers).cast(pa.string())
    if matches(texts, r"\.").any():
        decimal = _decimal_mark(examples, read, after, spelling)
        if decimal is None:  # no other cell would show that 1.234 has decimals
            texts = pc.replace_substring_regex(texts, r"^-?[1-9]\d{0,2}\.\d{3}$", r"\00")
        texts = pc.replace_substring(texts, ".", decimal or spelling.decimal_with_comma or ".")
    return pc.binary_join_element_wise(before, texts, after, "") if before or after else texts


def _decimal_mark(examples: pa.ChunkedArray, read: pd.Series, unit: str, spelling: Spelling) -> str | None:
    """Return the mark by which the examples were read, or None if they have no mark."""
    if spelling.decimal:
        return spelling.decimal
    for count in (_EXAMPLES, len(examples)):  # the first few nearly always tell
        marked = np.flatnonzero(matches(examples[:count], "[.,]"))[:1]
        if len(marked):
            text = examples[marked[0]].as_py().strip()
            text = text if unit.endswith("%") else text.removesuffix(unit)
            (with_point,) = spelled_numbers("", pa.array([text]), Spelling(decimal="."))
            return "." if with_point == read.iloc[marked[0]] else ","
    return None


def _dates_like(values: pd.Series, examples: pa.ChunkedArray, read: pd.Series) -> pa.Array:
    """Return dates with the day written as in the examples if one of the usual ways fits, and else in ISO 8601."""
    iso = as_texts(as_cells(values))
    if read.dtype.kind != "M" or not len(examples):
        return iso
    positions = np.arange(0, len(examples), len(examples) // _EXAMPLES + 1)
    texts = [text.strip() for text in examples.take(positions).to_pylist()]
    days = [re.sub(rf"(?i)(?:[t:]|,? +){TIME}$", "", text) for text in texts]
    fitting = [form for form in _DAY_FORMATS if _reads(form, days, read.iloc[positions])]
    if len(fitting) != 1:
        return iso
    codes, distinct = pd.factorize(values.dt.tz_localize(None).dt.normalize())
    new_days = distinct.strftime(fitting[0]).tolist()
    if not _reads(fitting[0], new_days, distinct):  # such as a year of another century, in two digits
        return iso
    times = pc.utf8_slice_codeunits(iso, _ISO_DAY_LENGTH)
    if re.search(r"\dT\d", texts[0]):
        times = pc.replace_substring(times, " ", "T")
    return pc.binary_join_element_wise(pa.array(new_days, pa.string()).take(codes), times, "")


def _reads(form: str, texts: list[str], moments: pd.Series | pd.DatetimeIndex) -> bool:
    """Return whether a format of `strptime` makes some texts the days of some moments."""
    try:
        pairs = zip(texts, moments, strict=True)
        return all(datetime.datetime.strptime(text, form).date() == moment.date() for text, moment in pairs)
    except ValueError:
        return False
