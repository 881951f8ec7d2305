"""Names and states, cut to fit a sentence or a picture."""

from collections.abc import Sequence


def clipped(text: object, length: int) -> str:
    """Return one line of at most `length` printable characters."""
    shown = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return shown if len(shown) <= length else shown[: length - 1] + "…"


def listed(names: Sequence[str], most: int, last: str = " and ") -> str:
    """Return a list in words, with a count in place of the names past the first few.

    >>> listed(["a", "b", "c"], 3), listed(["a", "b", "c", "d"], 2)
    ('a, b and c', 'a, b and 2 more')
    """
    if len(names) > most + 1:
        return f"{', '.join(names[:most])} and {len(names) - most:,} more"
    return last.join([", ".join(names[:-1]), names[-1]]) if len(names) > 1 else "".join(names)
