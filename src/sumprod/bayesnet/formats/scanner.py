"""Reading the text of a file from left to right, a statement at a time."""

import re
from typing import NoReturn

from sumprod.bayesnet.formats.draft import Draft

_SPACE = re.compile(r"\s*")


class Scanner:
    """A position in a text. `comments` matches either a comment or, in its first group, a quotation to keep."""

    def __init__(self, text: str, source: str, comments: re.Pattern[str] | None = None) -> None:
        if comments:
            text = comments.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)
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

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        """Move past a pattern that must come next, and return the match."""
        return self.accept(pattern) or self.refuse(what)

    def refuse(self, what: str) -> NoReturn:
        """Raise because `what` does not come next."""
        found = self.text[self.place : self.place + 40].split("\n")[0].strip()
        self.draft.fail(f"Expected {what}, but {f'found {found!r}' if found else 'the file ends'}.", self.place)

    def _advance(self, place: int) -> None:
        self.place = _SPACE.match(self.text, place).end()  # type: ignore[union-attr]
