"""Dates and times as people write them."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.arrays import Flags
from sumprod.data.parsing.numbers import TRIAL_CELLS, refuse_first
from sumprod.data.parsing.spelling import matches

_MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? )?"
_DAY_OF_MONTH = r"\d\d?(?:st|nd|rd|th)?"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d{4}年\d\d?月\d\d?日",
    r"\d\d?(?:[-/]|\. ?)\d\d?(?:[-/]|\. ?)\d{4}",
    r"\d\d?/\d\d?/\d\d",
    r"[0-3]\d\.[01]\d\.\d\d",  # with fewer digits or with hyphens, this is more often a version or a code
    rf"{_WEEKDAY}{_DAY_OF_MONTH}[-. ]*{_MONTH_NAME}[-, ]*\d{{4}}",
    rf"\d\d?[- ]{_MONTH_NAME}[- ]\d\d",
    rf"{_WEEKDAY}{_MONTH_NAME} {_DAY_OF_MONTH},? \d{{4}}",
)
_ZONE = r" ?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)"
TIME = rf"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?:{_ZONE})?"
DATE = re.compile(rf"(?i)^(?:{'|'.join(_DAYS)})(?:(?:[t:]|,? +){TIME})?$")

_YEAR = r"(?:1[6-9]|2[01])\d\d"
_MONTH = re.compile(rf"(?i)^(?:{_YEAR}[-/](?:0[1-9]|1[0-2])|{_MONTH_NAME}[- ]{_YEAR})$")
_FIRST_COMPACT_DATE = 1800_01_01
_LAST_COMPACT_DATE = 2199_12_31
_LEAST_COMPACT_DATES = 3  # different ones; 1 number in 27 within their range is a date by chance

# Rarer spellings, each with the usual one
_RESPELLINGS = (
    (r"(\d+)年(\d+)月(\d+)日", r"\1-\2-\3"),
    (r"^(\d+)\. ?(\d+)\. ", r"\1.\2."),
    (r"(\d{4}):", r"\1 "),  # SAS puts a colon before the time
    (r"(:\d\d),", r"\1."),
)
_YEAR_LAST = r"^(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<year>\d{4})"
_SHORT_YEAR = r"^(\d\d?[-/. ]\w+[-/. ])({})($|[ ,T])"
_CENTURIES = ((r"69|[7-9]\d", "19"), (r"\d\d", "20"))  # of years with two digits, as POSIX has them


def are_months(texts: list[str]) -> bool:
    """Return whether all texts are months, such as 1949-01 or Jan 1949.

    >>> are_months(["2010-11", "2010-12"]), are_months(["2010-11", "2011-12"])  # the latter may be seasons
    (True, False)
    """
    if not all(map(_MONTH.match, texts)):
        return False
    return not all(text[:4].isdigit() and int(text[2:4]) + 1 == int(text[5:]) for text in texts)


def are_compact_dates(numbers: np.ndarray) -> bool:
    """Return whether all numbers other than NaN are dates such as 20230312, and too many to be so by chance."""
    if not len(numbers) or numbers[0] < _FIRST_COMPACT_DATE:  # which spares most columns the pass
        return False
    if ((numbers < _FIRST_COMPACT_DATE) | (numbers > _LAST_COMPACT_DATE)).any():
        return False
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if len(distinct) < _LEAST_COMPACT_DATES or (distinct % 1).any():
        return False
    return bool(pd.to_datetime(distinct.astype(int).astype(str), format="%Y%m%d", errors="coerce").notna().all())


def spelled_dates(name: str, texts: pa.Array, date_order: str | None) -> pd.DatetimeIndex:
    """Return the moment that each text stands for, or NaT. Times with a zone are given in UTC.

    A `CellError` gives the position of a text.
    """
    if (moments := _iso_dates(texts)) is not None:
        return moments
    is_date = matches(texts, DATE.pattern) | matches(texts, _MONTH.pattern) | matches(texts, r"^\d{8}$")
    has_zone = is_date & matches(texts, rf"(?i):\d\d[\d.,]*(?: ?[ap]m)?{_ZONE}$")
    if has_zone.any() and (is_date & ~has_zone).any():
        refuse_first(name, texts, is_date & ~has_zone, ", which has no time zone, while other times have one.")
    usual = pc.if_else(is_date, texts, None)
    for pattern, replacement in _RESPELLINGS:
        if matches(usual, pattern).any():
            usual = pc.replace_substring_regex(usual, pattern, replacement)
    has_short_year = matches(usual, _SHORT_YEAR.format(r"\d\d"))
    if has_short_year.any():
        usual = _with_centuries(usual)
    is_day_first = date_order == "dmy" if date_order else _is_day_first(name, texts, usual)
    moments = _parsed(pc.replace_substring_regex(usual, _YEAR_LAST, r"\3-\2-\1" if is_day_first else r"\3-\1-\2"))
    is_in_future = has_short_year & (moments.year > pd.Timestamp.now().year + 1)
    if is_in_future.any():
        refuse_first(name, texts, is_in_future, ", which could be in either century. Write the years with four digits.")
    return moments if has_zone.any() else moments.tz_localize(None)


def _iso_dates(texts: pa.Array) -> pd.DatetimeIndex | None:
    """Return the moments if Arrow reads all texts as ISO 8601. This is the fast path."""
    for unit in ("us", "ns"):
        for zone in (None, "UTC"):
            try:
                texts[:TRIAL_CELLS].cast(pa.timestamp(unit, zone))
                return pd.DatetimeIndex(texts.cast(pa.timestamp(unit, zone)).to_pandas())
            except pa.ArrowInvalid:
                continue
    return None


def _with_centuries(texts: pa.Array) -> pa.Array:
    for years, century in _CENTURIES:  # \1 cannot be followed by a digit, so the century goes in after a mark
        texts = pc.replace_substring_regex(texts, _SHORT_YEAR.format(years), rf"\1_{century}\2\3")
    return pc.replace_substring(texts, "_", "")


def _is_day_first(name: str, texts: pa.Array, usual: pa.Array) -> bool:
    parts = pc.extract_regex(usual, _YEAR_LAST)
    first = np.array(pc.struct_field(parts, "first").cast(pa.float64()))
    second = np.array(pc.struct_field(parts, "second").cast(pa.float64()))
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).sum() >= (second > 12).sum())  # the fewer are then refused as no dates
    # Where dates are written with points, the day comes first.
    is_ambiguous: Flags = (np.abs(first - second) > 0) & ~matches(usual, r"^\d\d?\.")
    if is_ambiguous.any():
        advice = "Set the `date_order` option to 'dmy' or 'mdy'."
        refuse_first(name, texts, is_ambiguous, f", which could have the day or the month first. {advice}")
    return True


def _parsed(texts: pa.Array) -> pd.DatetimeIndex:
    """Return in UTC the moments of dates that have the year first, or a month's name."""
    written = texts.to_pandas()
    moments = pd.to_datetime(written, format="ISO8601", errors="coerce", utc=True)
    if not moments.dt.nanosecond.any():
        moments = moments.dt.as_unit("us")
    # The general parser is slow, and would swap a month over 12 with its day, so it gets only what it is needed for.
    has_words = moments.isna() & matches(texts, "[A-SU-Za-z,]")
    if has_words.any():
        worded = pd.to_datetime(written[has_words], format="mixed", errors="coerce", utc=True)
        moments = moments.mask(has_words, worded.dt.as_unit(moments.dt.unit))
    return pd.DatetimeIndex(moments)
