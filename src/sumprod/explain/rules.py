"""Short rules in the columns' own terms, and learning one that picks out a set of rows."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sumprod.arrays import Flags, Floats, Integers
from sumprod.data.schema import Schema
from sumprod.data.variables import Date, Discrete, Variable

_DEPTH, _LEAST_GAIN = 2, 0.1  # as Karanam and others set them
_NARROW_DEPTH = 4
_MOST_STATES = 30  # of one column that a rule may name: the commonest
_MOST_ROWS = 5000  # of each class, that one rule is learned from


@dataclass(frozen=True)
class Condition:
    """A discrete variable is in one of `states`, by position; a numeric one is above `low` and at most `high`."""

    variable: Variable
    position: int
    states: frozenset[int] = frozenset()
    low: float = -math.inf
    high: float = math.inf

    def holds(self, cells: Floats) -> Flags:
        """Return which rows meet the condition. One with a gap there does not."""
        x = cells[self.position]
        return (
            np.isin(x, list(self.states)) if isinstance(self.variable, Discrete) else (self.low < x) & (x <= self.high)
        )

    def __and__(self, other: "Condition") -> "Condition":
        low, high = max(self.low, other.low), min(self.high, other.high)
        return replace(self, states=self.states & other.states, low=low, high=high)

    def __str__(self) -> str:
        variable = self.variable
        if isinstance(variable, Discrete):
            is_negated = 2 * len(self.states) > len(variable.states)
            named = [str(state) for place, state in enumerate(variable.states) if (place in self.states) != is_negated]
            word = "" if not is_negated else "not " if len(named) == 1 else "neither "
            return f"{variable.name} is {word}{(' nor ' if is_negated else ' or ').join(named)}"
        words = ("after", "no later than") if isinstance(variable, Date) else ("above", "at most")
        ends = zip(words, (self.low, self.high), strict=True)
        limits = [f"{word} {value_text(variable.value_at(end))}" for word, end in ends if math.isfinite(end)]
        return f"{variable.name} is {' and '.join(limits)}"


Clause = tuple[Condition, ...]


@dataclass(frozen=True)
class Rule:
    """Some clauses, of which one must hold. All the conditions of a clause must; so an empty clause always does."""

    clauses: tuple[Clause, ...] = ((),)

    def holds(self, cells: Floats) -> Flags:
        """Return which rows meet the rule, given as variables by rows."""
        met = np.zeros(cells.shape[1], bool)
        for clause in self.clauses:
            met |= np.logical_and.reduce([condition.holds(cells) for condition in clause])
        return met

    def __str__(self) -> str:
        return ", or ".join(" and ".join(map(str, clause)) for clause in self.clauses) or "always"


def conjunction(conditions: Iterable[Condition]) -> Clause:
    """Return the conjunction of some conditions, with one for each variable."""
    by_position: dict[int, Condition] = {}
    for condition in conditions:
        by_position[condition.position] = by_position.get(condition.position, condition) & condition
    return tuple(by_position.values())


def value_text(value: object) -> str:
    """Return a value as a person would write it."""
    return f"{value:.15g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


class RuleLearner:
    """Learns rules from shallow decision trees, whose features are single states and the ranks of numbers."""

    def __init__(self, schema: Schema, cells: Floats) -> None:
        self._schema = schema
        self._sources: list[tuple[int, Floats]] = []  # by feature: its variable, and its one state or all its values
        columns = [np.zeros((0, cells.shape[1]))]
        for position, x in enumerate(cells):
            values, counts = np.unique(x[~np.isnan(x)], return_counts=True)
            if len(values) > 1 and isinstance(schema.variables[position], Discrete):
                common = values[np.argsort(-counts, kind="stable")[: _MOST_STATES if len(values) > 2 else 1]]
                self._sources += [(position, state) for state in common[:, None]]
                columns.append(x == common[:, None])
            elif len(values) > 1:
                self._sources.append((position, values))
                columns.append(np.searchsorted(values, np.nan_to_num(x, nan=np.nanmedian(x)))[None])
        self._features = np.concatenate(columns, dtype=np.float32).T
        self._positions = np.array([position for position, _ in self._sources], int)

    def learn(self, rows: Integers, is_member: Flags, variables: Sequence[int]) -> Rule:
        """Return a rule on some variables that tells the members among some rows from the rest."""
        if (fitted := self._fitted(rows, is_member, variables, _DEPTH, _LEAST_GAIN)) is None:
            return Rule()
        tree, sides_of = fitted

        def clauses(node: int) -> list[Clause]:
            if tree.children_left[node] < 0:
                return [()] if tree.value[node, 0, 1] > 0.5 else []
            below = clauses(tree.children_left[node]), clauses(tree.children_right[node])
            if below[0] == below[1] == [()]:
                return [()]
            # "a, or not a and b" is "a, or b".
            needed = [() if other == [()] else (side,) for side, other in zip(sides_of(node), below[::-1], strict=True)]
            return [conjunction((*side, *clause)) for side, own in zip(needed, below, strict=True) for clause in own]

        return Rule(tuple(clauses(0)) or ((),))

    def narrower(self, rows: Integers, is_member: Flags, variables: Sequence[int]) -> Iterator[Rule]:
        """Yield ever longer conjunctions, each of which keeps most members of the last and sheds other rows."""
        if (fitted := self._fitted(rows, is_member, variables, _NARROW_DEPTH, 0.0)) is None:
            return
        (tree, sides_of), node, clause = fitted, 0, Clause()
        members = tree.value[:, 0, 1] * tree.weighted_n_node_samples
        while tree.children_left[node] >= 0:
            children = [tree.children_left[node], tree.children_right[node]]
            side = int(members[children].argmax())
            clause, node = conjunction((*clause, sides_of(node)[side])), children[side]
            yield Rule((clause,))

    def _fitted(
        self, rows: Integers, is_member: Flags, variables: Sequence[int], depth: int, least_gain: float
    ) -> tuple[Any, Callable[[int], tuple[Condition, Condition]]] | None:
        """Return a tree on balanced classes, with the conditions at each node; or None if there is nothing to split."""
        from sklearn.tree import DecisionTreeClassifier

        usable = np.flatnonzero(np.isin(self._positions, variables))
        if is_member.all() or not len(usable):
            return None
        classes = rows[is_member], rows[~is_member]
        picked = [own[:: -(-len(own) // _MOST_ROWS)] for own in classes]
        sizes = np.array(list(map(len, picked)))
        features = self._features[np.ix_(np.concatenate(picked), usable)]
        learner = DecisionTreeClassifier(max_depth=depth, min_impurity_decrease=least_gain, random_state=0)
        tree = learner.fit(features, np.repeat([1, 0], sizes), np.repeat(1 / sizes, sizes), check_input=False).tree_
        return tree, lambda node: self._sides(usable[tree.feature[node]], tree.threshold[node])

    def _sides(self, feature: int, threshold: float) -> tuple[Condition, Condition]:
        position, values = self._sources[feature]
        variable = self._schema.variables[position]
        if isinstance(variable, Discrete):
            state = frozenset([int(values[0])])
            others = frozenset(range(len(variable.states))) - state
            return Condition(variable, position, others), Condition(variable, position, state)
        low, high = values[int(threshold) :][:2]
        cut = float(low) if variable.whole else _roundest(low, high)
        return Condition(variable, position, high=cut), Condition(variable, position, low=cut)


def _roundest(low: float, high: float) -> float:
    """Return a number with few digits, from `low` up to but not including `high`."""
    rounded = (float(f"{x:.{digits}g}") for digits in range(1, 18) for x in ((low + high) / 2, low))
    return next(x for x in rounded if low <= x < high)
