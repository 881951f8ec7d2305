"""Telling identifiers and free text from measurements, so that a model never memorises who is who.

All thresholds here were chosen by hand.
"""

import re
from collections.abc import Sequence

import numpy as np

from sumprod.arrays import Floats, Integers

_MANY = 20  # distinct values
_SAMPLED = 200  # texts, whose look stands for that of all
_BY_NAME = "it is named like an identifier"

_PERSON = "patient|pt|subject|subj|participant|respondent|person|customer|client|user|employee|student|member|doctor"
# These tell who is who, however often each value repeats, as it does when a table has a row for each visit.
_PERSONAL = re.compile(
    rf"(.* )?(({_PERSON}) ?(id|no|nr|num|number|code|name)|(id|name) ?(of )?({_PERSON})|mrn|ssn|surname|forename"
    r"|(first|last|middle|given|family|full|maiden) ?name|(phone|passport|nhs) ?(no|nr|number))|id( no| number)?"
)
# These may also name a few categories, such as sites.
_IDENTIFYING = re.compile(r"(.* )?(id|uid|uuid|guid|identifier)|id .*")
# These also name measurements, so numbers must hardly repeat.
_LABEL = re.compile(r"(.* )?(name|code|key|no|nr|number|serial|phone|email|address|ticket)")
_PERSONAL_IF_TEXT = re.compile(rf"{_PERSON}|name|(.* )?(phone|email|address)")
_POSTAL = re.compile(r"(.* )?(zip|(zip|post|postal) ?code)")
_NAMELESS = re.compile(r"(\w|col|column|var|field|unnamed)?")
_ROLE = re.compile(
    rf"(.* )?({_PERSON}|by|who|\w+(ist|cian|man)|actor|advis[eo]r|agent|applicant|assignee|attending|author"
    r"|buyer|coach|consultant|contact|director|donor|driver|kin|manager|nurse|officer|operator|owner|parent|player"
    r"|provider|rater|rep|reviewer|seller|staff|supervisor|surgeon|teacher|worker)s?( name)?|names?"
)
_GIVEN_NAMES = frozenset(
    """ahmed ali ana andrew ann anna anne barbara carlos charles chris daniel david elizabeth emily emma fatima hans
    james jane jean jennifer jessica john jose joseph juan julia karen laura linda lisa luis maria mark mary matthew
    michael mohammed muhammad patricia paul peter richard robert sara sarah susan thomas wei william""".split()  # noqa: SIM905
)

_EMAIL = re.compile(r"\S+@\S+\.\w+")
_TWO_TO_FOUR_WORDS = re.compile(r"[^\W\d_][\w.'’-]*(,? [^\W\d_][\w.'’-]*){1,3}")


def why_text_identifies(name: str, texts: Sequence[str], counts: Integers) -> str | None:
    """Return why a column, given its distinct texts and how often each occurs, is an identifier or free text.

    >>> why_text_identifies("seen", ["Ann Lee", "Bo Park", "Cy Ode"], np.ones(3, int))
    'it looks like names'
    >>> why_text_identifies("ward", ["East", "West", "North"], np.ones(3, int)) is None
    True
    """
    words = _words(name)
    distinct = len(counts)
    rows = counts.sum()
    all_differ = counts.max() == 1 and rows > 2
    if _PERSONAL.fullmatch(words) or (_IDENTIFYING.fullmatch(words) and (distinct > _MANY or all_differ)):
        return _BY_NAME
    if _PERSONAL_IF_TEXT.fullmatch(words) and (distinct > _MANY or (all_differ and distinct == rows)):
        return _BY_NAME
    if all_differ and rows > (2 if _LABEL.fullmatch(words) else 10):
        return "every value is different"
    if distinct > _MANY and np.count_nonzero(counts == 1) > rows / 3:
        return f"it has {distinct:,} different values in {rows:,} cells"

    sample = texts[:: distinct // _SAMPLED + 1]
    if any(map(_EMAIL.fullmatch, sample)):
        return "it holds email addresses"
    if all_differ or (distinct > 10 and rows < 20 * distinct):  # categories are fewer, or repeat more
        if _are_names(words, sample, hardly_repeat=rows < 3 * distinct):
            return "it looks like names"
        if np.mean([len(text.split()) for text in sample]) > 5:
            return "it is free text"
    if distinct > _MANY and rows < 5 * distinct and all(re.search(r"\d{3}", text) for text in sample):
        return f"it has {distinct:,} different codes in {rows:,} cells"
    return None


def why_numbers_identify(name: str, numbers: Floats, distinct: int) -> str | None:
    """Return why a column of whole numbers is an identifier, or else None. Being all different is not enough."""
    words = _words(name)
    rows = len(numbers)
    hardly_repeat = distinct > 0.85 * rows
    if _PERSONAL.fullmatch(words):
        return _BY_NAME
    if _IDENTIFYING.fullmatch(words) and (distinct > _MANY or (hardly_repeat and distinct > 2)):
        return _BY_NAME
    if not hardly_repeat or distinct < _MANY:
        return None
    low = numbers.min()
    high = numbers.max()
    if _LABEL.fullmatch(words) and low >= 1000:
        return _BY_NAME
    # Measurements that filled half of their range would collide. Years are the exception.
    are_years = 1500 < low < high < 2200
    if distinct == rows and high - low < 2 * rows and not are_years:
        return "it numbers the rows"
    # With no name to go by, long numbers that rise in runs were issued in batches. A sorted measurement never falls.
    has_no_name = name.isdecimal() or re.fullmatch(r"(?i)column[ _]?\d+", name)
    if has_no_name and low >= 10_000 and distinct > 100 and 0.02 < np.mean(np.diff(numbers) < 0) < 0.3:
        return "its long numbers rise like serial numbers"
    return None


def names_postal_codes(name: str) -> bool:
    """Return whether a column is named for postal codes, which are labels even when they are stored as numbers."""
    return bool(_POSTAL.fullmatch(_words(name)))


def _are_names(words: str, texts: Sequence[str], hardly_repeat: bool) -> bool:
    """Return whether texts are people's names, given the words of their column's name.

    Diagnoses, towns and products are capitalised too. So texts that repeat need a further sign: given names among
    them, or a column that is named for a person's role or not at all.
    """
    if np.mean([_looks_like_name(text) for text in texts]) <= 0.9:
        return False
    has_given_names = np.mean([not _GIVEN_NAMES.isdisjoint(_words(text).split()) for text in texts]) > 0.1
    return bool(hardly_repeat or has_given_names or _NAMELESS.fullmatch(words) or _ROLE.fullmatch(words))


def _looks_like_name(text: str) -> bool:
    return bool(_TWO_TO_FOUR_WORDS.fullmatch(text)) and text[0].isupper() and text.split()[-1][0].isupper()


def _words(name: str) -> str:
    """Return the words of a name such as PassengerId or patient_id, in lower case with spaces between."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()
