"""Finding rules that every row obeys and that chance would not: columns that apply to some rows, dummies and orders."""

from collections.abc import Collection

import numpy as np
import scipy

from sumprod.arrays import Flags, Floats, Integers
from sumprod.data.conditions import Interval, Not
from sumprod.data.rules import LinearRule, OneHot
from sumprod.data.schema import Schema
from sumprod.data.variables import Count, Date, Discrete, Variable
from sumprod.learn.rules.binding import days_per_unit, linear_rule
from sumprod.learn.rules.parsing import Comparison, Parsed, Test, quoted
from sumprod.learn.training import Sample
from sumprod.wording import listed

# These were chosen by hand. A table offers thousands of candidate rules, so each must be very unlikely by chance.
_LEAST_EXPECTED = 16.0  # exceptions under independence; none then has a chance of e⁻¹⁶
_LEAST_FOR_STATE = 4.0  # the same for one more state or dummy, once a rule is established
_MOST_DECIDING_STATES = 200
_MOST_DUMMIES = 256
_LEAST_DUMMY_SHARE = 0.25  # of the rows, in which one of a group is 1
_MOST_ORDERED = 300  # columns, among which orders are looked for
_SCREENING_ROWS = 200
_BLOCK_ROWS = 20_000


def applicability(schema: Schema, sample: Sample, excepted: Collection[str | None]) -> list[Parsed]:
    """Return a rule for each column that is empty in all rows with certain states of another."""
    cells, weights = sample
    is_gap = np.isnan(cells)
    dependents = [
        p for p in np.flatnonzero(is_gap @ weights > _LEAST_EXPECTED).tolist() if schema.names[p] not in excepted
    ]
    if not dependents:
        return []
    is_observed = (~is_gap[dependents]).astype(np.float32)
    best: dict[int, tuple[float, Test]] = {}
    for decider, variable in enumerate(schema.variables):
        groups = _deciding_groups(variable, cells[decider])
        known = np.flatnonzero(~np.isnan(groups))
        if not len(known):
            continue
        members = scipy.sparse.csr_array(
            (weights[known], (groups[known].astype(int), known)), (int(groups[known].max()) + 1, len(weights))
        )
        sizes = members.sum(axis=1)
        for dependent, observed in zip(dependents, (members @ is_observed.T).T, strict=True):
            is_empty = _are_empty_by_rule(sizes, observed)
            if dependent != decider and sizes[is_empty].sum() > best.get(dependent, (0.0,))[0]:
                best[dependent] = sizes[is_empty].sum(), _test_outside(variable, is_empty)
    return [
        Parsed(_applicability_text(schema.names[p], test), test, schema.names[p])
        for p, (_, test) in sorted(best.items())
    ]


def _deciding_groups(variable: Variable, cells: Floats) -> Floats:
    """Return each row's state, or whether its count is above zero, or NaN if the variable decides nothing."""
    if isinstance(variable, Discrete) and len(variable.states) <= _MOST_DECIDING_STATES:
        return cells
    return np.sign(variable.numbers_of(cells)) if isinstance(variable, Count) else np.full(len(cells), np.nan)


def _are_empty_by_rule(sizes: Floats, observed: Floats) -> Flags:
    """Return which groups of rows never have a cell, if gaps at random would hardly leave them so."""
    nothing = np.zeros(len(sizes), bool)
    if not 0 < observed.sum() < sizes.sum():
        return nothing
    gap_share = 1 - observed.sum() / sizes.sum()

    def surprise(size: Floats) -> Floats:  # each is a lower bound on −ln of the hypergeometric probability
        return np.maximum(-size * np.log(gap_share), -observed.sum() * np.log1p(-size / sizes.sum()))

    is_empty = observed == 0
    is_empty[is_empty] = surprise(sizes[is_empty]) > _LEAST_FOR_STATE
    return is_empty if surprise(sizes[is_empty]).max(initial=0.0) > _LEAST_EXPECTED else nothing


def _test_outside(variable: Variable, is_empty: Flags) -> Test:
    if not isinstance(variable, Discrete):
        return Test(variable.name, Interval(low=0, include_low=False) if is_empty[0] else Interval(high=0))
    empty = [state for state, flag in zip(variable.states, is_empty, strict=False) if flag]
    others = [state for state in variable.states if state not in empty]
    return Test(variable.name, others if len(others) <= len(empty) else Not(empty))


def _applicability_text(dependent: str, test: Test) -> str:
    condition = test.condition
    if isinstance(condition, Interval):
        words = "> 0" if condition.high is None else "== 0"
    elif isinstance(condition, Not):
        words = f"!= {condition.excluded[0]!r}" if len(condition.excluded) == 1 else f"not in {condition.excluded}"
    else:
        words = f"== {condition[0]!r}" if len(condition) == 1 else f"in {condition}"
    return f"{quoted(dependent)} applies only if {quoted(test.name)} {words}"


def one_hot_groups(schema: Schema, sample: Sample, excepted: Collection[str | None]) -> list[OneHot]:
    """Return groups of dummy variables of which every row has one, or, if they stand side by side, at most one.

    Among many sparse columns, some that lie apart would exclude each other by chance.
    """
    dummies = np.flatnonzero([_is_dummy(variable) and variable.name not in excepted for variable in schema.variables])
    together = np.zeros((len(dummies), len(dummies)))
    for start in range(0, len(sample.weights), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        ones = (sample.cells[dummies, block] == 1) * np.sqrt(sample.weights[block]).astype(np.float32)
        together += ones @ ones.T
    total = sample.weights.sum()
    shares = np.diag(together) / total

    groups = []
    is_left = shares > 0
    for first in np.flatnonzero(is_left).tolist():
        members = _exclusive_with(first, together, is_left)
        if shares[members].sum() < _LEAST_DUMMY_SHARE:
            continue
        is_exhaustive = not (sample.cells[dummies[members]].sum(axis=0) == 0).any() and shares[members].sum() > 0.5
        if not is_exhaustive:
            members = members[dummies[members] - dummies[first] == np.arange(len(members))]
        overlaps = total * shares[members] * (shares[members].sum() - shares[members])  # that chance would give each
        if overlaps.sum() / 2 > _LEAST_EXPECTED and shares[members].sum() >= _LEAST_DUMMY_SHARE:
            members = members if is_exhaustive else members[overlaps > _LEAST_FOR_STATE]
            is_left[members] = False
            names = tuple(schema.names[position] for position in dummies[members])
            text = f"{'exactly' if is_exhaustive else 'at most'} one of {listed(names, 8)} is 1"
            groups.append(OneHot(text, names, bool(is_exhaustive)))
    return groups


def _exclusive_with(first: int, together: Floats, is_left: Flags) -> Integers:
    """Return a dummy and, greedily, later ones that share no row with those before them."""
    members = [first]
    is_candidate = is_left & is_left[first] & (together[first] == 0) & (np.arange(len(is_left)) > first)
    while is_candidate.any() and len(members) < _MOST_DUMMIES:
        members.append(int(np.argmax(is_candidate)))
        is_candidate &= together[members[-1]] == 0
    return np.array(members if is_left[first] else [], np.int64)


def _is_dummy(variable: Variable) -> bool:
    return isinstance(variable, Discrete) and variable.states == (0, 1)


def orders(schema: Schema, sample: Sample, excepted: Collection[str]) -> list[LinearRule]:
    """Return the orders between two numbers or two dates, without those that follow from the others."""
    positions = [p for p in np.flatnonzero(schema.state_counts == 0) if schema.names[p] not in excepted]
    if not 2 <= len(positions) <= _MOST_ORDERED:
        return []
    variables = [schema.variables[position] for position in positions]
    numbers = np.array(
        [v.numbers_of(sample.cells[p]) * days_per_unit(v) for v, p in zip(variables, positions, strict=True)]
    )
    kinds = np.array([isinstance(v, Date) + (isinstance(v, Date) and v.unit == "M") for v in variables])
    few = numbers[:, :: len(sample.weights) // _SCREENING_ROWS + 1]

    is_below = np.zeros((len(positions), len(positions)), bool)
    for lesser in range(len(positions)):
        for greater in np.flatnonzero(~(few[lesser] > few).any(axis=1) & (kinds == kinds[lesser])).tolist():
            is_below[lesser, greater] = _is_order(numbers[lesser], numbers[greater], sample.weights)
    is_implied = (is_below.astype(np.float32) @ is_below) > 0
    pairs = sorted(np.argwhere(is_below & ~is_implied).tolist(), key=lambda pair: is_below[:, pair[1]].sum())

    rules = []
    for lesser, greater in pairs:
        low = variables[lesser].name
        high = variables[greater].name
        comparison = Comparison({high: 1.0, low: -1.0}, 0.0, ">=")
        rules.append(linear_rule(f"{quoted(low)} <= {quoted(high)}", comparison, schema, is_declared=False))
    return rules


def _is_order(lesser: Floats, greater: Floats, weights: Floats) -> bool:
    is_known = ~np.isnan(lesser + greater)
    if (lesser > greater).any() or not (lesser < greater).any():
        return False
    lesser, greater, weights = (values[is_known] for values in (lesser, greater, weights))
    ranking = np.argsort(greater)
    shares_below = np.append(0.0, np.cumsum(weights[ranking])) / weights.sum()
    return bool(weights @ shares_below[np.searchsorted(greater[ranking], lesser)] > _LEAST_EXPECTED)
