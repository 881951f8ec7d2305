"""Automata and constraints on text, against regular expressions on the decoded text."""

import itertools
import re

import numpy as np
import pytest

from sumprod.errors import InputError, LimitError
from sumprod.logic import Automaton, Banned, Keywords, Length, Vocabulary


def random_automaton(rng, states=5, symbols=3):
    return Automaton(rng.integers(states, size=(states, symbols)), rng.random(states) < 0.4)


def has(word, text, flags=0):
    return re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text, flags)


def in_order(words, text):
    return re.search(".*".join(rf"(?<!\w){word}(?!\w)" for word in words), text, re.DOTALL)


def accepts(constraint, pieces, prompt=""):
    return constraint.automaton(Vocabulary(pieces), prompt.encode()).accepts(range(len(pieces)))


def splits(spelling):
    """Yield every way of cutting some bytes into tokens."""
    for cuts in itertools.product([False, True], repeat=len(spelling) - 1):
        edges = [0, *np.flatnonzero(cuts) + 1, len(spelling)]
        yield [spelling[first:stop] for first, stop in itertools.pairwise(edges)]


def verdicts(constraint, text):
    """Return what the automaton says of the text under all its tokenisations."""
    ways = list(splits(text.encode()))
    pieces = sorted({piece for way in ways for piece in way})
    automaton = constraint.automaton(Vocabulary(pieces))
    return {automaton.accepts(list(map(pieces.index, way))) for way in ways}


@pytest.mark.parametrize("seed", range(5))
def test_operations_agree_with_their_parts(seed):
    rng = np.random.default_rng(seed)
    left, right = random_automaton(rng), random_automaton(rng)
    both, either, opposite = left & right, left | right, ~left
    accepted = []
    for symbols in (own for size in range(6) for own in itertools.product(range(3), repeat=size)):
        a, b = left.accepts(symbols), right.accepts(symbols)
        assert (both.accepts(symbols), either.accepts(symbols), opposite.accepts(symbols)) == (a and b, a or b, not a)
        accepted += [len(symbols)] * a
    assert left.distances[0] == min(accepted, default=np.inf)
    assert (left | ~left).states == 1
    assert left & right == right & left


def test_minimising_merges_states_and_columns():
    parity = Automaton.explore(0, lambda total, digit: (total + digit) % 10, lambda total: total % 2 == 0, range(10))
    assert parity.transitions.tolist() == [[0, 1], [1, 0]]
    assert parity.columns.tolist() == [0, 1] * 5


PIECES = "| |a|b|A| a| b| ab|b |ba| b a| ba a|.|a.b|_|é|\n".encode().split(b"|")
CASES = [
    (Keywords("ab"), lambda text: has("ab", text)),
    (Keywords("a", "ab"), lambda text: has("a", text) and has("ab", text)),
    (Keywords(["aba", "b"], "a"), lambda text: (has("aba", text) or has("b", text)) and has("a", text)),
    (Keywords("a a b"), lambda text: has("a a b", text)),
    (Keywords("a b", "b a"), lambda text: has("a b", text) and has("b a", text)),
    (Keywords("ab", ignore_case=True), lambda text: has("ab", text, re.IGNORECASE)),
    (Keywords("b", "a", "a", ordered=True), lambda text: in_order(["b", "a", "a"], text)),
    (Keywords(["a b", "a"], "b", ordered=True), lambda text: in_order(["(a b|a)", "b"], text)),
    (Keywords("bé"), lambda text: has("bé", text)),
    (Keywords(".", "a", ordered=True), lambda text: re.search(r"\..*(?<!\w)a(?!\w)", text, re.DOTALL)),
    (Banned("ab", "b a"), lambda text: not re.search(r"\b(ab|b\s+a)\b", text, re.IGNORECASE)),
    (Banned("a", ignore_case=False), lambda text: not has("a", text)),
    (Length(words=(2, 3)), lambda text: 2 <= len(text.split()) <= 3),
    (
        Keywords("ab") & Banned("a") & Length(words=(None, 3)),
        lambda text: has("ab", text) and not has("a", text, re.IGNORECASE) and len(text.split()) <= 3,
    ),
]


@pytest.mark.parametrize(("constraint", "check"), CASES, ids=lambda case: repr(case)[:40].partition("<")[0])
def test_constraints_equal_regular_expressions(constraint, check):
    rng, vocabulary = np.random.default_rng(0), Vocabulary(PIECES)
    automaton, seen = constraint.automaton(vocabulary), set()
    for tokens in (rng.integers(len(PIECES), size=rng.integers(12)) for _ in range(2000)):
        seen.add(expected := bool(check(vocabulary.spell(tokens).decode())))
        assert automaton.accepts(tokens) == expected, vocabulary.spell(tokens)
    assert seen == {False, True}


@pytest.mark.parametrize(
    ("constraint", "text", "expected"),
    [
        (Keywords("dog"), "a dog.", True),
        (Keywords("dog"), "dogma dog", True),
        (Keywords("dog"), "a dogma", False),
        (Keywords("dog"), "hotdog", False),
        (Keywords("dog"), "dogé", False),
        (Keywords("dog"), "Dog", False),
        (Keywords("café"), "un café.", True),
        (Keywords(" cafe\u0301 "), "café", True),
        (Keywords("猫"), "的猫很", True),
        (Keywords("C++"), "in C++.", True),
        (Banned("été"), "L'ÉTÉ", False),
        (Banned("dog"), "“dog”", False),
        (Banned("dog"), "dogs", True),
        (Banned(","), "a,b", False),
        (Keywords(["é", "×"]), "aé", False),
        (Keywords("a b"), "a\nb", False),
        (Banned("a b"), "a\nb", False),
        (Banned("a b"), "a \xa0 b", False),
        (Banned("a b"), "a, b", True),
        (Banned("it's"), "It’s", False),
        (Banned("été"), "e\u0301té", False),
        (Banned("ΩΣ"), "ως", False),
        (Banned("maß"), "Mass", False),
        (Banned("a"), "的a的", False),
        (Length(words=2), "a\u2009b’", True),
        (Length(words=1), "\xa0’\u3000", True),
    ],
)
def test_every_tokenisation_gets_the_same_verdict(constraint, text, expected):
    assert verdicts(constraint, text) == {expected}


def test_stray_bytes_never_let_a_wrong_text_through():
    pieces = [b"a", b" ", b"\xc3", b"\xa9", b"\xe2\x80", b"\x89", b"\xe2", b"\x80", b"\xc2", b"\xa0a"]
    vocabulary = Vocabulary(pieces)
    keyword, ban, count = (own.automaton(vocabulary) for own in (Keywords("a"), Banned("a"), Length(words=2)))
    whole = Vocabulary(pieces, whole_characters=True).finished(Length().automaton(vocabulary))
    for tokens in itertools.product(range(len(pieces)), repeat=4):
        text = vocabulary.spell(tokens).decode(errors="replace")
        assert has("a", text) or not keyword.accepts(tokens)
        assert not (has("a", text) and ban.accepts(tokens))
        assert count.accepts(tokens) == (len(text.split()) == 2)
        assert whole.accepts(tokens) == ("\ufffd" not in text)


def test_a_word_that_touches_the_prompt():
    assert accepts(Keywords("dog"), [b"dog"], "A hot ")
    assert not accepts(Keywords("dog"), [b"dog"], "A hot")
    assert not accepts(Keywords("dog"), [b" ran"], "A dog")
    assert not accepts(Banned("ice cream"), [b" cream"], "Some ice")
    assert not accepts(Banned("dog", "dogs"), [b"s"], "A dog")
    assert accepts(Banned("dog"), [b" ran"], "A dog")


def test_an_end_token_settles_the_text():
    vocabulary = Vocabulary([b"a", b" ", b"", b" a.", None], ends=[2, 3])
    automaton = (Keywords("a") & Length(tokens=(None, 2))).automaton(vocabulary)
    may_end, must_end = vocabulary.finished(automaton), vocabulary.finished(automaton, must_end=True)
    for tokens, expected in {
        (0, 1, 2, 4, 0): (1, 1),
        (3,): (1, 1),
        (0, 1): (1, 0),
        (2, 0): (0, 0),
        (0, 4): (0, 0),
    }.items():
        assert (may_end.accepts(tokens), must_end.accepts(tokens)) == expected
    assert not may_end.accepts([0, 1, 1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Keywords("dog", " "), "not blank"),
        (lambda: Keywords("dog", []), "empty list of alternatives"),
        (lambda: Keywords([["dog"]]), "must be text"),
        (lambda: Banned(3), "must be text"),
        (lambda: Length(words=(5, 2)), "at least 5 and at most 2 words"),
        (lambda: Length(tokens=2.5), "whole number"),
        (lambda: Automaton([[0, 2], [0, 1]], [True, False]), "from 0 to 1"),
        (lambda: Automaton([[0], [0, 1]], [True, False]), "matrix"),
        (lambda: Automaton([[0], [1]], [0, 1]), "True or False"),
        (lambda: Automaton([[0]], [True]).accepts([1]), "from 0 to 0"),
        (lambda: Automaton([[0]], [True]) & Automaton([[0, 0]], [True]), "cannot be combined"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_too_many_keywords_are_refused():
    words = [chr(letter) for letter in range(ord("a"), ord("z") + 1)]
    vocabulary = Vocabulary([f" {word} ".encode() for word in words])
    with pytest.raises(LimitError, match="100,000 states"):
        Keywords(*words).automaton(vocabulary)
    assert Keywords(*words, ordered=True).automaton(vocabulary).states == 27
