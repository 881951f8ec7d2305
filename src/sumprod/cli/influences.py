"""Influences as they are typed: `bmi:diabetes`, `bmi:outcome=ill` and `stage=early,late:death`."""

from collections.abc import Iterable
from typing import Annotated, Any

from typer import Option

import sumprod as sp
from sumprod.cli.options import listed
from sumprod.errors import InputError, suggestion

_ORDERS = "Follow a text column with =STATE for the state that is high, or =LOW,...,HIGH."
Increases = Annotated[list[str] | None, Option(metavar="CAUSE:EFFECT", help=f"A known rising influence. {_ORDERS}")]
Decreases = Annotated[list[str] | None, Option(metavar="CAUSE:EFFECT", help="A known falling influence.")]


def parse_influences(increases: list[str] | None, decreases: list[str] | None, columns: Iterable[Any]) -> list[Any]:
    """Return the statements that some texts make about a table, whose names may hold colons and equals signs."""
    names = list(map(str, columns))
    rising = [_influence(sp.Increases, text, names) for text in increases or ()]
    return rising + [_influence(sp.Decreases, text, names) for text in decreases or ()]


def _influence(kind: Any, text: str, names: list[str]) -> Any:
    halves = [(text[:place], text[place + 1 :]) for place, letter in enumerate(text) if letter == ":"]
    if not halves:
        raise InputError(f"An influence needs a cause and an effect, such as bmi:diabetes, not {text!r}.")
    readings = [(a, b) for cause, effect in halves if (a := _column(cause, names)) and (b := _column(effect, names))]
    if not readings:
        wrong = next(half for half in halves[0] if not _column(half, names)).partition("=")[0].strip()
        raise InputError(f"The table has no column {wrong!r}. {suggestion(wrong, names)}")
    if len(readings) > 1:
        raise InputError(f"{text!r} can be read as more than one pair of columns; rename one of them.")
    (cause, cause_order), (effect, effect_order) = readings[0]
    return kind(cause, effect, order={**cause_order, **effect_order})


def _column(text: str, names: list[str]) -> tuple[str, dict[str, Any]] | None:
    """Return the column that a text begins with, and the order that follows it."""
    for place in reversed(range(len(text) + 1)):
        if text[place : place + 1] in ("", "=") and (name := text[:place].strip()) in names:
            states = listed(text[place + 1 :].strip())
            return name, {name: states if len(states) > 1 else states[0]} if states else {}
    return None
