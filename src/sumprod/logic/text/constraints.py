"""Constraints on text: keywords, banned words and length. They read bytes, so any tokenisation is judged alike."""

import functools
import operator
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from sumprod.errors import InputError
from sumprod.logic.text.automata import Automaton
from sumprod.logic.text.vocabulary import BREAK, LETTER, MARKS, UNSURE, Vocabulary, kind_of, marks

_SPACES = {character.encode() for character in map(chr, range(0x3001)) if character.isspace()}
_PARTS_OF_SPACES = {space[:size] for space in _SPACES for size in range(1, len(space))}
_APOSTROPHES = "'’"

Limits = int | tuple[int | None, int | None] | None


class TextConstraint(ABC):
    """A condition on generated text. `a & b` asks for both."""

    @abstractmethod
    def automaton(self, vocabulary: Vocabulary, prompt: bytes = b"") -> Automaton:
        """Return an automaton over the tokens that follow a prompt. Every text that it accepts meets the condition."""

    def __and__(self, other: "TextConstraint") -> "TextConstraint":
        return AllOf([self, other]) if isinstance(other, TextConstraint) else NotImplemented


class AllOf(TextConstraint):
    """Every one of some constraints; with none, any text."""

    def __init__(self, parts: Iterable[TextConstraint] = ()) -> None:
        self.parts: list[TextConstraint] = [
            own for part in parts for own in (part.parts if isinstance(part, AllOf) else [part])
        ]

    def __repr__(self) -> str:
        return " & ".join(map(repr, self.parts)) or "AllOf()"

    def automaton(self, vocabulary: Vocabulary, prompt: bytes = b"") -> Automaton:
        return _all(vocabulary, (part.automaton(vocabulary, prompt) for part in self.parts))


class Keywords(TextConstraint):
    """Each keyword appears as a whole word or phrase. A list or tuple in its place is a choice of alternatives.

    With `ordered`, they appear in the given order without overlap.

    >>> vocabulary = Vocabulary([b" a", b" dog", b" d", b"og", b"ma", b" ran"])
    >>> automaton = Keywords("dog", ["ran", "runs"]).automaton(vocabulary)
    >>> automaton.accepts([0, 2, 3, 5]), automaton.accepts([0, 1, 4, 5])  # "a dog ran" and "a dogma ran"
    (True, False)
    """

    def __init__(self, *keywords: str | Iterable[str], ordered: bool = False, ignore_case: bool = False) -> None:
        self.keywords, self.ordered, self.ignore_case = list(map(_words, keywords)), ordered, ignore_case
        if not all(self.keywords):
            raise InputError("A keyword has an empty list of alternatives, so no text could hold it.")

    def __repr__(self) -> str:
        shown = [repr(words[0] if len(words) == 1 else words) for words in self.keywords]
        return f"Keywords({', '.join(shown + ['ordered=True'] * self.ordered)})"

    def automaton(self, vocabulary: Vocabulary, prompt: bytes = b"") -> Automaton:
        tries = [_Trie(words, self.ignore_case) for words in self.keywords]
        start = frozenset([_AFTER_BREAK] if not prompt or MARKS[marks(prompt[-4:])[-1]][1] == BREAK else [])
        searches = [tries] if self.ordered else [[trie] for trie in tries]
        return _all(vocabulary, (vocabulary.reading(_search(own, start, {BREAK})) for own in searches))


class Banned(TextConstraint):
    """None of these words or phrases appears as a whole word, nor is one that the prompt began completed.

    A model that is denied a word reaches for another way to type it, so those are banned too: any white space in the
    place of a space, either apostrophe, and accents as characters of their own.

    >>> automaton = Banned("cat").automaton(Vocabulary([b" C", b"at", b"s"]))
    >>> automaton.accepts([0, 1]), automaton.accepts([0, 1, 2])  # "Cat" and "Cats"
    (False, True)
    """

    def __init__(self, *words: str | Iterable[str], ignore_case: bool = True) -> None:
        self.words, self.ignore_case = [word for given in words for word in _words(given)], ignore_case

    def __repr__(self) -> str:
        return f"Banned({', '.join([*map(repr, self.words[:10]), *['...'] * (len(self.words) > 10)])})"

    def automaton(self, vocabulary: Vocabulary, prompt: bytes = b"") -> Automaton:
        # Keywords take an unsure character for a letter, and bans for a break: both then hold, whichever it is.
        folded = [word.upper().lower() for word in self.words if self.ignore_case]  # as ß to ss, and a last σ to ς
        trie = _Trie([*self.words, *folded], self.ignore_case, is_loose=True)
        breaks, begun = {BREAK, UNSURE}, frozenset([_AFTER_BREAK])
        for byte, kind in (MARKS[mark] for mark in marks(prompt)):
            begun = trie.read(begun, byte, kind in breaks)
        return vocabulary.reading(~_search([trie], begun | {_AFTER_BREAK}, breaks))


class Length(TextConstraint):
    """The text has so many words, as `str.split` counts them, or so many tokens that spell something.

    Each is a number, or the least and the most, of which either may be None.

    >>> Length(words=(2, None)).automaton(Vocabulary([b" a", b"b"])).accepts([0, 1, 0])
    True
    """

    def __init__(self, *, words: Limits = None, tokens: Limits = None) -> None:
        given = {"words": words, "tokens": tokens}
        self.limits = {unit: _limits(limits, unit) for unit, limits in given.items() if limits is not None}

    def __repr__(self) -> str:
        return f"Length({', '.join(f'{unit}={limits}' for unit, limits in self.limits.items())})"

    def automaton(self, vocabulary: Vocabulary, prompt: bytes = b"") -> Automaton:
        parts = []
        if "words" in self.limits:
            parts.append(vocabulary.reading(_count_words(*self.limits["words"])))
        if "tokens" in self.limits:
            parts.append(_count_tokens(vocabulary, *self.limits["tokens"]))
        return _all(vocabulary, parts)


_Node = tuple[str, bytes]  # the characters of a word that have been read, and the first bytes of the next
_ANYWHERE, _AFTER_BREAK = ("", b""), ("", b"break")  # the two roots of a trie


class _Trie:
    """Some words, byte by byte. An edge of a word needs a break beside it if it is a letter of a spaced script."""

    def __init__(self, words: Iterable[str], ignore_case: bool, is_loose: bool = False) -> None:
        self.onward: dict[tuple[_Node, int], set[_Node]] = {}
        self.needs_break: dict[_Node, bool] = {}  # for each node that ends a word
        for word in words:
            node = _AFTER_BREAK if kind_of(word[0]) == LETTER else _ANYWHERE
            for size, character in enumerate(word, 1):
                before, node = node, (word[:size], b"")
                for spelling in _spellings(character, ignore_case, is_loose):
                    self._link(before, spelling, node)
                    if is_loose and character == " ":
                        self._link(node, spelling, node)
            self.needs_break[node] = kind_of(word[-1]) == LETTER

    def read(self, nodes: frozenset[_Node], byte: int | None, is_break: bool) -> frozenset[_Node]:
        """Return the matches under way after one more byte."""
        onward = [self.onward.get((node, byte), ()) for node in (*nodes, _ANYWHERE) if byte is not None]
        return frozenset([_AFTER_BREAK] * is_break).union(*onward)

    def _link(self, start: _Node, spelling: bytes, end: _Node) -> None:
        path = [(start[0], start[1] + spelling[:size]) for size in range(len(spelling))]
        for node, byte, following in zip(path, spelling, [*path[1:], end], strict=True):
            self.onward.setdefault((node, byte), set()).add(following)


def _spellings(character: str, ignore_case: bool, is_loose: bool) -> set[bytes]:
    """Return the bytes that may stand for a character of a word."""
    if is_loose and character == " ":
        return _SPACES
    forms = {character, character.lower(), character.upper()} if ignore_case else {character}
    if is_loose:
        forms.update(
            _APOSTROPHES if character in _APOSTROPHES else [unicodedata.normalize("NFD", own) for own in forms]
        )
    return set(map(str.encode, forms))


def _search(tries: Sequence[_Trie], begun: frozenset[_Node], breaks: set[int]) -> Automaton:
    """Return the automaton of the texts that hold a word of each trie in turn. `breaks` are the kinds that part words.

    A state is the count of words found, the matches under way, and whether a break would now complete one.
    """

    def step(state: tuple[int, frozenset[_Node], bool], symbol: tuple[int | None, bool]) -> tuple[Any, ...]:
        (found, nodes, is_waiting), (byte, is_break) = state, symbol
        if is_waiting and is_break:
            found, nodes = found + 1, frozenset()
        if found == len(tries):
            return found, frozenset(), False
        nodes = tries[found].read(nodes, byte, is_break)
        endings = {tries[found].needs_break.get(node) for node in nodes}
        return (found + 1, nodes & {_AFTER_BREAK}, False) if False in endings else (found, nodes, True in endings)

    used = {byte for trie in tries for _, byte in trie.onward}
    symbols = [(byte if byte in used else None, kind in breaks) for byte, kind in MARKS]
    return Automaton.explore((0, begun, False), step, lambda state: state[0] + state[2] == len(tries), symbols)


def _count_words(least: int, most: int | None) -> Automaton:
    """A state is the count of words, whether one is under way, and bytes that may yet turn out to be a space."""
    enough = least if most is None else most + 1

    def step(state: tuple[int, bool, bytes], byte: bytes) -> tuple[int, bool, bytes]:
        count, in_word, pending = state
        if pending and pending + byte not in _SPACES and pending + byte not in _PARTS_OF_SPACES:
            count, in_word, pending = min(count + (not in_word), enough), True, b""
        if pending + byte in _PARTS_OF_SPACES:
            return count, in_word, pending + byte
        return (count, False, b"") if pending + byte in _SPACES else (min(count + (not in_word), enough), True, b"")

    def accepts(state: tuple[int, bool, bytes]) -> bool:
        count = step(state, b"x")[0] if state[2] else state[0]
        return count >= least and (most is None or count <= most)

    used = b"".join(_SPACES)
    symbols = [bytes([byte]) if byte in used else b"x" for byte, _ in MARKS]
    return Automaton.explore((0, False, b""), step, accepts, symbols)


def _count_tokens(vocabulary: Vocabulary, least: int, most: int | None) -> Automaton:
    enough = least if most is None else most + 1
    return Automaton.explore(
        0,
        lambda count, spells: min(count + spells, enough),
        lambda count: count >= least and (most is None or count <= most),
        map(bool, vocabulary.spellings),
    )


def _all(vocabulary: Vocabulary, automata: Iterable[Automaton]) -> Automaton:
    parts = list(automata)
    return functools.reduce(operator.and_, parts) if parts else Automaton([[0]], [True], [0] * len(vocabulary))


def _words(given: str | Iterable[str]) -> list[str]:
    """Return one word or several, with single spaces and with accents composed, as language models write them."""
    words = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    for word in words:
        if not isinstance(word, str) or not word.strip() or any("\ud800" <= part <= "\udfff" for part in word):
            raise InputError(f"A word or phrase must be text that is not blank, not {word!r}.")
    return [unicodedata.normalize("NFC", " ".join(str(word).split())) for word in words]


def _limits(given: Any, unit: str) -> tuple[int, int | None]:
    try:
        least, most = given if isinstance(given, tuple | list) else (given, given)
        least, most = 0 if least is None else operator.index(least), None if most is None else operator.index(most)
    except (TypeError, ValueError):
        raise InputError(f"`{unit}` is a whole number, or a pair of the least and the most, not {given!r}.") from None
    if least < 0 or (most is not None and most < least):
        raise InputError(f"No text has at least {least} and at most {most} {unit}.")
    return least, most
