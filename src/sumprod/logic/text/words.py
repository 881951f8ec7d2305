"""Automata over the bytes of a text that find whole words and phrases in it, or count its words."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sumprod.logic.text.automata import Automaton
from sumprod.logic.text.vocabulary import LETTER, MARKS, kind_of

_SPACES = {character.encode() for character in map(chr, range(0x3001)) if character.isspace()}  # U+3000 is the last
_BEGINNINGS_OF_SPACES = {space[:size] for space in _SPACES for size in range(1, len(space))}
_APOSTROPHES = "'’"

Node = tuple[str, bytes]  # the characters of a word that have been read, and the first bytes of the next

# The two roots of a trie: for the words that may start anywhere, and for those that need a break before them.
_ANYWHERE: Node = ("", b"")
AFTER_BREAK: Node = ("", b"break")


class Trie:
    """Some words, byte by byte. An edge of a word needs a break beside it if it is a letter of a spaced script.

    If it `is_loose`, a word also matches with other white space, the other apostrophe, or separate accents.
    """

    def __init__(self, words: Iterable[str], ignore_case: bool, is_loose: bool = False) -> None:
        self.onward: dict[tuple[Node, int], set[Node]] = {}  # by node and byte
        self.needs_break: dict[Node, bool] = {}  # for each node that ends a word
        for word in words:
            node = AFTER_BREAK if kind_of(word[0]) == LETTER else _ANYWHERE
            for size, character in enumerate(word, 1):
                following = (word[:size], b"")
                for spelling in _spellings(character, ignore_case, is_loose):
                    self._link(node, spelling, following)
                    if is_loose and character == " ":  # a space may be repeated
                        self._link(following, spelling, following)
                node = following
            self.needs_break[node] = kind_of(word[-1]) == LETTER

    def read(self, matches: frozenset[Node], byte: int | None, is_break: bool) -> frozenset[Node]:
        """Return the matches under way after one more byte. None stands for a byte that no word has."""
        begun = frozenset([AFTER_BREAK] if is_break else [])
        if byte is None:
            return begun
        return begun.union(*[self.onward.get((node, byte), ()) for node in (*matches, _ANYWHERE)])

    def _link(self, start: Node, spelling: bytes, end: Node) -> None:
        characters, first_bytes = start
        path = [(characters, first_bytes + spelling[:size]) for size in range(len(spelling))]
        for node, byte, following in zip(path, spelling, [*path[1:], end], strict=True):
            self.onward.setdefault((node, byte), set()).add(following)


def search(tries: Sequence[Trie], begun: frozenset[Node], breaks: set[int]) -> Automaton:
    """Return the automaton of the texts that hold a word of each trie in turn.

    `begun` are the matches under way at the start, and `breaks` the kinds of character that part words. A state is the
    count of words found, the matches under way, and whether a break would now complete one.
    """

    def step(state: tuple[int, frozenset[Node], bool], symbol: tuple[int | None, bool]) -> tuple:
        """Return the state after one more byte."""
        found, matches, awaits_break = state
        byte, is_break = symbol
        if awaits_break and is_break:
            found += 1
            matches = frozenset()
        if found == len(tries):
            return found, frozenset(), False
        matches = tries[found].read(matches, byte, is_break)
        needs_break = {tries[found].needs_break.get(node) for node in matches}  # None where no word ends
        if False in needs_break:
            return found + 1, matches & {AFTER_BREAK}, False
        return found, matches, True in needs_break

    def accepts(state: tuple[int, frozenset[Node], bool]) -> bool:
        found, _, awaits_break = state
        return found + awaits_break == len(tries)  # the end of the text is a break

    used = {byte for trie in tries for _, byte in trie.onward}
    symbols = [(byte if byte in used else None, kind in breaks) for byte, kind in MARKS]
    return Automaton.explore((0, begun, False), step, accepts, symbols)


class Bounds(NamedTuple):
    """The least and the most that a count may be."""

    least: int
    most: int | None

    def allow(self, count: int) -> bool:
        """Return whether a count is within them."""
        return count >= self.least and (self.most is None or count <= self.most)

    def capped(self, count: int) -> int:
        """Return a count, cut to the point beyond which counting on would change nothing."""
        return min(count, self.least if self.most is None else self.most + 1)


def count_words(bounds: Bounds) -> Automaton:
    """Return the automaton of the texts whose number of words, as `str.split` counts them, is within bounds.

    A state is the count of words, whether one is under way, and bytes that may yet turn out to be a space.
    """

    def with_letter(count: int, in_word: bool) -> tuple[int, bool, bytes]:
        return (count if in_word else bounds.capped(count + 1)), True, b""

    def step(state: tuple[int, bool, bytes], byte: bytes) -> tuple[int, bool, bytes]:
        count, in_word, pending = state
        if pending and pending + byte not in _SPACES and pending + byte not in _BEGINNINGS_OF_SPACES:
            count, in_word, pending = with_letter(count, in_word)
        if pending + byte in _BEGINNINGS_OF_SPACES:
            return count, in_word, pending + byte
        if pending + byte in _SPACES:
            return count, False, b""
        return with_letter(count, in_word)

    def accepts(state: tuple[int, bool, bytes]) -> bool:
        count, in_word, pending = state
        if pending:  # half a space is not one
            count, _, _ = with_letter(count, in_word)
        return bounds.allow(count)

    bytes_of_spaces = b"".join(_SPACES)
    symbols = [bytes([byte]) if byte in bytes_of_spaces else b"x" for byte, _ in MARKS]
    return Automaton.explore((0, False, b""), step, accepts, symbols)


def _spellings(character: str, ignore_case: bool, is_loose: bool) -> set[bytes]:
    """Return the bytes that may stand for a character of a word."""
    if is_loose and character == " ":
        return _SPACES
    forms = {character, character.lower(), character.upper()} if ignore_case else {character}
    if is_loose:
        forms |= {unicodedata.normalize("NFD", form) for form in forms}
        if character in _APOSTROPHES:
            forms.update(_APOSTROPHES)
    return {form.encode() for form in forms}
