"""The order of a column's values, without which "higher" means nothing.

A *level* is a group of states that count as equally high, given by their positions. Levels are listed from low to high.
"""

from typing import Any

import numpy as np
import pandas as pd

from sumprod.data.rows import Table, as_pandas
from sumprod.data.schema import Schema
from sumprod.data.variables import Discrete, Variable
from sumprod.errors import InputError

Levels = list[list[int]]

_SCALES = (
    ("no", "yes"),
    ("n", "y"),
    ("false", "true"),
    ("negative", "positive"),
    ("neg", "pos"),
    ("absent", "present"),
    ("low", "high"),
    ("low", "medium", "high"),
    ("low", "normal", "high"),
    ("mild", "moderate", "severe"),
)


def is_ordered(variable: Variable) -> bool:
    """Return whether a column is numeric, boolean or a scale of words such as no and yes."""
    return not isinstance(variable, Discrete) or natural_levels(variable) is not None


def natural_levels(variable: Variable) -> Levels | None:
    """Return a level for each state, if the variable has states and they have an order."""
    if not isinstance(variable, Discrete):
        return None
    if variable.numbers is not None:
        return np.argsort(variable.numbers)[:, None].tolist()
    words = [str(state).casefold() for state in variable.states]
    for scale in _SCALES:
        if sorted(scale) == sorted(words):
            return [[words.index(word)] for word in scale]
    return None


def given_levels(variable: Variable, order: Any) -> Levels:
    """Return the levels of a column, given a list of all its states from low to high, or the one state that is high."""
    if not isinstance(variable, Discrete):
        raise InputError(f"{variable.name} is numeric, so it has its own order and takes no other.")
    positions = list(range(len(variable.states)))
    if isinstance(order, list):
        listed = [variable.encode_one(state) for state in order]
        if sorted(listed) == positions:
            return [[int(position)] for position in listed]
    else:
        high = variable.encode_one(order)
        if high in positions:
            others = [position for position in positions if position != high]
            return [others, [int(high)]] if others else [[int(high)]]
    raise InputError(f"The order of {variable.name} must list each of its {len(positions)} states once, not {order!r}.")


def categorical_orders(table: Table | None, schema: Schema) -> dict[str, list[Any]]:
    """Return the states, from low to high, of each column of a table that is an ordered pandas categorical."""
    frame = None if table is None else as_pandas(table)
    if frame is None:
        return {}
    orders = {}
    for name, dtype in frame.dtypes.items():
        variable = schema.variable(name) if str(name) in schema.positions else None
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered and isinstance(variable, Discrete):
            positions = variable.encode(pd.Categorical(dtype.categories, dtype=dtype), "missing")
            orders[variable.name] = [variable.states[int(position)] for position in positions[positions >= 0]]
    return orders
