"""The model files of the UAI inference competitions, which number variables and states from 0 and hold no names.

After BAYES or MARKOV come the number of states of each variable, the scope of each table, and then each table's entries
with the last variable of its scope changing fastest. In a BAYES file that variable is the child.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.bayesnet.core.dag import FamilyError
from sumprod.bayesnet.core.networks import PlainBayesianNetwork, PlainMarkovNetwork
from sumprod.bayesnet.core.tables import shape_of, size_of
from sumprod.bayesnet.formats.draft import rows_as_text
from sumprod.bayesnet.formats.words import Words
from sumprod.data.variables import Discrete
from sumprod.errors import FileFormatError, LimitError
from sumprod.limits import MAX_IMPLIED_STATES, MAX_STATES

COMMENT = "# {}"

_PYAGRUM_COMMENT = "   # "  # it ends each scope with the child's name; the format itself has no comments
_FROM_PYAGRUM = (
    "The comments after the scopes are pyAgrum's, which writes a table's parents in reverse. Save the network "
    "as BIF instead, or remove the comments if the tables do follow their scopes."
)
_FROM_PGMPY = (
    "The tables are distributions only if the first variable of each scope changes fastest, which is how pgmpy 1.1 "
    "writes them and is not the UAI format. Save the network as BIF instead, or use from_pgmpy."
)
_IF_NOT_CPTS = "If evidence was folded into the tables, read_markov takes them as plain factors."

# How far the total of a row is from 1, chosen by hand
_NEGLIGIBLE_MISS = 1e-6
_MISS_OF_ROUNDING = 0.05  # pgmpy can round to two decimals


class _Scope(NamedTuple):
    variables: list[Discrete]
    place: int


class _Table(NamedTuple):
    scope: _Scope
    values: Floats
    place: int

    def row_place(self, row: int) -> int:
        return self.place + row * math.prod(self.values.shape[-1:])


def is_markov(text: str, source: str) -> bool:
    """Return whether a file says that it holds a Markov network."""
    return _kind(Words(text, source)) == "MARKOV"


def parse(text: str, source: str) -> PlainBayesianNetwork:
    """Return the Bayesian network in a file."""
    words = Words(text, source)
    draft = words.draft
    if _kind(words) == "MARKOV":
        draft.fail("This is a MARKOV network, which has no arrows; read_markov reads it.", 0)
    tables = _tables(words, text)
    for table in tables:
        if not table.scope.variables:
            draft.fail("A table of a BAYES network needs a variable.", table.scope.place)
        draft.define(table.scope.variables, table.values, table.scope.place, table.row_place)
    try:
        return draft.network(advice=_IF_NOT_CPTS)
    except FileFormatError:
        _refuse_pgmpy_layout(words, tables)  # which would be the real cause
        raise


def parse_markov(text: str, source: str) -> PlainMarkovNetwork:
    """Return the product of the tables in a file of either kind."""
    words = Words(text, source)
    kind = _kind(words)
    tables = _tables(words, text)
    if kind == "BAYES":
        _refuse_pgmpy_layout(words, tables)
    factors = [([variable.name for variable in table.scope.variables], table.values) for table in tables]
    try:
        return PlainMarkovNetwork(words.draft.variables.values(), factors)
    except FamilyError as error:
        words.draft.fail(str(error), tables[int(error.name)].row_place(error.row or 0))


def _kind(words: Words) -> str:
    kind = "".join(words.take(1))
    if kind.upper() not in ("BAYES", "MARKOV"):
        words.draft.fail(f"Expected BAYES or MARKOV, but found {kind[:40]!r}.", 0)
    return kind.upper()


def _tables(words: Words, text_with_comments: str) -> list[_Table]:
    """Return all that follows the kind of the network."""
    _declare_variables(words)
    scopes = [_scope(words) for _ in range(words.whole_number("the number of tables"))]
    if text_with_comments.count(_PYAGRUM_COMMENT) == len(scopes):
        for scope in scopes:
            if len(scope.variables) > 2:
                words.draft.fail(_FROM_PYAGRUM, scope.place)
    tables = [_table(words, number, scope) for number, scope in enumerate(scopes)]
    words.expect_end()
    return tables


def _declare_variables(words: Words) -> None:
    """Read the number of variables, and then the number of states of each."""
    draft = words.draft
    # A variable in a table has at least one entry for each state, so only states beyond the words can be implied.
    limit = min(len(words.words) + MAX_IMPLIED_STATES, MAX_STATES)
    total = 0
    for number in range(words.whole_number("the number of variables")):
        place = words.place
        states = words.whole_number(f"the number of states of variable {number}")
        total += states
        if total > limit:
            problem = f"The variables have {total:,} states; the limit for a file of this length is {limit:,}."
            draft.fail(problem, place, LimitError)
        draft.declare(str(number), states, place)
    if not draft.variables:
        draft.fail("The file declares no variable.", 1)


def _scope(words: Words) -> _Scope:
    place = words.place
    size = words.whole_number("the size of a scope")
    names = [str(words.whole_number("a variable's number")) for _ in range(size)]
    if len(set(names)) < len(names):
        words.draft.fail("A scope lists a variable twice.", place)
    return _Scope(words.draft.scope(names, place), place)


def _table(words: Words, number: int, scope: _Scope) -> _Table:
    size = words.whole_number(f"the size of table {number}")
    place = words.place
    if size != size_of(scope.variables):
        problem = f"Table {number} is said to have {size:,} entries, but its scope has {size_of(scope.variables):,}."
        words.draft.fail(problem, place - 1)
    values = words.draft.numbers([" ".join(words.take(size))], size, f"Table {number}", [place])
    return _Table(scope, values.reshape(shape_of(scope.variables)), place)


def _refuse_pgmpy_layout(words: Words, tables: Sequence[_Table]) -> None:
    """Raise if the tables of a BAYES file are CPTs not as they stand, but with the child changing slowest.

    As factors they would be accepted, and give wrong answers.
    """
    tables = [table for table in tables if table.scope.variables]
    misses = [_miss(table.values) for table in tables]
    if not max(misses, default=0) > _NEGLIGIBLE_MISS:
        return
    misses_in_reverse = [_miss(table.values.reshape(table.values.shape[-1], -1).T) for table in tables]
    if np.max(misses_in_reverse) < min(max(misses) / 2, _MISS_OF_ROUNDING):
        words.draft.fail(_FROM_PGMPY, tables[int(np.argmax(misses))].place)


@np.errstate(all="ignore")  # entries that are not finite are refused later
def _miss(table: Floats) -> float:
    """Return how far the worst row of a table is from summing to 1."""
    return float(np.abs(table.sum(axis=-1) - 1).max())


def lines(network: PlainBayesianNetwork | PlainMarkovNetwork) -> Iterator[str]:
    """Yield the lines of a network's file."""
    factors = network.factors
    yield "BAYES" if isinstance(network, PlainBayesianNetwork) else "MARKOV"
    yield str(len(network.variables))
    yield " ".join(map(str, shape_of(network.variables)))
    yield str(len(factors))
    for scope, _ in factors:
        yield " ".join(map(str, [len(scope), *map(network.schema.find, scope)]))
    for _, values in factors:
        yield f"\n{values.size}"
        yield from rows_as_text(values)
