"""From a column of text to a column of values, by its own look or by a model's variable.

Past the fast path for plain numbers, all work is done on a column's distinct texts.
"""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.arrays import Flags
from sumprod.data.variables import Column, Date, Discrete, Variable, case_matters
from sumprod.errors import CellError, SumprodWarning
from sumprod.tables.dates import DATE, spelled_dates
from sumprod.tables.numbers import NUMBER_LIKE, holds_codes, narrowed, plain_numbers, spelled_numbers
from sumprod.tables.spellings import MISSING_MARKS, MISSING_MEASURED, Spelling, among, matches, unguarded

_FEW_NUMBERS = 12  # up to this many whole numbers may be states beside words, as in 2, 3, 4, 5more
_MAX_MERGED_STATES = 1000
_INVISIBLE = "\0\u200b\u200e\u200f\ufeff"
_INITIALS = ({"m", "f"}, {"y", "n"}, {"t", "f"})  # pairs whose letter case means nothing, unlike that of A and a
_MULTIPLES = ("k", "m", "b", "mn", "bn", "mio", "thousand", "million", "billion")  # 5k is not 5 beside 900
_ORDINALS = ("st", "nd", "rd", "th")
_WITH_UNIT = re.compile(r"[-+−]?\d[\d.,]*+( ?(?:°[CF]?|[^\W\d_]{1,10}(?:/\w{1,5})?))")


class Distinct:
    """The distinct texts of a column other than `missing`, and each row's position among them, or -1."""

    def __init__(self, cells: pa.ChunkedArray, missing: tuple[str, ...] = ("",)) -> None:
        encoded = cells.dictionary_encode().combine_chunks()
        self.texts = unguarded(pc.utf8_trim(pc.utf8_trim_whitespace(encoded.dictionary), _INVISIBLE))
        self.codes = np.array(encoded.indices.fill_null(-1))
        self.drop(among(self.texts, missing))

    def drop(self, dropped: Flags) -> None:
        """Make some texts missing."""
        if dropped.any():
            self.texts = self.texts.filter(~dropped)
            self.codes = np.append(np.where(dropped, -1, np.cumsum(~dropped) - 1), -1)[self.codes]

    def spelled(self, words: tuple[str, ...]) -> Flags:
        """Return which texts are one of some words, in any letter case."""
        return among(pc.utf8_lower(self.texts), words)

    def counts(self) -> np.ndarray:
        """Return the number of rows that hold each text."""
        return np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]

    def expand(self, values: Column) -> Column:
        """Return the column in which each text has a value."""
        if isinstance(values, pa.Array):
            codes = pa.array(self.codes, mask=self.codes < 0) if self.codes.min(initial=0) < 0 else self.codes
            return values.cast(pa.large_string()).take(codes).to_pandas().array  # the type that pandas keeps
        return pd.api.extensions.take(values, self.codes, allow_fill=True)

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Move an error about a text to the first row that holds it."""
        try:
            yield
        except CellError as error:
            raise CellError(error.problem, int(np.argmax(self.codes == error.row))) from None


def as_written(cells: pa.ChunkedArray) -> Column:
    """Return a column as text, in which only empty cells are missing."""
    distinct = Distinct(cells)
    return distinct.expand(distinct.texts)


def inferred(name: str, cells: pa.ChunkedArray, spelling: Spelling, merge: bool = True) -> Column:
    """Return a column as numbers, dates, booleans or text. `merge` allows joining states and dropping a unit."""
    if (plain := plain_numbers(cells, spelling, are_codes_text=True)) is not None:
        return plain
    distinct = Distinct(cells, spelling.missing)
    if merge:
        _drop_unit(name, distinct, _FEW_NUMBERS)
    sample = distinct.texts[:: len(distinct.texts) // 50 + 1].to_pylist()
    with distinct.placing_errors():
        if 5 * sum(map(bool, map(NUMBER_LIKE.fullmatch, sample))) >= len(sample):
            column = _numbers(name, distinct, spelling)
            if column is not None:
                return column
        dates = [text for text in sample if DATE.match(text)]
        if dates and 2 * len(dates) >= sum(text.lower() not in MISSING_MEASURED for text in sample):
            return _dates(name, distinct, spelling)
    if {"true", "false"} & (words := set(map(str.lower, sample))) and words <= {"true", "false", *MISSING_MARKS}:
        distinct.drop(distinct.spelled(MISSING_MARKS))
        truths = distinct.spelled(("true",))
        return distinct.expand(truths if distinct.codes.min() >= 0 else pd.array(truths, "boolean"))
    return distinct.expand(_one_spelling_each(name, distinct) if merge else distinct.texts)


def decoded(variable: Variable, cells: pa.ChunkedArray, spelling: Spelling) -> Column:
    """Return a column as values of a variable. A state that it does not have is kept, for the model to judge."""
    if isinstance(variable, Date):
        distinct = Distinct(cells, spelling.missing)
        with distinct.placing_errors():
            return _dates(variable.name, distinct, spelling)
    states = variable.states if isinstance(variable, Discrete) else ()
    is_numeric = not any(isinstance(state, str | bool) for state in states)
    if is_numeric and (plain := plain_numbers(cells, spelling, are_codes_text=False)) is not None:
        return plain
    distinct = Distinct(cells)
    if isinstance(variable, Discrete) and not is_numeric:
        return _states(variable, distinct, spelling)
    distinct.drop(among(distinct.texts, spelling.missing) | distinct.spelled(MISSING_MEASURED))
    _drop_unit(variable.name, distinct, 0)
    with distinct.placing_errors():
        numbers = spelled_numbers(variable.name, distinct.texts, spelling)
        if states and np.isnan(numbers).any():
            return distinct.expand(np.where(np.isnan(numbers), np.array(distinct.texts), numbers.astype(object)))
        _refuse_strays(f"{variable.name} needs a number", distinct, np.isnan(numbers))
    return distinct.expand(narrowed(numbers))


def _drop_unit(name: str, distinct: Distinct, few: int) -> None:
    """Leave only the numbers, if there are more than a `few` and one unit follows most of them, as in 61.5 kg."""
    firsts = map(_WITH_UNIT.fullmatch, distinct.texts[:8].to_pylist() if len(distinct.texts) > few else ())
    if not (unit := next((found[1].strip() for found in firsts if found), None)):
        return
    has_unit = matches(distinct.texts, pattern := rf"^([-+−]?[\d.,]+) ?{unit}$")
    is_gap = distinct.spelled(MISSING_MEASURED)
    is_bare = matches(distinct.texts, r"^[-+−]?[\d.,]+$") & (unit.lower() not in _MULTIPLES)
    if (
        (has_unit | is_bare | is_gap).all()
        and distinct.counts() @ (has_unit.astype(int) - is_bare) >= 0
        and not matches(distinct.texts, r"^0\d").any()
    ):
        distinct.texts = pc.replace_substring_regex(distinct.texts, pattern, r"\1")
        warnings.warn(f"{name} was read as numbers, without the unit {unit!r}.", SumprodWarning, stacklevel=2)
    elif few and len(unit) > 1 and unit not in _ORDINALS:  # one letter is more often part of a code, such as seat 12A
        others = distinct.texts.filter(~(has_unit | is_bare | is_gap)).to_pylist()
        if others and all(map(_WITH_UNIT.fullmatch, others)):
            message = f"{name} was read as text, since it mixes units: {others[0]!r} is not in {unit!r}."
            warnings.warn(f"{message} To read it as numbers, write all in one unit.", SumprodWarning, stacklevel=2)


def _numbers(name: str, distinct: Distinct, spelling: Spelling) -> Column | None:
    """Return a column as numbers, or None if it is better read as text."""
    numbers = spelled_numbers(name, distinct.texts, spelling)
    is_number = ~np.isnan(numbers)
    known = numbers[is_number]
    if holds_codes(distinct.texts, known) or (len(numbers) and not len(known)):
        return None
    is_measured = len(known) > _FEW_NUMBERS or (known != np.floor(known)).any()
    is_gap = distinct.spelled(MISSING_MEASURED if is_measured else MISSING_MARKS)
    if (strays := ~is_number & ~is_gap).any():
        counts = distinct.counts()
        are_few = (
            strays.sum() <= max(min(3, len(known) - 1), len(known) / 8) or 20 * counts[strays].sum() <= counts.sum()
        )
        if is_measured and are_few:
            advice = " If the column is not numeric, name it in the `text` option."
            _refuse_strays(f"{name} holds numbers, so it needs a number", distinct, strays, advice)
        return None
    is_whole = not matches(distinct.texts, r"[.,](?:00?)\b").any()
    return distinct.expand(narrowed(numbers) if is_whole else numbers)


def _dates(name: str, distinct: Distinct, spelling: Spelling) -> Column:
    distinct.drop(distinct.spelled(MISSING_MEASURED))
    moments = spelled_dates(name, distinct.texts, spelling.date_order)
    advice = " If the column does not hold dates, name it in the `text` option."
    if matches(distinct.texts, r"^\d{5}(?:[.,]\d+)?$").all():
        advice = " These look like a spreadsheet's day numbers; format the column as dates there, and save it again."
    _refuse_strays(f"{name} needs a date such as 2024-03-01", distinct, moments.isna(), advice)
    return distinct.expand(moments.array)


def _refuse_strays(need: str, distinct: Distinct, strays: Flags, advice: str = "") -> None:
    if strays.any():
        position = int(strays.argmax())
        text = distinct.texts[position].as_py()
        raise CellError(f"{need}, not {text!r}. Mend the cell, or add it to the `missing` option.{advice}", position)


def _states(variable: Discrete, distinct: Distinct, spelling: Spelling) -> Column:
    exact = {unicodedata.normalize("NFC", state): state for state in variable.states if isinstance(state, str)}
    alike = {_essence(text): state for text, state in exact.items()} if len(exact) <= _MAX_MERGED_STATES else {}
    alike = alike if len(alike) == len(exact) else {}

    def value(text: str) -> object:
        if text in exact:
            return exact[text]
        if text in spelling.missing:
            return None
        for spelled in (text, _essence(text)):
            if not np.isnan(cell := variable.encode_one(spelled, "missing")):
                return variable.states[int(cell)]
        return alike.get(_essence(text), None if text.lower() in MISSING_MARKS else text)

    values = list(map(value, distinct.texts.to_pylist()))
    if all(value is None or isinstance(value, str) for value in values):
        return distinct.expand(pa.array(values, pa.string()))
    return pd.Series(distinct.expand(np.array(values, object))).infer_objects().to_numpy()


def _one_spelling_each(name: str, distinct: Distinct) -> pa.Array:
    """Return the texts of a column, with the commonest spelling for those that only differ as Yes, yes and YES. do."""
    if len(distinct.texts) > _MAX_MERGED_STATES:
        return distinct.texts
    texts = distinct.texts.to_pylist()
    keys = list(map(_essence, texts))
    if len(set(keys)) == len(set(texts)):
        return distinct.texts
    groups: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for key, text, count in zip(keys, texts, distinct.counts(), strict=True):
        groups[key][text] += count
    changes = {text: max(group, key=group.__getitem__) for group in groups.values() if len(group) > 1 for text in group}
    if any(map(case_matters, changes)) and not any(set(keys) >= pair and len(groups) < 4 for pair in _INITIALS):
        return distinct.texts
    rare, usual = next(pair for pair in changes.items() if pair[0] != pair[1])
    advice = "To keep such spellings apart, name the column in the `text` option."
    warnings.warn(f"In {name}, {rare[:60]!r} was read as {usual[:60]!r}. {advice}", SumprodWarning, stacklevel=2)
    return pa.array([changes.get(text, text) for text in texts])


def _essence(text: str) -> str:
    """Return a text without its letter case, letter width, curly apostrophes, extra spaces and closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split()).removesuffix(".")
