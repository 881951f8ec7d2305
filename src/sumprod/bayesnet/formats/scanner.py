"""Reading the text of a file from left to right, a statement at a time."""

import re
from typing import NoReturn

from sumprod.bayesnet.formats.draft import Draft

_SPACE = re.compile(r"\s*")


def without_comments(text: str, pattern: re.Pattern[str]) -> str:
    """Return a text on the same lines. The pattern matches a comment or, as its first group, a quotation to keep."""
    return pattern.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)


class Scanner:
    """A position in a text, and the network found so far."""

    def __init__(self, text: str, source: str) -> None:
        self.text, self.place = text, 0
        self.draft = Draft(source, lambda place: text.count("\n", 0, place) + 1)
        self._advance(0)

    @property
    def is_done(self) -> bool:
        """Whether nothing but space is left."""
        return self.place == len(self.text)

    def accept(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Move past a pattern if it comes next, and return the match."""
        if found := pattern.match(self.text, self.place):
            self._advance(found.end())
        return found

    def accept_all(self, pattern: re.Pattern[str]) -> list[re.Match[str]]:
        """Move past as many repeats of a pattern as come next, and return the matches."""
        text, place, matches = self.text, self.place, []
        while found := pattern.match(text, place):
            matches.append(found)
            place = found.end()
        self._advance(place)
        return matches

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        """Move past a pattern that must come next, and return the match."""
        return self.accept(pattern) or self.refuse(what)

    def refuse(self, what: str) -> NoReturn:
        """Raise because `what` does not come next."""
        found = self.text[self.place : self.place + 40].split("\n")[0].strip()
        self.draft.fail(f"Expected {what}, but {f'found {found!r}' if found else 'the file ends'}.", self.place)

    def _advance(self, place: int) -> None:
        self.place = _SPACE.match(self.text, place).end()  # type: ignore[union-attr]
