"""Dates and times as people write them."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.errors import CellError
from sumprod.tables.spellings import matches

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? )?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d{4}年\d\d?月\d\d?日",
    r"\d\d?(?:[-/]|\. ?)\d\d?(?:[-/]|\. ?)\d{4}",
    r"\d\d?/\d\d?/\d\d",
    r"[0-3]\d\.[01]\d\.\d\d",  # with fewer digits or with hyphens, this is more often a version or a code
    rf"{_WEEKDAY}{_DAY}[-. ]*{_MONTH}[-, ]*\d{{4}}",
    rf"\d\d?[- ]{_MONTH}[- ]\d\d",
    rf"{_WEEKDAY}{_MONTH} {_DAY},? \d{{4}}",
)
_ZONE = r" ?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)"
_TIME = rf"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?:{_ZONE})?"
DATE = re.compile(rf"(?i)^(?:{'|'.join(_DAYS)})(?:(?:[t:]|,? +){_TIME})?$")

# Rarer spellings, each with the usual one. SAS puts a colon before the time.
_RESPELLINGS = (
    (r"(\d+)年(\d+)月(\d+)日", r"\1-\2-\3"),
    (r"^(\d+)\. ?(\d+)\. ", r"\1.\2."),
    (r"(\d{4}):", r"\1 "),
    (r"(:\d\d),", r"\1."),
)
_YEAR_LAST = r"^(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<year>\d{4})"
_SHORT_YEAR = r"^(\d\d?[-/. ]\w+[-/. ])({})($|[ ,T])"


def spelled_dates(name: str, texts: pa.Array, date_order: str | None) -> pd.DatetimeIndex:
    """Return the moment that each text stands for, or NaT. Times with a zone are given in UTC.

    A `CellError` gives the position of a text.
    """
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            texts[:64].cast(kind)  # a failing cast is slow, so most fail on a few cells
            return pd.DatetimeIndex(texts.cast(kind).to_pandas())
        except pa.ArrowInvalid:
            continue
    is_date = matches(texts, DATE.pattern)
    has_zone = is_date & matches(texts, rf"(?i):\d\d[\d.,]*(?: ?[ap]m)?{_ZONE}$")
    if has_zone.any():
        _refuse(name, texts, is_date & ~has_zone, "which has no time zone, while other times have one.")
    full = pc.if_else(is_date, texts, None)
    for rare, usual in _RESPELLINGS:
        full = pc.replace_substring_regex(full, rare, usual) if matches(full, rare).any() else full
    has_short_year = matches(full, _SHORT_YEAR.format(r"\d\d"))
    if has_short_year.any():  # \1 cannot be followed by a digit, so the century goes in after a mark
        for years, century in ((r"69|[7-9]\d", "19"), (r"\d\d", "20")):
            full = pc.replace_substring_regex(full, _SHORT_YEAR.format(years), rf"\1_{century}\2\3")
        full = pc.replace_substring(full, "_", "")
    order = r"\3-\2-\1" if _is_day_first(name, texts, full, date_order) else r"\3-\1-\2"
    written = pc.replace_substring_regex(full, _YEAR_LAST, order).to_pandas()
    moments = pd.to_datetime(written, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    # The general parser is slow, and would swap a month over 12 with its day, so it gets only what it is needed for.
    if (is_wordy := moments.isna() & matches(full, "[A-SU-Za-z,]")).any():
        moments[is_wordy] = pd.to_datetime(written[is_wordy], format="mixed", errors="coerce", utc=True)
    is_ahead = has_short_year & (moments.dt.year > pd.Timestamp.now().year + 1)
    _refuse(name, texts, is_ahead, "which could be in either century. Write the years with four digits.")
    return pd.DatetimeIndex(moments if has_zone.any() else moments.dt.tz_localize(None))


def _is_day_first(name: str, texts: pa.Array, full: pa.Array, date_order: str | None) -> bool:
    if date_order is not None:
        return date_order == "dmy"
    parts = pc.extract_regex(full, _YEAR_LAST)
    first, second = (np.array(pc.struct_field(parts, part).cast(pa.float64())) for part in ("first", "second"))
    days_first, days_second = (first > 12).sum(), (second > 12).sum()
    if days_first or days_second:
        return bool(days_first >= days_second)
    # Where dates are written with points, the day comes first.
    is_open = (np.abs(first - second) > 0) & ~matches(full, r"^\d\d?\.")
    _refuse(
        name,
        texts,
        is_open,
        "which could have the day or the month first. Set the `date_order` option to 'dmy' or 'mdy'.",
    )
    return True


def _refuse(name: str, texts: pa.Array, wrong: np.ndarray, reason: str) -> None:
    if wrong.any():
        position = int(np.argmax(wrong))
        raise CellError(f"{name} holds {texts[position].as_py()!r}, {reason}", position)
