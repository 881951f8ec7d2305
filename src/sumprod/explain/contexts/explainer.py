"""Walking down a circuit with the rows of a table, and making a statement at each product."""

import math
from collections import defaultdict
from collections.abc import Sequence, Sized
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Integers
from sumprod.circuit import Circuit
from sumprod.data.rows import Rows
from sumprod.errors import InputError, LimitError
from sumprod.explain.contexts.routes import winning_branches
from sumprod.explain.contexts.rule_learning import RuleLearner, Task
from sumprod.explain.contexts.rules import Rule
from sumprod.explain.contexts.statements import Statement
from sumprod.formats.units import normalized_units
from sumprod.graph.graph import INPUT, PRODUCT, SUM, positions_in
from sumprod.learn.binned import Binned
from sumprod.learn.spn.splitters import Slice, g_test
from sumprod.learn.training import Sample

MAX_STATEMENTS = 20_000
PUBLISHED_BOUND = 0.7  # on precision and recall, by Karanam and others

# These were chosen by hand.
_MOST_ROWS = 100_000
_FEWEST_ROWS = 1000  # to which a table is sampled down, however large the circuit
_MOST_WORK = 5e8  # edges times rows
_SIGNIFICANCE = 0.01  # for a whole statement, shared among its pairs of columns


class Bounds(NamedTuple):
    """The least figures of a statement that is kept."""

    precision: float
    recall: float
    support: float


class _Stop(NamedTuple):
    """A product that the walk has reached, or the top of the circuit, which has no statement."""

    statement: Statement | None
    factors: list[int]  # the units that it multiplies
    rows: Integers  # those that max-product sends here
    in_context: Integers  # those that meet all the rules down to here


def separated_pairs(blocks: Sequence[Sized]) -> int:
    """Count the pairs of columns that lie in different blocks."""
    return math.comb(sum(map(len, blocks)), 2) - sum(math.comb(len(block), 2) for block in blocks)


class Explainer:
    """A normalised circuit as single `units`, and the way that each of the possible `rows` takes through it."""

    def __init__(self, model: Circuit, table: Rows) -> None:
        self.units = normalized_units(model)
        self._schema = model.schema
        cells = table.cells()
        most_rows = int(np.clip(_MOST_WORK / (model.graph.size + 1), _FEWEST_ROWS, _MOST_ROWS))
        if table.count > most_rows:
            cells = cells[:, np.sort(np.random.default_rng(0).choice(table.count, most_rows, replace=False))]
        self._cells = np.ascontiguousarray(cells)
        self._winners, is_possible = winning_branches(self.units, self._schema, self._cells)
        self.rows = np.flatnonzero(is_possible)
        if not len(self.rows):
            raise InputError("The table has no rows that the model finds possible, so there is nothing to explain.")
        self._learner = RuleLearner(self._schema, self._cells)

        tested = np.where(is_possible, self._cells, np.nan)
        tested[np.isnan(tested).all(axis=1)] = 0.0  # an absent column depends on nothing
        self._binned = Binned.of(self._schema, Sample(tested, np.ones(cells.shape[1])))

        self._scopes: list[int] = []
        for unit in self.units:
            if unit.kind == INPUT:
                self._scopes.append(1 << unit.variable)
            elif unit.kind == SUM:  # which is smooth
                self._scopes.append(self._scopes[unit.children[0]])
            else:  # a decomposable product
                self._scopes.append(sum(self._scopes[child] for child in unit.children))

    def statements(self, root: int, bounds: Bounds) -> list[Statement]:
        """Return a statement for each product below a unit that meets the bounds, each before those below it."""
        found: list[Statement] = []
        pending = [_Stop(None, [root], self.rows, self.rows)]
        while pending:
            stop = pending.pop()
            if stop.statement is not None:
                found.append(stop.statement)
            if len(found) > MAX_STATEMENTS:
                raise LimitError(f"The tree has more than {MAX_STATEMENTS:,} statements, the limit. Raise min_support.")
            pending += reversed(self._next_stops(stop, bounds))
        return found

    def _next_stops(self, parent: _Stop, bounds: Bounds) -> list[_Stop]:
        stops = []
        for factor in parent.factors:
            for product, rows in self._first_products(factor, parent.rows).items():
                if len(rows) < bounds.support:
                    continue
                statement, in_context = self._best_statement(parent, product, rows)
                if statement.meets(*bounds):
                    stops.append(_Stop(statement, self._factors(product), rows, in_context))
        return stops

    def _best_statement(self, parent: _Stop, product: int, rows: Integers) -> tuple[Statement, Integers]:
        """Return the statement about a product that some of its parent's rows reach, and the rows in its context."""
        blocks = sorted(positions_in(self._scopes[factor]) for factor in self._factors(product))
        task = Task(parent.rows, np.isin(parent.rows, rows), positions_in(self._scopes[product]))
        statement, in_context = self._judged(self._learner.learn(task), parent, blocks, rows)
        if statement.refuted:  # often by the few rows that the rule lets in wrongly
            for rule in self._learner.narrower(task):
                if rule.holds(self._cells)[rows].mean() < PUBLISHED_BOUND:
                    break
                narrower, in_narrower_context = self._judged(rule, parent, blocks, rows)
                if not narrower.refuted:
                    return narrower, in_narrower_context
        return statement, in_context

    def _judged(self, rule: Rule, parent: _Stop, blocks: list[list[int]], rows: Integers) -> tuple[Statement, Integers]:
        """Return the statement that has a rule for `rows` among the parent's, and the rows in its whole context."""
        names = self._schema.names
        meets = rule.holds(self._cells)
        hits = int(meets[rows].sum())
        in_context = parent.in_context[meets[parent.in_context]]

        variables = np.concatenate(blocks)
        cells = self._cells[np.ix_(variables, in_context)]
        is_fixed = np.fmin.reduce(cells, axis=1, initial=np.inf) >= np.fmax.reduce(cells, axis=1, initial=-np.inf)
        statement = Statement(
            parent=parent.statement,
            rule=rule,
            blocks=tuple(tuple(names[position] for position in block) for block in blocks),
            precision=hits / max(int(meets[parent.rows].sum()), 1),
            recall=hits / len(rows),
            support=int(np.isin(rows, in_context).sum()),
            refuted=not len(in_context) or self._is_refuted(blocks, in_context),
            fixed=frozenset(names[position] for position in variables[is_fixed]),
        )
        return statement, in_context

    def _first_products(self, top: int, rows: Integers) -> dict[int, Integers]:
        """Return the first products that some rows reach below a unit, with the rows of each."""
        reached = defaultdict(list)
        pending = [(top, rows)]
        while pending:
            number, arrived = pending.pop()
            unit = self.units[number]
            if unit.kind == PRODUCT:
                reached[number].append(arrived)
            elif unit.kind == SUM:
                branches = self._winners[number][arrived]
                pending += [
                    (unit.children[branch], arrived[branches == branch]) for branch in np.unique(branches)[::-1]
                ]
        return {product: np.concatenate(parts) for product, parts in reached.items()}

    def _factors(self, product: int) -> list[int]:
        """Return the sums and leaves that a product multiplies, also through further products."""
        factors = []
        pending = [product]
        while pending:
            number = pending.pop()
            if self.units[number].kind == PRODUCT:
                pending += reversed(self.units[number].children)
            else:
                factors.append(number)
        return factors

    def _is_refuted(self, blocks: list[list[int]], rows: Integers) -> bool:
        """Return whether G-tests on some rows link two columns of different blocks."""
        test = g_test(_SIGNIFICANCE / separated_pairs(blocks))
        groups = np.asarray(test(Slice(self._binned, rows, np.concatenate(blocks), 0))).tolist()  # of linked columns
        block_numbers = [number for number, block in enumerate(blocks) for _ in block]
        return len(set(zip(groups, block_numbers, strict=True))) > len(set(groups))
