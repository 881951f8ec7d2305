"""A UAI file as a stream of words. A place in it is the number of a word."""

import re

from sumprod.bayesnet.formats.draft import NetworkDraft, word_start

_MOST_DIGITS = 18  # so that a number fits in 64 bits


class Words:
    """A position among the words of a file, without its comments, and the network found so far."""

    def __init__(self, text: str, source: str) -> None:
        self.text = re.sub("#.*", "", text)
        self.words = self.text.split()
        self.place = 0
        self.draft = NetworkDraft(source, lambda word: self.text.count("\n", 0, word_start(self.text, word)) + 1)

    def take(self, count: int) -> list[str]:
        """Return the next words, or as many as are left."""
        self.place += count
        return self.words[self.place - count : self.place]

    def whole_number(self, what: str) -> int:
        """Return the next word, which must be a whole number. `what` it stands for is for the error."""
        word = "".join(self.take(1))
        if not (word.isdecimal() and len(word) <= _MOST_DIGITS):
            instead = f"found {word[:40]!r}" if word else "the file ends"
            self.draft.fail(f"Expected {what}, but {instead}.", self.place - 1)
        return int(word)

    def expect_end(self) -> None:
        """Raise if any word is left."""
        if self.place < len(self.words):
            self.draft.fail(f"Expected the end of the file, but found {self.words[self.place][:40]!r}.", self.place)
