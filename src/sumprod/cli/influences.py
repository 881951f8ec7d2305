"""Influences as they are typed: `bmi:diabetes`, `bmi:outcome=ill` and `stage=early,late:death`."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

from typer import Option

import sumprod as sp
from sumprod.cli.options import listed
from sumprod.errors import InputError, suggestion

_ORDERS = "Follow a text column with =STATE for the state that is high, or =LOW,...,HIGH."
Increases = Annotated[list[str] | None, Option(metavar="CAUSE:EFFECT", help=f"A known rising influence. {_ORDERS}")]
Decreases = Annotated[list[str] | None, Option(metavar="CAUSE:EFFECT", help="A known falling influence.")]


class _Column(NamedTuple):
    """One side of an influence."""

    name: str
    order: dict[str, str | list[str]]  # of this column, if one was typed


def parse_influences(
    increases: list[str] | None, decreases: list[str] | None, columns: Iterable[object]
) -> "list[sp.knowledge.Influence]":
    """Return the statements that some texts make about a table, whose names may hold colons and equals signs."""
    names = list(map(str, columns))
    influences: list[sp.knowledge.Influence] = []
    for kind, texts in ((sp.Increases, increases), (sp.Decreases, decreases)):
        for text in texts or ():
            cause, effect = _cause_and_effect(text, names)
            influences.append(kind(cause.name, effect.name, order=cause.order | effect.order))
    return influences


def _cause_and_effect(text: str, names: list[str]) -> tuple[_Column, _Column]:
    """Return the two columns on either side of the one colon that has a column on both."""
    splits = [(text[:place], text[place + 1 :]) for place, character in enumerate(text) if character == ":"]
    if not splits:
        raise InputError(f"An influence needs a cause and an effect, such as bmi:diabetes, not {text!r}.")
    readings = []
    for before, after in splits:
        cause = _column(before, names)
        effect = _column(after, names)
        if cause and effect:
            readings.append((cause, effect))
    if not readings:
        unreadable = next(side for side in splits[0] if not _column(side, names))
        wrong = unreadable.partition("=")[0].strip()
        raise InputError(f"The table has no column {wrong!r}. {suggestion(wrong, names)}")
    if len(readings) > 1:
        raise InputError(f"{text!r} can be read as more than one pair of columns; rename one of them.")
    return readings[0]


def _column(text: str, names: list[str]) -> _Column | None:
    """Return the column with the longest name that is all of a text, or all of it up to an equals sign."""
    ends = [*(place for place, character in enumerate(text) if character == "="), len(text)]
    for end in reversed(ends):
        name = text[:end].strip()
        if name in names:
            states = listed(text[end + 1 :].strip())
            if not states:
                return _Column(name, {})
            return _Column(name, {name: states if len(states) > 1 else states[0]})
    return None
