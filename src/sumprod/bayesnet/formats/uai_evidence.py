"""The evidence files of the UAI competitions.

A sample is the number of observed variables, and then each variable with its state. A file holds one sample, or the
number of samples and then each of those.
"""

import itertools

from sumprod.bayesnet.formats.words import Words


def parse(text: str, source: str) -> dict[str, int]:
    """Return the observed states of a file's only sample."""
    words = Words(text, source)
    starts = _sample_starts(words.words)
    if len(starts) > 1 and not _is_one_sample_by_chance(words, starts):
        problem = f"The file holds {len(starts)} samples, and only one can be read. Put each in a file of its own."
        words.draft.fail(problem, starts[1])
    if len(starts) == 1:
        words.take(1)
    evidence: dict[str, int] = {}
    for _ in range(words.whole_number("the number of observed variables")):
        name = str(words.whole_number("a variable's number"))
        state = words.whole_number("a state")
        if evidence.setdefault(name, state) != state:
            words.draft.fail(f"Variable {name} is observed in two states.", words.place - 1)
    words.expect_end()
    return evidence


def _sample_starts(words: list[str]) -> list[int]:
    """Return the word at which each sample starts if the first word is their number, and otherwise nothing."""
    starts = []
    place = 1
    while place < len(words) and words[place].isdecimal() and len(words[place]) < 10:
        starts.append(place)
        place += 1 + 2 * int(words[place])
    return starts if place == len(words) and words[0] == str(len(starts)) else []


def _is_one_sample_by_chance(words: Words, starts: list[int]) -> bool:
    """Return whether words that could be several samples are rather one.

    "2  0  1 3 1" is two samples, of which one is empty, and also the one sample {0: 1, 3: 1}. Only the lines tell which
    is meant: each of several samples starts a line.
    """
    could_be_one = len(words.words) == 1 + 2 * len(starts)
    line_starts = set(itertools.accumulate(len(line.split()) for line in words.text.split("\n")))
    return could_be_one and not line_starts.issuperset(starts)
