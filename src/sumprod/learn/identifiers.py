"""Telling identifiers and free text from measurements, so that a model never memorises who is who."""

import re

import numpy as np

from sumprod.arrays import Floats, Integers

_MANY = 20  # distinct values
_ID_WORDS = frozenset({"id", "uid", "uuid", "guid", "identifier", "mrn", "ssn"})
# These also name measurements and categories, so they count only for values that hardly repeat.
_LABEL_WORDS = frozenset({"name", "surname", "code", "key", "no", "nr", "number", "serial", "phone", "email", "ticket"})


def why_text_identifies(name: str, counts: Integers) -> str | None:
    """Return why a text column, given how often each value occurs, is an identifier or free text; or else None."""
    distinct, rows, last_word = len(counts), counts.sum(), _words(name)[-1]
    all_differ = distinct == rows
    if last_word in _ID_WORDS and (distinct > _MANY or (all_differ and distinct > 2)):
        return "it is named like an identifier"
    if all_differ and distinct > (2 if last_word in _LABEL_WORDS else 10):
        return "every value is different"
    if distinct > _MANY and np.count_nonzero(counts == 1) > rows / 3:
        return f"it has {distinct:,} different values in {rows:,} cells"
    return None


def why_numbers_identify(name: str, numbers: Floats, distinct: int) -> str | None:
    """Return why a column of whole numbers is an identifier, or else None. Being all different is not enough."""
    last_word, rows = _words(name)[-1], len(numbers)
    hardly_repeat = distinct > 0.85 * rows
    if last_word in _ID_WORDS and (distinct > _MANY or (hardly_repeat and distinct > 2)):
        return "it is named like an identifier"
    if not hardly_repeat or distinct < _MANY:
        return None
    low, high = numbers.min(), numbers.max()
    if last_word in _LABEL_WORDS and low >= 1000:
        return "it is named like an identifier"
    # Measurements that filled half of their range would collide. Years are the exception.
    if distinct == rows and high - low < 2 * rows and not 1500 < low < high < 2200:
        return "it numbers the rows"
    # With no name to go by, long numbers that rise in runs were issued in batches. A sorted measurement never falls.
    has_no_name = name.isdecimal() or re.fullmatch(r"(?i)column[ _]?\d+", name)
    if has_no_name and low >= 10_000 and distinct > 100 and 0.02 < np.mean(np.diff(numbers) < 0) < 0.3:
        return "its long numbers rise like serial numbers"
    return None


def _words(name: str) -> list[str]:
    """Return the words of a name such as PassengerId or patient_id, in lower case."""
    return [word.casefold() for word in re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))] or [""]
