"""Turning a rule that was read or found into the rules that a schema keeps."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product

import numpy as np

from sumprod.arrays import Flags, Floats
from sumprod.data.conditions import Not, Region, applicable_region, complement, region_of
from sumprod.data.rules import Exclusion, LinearRule, Rule
from sumprod.data.schema import Schema
from sumprod.data.variables import NOT_APPLICABLE, Date, Discrete, Ordered, Variable
from sumprod.errors import InputError, LimitError
from sumprod.learn.rules.parsing import Comparison, Connective, Formula, Parsed, Test

Box = dict[str, Region]  # the rows in which each of some variables lies in its region

_MOST_BOXES = 256
_DAYS_PER_UNIT = {"M": 365.25 / 12, "D": 1.0, "s": 1 / 86400, "ms": 1e-3 / 86400, "us": 1e-6 / 86400}


def as_optional(variable: Variable) -> Variable:
    """Return a variable that has one more cell, for the rows to which it does not apply."""
    if variable.absent_cell is not None:
        return variable
    if isinstance(variable, Discrete):
        return Discrete(variable.name, [*variable.states, NOT_APPLICABLE])
    assert isinstance(variable, Ordered)
    return replace(variable, optional=True)


def rows_outside(parsed: Parsed, schema: Schema, cells: Floats) -> Flags:
    """Return which rows are known not to make a rule's formula true."""
    with _naming(parsed.text):
        boxes = _boxes(parsed.formula, schema, is_true=False, or_absent=True)
    rules = [Exclusion.of("", box, is_declared=False) for box in boxes]
    return np.any([np.zeros(cells.shape[1], bool), *(schema.breaks(rule, cells) for rule in rules)], axis=0)


def bound(parsed: Parsed, schema: Schema, *, is_declared: bool) -> list[Rule]:
    """Return the rules that together say what a parsed one does."""
    with _naming(parsed.text):
        return _rules_of(parsed, schema, is_declared)


@contextmanager
def _naming(text: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In the rule {text!r}: {error}") from None


def _rules_of(parsed: Parsed, schema: Schema, is_declared: bool) -> list[Rule]:
    text, formula, dependent = parsed
    if dependent is not None:
        variable = schema.variable(dependent)
        absent = Region.of(variable.absent_cell, variable.absent_cell)
        outside = _boxes(formula, schema, is_true=False, or_absent=True)
        boxes = _both(outside, [{dependent: applicable_region(variable)}])
        boxes += _both(_boxes(formula, schema, is_true=True), [{dependent: absent}])
    elif isinstance(formula, Comparison):
        _refuse_months_with_days([schema.variable(name) for name in formula.coefficients])
        return [linear_rule(text, formula, schema, is_declared=is_declared)]
    elif isinstance(formula, Connective) and formula.word == "and":
        return [rule for part in formula.parts for rule in _rules_of(Parsed(text, part), schema, is_declared)]
    else:
        boxes = _boxes(formula, schema, is_true=False)
    return [Exclusion.of(text, box, is_declared=is_declared) for box in boxes]


def _refuse_months_with_days(variables: Sequence[Variable]) -> None:
    dates = [variable for variable in variables if isinstance(variable, Date)]
    months = [date.name for date in dates if date.unit == "M"]
    if 0 < len(months) < len(dates):
        advice = f"kinds={{{months[0]!r}: sp.Date({months[0]!r})}}"
        raise InputError(f"{months[0]} counts in months, whose lengths differ. To compare it by days, pass {advice}.")


def linear_rule(text: str, comparison: Comparison, schema: Schema, *, is_declared: bool) -> LinearRule:
    """Return the rule for a comparison, in which dates count in days."""
    coefficients, constant, relation = comparison
    if relation == "!=":
        raise InputError("!= compares a column with a value, not with other columns.")
    sign = -1.0 if relation.startswith("<") else 1.0
    variables = [schema.variable(name) for name in coefficients]
    scaled = np.array(list(coefficients.values())) * sign * [days_per_unit(variable) for variable in variables]
    for variable in variables:
        if isinstance(variable, Discrete):
            variable.numeric_states()  # refuses text
    order = np.argsort(scaled < 0, kind="stable").tolist()  # the greater side is moved first
    names = tuple(variables[place].name for place in order)
    relation = relation.replace("<", ">")
    return LinearRule(text, names, tuple(scaled[order].tolist()), sign * constant, relation, is_declared=is_declared)


def comparable_numbers(variables: Sequence[Variable], cells: Floats) -> Floats:
    """Return the numbers of some cells, given as variables by rows, with dates in days."""
    pairs = zip(variables, cells, strict=True)
    return np.array([variable.numbers_of(row) * days_per_unit(variable) for variable, row in pairs])


def days_per_unit(variable: Variable) -> float:
    """Return the factor that turns a date's numbers into days, and 1 for any other variable."""
    return _DAYS_PER_UNIT[variable.unit] if isinstance(variable, Date) else 1.0


def _boxes(formula: Formula, schema: Schema, *, is_true: bool, or_absent: bool = False) -> list[Box]:
    """Return boxes that cover the rows in which a formula is true, or false: its disjunctive normal form.

    A test of a cell that does not apply is neither, as in Kleene's logic. `or_absent` takes in those rows too.
    """
    if isinstance(formula, Comparison):
        raise InputError("A comparison of several columns must be a rule of its own, outside 'if', 'or' and 'not'.")
    if isinstance(formula, Test):
        variable = schema.variable(formula.name)
        if or_absent:
            opposite = Not(formula.condition) if is_true else formula.condition
            region = complement(variable, region_of(variable, opposite))
        else:
            region = region_of(variable, formula.condition if is_true else Not(formula.condition))
        return [{formula.name: region}] if len(region.lows) else []
    if formula.word == "not":
        return _boxes(formula.parts[0], schema, is_true=not is_true, or_absent=or_absent)
    parts = [_boxes(part, schema, is_true=is_true, or_absent=or_absent) for part in formula.parts]
    if (formula.word == "or") == is_true:
        return [box for part in parts for box in part]
    boxes: list[Box] = [{}]
    for part in parts:
        boxes = _both(boxes, part)
    return boxes


def _both(first: Sequence[Box], second: Sequence[Box]) -> list[Box]:
    if len(first) * len(second) > _MOST_BOXES:
        raise LimitError(f"It has more than {_MOST_BOXES} cases. Split it into several rules.")
    boxes = []
    for one, other in product(first, second):
        box = one | other | {name: one[name].intersect(other[name]) for name in one.keys() & other.keys()}
        if all(len(region.lows) for region in box.values()):
            boxes.append(box)
    return boxes
