"""ExSPN (Karanam and others, 2022): the tree of context-specific independences in a circuit.

Each product says that its children's variables are independent among the rows that reach it. A short rule, learned
from a table, tells those rows from the others that reach its parent; the rules from the root down are its context.
"""

import math
from collections.abc import Iterator, Sequence, Sized
from functools import cache, partial
from itertools import takewhile
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Integers
from sumprod.circuit import Circuit
from sumprod.data.rows import Rows, Table
from sumprod.data.variables import Unknown
from sumprod.errors import InputError, LimitError
from sumprod.explain.models import Model, circuit_of
from sumprod.explain.routes import winning_branches
from sumprod.explain.rules import Rule, RuleLearner
from sumprod.explain.statements import ContextTree, Statement
from sumprod.formats.units import normalized_units
from sumprod.graph.editing import trimmed
from sumprod.graph.graph import INPUT, PRODUCT, SUM, positions_in
from sumprod.learn.binned import Binned
from sumprod.learn.spn.splitters import Slice, g_test
from sumprod.learn.training import Sample

MAX_STATEMENTS = 20_000

_MOST_ROWS, _LEAST_ROWS, _MOST_WORK = 100_000, 1000, 5e8  # work is edges times rows
_USUAL = 0.7  # the published bound on precision and recall
_PER_CONDITION = 0.7  # what is left of a statement's worth, in choosing a component
_SUPPORT_SHARE, _LEAST_SUPPORT = 0.05, 10
_SIGNIFICANCE = 0.01  # for a whole statement, shared among its pairs of columns


class _Limits(NamedTuple):
    precision: float
    recall: float
    support: float


def context_tree(
    model: Model,
    table: Table,
    *,
    min_precision: float = _USUAL,
    min_recall: float = _USUAL,
    min_support: float | None = None,
    component: int | None = None,
    unknown: Unknown = "error",
) -> ContextTree:
    """Return which columns a model holds to be independent, and where, with rules that are learned from a table.

    A branch is cut where its rule falls short of `min_precision` or `min_recall`, or fewer than `min_support` rows
    support it: by default 5% of them, and at least 10. With all three at 0, nothing is cut. A default `fit` averages
    several runs that each describe the whole table; `component` picks one, by default the one that explains most.

    >>> import sumprod as sp
    >>> ill, cough, fever = map(sp.Binary, ["ill", "cough", "fever"])
    >>> well = sp.Indicator(ill, 0) * sp.Bernoulli(cough, 0.2) * sp.Bernoulli(fever, 0.1)
    >>> sick = sp.Indicator(ill, 1) * sp.Bernoulli(cough, 0.7) * sp.Bernoulli(fever, 0.8)
    >>> model = sp.Circuit(0.7 * well + 0.3 * sick)
    >>> context_tree(model, model.sample(500, seed=0)).sentences()[0]
    'Where ill is 0: cough and fever are independent.'
    """
    model = circuit_of(model)
    for name, value, most in (
        ("precision", min_precision, 1),
        ("recall", min_recall, 1),
        ("support", min_support, 1e18),
    ):
        if not ((isinstance(value, Real) and 0 <= float(value) <= most) or (value is None and most > 1)):
            raise InputError(f"min_{name} must be a number from 0 {'up' if most > 1 else 'to 1'}, not {value!r}.")
    if len(model.notes.get("members", ())) > 1:  # of the default mixture, only the first has contexts to read
        first = model.graph.children(model.graph.root)[0]
        model = Circuit.from_graph(*trimmed(model.graph, model.parameters, first), model.notes)
    settings = model.notes.get("settings", {})
    components = settings.get("runs", settings.get("members", 1))
    explainer = _Explainer(model, Rows(table, model.schema, unknown))
    root, count = len(explainer.units) - 1, len(explainer.rows)
    is_average = explainer.units[root].kind == SUM and len(explainer.units[root].children) == components
    roots = list(explainer.units[root].children) if is_average else [root]
    if component is not None and not (isinstance(component, Integral) and 0 <= component < len(roots)):
        raise InputError(f"component must be a whole number from 0 to {len(roots) - 1}, not {component!r}.")
    usual = _Limits(_USUAL, _USUAL, max(_SUPPORT_SHARE * count, _LEAST_SUPPORT))
    statements_below = cache(explainer.statements)
    if component is None:
        component = int(np.argmax([_coverage(statements_below(own, usual)) for own in roots])) if is_average else 0
    support = usual.support if min_support is None else min_support * count / explainer.total
    statements = statements_below(roots[component], _Limits(min_precision, min_recall, support))
    return ContextTree(tuple(statements), count, component, len(roots))


def _coverage(statements: list[Statement]) -> float:
    """Return the pairs of columns that are rightly set apart, times their rows. Loose or long rules count for less."""

    def clarity(own: Statement) -> float:
        return own.precision * own.recall * _PER_CONDITION ** sum(map(len, own.rule.clauses))

    return sum(
        own.support * _pairs(own.free_blocks) * math.prod(map(clarity, own.path))
        for own in statements
        if not own.refuted
    )


def _pairs(blocks: Sequence[Sized]) -> int:
    """Count the pairs of columns that lie in different blocks."""
    return math.comb(sum(map(len, blocks)), 2) - sum(math.comb(len(block), 2) for block in blocks)


class _Explainer:
    """A normalised circuit, and the way that each row takes through it."""

    def __init__(self, model: Circuit, rows: Rows) -> None:
        self.schema, self.units = model.schema, normalized_units(model)
        cells, most = rows.cells(), int(np.clip(_MOST_WORK / (model.graph.size + 1), _LEAST_ROWS, _MOST_ROWS))
        self.total = rows.count
        if rows.count > most:
            cells = cells[:, np.sort(np.random.default_rng(0).choice(rows.count, most, replace=False))]
        self.cells = np.ascontiguousarray(cells)
        self.winners, is_possible = winning_branches(self.units, self.schema, self.cells)
        self.rows = np.flatnonzero(is_possible)
        if not len(self.rows):
            raise InputError("The table has no rows that the model finds possible, so there is nothing to explain.")
        self.learner = RuleLearner(self.schema, self.cells)
        possible = np.where(is_possible, self.cells, np.nan)
        possible[np.isnan(possible).all(axis=1)] = 0.0  # an absent column depends on nothing
        self.binned = Binned.of(self.schema, Sample(possible, np.ones(cells.shape[1])))
        self.scopes: list[int] = []
        for unit in self.units:  # the children of a sum have one scope, and those of a product separate ones
            below = [self.scopes[child] for child in unit.children[: 1 if unit.kind == SUM else None]]
            self.scopes.append(1 << unit.variable if unit.kind == INPUT else sum(below))

    def statements(self, root: int, limits: _Limits) -> list[Statement]:
        """Return a statement for each product below a unit that meets the limits, each before those below it."""
        found: list[Statement] = []
        pending = self._below(None, [root], self.rows, self.rows, limits)[::-1]
        while pending:
            statement, factors, rows, in_context = pending.pop()
            found.append(statement)
            if len(found) > MAX_STATEMENTS:
                raise LimitError(f"The tree has more than {MAX_STATEMENTS:,} statements, the limit. Raise min_support.")
            pending += self._below(statement, factors, rows, in_context, limits)[::-1]
        return found

    def _below(
        self, parent: Statement | None, heads: list[int], rows: Integers, in_context: Integers, limits: _Limits
    ) -> list[tuple[Statement, list[int], Integers, Integers]]:
        """Return the next statements, each with its factors, the rows that reach it and those that meet its rules."""
        found, least = [], max(limits.support, 1)
        for head in heads:
            for product, own in self._products(head, rows, least):
                factors = self._factors(product)
                blocks, cut = sorted(map(self._variables, factors)), (rows, np.isin(rows, own), self._variables(head))
                judged = partial(self._judged, parent, blocks, rows, own, in_context)
                statement, inside = judged(self.learner.learn(*cut))
                if statement.refuted:  # often by the few rows that the rule lets in wrongly
                    tries = map(judged, takewhile(partial(self._recalls_enough, own), self.learner.narrower(*cut)))
                    statement, inside = next((one for one in tries if not one[0].refuted), (statement, inside))
                if statement.meets(*limits):
                    found.append((statement, factors, own, inside))
        return found

    def _recalls_enough(self, rows: Integers, rule: Rule) -> bool:
        return int(rule.holds(self.cells)[rows].sum()) / len(rows) >= _USUAL

    def _judged(
        self,
        parent: Statement | None,
        blocks: list[list[int]],
        rows: Integers,
        own: Integers,
        in_context: Integers,
        rule: Rule,
    ) -> tuple[Statement, Integers]:
        """Return the statement that has a rule for `own` among `rows`, and the rows that meet its whole context."""
        meets = rule.holds(self.cells)
        hits, inside = int(meets[own].sum()), in_context[meets[in_context]]
        figures = hits / max(int(meets[rows].sum()), 1), hits / len(own), int(np.isin(own, inside).sum())
        names = tuple(tuple(self.schema.names[position] for position in block) for block in blocks)
        variables = np.concatenate(blocks)
        seen = self.cells[np.ix_(variables, inside)]
        is_fixed = np.fmin.reduce(seen, axis=1, initial=np.inf) >= np.fmax.reduce(seen, axis=1, initial=-np.inf)
        fixed = frozenset(self.schema.names[position] for position in variables[is_fixed])
        refuted = not len(inside) or self._is_refuted(blocks, inside)
        return Statement(parent, rule, names, *figures, refuted, fixed), inside

    def _products(self, head: int, rows: Integers, least: float) -> Iterator[tuple[int, Integers]]:
        """Yield the first products below a unit with the rows that reach each, if those are enough."""
        reached, pending = dict[int, list[Integers]](), [(head, rows)]
        while pending:
            number, own = pending.pop()
            if self.units[number].kind == PRODUCT:
                reached.setdefault(number, []).append(own)
            elif self.units[number].kind == SUM:
                places = self.winners[number][own]
                pending += [(self.units[number].children[p], own[places == p]) for p in np.unique(places)[::-1]]
        merged = ((number, np.concatenate(parts)) for number, parts in reached.items())
        return ((number, own) for number, own in merged if len(own) >= least)

    def _factors(self, product: int) -> list[int]:
        factors, pending = [], [product]
        while pending:
            if self.units[number := pending.pop()].kind == PRODUCT:
                pending += reversed(self.units[number].children)
            else:
                factors.append(number)
        return factors

    def _variables(self, unit: int) -> list[int]:
        return positions_in(self.scopes[unit])

    def _is_refuted(self, blocks: list[list[int]], rows: Integers) -> bool:
        """Return whether G-tests on some rows link two columns of different blocks."""
        variables, sizes = np.concatenate(blocks), list(map(len, blocks))
        test = g_test(_SIGNIFICANCE / _pairs(blocks))
        groups = test(Slice(self.binned, rows, variables, 0))
        pairs = set(zip(groups.tolist(), np.repeat(np.arange(len(blocks)), sizes).tolist(), strict=True))
        return len(pairs) > len(set(groups.tolist()))
