"""The options for reading a table."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, Literal

from sumprod.data.parsing.spelling import Spelling
from sumprod.data.schema import Schema
from sumprod.data.variables import Variable
from sumprod.errors import InputError, require_count, require_type, suggestion

_CHOICES = {"header": (True, False), "decimal": (".", ","), "date_order": ("dmy", "mdy")}
_LEAST = {"header_rows": 1, "skip": 0, "footer": 0}


@dataclass(frozen=True)
class Options:
    """The options of `read_table`, which describes them. None leaves a choice to the file's contents."""

    header: bool | None = None
    header_rows: int | None = None
    skip: int | None = None
    footer: int | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    missing: tuple[str, ...] = ()
    text: tuple[str, ...] | Literal[True] = ()
    encoding: str | None = None
    sheet: str | None = None
    variables: tuple[Variable, ...] = ()

    @property
    def spelling(self) -> Spelling:
        """The options that settle how cells are read."""
        return Spelling(self.missing, self.decimal, self.date_order)


def checked_options(**given: Any) -> Options:
    """Return the options that a user gave, or raise at one that is unknown or has a wrong value."""
    known = [field.name for field in fields(Options)]
    for name in given:
        if name not in known:
            raise InputError(f"There is no option `{name}` for reading a table. {suggestion(name, known)}")
    options = {name: value for name, value in given.items() if value is not None}
    for name, value in options.items():
        if name in _CHOICES and value not in _CHOICES[name]:
            raise InputError(f"The `{name}` option cannot be {value!r}. {suggestion(None, _CHOICES[name])}")
        if name in _LEAST:
            require_count(f"The `{name}` option", value, _LEAST[name])
        if name in ("separator", "encoding", "sheet"):
            require_type(f"The `{name}` option", value, str, "text")
    if "header" in options:
        options["header"] = bool(options["header"])
    if "header_rows" in options and not options.setdefault("header", True):
        raise InputError("A table without a header cannot have the `header_rows` option.")
    options["missing"] = _as_texts(options.get("missing", ()))
    if options.get("text") is not True:
        options["text"] = _as_texts(options.get("text", ()))
    options["variables"] = Schema(options.get("variables", ())).variables
    return Options(**options)


def _as_texts(items: object) -> tuple[str, ...]:
    """Return one item, or several, as texts."""
    if isinstance(items, str) or not isinstance(items, Iterable):
        return (str(items),)
    return tuple(map(str, items))
