"""Names, states and counts, cut to fit a sentence or a picture."""

from collections.abc import Sequence


def one_line(text: object) -> str:
    """Return a text with a space for each character that cannot be printed."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text))


def clipped(text: object, length: int) -> str:
    """Return one line of at most `length` printable characters."""
    shown = one_line(text)
    return shown if len(shown) <= length else shown[: length - 1] + "…"


def listed(names: Sequence[object], most: int, last: str = " and ") -> str:
    """Return a list in words, with a count in place of the names past the first few.

    >>> listed(["a", "b", "c"], 3), listed(["a", "b", "c", "d"], 2)
    ('a, b and c', 'a, b and 2 more')
    """
    if len(names) > most + 1:
        return f"{', '.join(map(str, names[:most]))} and {len(names) - most:,} more"
    shown = list(map(str, names))
    if len(shown) < 2:
        return "".join(shown)
    return ", ".join(shown[:-1]) + last + shown[-1]


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def value_text(value: object) -> str:
    """Return a number or a date as a person would write it."""
    return f"{value:.15g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
