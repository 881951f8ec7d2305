"""Finding rules that every row obeys and that chance would not: columns that apply to some rows, dummies and orders."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import scipy

from sumprod.arrays import Flags, Floats, Integers
from sumprod.data.conditions import Interval, Not
from sumprod.data.rules import LinearRule, OneHot
from sumprod.data.schema import Schema
from sumprod.data.variables import NOT_APPLICABLE, Count, Date, Discrete, Variable
from sumprod.learn.rules.binding import comparable_numbers, linear_rule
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
_TIE = 1e-9  # sums of weights that differ by a smaller share are equal


class Applicability(NamedTuple):
    """A rule that says where a column applies, and the weight of the rows whose gaps it explains."""

    rule: Parsed
    explained: float


def applicability(
    schema: Schema, sample: Sample, is_gap: Flags, excepted: Collection[str | None], known: Mapping[str, Applicability]
) -> dict[str, Applicability]:
    """Return a rule for each column that is empty in all rows with certain states of another, if it beats the known.

    `is_gap` tells which cells the table lacks, since `sample` has some of them marked as absent.
    """
    cells, weights = sample
    has_gaps = is_gap @ weights > _LEAST_EXPECTED
    dependents = [position for position in np.flatnonzero(has_gaps).tolist() if schema.names[position] not in excepted]
    if not dependents:
        return {}
    is_observed = (~is_gap[dependents]).astype(np.float32)
    best = dict(known)
    for decider, variable in enumerate(schema.variables):
        groups, count = _deciding_groups(variable, cells[decider])
        rows = np.flatnonzero(~np.isnan(groups))
        if not len(rows):
            continue
        members = scipy.sparse.csr_array((weights[rows], (groups[rows].astype(int), rows)), (count, len(weights)))
        sizes = members.sum(axis=1)
        for dependent, observed in zip(dependents, (members @ is_observed.T).T, strict=True):
            name = schema.names[dependent]
            is_empty = _are_empty_by_rule(sizes, observed, variable.absent_cell is not None)
            explained = float(sizes[is_empty].sum())
            to_beat = best[name].explained * (1 + _TIE) if name in best else 0.0
            if dependent != decider and explained > to_beat:
                test = _test_outside(variable, is_empty)
                best[name] = Applicability(Parsed(_applicability_text(name, test), test, name), explained)
    return {name: candidate for name, candidate in best.items() if candidate is not known.get(name)}


def _deciding_groups(variable: Variable, cells: Floats) -> tuple[Floats, int]:
    """Return each row's state, or whether its count is above zero, and the number of such groups.

    The rows to which the variable does not apply are the last group. All are NaN if it can decide nothing.
    """
    if isinstance(variable, Discrete) and len(variable.states) <= _MOST_DECIDING_STATES:
        return cells, len(variable.states)
    if isinstance(variable, Count):
        return np.where(
            cells == variable.absent_cell, 2.0, variable.numbers_of(cells).clip(0, 1)
        ), 2 + variable.optional
    return np.full(len(cells), np.nan), 0


def _are_empty_by_rule(sizes: Floats, observed: Floats, ends_with_absent: bool) -> Flags:
    """Return which groups of rows never have a cell, if gaps at random would hardly leave them so.

    A last group of rows in which the deciding column is absent meets no condition, so it must be empty. It is no
    evidence for a rule, which must stand on the other groups.
    """
    nothing = np.zeros(len(sizes), bool)
    if ends_with_absent:
        is_empty = _are_empty_by_rule(sizes[:-1], observed[:-1], ends_with_absent=False)
        return np.append(is_empty, True) if is_empty.any() and not observed[-1] else nothing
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
    states = [state for state in variable.states if state != NOT_APPLICABLE]
    empty = [state for state, flag in zip(states, is_empty, strict=False) if flag]
    others = [state for state in states if state not in empty]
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


def orders(schema: Schema, sample: Sample) -> list[LinearRule]:
    """Return the orders between two numbers or two dates, without those that follow from the others."""
    positions = np.flatnonzero(schema.state_counts == 0).tolist()
    if not 2 <= len(positions) <= _MOST_ORDERED:
        return []
    variables = [schema.variables[position] for position in positions]
    numbers = comparable_numbers(variables, sample.cells[positions])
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
