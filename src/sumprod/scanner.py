"""Reading the text of a file from left to right, a regular expression at a time."""

import re
from typing import NoReturn

from sumprod.errors import FileFormatError

_SPACE = re.compile(r"\s*")
_QUOTED_LENGTH = 40  # of the text that an error shows


class Scanner:
    """A position in a text, which never rests on space. `source` names the file in errors."""

    def __init__(self, text: str, source: str) -> None:
        self._text = text
        self._source = source
        self._move_to(0)

    @property
    def is_done(self) -> bool:
        """Whether nothing but space is left."""
        return self._position == len(self._text)

    def line_of(self, position: int) -> int:
        """Return the line of a position in the text, from 1."""
        return self._text.count("\n", 0, position) + 1

    def accept(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Move past a pattern if it comes next, and return the match."""
        found = pattern.match(self._text, self._position)
        if found:
            self._move_to(found.end())
        return found

    def accept_all(self, pattern: re.Pattern[str]) -> list[re.Match[str]]:
        """Move past as many repeats of a pattern as come next, and return the matches. It must skip its own space."""
        text = self._text
        position = self._position
        matches = []
        while found := pattern.match(text, position):
            matches.append(found)
            position = found.end()
        self._move_to(position)
        return matches

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        """Move past a pattern that must come next, and return the match."""
        return self.accept(pattern) or self.refuse(what)

    def refuse(self, what: str) -> NoReturn:
        """Raise because `what` does not come next."""
        ahead = self._text[self._position : self._position + _QUOTED_LENGTH].split("\n")[0].strip()
        instead = f"found {ahead!r}" if ahead else "the file ends"
        raise FileFormatError(f"Expected {what}, but {instead}. ({self._source}, line {self.line_of(self._position)})")

    def _move_to(self, position: int) -> None:
        self._position = _SPACE.match(self._text, position).end()  # type: ignore[union-attr]  # it always matches


def without_comments(text: str, pattern: re.Pattern[str]) -> str:
    """Return a text on the same lines. The pattern matches a comment or, as its first group, a quotation to keep."""
    return pattern.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)
