"""Conditions as they are typed: `a=x`, `a!=x`, `b>3`, `a=x,y` and `a={x,y}`."""

import csv
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from sumprod.data.conditions import AllOf, Interval, Not, region_of
from sumprod.data.schema import Schema
from sumprod.data.variables import Discrete, Real, Variable
from sumprod.errors import InputError

OPERATOR = re.compile(r"==|!=|<=|>=|=|<|>")


def parse_conditions(texts: Iterable[str] | None, schema: Schema) -> dict[str, Any]:
    """Return the conditions that some texts state, by variable. Those on one variable all hold.

    >>> parse_conditions(["age>=18", "pay=<=50K"], Schema([Real("age"), Discrete("pay", ["<=50K", ">50K"])]))
    {'age': Interval(low='18'), 'pay': '<=50K'}
    """
    conditions: dict[Variable, list[Any]] = {}
    for text in texts or ():
        variable, operator, value = _split(text, schema)
        conditions.setdefault(variable, []).append(_condition(variable, operator, value))
    return {variable.name: _joined(variable, parts) for variable, parts in conditions.items()}


def parse_actions(texts: Iterable[str], schema: Schema) -> dict[str, str]:
    """Return the state to which `--do` sets each variable."""
    actions = parse_conditions(texts, schema)
    for name, action in actions.items():
        if not isinstance(action, str):
            raise InputError(f"--do sets {name} to one state, once, as in --do {name}=STATE.")
    return actions


def _split(text: str, schema: Schema) -> tuple[Variable, str, str]:
    """Return a condition's variable, operator and value. Names and states may hold operators themselves."""
    operators = list(OPERATOR.finditer(text))
    if not operators:
        raise InputError(
            f'{text!r} is not a condition. Write one as a=x, a!=x or "b>3", with the quotes around < and >.'
        )
    named = [operator for operator in operators if text[: operator.start()].strip() in schema.positions]
    operator = named[-1] if named else operators[0]
    variable = schema.variable(text[: operator.start()].strip())
    symbol = operator[0]
    rest = text[operator.start() :].strip()
    value = text[operator.end() :].strip()
    if not value:
        raise InputError(f"The condition {text!r} lacks a value.")
    if isinstance(variable, Discrete) and variable.numbers is None:
        if symbol == "==" and rest[1:] in variable.states:  # as in grade==A, for the state "=A"
            return variable, "=", rest[1:]
        if symbol.startswith(("<", ">")) and rest in variable.states:  # as in pay>50K, for the state ">50K"
            return variable, "=", rest
    return variable, symbol, value


def _condition(variable: Variable, operator: str, value: str) -> Any:
    if operator.startswith("<"):
        return Interval(high=value, include_high=operator == "<=")
    if operator.startswith(">"):
        return Interval(low=value, include_low=operator == ">=")
    values = _values(variable, value)
    condition = values[0] if len(values) == 1 else values
    return Not(condition) if operator == "!=" else condition


def _values(variable: Variable, text: str) -> list[str]:
    """Return the values in a list such as x,y or {x,y}. A state that is spelt like a list stands for itself."""
    if isinstance(variable, Discrete) and not np.isnan(variable.encode_one(text, "missing")):
        return [text]
    has_braces = text.startswith("{") and text.endswith("}")
    if "," in text and not has_braces and not isinstance(variable, Discrete):
        raise InputError(
            f'{variable.name}={text} is ambiguous. Write a number as 4500 or 4.5, and a set in braces, as "{{4,5}}".'
        )
    listed = (text[1:-1] if has_braces else text).splitlines()
    return [value.strip() for row in csv.reader(listed, skipinitialspace=True) for value in row]


def _joined(variable: Variable, conditions: list[Any]) -> Any:
    """Return the condition that all of several hold."""
    if len(conditions) == 1:
        return conditions[0]
    joined = AllOf(*conditions)
    # A real value stands for a density, which it would lose as part of a set.
    values = [condition for condition in conditions if isinstance(condition, str)]
    if values and isinstance(variable, Real) and len(region_of(variable, joined).lows):
        return values[0]
    return joined
