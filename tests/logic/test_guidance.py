"""Guidance probabilities against the enumeration of all texts and hidden paths."""

import itertools

import numpy as np
import pytest

from sumprod.errors import ImpossibleEvidenceError, InputError
from sumprod.logic import Automaton, Guidance, Keywords, TokenModel, Vocabulary
from sumprod.structures import HMM

LENGTH = 4


def joint(hmm, length=LENGTH):
    """Return the probability of every text, with an axis for each token."""
    table = hmm.emissions * hmm.start
    for _ in range(length - 1):
        table = (table @ hmm.transitions)[..., None, :] * hmm.emissions
    return table.sum(axis=-1)


def assert_enumerated(guidance, hmm, accepts, number=0, tolerance=1e-12):
    texts = joint(hmm)
    accepted = texts * np.reshape([bool(accepts(text)) for text in np.ndindex(texts.shape)], texts.shape)
    for step in range(LENGTH):
        later = tuple(range(step + 1, LENGTH))
        for prefix in np.ndindex(texts.shape[:step]):
            alone, both = texts.sum(later)[prefix], accepted.sum(later)[prefix]
            expected = np.divide(both, alone, out=np.zeros_like(both), where=alone > 0)
            np.testing.assert_allclose(guidance.probabilities(prefix, number), expected, rtol=tolerance)


def test_a_probability_is_never_above_one():
    has_ab = Automaton([[1, 0], [1, 2], [2, 2]], [False, False, True])
    guidance = Guidance(HMM([1.0], [[1.0]], [[0.5], [0.5]]), [has_ab], 3)
    assert guidance.probabilities([]) == pytest.approx([0.75, 0.25])
    assert guidance.probabilities([]).mean() == pytest.approx(0.5)
    assert guidance.probabilities([0, 1]).tolist() == [1, 1]


@pytest.mark.parametrize(("states", "tolerance"), [(1, 1e-12), (3, 1e-12), (70, 1e-5)])
def test_several_automata_at_once(states, tolerance):
    rng, hmm = np.random.default_rng(states), HMM.random(states, 3, seed=states)
    automata = [Automaton(rng.integers(4, size=(4, 3)), [False, True, False, True]) for _ in range(3)]
    guidance = Guidance(hmm, automata, LENGTH)
    assert guidance.model.dtype == (np.float32 if states == 70 else np.float64)
    for number, automaton in enumerate(automata):
        assert_enumerated(guidance, hmm, automaton.accepts, number, tolerance)


def test_exact_zeros():
    hmm = HMM([1, 0, 0], [[0.5, 0.5, 0], [0, 0.3, 0.7], [0, 0, 1]], [[0.9, 0, 0], [0.1, 0.6, 0], [0, 0.4, 1]])
    twice = Automaton.explore(0, lambda count, token: min(count + (token == 1), 3), lambda count: count == 2, range(3))
    guidance = Guidance(hmm, [twice], LENGTH)
    assert_enumerated(guidance, hmm, lambda text: text.count(1) == 2)
    with pytest.raises(ImpossibleEvidenceError):
        guidance.begin(context=[2])


def test_keywords_with_classes_and_an_end_token():
    vocabulary, small = Vocabulary([b" a", b"b", b" ab", b" c", b""], ends=[4]), HMM.random(3, 3)
    classes, shares = np.array([2, 0, 2, 1, 0]), np.array([0.3, 0.6, 0.7, 1, 0.4])
    whole = HMM(small.start, small.transitions, small.emissions[classes] * shares[:, None])
    automaton = vocabulary.finished(Keywords("ab", "c").automaton(vocabulary))

    def accepts(text):
        return {b"ab", b"c"} <= set(vocabulary.spell(list(itertools.takewhile(lambda token: token != 4, text))).split())

    assert_enumerated(Guidance(TokenModel(small, classes, shares), [automaton], LENGTH), whole, accepts)


def test_a_long_and_unlikely_text_does_not_underflow():
    hmm = HMM(np.full(80, 1 / 80), np.full((80, 80), 1 / 80), np.repeat([[0.001], [0.999]], 80, axis=1))
    guidance = Guidance(hmm, [Automaton([[0, 1], [1, 1]], [True, False])], 2000)
    positions = [guidance.begin()]
    _, joint_logs = guidance.scores(positions, guidance.onward(positions))
    assert joint_logs[0, guidance.cells] == pytest.approx([2000 * np.log(0.001), -np.inf])


def test_bad_input():
    hmm, three_ones = HMM.random(2, 2), Automaton([[0, 1], [1, 2], [2, 3], [3, 3]], [False, False, False, True])
    with pytest.raises(InputError, match="no text of 2 tokens"):
        Guidance(hmm, [three_ones], 2)
    with pytest.raises(InputError, match="reads 2 tokens, the HMM 3"):
        Guidance(HMM.random(2, 3), [three_ones], 3)
    with pytest.raises(InputError, match="sum to 1"):
        TokenModel(hmm, [0, 1, 1], [1, 0.5, 0.4])
