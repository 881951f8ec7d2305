"""Deciding what kind of variable each column of a table is, and which columns to leave out."""

import datetime
import re
import zoneinfo
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sumprod.arrays import Floats
from sumprod.data.identifiers import names_postal_codes, why_numbers_identify, why_text_identifies
from sumprod.data.parsing.dates import DATE, are_compact_dates, are_months
from sumprod.data.parsing.numbers import CURRENCY
from sumprod.data.rows import column_arrays
from sumprod.data.schema import Schema, refuse_duplicates
from sumprod.data.variables import (
    Binary,
    Column,
    Count,
    Date,
    Discrete,
    Integer,
    Real,
    State,
    Variable,
    bare_text,
    case_matters,
)
from sumprod.errors import InputError, suggestion, warn
from sumprod.wording import counted

Kinds = Mapping[Any, str | Variable] | None
KINDS = ("discrete", "count", "integer", "real", "date", "ignore")

_MOST_CODES = 10  # distinct values; a numeric column with more is a measurement
_LEAST_MONTHS = 4  # that start a month, which chance does once in a million
_MOST_MICROSECONDS = 3600e6  # times that span more than this hour are counted in milliseconds; chosen by hand
_MOST_LABELS = 20  # distinct texts such as "5 mg" that may be states; chosen by hand
_LISTED = 10  # columns in a message

_INITIALS = ({"m", "f"}, {"y", "n"}, {"t", "f"})  # pairs whose letter case means nothing, unlike that of A and a
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")
_ISO_MONTH = re.compile(r"\d{4}-\d\d")
_CODE = re.compile(r"0\d.*|\+\d{8,}|\d{16,}")  # which would not come back from a float as it is
_UNIT = r"(?: ?[%°][CF]?| ?" + CURRENCY + r"| [^\W\d_]+|(?!st|nd|rd|th)[^\W\d_]{2,})(?:/\w+)?"  # not 12A or 3rd
_AMOUNT = re.compile(rf"[-+<>≤≥ ]*(?:{CURRENCY} ?)?-?\d[\d.,]*(?:{_UNIT})?")


class _Choice(NamedTuple):
    variable: Variable | None  # None leaves the column out
    reason: str
    example: str = ""  # ends the reason in the warning; a model keeps no value of a column that it leaves out


def infer_schema(frame: pd.DataFrame, kinds: Kinds, weights: Floats) -> tuple[Schema, list[dict[str, Any]]]:
    """Return the variables of a table, and for each column its name, kind, reason and number of missing cells."""
    names = list(map(str, frame.columns))
    refuse_duplicates(names, "columns")
    chosen = _checked_kinds(kinds, names)
    choices: dict[str, _Choice] = {}
    notes = []
    for name, values in zip(names, column_arrays(frame), strict=True):
        is_observed = ~pd.isna(values)
        if name in chosen:
            choice = _Choice(_variable_of_kind(name, chosen[name], values), "set by kinds")
        elif is_observed.all() and len(values):
            choice = _infer(name, values, weights)
        elif is_observed.any():
            choice = _infer(name, values[is_observed], weights[is_observed])
        else:
            choice = _Choice(None, "it is empty")
        choices[name] = choice
        missing = len(values) - int(np.count_nonzero(is_observed))
        notes.append({"name": name, "kind": _kind_of(choice.variable), "reason": choice.reason, "missing": missing})

    variables = [choice.variable for choice in choices.values() if choice.variable is not None]
    left_out = {name: choice.reason + choice.example for name, choice in choices.items() if choice.variable is None}
    if not variables:
        raise InputError(f"The table has no column to model. {_left_out_notice(left_out) if names else ''}".strip())
    unasked = {name: reason for name, reason in left_out.items() if name not in chosen}
    if unasked:
        warn(_left_out_notice(unasked))
    return Schema(variables, left_out), notes


def _left_out_notice(reasons: Mapping[str, str]) -> str:
    listed = ", ".join(f"{name} ({reason})" for name, reason in list(reasons.items())[:_LISTED])
    more = f" and {len(reasons) - _LISTED} more" if len(reasons) > _LISTED else ""
    return f"Left out of the model: {listed}{more}. To keep a column, give its kind."


def _checked_kinds(kinds: Kinds, names: list[str]) -> dict[str, str | Variable]:
    if kinds is not None and not isinstance(kinds, Mapping):
        raise InputError(f"Kinds go in a dictionary, such as {{'age': 'real'}}, not in a {type(kinds).__name__}.")
    chosen = {str(name): kind for name, kind in (kinds or {}).items()}
    known = set(names)
    for name, kind in chosen.items():
        if name not in known:
            raise InputError(f"The table has no column {name!r}. {suggestion(name, names)}")
        if isinstance(kind, Variable) and kind.name != name:
            raise InputError(f"The variable for the column {name!r} must have its name, not {kind.name!r}.")
        if not isinstance(kind, Variable) and kind not in KINDS:
            raise InputError(f"{kind!r} is not a kind of column (for {name}). {suggestion(kind, KINDS)}")
    return chosen


def _kind_of(variable: Variable | None) -> str:
    by_class = {Discrete: "discrete", Count: "count", Integer: "integer", Real: "real", Date: "date"}
    return next((kind for cls, kind in by_class.items() if isinstance(variable, cls)), "ignore")


def _variable_of_kind(name: str, kind: str | Variable, values: Column) -> Variable | None:
    if isinstance(kind, Variable):
        return kind
    if kind == "discrete":
        if isinstance(values.dtype, pd.CategoricalDtype):
            return _discrete(name, _states(values.categories))
        return _discrete(name, _sorted(_states(pd.Series(values).value_counts().index)))
    if kind == "date":
        return _date(name, values)
    return {"count": Count(name, rounds=True), "integer": Integer(name, rounds=True), "real": Real(name)}.get(kind)


def _infer(name: str, values: Column, weights: Floats) -> _Choice:
    """Return the choice for a column's observed values."""
    if values.dtype.kind in "iuf":
        return _infer_numbers(name, values, weights)
    content = pd.api.types.infer_dtype(values)
    if content == "categorical" and values.categories.dtype.kind == "M":
        content = "datetime64"
    if content in ("integer", "floating", "mixed-integer-float", "decimal"):
        return _infer_numbers(name, np.asarray(values, float), weights)
    if content == "boolean":
        return _Choice(Discrete(name, (False, True)), "true or false")
    if content in ("datetime64", "datetime", "date"):
        return _Choice(_date(name, values), "dates")
    is_hashable = content == "string" or all(map(pd.api.types.is_hashable, values[:100]))
    if content.startswith("timedelta") or content == "complex" or not is_hashable:
        return _Choice(None, f"its {type(values[0]).__name__} values are not numbers, text or dates")
    return _infer_text(name, values, weights)


def _infer_numbers(name: str, values: Column, weights: Floats) -> _Choice:
    if ((values == 0) | (values == 1)).all():
        return _Choice(Binary(name), "only 0 and 1")
    numbers = np.asarray(values, float)
    if (numbers != np.floor(numbers)).any():
        return _Choice(Real(name), "numbers with fractions")
    if are_compact_dates(numbers):
        return _Choice(_date(name, numbers), "dates such as 20230312")
    if names_postal_codes(name):
        return _infer_labels(name, numbers.astype(np.int64))
    distinct, position = np.unique(numbers, return_inverse=True)
    if reason := why_numbers_identify(name, numbers, len(distinct)):
        return _Choice(None, reason)
    if np.abs(distinct).max() >= 2.0**52:
        return _Choice(Real(name), "numbers too large to count")
    counts = np.bincount(position, weights)
    # A rare value suggests others that are rarer still, which a list of states would refuse.
    none_rare = counts.min() >= max(5, 0.02 * counts.sum())
    if 2 <= len(distinct) <= _MOST_CODES and np.abs(distinct).max() <= _MOST_CODES and none_rare:
        return _Choice(Discrete(name, distinct.astype(int)), f"{len(distinct)} small whole numbers, none rare")
    if distinct[0] >= 0:
        return _Choice(Count(name, rounds=True), "whole numbers from 0 up")
    return _Choice(Integer(name, rounds=True), "whole numbers")


def _infer_text(name: str, values: Column, weights: Floats) -> _Choice:
    """Return the choice for text, which may spell dates or numbers. A categorical is always taken as labels."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return _infer_labels(name, values)
    codes, distinct = pd.factorize(values)
    texts = _texts(distinct)
    if _are_iso_dates(texts) and not isinstance(distinct[0], pd.Period):
        try:
            return _Choice(_date(name, distinct), "ISO dates")
        except InputError as error:  # such as 30 February, or several time zones
            return _Choice(None, "some of its dates cannot be read", f": {error}".rstrip("."))
    if len(texts) <= _MOST_CODES:
        return _infer_labels(name, values)
    if all(map(DATE.match, texts)):
        return _Choice(None, "its dates are text; read_table or pandas.to_datetime converts them")
    if _are_codes(name, texts, rows=len(codes)):
        return _infer_labels(name, values)
    numbers = pd.to_numeric(pd.Series(texts), errors="coerce").to_numpy(float, na_value=np.nan)
    is_word = np.isnan(numbers)
    if not is_word.any():
        return _infer_numbers(name, numbers[codes], weights)
    example = f" such as {texts[is_word.argmax()]!r}"
    if is_word.mean() < 0.1:
        return _Choice(None, "it mixes numbers with text", example)
    if len(texts) > _MOST_LABELS and np.mean([bool(_AMOUNT.fullmatch(text)) for text in texts[:1000]]) > 0.9:
        return _Choice(None, "its numbers are text, with units, signs or bounds", example)
    return _infer_labels(name, values)


def _texts(distinct: Column) -> list[str]:
    return [str(value).strip() for value in np.asarray(distinct, object).tolist()]


def _are_iso_dates(texts: list[str]) -> bool:
    if all(len(text) == 8 and text.isdecimal() for text in texts):
        return are_compact_dates(np.array(list(map(int, texts))))
    return all(map(_ISO_DATE.fullmatch, texts)) or (all(map(_ISO_MONTH.fullmatch, texts)) and are_months(texts))


def _are_codes(name: str, texts: list[str], rows: int) -> bool:
    """Return whether digits that are held as text are labels, such as postal codes, rather than numbers.

    Labels have one length, and unlike years or heights they use little of their range. Short ones also repeat.
    """
    if names_postal_codes(name) or any(map(_CODE.fullmatch, texts)):
        return True
    length = len(texts[0])
    if length < 3 or not all(len(text) == length and text.isdecimal() for text in texts):
        return False
    is_sparse = int(max(texts)) - int(min(texts)) > 5 * len(texts)
    return is_sparse and (length > 5 or rows >= 2 * len(texts))


def _infer_labels(name: str, values: Column) -> _Choice:
    """Return the choice for values that are states, unless they tell who is who."""
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    codes, distinct = (values.codes, values.categories) if is_categorical else pd.factorize(values)
    counts = np.bincount(codes, minlength=len(distinct))
    if reason := why_text_identifies(name, _texts(distinct), counts):
        return _Choice(None, reason)
    if is_categorical:  # it keeps its order, and the categories that no row has
        states = _states(distinct)
    else:
        commonest_first = distinct[np.argsort(-counts, kind="stable")]
        states = _sorted(_one_spelling_each(_states(commonest_first)))
    reason = f"{'a categorical' if is_categorical else 'text'} with {counted(len(states), 'state')}"
    if len(distinct) > len(states):
        reason += f" in {len(distinct)} spellings"
    return _Choice(_discrete(name, states), reason)


def _discrete(name: str, states: list[State]) -> Discrete:
    return Binary(name) if list(map(repr, states)) == ["0", "1"] else Discrete(name, states)


def _states(values: Column) -> list[State]:
    """Return the states for some distinct values. Of 2 and "2", the first stands for both."""
    return _first_of_each(map(_state, values.tolist()), key=str)


def _one_spelling_each(states: list[State]) -> list[State]:
    """Return the first of all states that only differ as Yes, yes and YES. do, unless they are symbols such as Aa."""
    keys = {state: bare_text(str(state)) for state in states}
    uses = Counter(keys.values())
    are_initials = len(uses) < 4 and any(pair <= uses.keys() for pair in _INITIALS)
    if not are_initials and any(case_matters(str(state)) for state in states if uses[keys[state]] > 1):
        return states
    return _first_of_each(states, key=keys.__getitem__)


def _sorted(states: list[State]) -> list[State]:
    return sorted(states, key=lambda state: (isinstance(state, str), state))


def _first_of_each(states: Iterable[State], key: Callable[[State], str]) -> list[State]:
    firsts: dict[str, State] = {}
    for state in states:
        firsts.setdefault(key(state), state)
    return list(firsts.values())


def _state(value: Any) -> State:
    if isinstance(value, np.generic | Decimal):
        value = float(value) if isinstance(value, Decimal) else value.item()
    if isinstance(value, float) and value.is_integer():  # gaps turn a column of codes into floats
        return int(value)
    return value if isinstance(value, int | float) else str(value).strip()


def _date(name: str, values: Column) -> Date:
    """Return a variable in the coarsest unit that holds some dates, and in the time zone of the first."""
    observed = values[~pd.isna(values)]
    Date(name).encode(observed[:1])  # refuses what is no date
    zone = _zone_name(pd.Timestamp(observed[0]).tz) if len(observed) else None
    microseconds = Date(name, "us", zone).encode(observed)
    if (microseconds % 1000).any() and np.ptp(microseconds) < _MOST_MICROSECONDS:
        return Date(name, "us", zone)
    if (microseconds % 1e6).any():
        return Date(name, "ms", zone)
    if zone or (microseconds % 86400e6).any():
        return Date(name, "s", zone)
    days = pd.DatetimeIndex(np.unique(microseconds).astype(np.int64).astype("datetime64[us]"))
    return Date(name, "M" if len(days) >= _LEAST_MONTHS and days.is_month_start.all() else "D")


def _zone_name(zone: datetime.tzinfo | None) -> str | None:
    """Return the name by which a time zone is saved: its own, such as Europe/Paris, or else its offset, or UTC."""
    if zone is None:
        return None
    if isinstance(zone, datetime.timezone):  # it may go by a name such as CEST, which no database has
        return str(datetime.timezone(zone.utcoffset(None)))
    name = zone.key if isinstance(zone, zoneinfo.ZoneInfo) else getattr(zone, "zone", None)  # the latter is pytz's
    return name or "UTC"
