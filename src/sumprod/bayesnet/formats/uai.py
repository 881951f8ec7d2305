"""The formats of the UAI inference competitions, which number variables and states from 0 and hold no names."""

import functools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from sumprod.arrays import Floats
from sumprod.bayesnet.core.dag import FamilyError
from sumprod.bayesnet.core.networks import PlainBayesianNetwork, PlainMarkovNetwork
from sumprod.bayesnet.formats.draft import Draft, rows_as_text, shape_of, word_start
from sumprod.data.variables import Discrete
from sumprod.decoding import plain_text
from sumprod.errors import LimitError
from sumprod.limits import MAX_STATES

COMMENT = "# {}"


class _Factor(NamedTuple):
    scope: list[Discrete]
    values: Floats
    scope_place: int
    values_place: int


class _Words:
    """A position among the words of a file."""

    def __init__(self, data: bytes, source: str) -> None:
        text = plain_text(data)
        self.labelled_lines = text.count("   # ")  # pyAgrum ends each scope with such a comment; the format has none
        text = re.sub("#.*", "", text)
        self.words, self.place = text.split(), 0
        self.draft = Draft(source, lambda word: text.count("\n", 0, word_start(text, word)) + 1)

    def take(self, count: int) -> list[str]:
        self.place += count
        return self.words[self.place - count : self.place]

    def whole(self, what: str) -> int:
        word = "".join(self.take(1))
        if not (word.isdecimal() and len(word) < 19):
            found = f"found {word[:40]!r}" if word else "the file ends"
            self.draft.fail(f"Expected {what}, but {found}.", self.place - 1)
        return int(word)

    def finish(self, advice: str = "") -> None:
        if self.place < len(self.words):
            found = self.words[self.place][:40]
            self.draft.fail(f"Expected the end of the file, but found {found!r}. {advice}".strip(), self.place)


def is_markov(data: bytes, source: str) -> bool:
    """Return whether a file says that it holds a Markov network."""
    return _kind(_Words(data, source)) == "MARKOV"


def _kind(words: _Words) -> str:
    kind = "".join(words.take(1))
    if kind.upper() not in ("BAYES", "MARKOV"):
        words.draft.fail(f"Expected BAYES or MARKOV, but found {kind[:40]!r}.", 0)
    return kind.upper()


def _factors(words: _Words) -> list[_Factor]:
    draft, states = words.draft, 0
    for number in range(words.whole("the number of variables")):
        states += (size := words.whole(f"the number of states of variable {number}"))
        if states > MAX_STATES:
            draft.fail(
                f"The variables have {states:,} states; the limit is {MAX_STATES:,}.", words.place - 1, LimitError
            )
        draft.declare(str(number), size, words.place - 1)
    if not draft.variables:
        draft.fail("The file declares no variable.", 1)
    scopes, factors = [], []
    for _ in range(words.whole("the number of tables")):
        place = words.place
        names = [str(words.whole("a variable's number")) for _ in range(words.whole("the size of a scope"))]
        if len(set(names)) < len(names):
            draft.fail("A scope lists a variable twice.", place)
        scopes.append((draft.scope(names, place), place))
    if words.labelled_lines == len(scopes) and (wide := [place for scope, place in scopes if len(scope) > 2]):
        draft.fail(
            "The comments after the scopes are pyAgrum's, which writes a table's parents in reverse. Save the network "
            "as BIF instead, or remove the comments if the tables do follow their scopes.",
            wide[0],
        )
    for number, (scope, place) in enumerate(scopes):
        size, expected = words.whole(f"the size of table {number}"), math.prod(shape_of(scope))
        start = words.place
        if size != expected:
            draft.fail(f"Table {number} is said to have {size:,} entries, but its scope has {expected:,}.", start - 1)
        values = draft.numbers([" ".join(words.take(size))], size, f"Table {number}", [start])
        factors.append(_Factor(scope, values.reshape(shape_of(scope)), place, start))
    words.finish()
    return factors


def _row_place(factor: _Factor, row: int) -> int:
    return factor.values_place + row * math.prod(factor.values.shape[-1:])


def parse(data: bytes, source: str) -> Draft:
    """Return the Bayesian network in a file."""
    words = _Words(data, source)
    if _kind(words) == "MARKOV":
        words.draft.fail("This is a MARKOV network, which has no arrows; read_markov reads it.", 0)
    for factor in _factors(words):
        if not factor.scope:
            words.draft.fail("A table of a BAYES network needs a variable.", factor.scope_place)
        words.draft.define(factor.scope, factor.values, factor.scope_place, functools.partial(_row_place, factor))
    words.draft.advice = "To take the tables as plain factors, use read_markov, or change BAYES to MARKOV."
    return words.draft


def parse_markov(data: bytes, source: str) -> PlainMarkovNetwork:
    """Return the product of the tables in a file of either kind."""
    words = _Words(data, source)
    _kind(words)
    factors = _factors(words)
    try:
        named = [([variable.name for variable in factor.scope], factor.values) for factor in factors]
        return PlainMarkovNetwork(words.draft.variables.values(), named)
    except FamilyError as error:
        words.draft.fail(str(error), _row_place(factors[int(error.name)], error.row or 0))


def parse_evidence(data: bytes, source: str) -> dict[str, int]:
    """Return the observed states. A count and pairs make an odd number of words; an even one starts with a 1."""
    words = _Words(data, source)
    evidence: dict[str, int] = {}
    if len(words.words) % 2 == 0 and words.words[:1] == ["1"]:
        words.take(1)
    for _ in range(words.whole("the number of observed variables")):
        name, state = str(words.whole("a variable's number")), words.whole("a state")
        if evidence.setdefault(name, state) != state:
            words.draft.fail(f"Variable {name} is observed in two states.", words.place - 1)
    words.finish("Files with several samples are not supported.")
    return evidence


def lines(network: PlainBayesianNetwork | PlainMarkovNetwork) -> Iterator[str]:
    """Yield the lines of a network's file."""
    factors = network.factors
    yield "BAYES" if isinstance(network, PlainBayesianNetwork) else "MARKOV"
    yield f"{len(network.variables)}\n{' '.join(map(str, shape_of(network.variables)))}\n{len(factors)}"
    for scope, _ in factors:
        yield " ".join(map(str, [len(scope), *map(network.schema.find, scope)]))
    for _, values in factors:
        yield f"\n{values.size}"
        yield from rows_as_text(values)
