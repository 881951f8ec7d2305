"""Deciding what kind of variable each column of a table is, and which columns to leave out."""

import datetime
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sumprod.arrays import Floats
from sumprod.data.identifiers import why_numbers_identify, why_text_identifies
from sumprod.data.rows import column_arrays
from sumprod.data.schema import Schema, refuse_duplicates
from sumprod.data.variables import Binary, Column, Count, Date, Discrete, Integer, Real, State, Variable, case_matters
from sumprod.errors import InputError, SumprodWarning, suggestion
from sumprod.tables.dates import DATE

Kinds = Mapping[Any, str | Variable] | None
KINDS = ("discrete", "count", "integer", "real", "date", "ignore")

_MOST_CODES = 10  # distinct values; a numeric column with more is a measurement
_STEPS = np.array([float(f"{digits}e{power}") for power in range(6, -9, -1) for digits in (5, 2.5, 2, 1)])
_STEP_VALUES, _ON_STEP = 300, 0.85
_LEAST_MONTHS = 4  # that start a month, which chance does once in a million
_MOST_MICROSECONDS = 3600e6  # times that span more than this hour are counted in milliseconds; chosen by hand
_PADDED = re.compile(r"0\d")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")


class _Choice(NamedTuple):
    variable: Variable | None  # None leaves the column out
    reason: str
    example: str = ""  # ends the reason in the warning; a model keeps no value of a column that it leaves out


def infer_schema(frame: pd.DataFrame, kinds: Kinds, weights: Floats) -> tuple[Schema, list[dict[str, Any]]]:
    """Return the variables of a table, and for each column its name, kind, reason and number of missing cells."""
    names = list(map(str, frame.columns))
    refuse_duplicates(names, "columns")
    chosen = _checked_kinds(kinds, names)
    choices, notes = {}, []
    for name, values in zip(names, column_arrays(frame), strict=True):
        observed = ~pd.isna(values)
        if name in chosen:
            choice = _Choice(_variable_of_kind(name, chosen[name], values), "set by kinds")
        elif observed.any():
            kept = slice(None) if observed.all() else observed
            choice = _infer(name, values[kept], weights[kept])
        else:
            choice = _Choice(None, "it is empty")
        choices[name] = choice
        missing = len(values) - int(np.count_nonzero(observed))
        notes.append({"name": name, "kind": _kind_of(choice.variable), "reason": choice.reason, "missing": missing})

    left_out = {name: reason + example for name, (variable, reason, example) in choices.items() if variable is None}
    if len(left_out) == len(names):
        raise InputError(f"The table has no column to model. {_listed(left_out) if names else ''}".strip())
    if unasked := {name: reason for name, reason in left_out.items() if name not in chosen}:
        warnings.warn(_listed(unasked), SumprodWarning, stacklevel=4)
    return Schema([choice.variable for choice in choices.values() if choice.variable is not None], left_out), notes


def _listed(reasons: Mapping[str, str]) -> str:
    listed = ", ".join(f"{name} ({reason})" for name, reason in list(reasons.items())[:10])
    more = f" and {len(reasons) - 10} more" if len(reasons) > 10 else ""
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


def _variable_of_kind(name: str, kind: str | Variable, values: Any) -> Variable | None:
    if isinstance(kind, Variable):
        return kind
    if kind == "discrete":
        is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
        return _discrete(name, values if is_categorical else pd.Series(values).value_counts().index, joins_cases=False)
    if kind == "date":
        return _date(name, values)
    return {"count": Count(name, rounds=True), "integer": Integer(name, rounds=True), "real": Real(name)}.get(kind)


def _infer(name: str, values: Any, weights: Floats) -> _Choice:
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


def _infer_numbers(name: str, values: Any, weights: Floats) -> _Choice:
    if ((values == 0) | (values == 1)).all():
        return _Choice(Binary(name), "only 0 and 1")
    numbers = np.asarray(values, float)
    if (numbers != np.floor(numbers)).any():
        return _Choice(Real(name, step=_step(numbers)), "numbers with fractions")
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
    step = step if (step := _step(numbers)) and step > 1 and step % 1 == 0 else None
    if distinct[0] >= 0:
        return _Choice(Count(name, rounds=True, step=step), "whole numbers from 0 up")
    return _Choice(Integer(name, rounds=True, step=step), "whole numbers")


def _step(numbers: Floats) -> float | None:
    """Return the coarsest round step of which nearly all values are multiples. Common values count a little more."""
    values, counts = np.unique(numbers[:: len(numbers) // _STEP_VALUES + 1], return_counts=True)
    is_telling = (values != 0) & (np.abs(values) < 1e15)
    if np.count_nonzero(is_telling) < 3:
        return None
    multiples = np.abs(values[is_telling, None]) / _STEPS
    is_on = (np.abs(multiples - multiples.round()) < 1e-7 * multiples) & (multiples < 1e5)  # float32 keeps seven digits
    fits = np.average(is_on, axis=0, weights=np.sqrt(counts[is_telling])) >= _ON_STEP
    return float(_STEPS[fits.argmax()]) if fits.any() else None


def _infer_text(name: str, values: Any, weights: Floats) -> _Choice:
    codes, distinct = pd.factorize(values)
    if is_categorical := isinstance(values.dtype, pd.CategoricalDtype):  # unused categories would be kept too
        codes, distinct = values.codes, values.categories
    texts = [str(value).strip() for value in np.asarray(distinct, object).tolist()]
    if not is_categorical and all(map(_ISO_DATE.fullmatch, texts)):
        try:
            return _Choice(_date(name, distinct), "ISO dates")
        except InputError as error:  # such as 30 February, or several time zones
            return _Choice(None, "some of its dates cannot be read", f": {error}".rstrip("."))
    if not is_categorical and len(texts) > _MOST_CODES and all(map(DATE.match, texts)):
        return _Choice(None, "its dates are text; read_table or pandas.to_datetime converts them")
    if not is_categorical and len(texts) > _MOST_CODES and not any(map(_PADDED.match, texts)):  # 007 is a code
        numbers = pd.to_numeric(pd.Series(texts), errors="coerce").to_numpy(float, na_value=np.nan)
        if not np.isnan(numbers).any():
            return _infer_numbers(name, numbers[codes], weights)
        if np.isnan(numbers).mean() < 0.1:
            return _Choice(None, "it mixes numbers with text", f" such as {texts[np.isnan(numbers).argmax()]!r}")
    if reason := why_text_identifies(name, texts, counts := np.bincount(codes, minlength=len(texts))):
        return _Choice(None, reason)
    by_count = values if is_categorical else distinct[np.argsort(-counts, kind="stable")]
    variable = _discrete(name, by_count, joins_cases=not is_categorical)
    count = len(variable.states)
    reason = f"{'a categorical' if is_categorical else 'text'} with {count} state{'s' * (count > 1)}"
    return _Choice(variable, reason + (f" in {len(texts)} spellings" if len(texts) > count else ""))


def _discrete(name: str, values: Any, joins_cases: bool) -> Discrete:
    """Return a variable with a categorical's own states, or else with the first spelling of each value, sorted."""
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    found = values.categories if is_categorical else values
    listed = _first_of_each(map(_state, found.tolist()), str)
    uses = Counter(str(state).casefold() for state in listed)
    if joins_cases and not any(case_matters(text) for text in map(str, listed) if uses[text.casefold()] > 1):
        listed = _first_of_each(listed, lambda state: str(state).casefold())
    if not is_categorical:
        listed.sort(key=lambda state: (isinstance(state, str), state))
    return Binary(name) if list(map(repr, listed)) == ["0", "1"] else Discrete(name, listed)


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
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or "UTC"  # of zoneinfo, and of pytz
