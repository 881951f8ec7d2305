"""The shapes, rows and labels of tables: conditional probability tables (CPTs), and factors."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from sumprod.arrays import Floats, Integers
from sumprod.data.variables import Discrete
from sumprod.errors import InputError, LimitError
from sumprod.limits import MAX_AXES, MAX_ENTRIES


def shape_of(scope: Sequence[Discrete]) -> tuple[int, ...]:
    """Return the shape of a table over some variables."""
    return tuple(len(variable.states) for variable in scope)


def size_of(scope: Sequence[Discrete]) -> int:
    """Return the number of joint states of some variables."""
    return math.prod(shape_of(scope))


def require_room(shapes: Iterable[Sequence[int]], earlier: int = 0) -> int:
    """Return the number of entries in tables of some shapes and in `earlier` ones, unless it is past the limit."""
    entries = earlier
    for shape in shapes:
        if len(shape) > MAX_AXES:
            raise LimitError(f"A table is over {len(shape)} variables; the limit is {MAX_AXES}.")
        entries += math.prod(shape)
    if entries > MAX_ENTRIES:
        raise LimitError(f"The tables need {entries:,} entries; the limit is {MAX_ENTRIES:,}.")
    return entries


def entry_numbers(cells: Floats, positions: Sequence[int], shape: Sequence[int]) -> Integers:
    """Return where each row of data, given as variables by rows, falls in a flattened table over some variables."""
    entries = np.zeros(cells.shape[1])
    for position, size in zip(positions, shape, strict=True):
        entries *= size
        entries += cells[position]
    return entries.astype(np.intp)


def state_names(variable: Discrete) -> list[str]:
    """Return the states as text, for a format or a library that knows no other kind."""
    names = list(map(str, variable.states))
    if len(set(names)) < len(names):
        repeated, _ = Counter(names).most_common(1)[0]
        first, second, *_ = (state for state in variable.states if str(state) == repeated)
        raise InputError(f"The states {first!r} and {second!r} of {variable.name} collide as text. Rename one.")
    return names


def describe_row(parents: Sequence[Discrete], row: int) -> str:
    """Return the words that pick out a row of a CPT, such as " given a=x, b=y", or none if it has only one."""
    if not parents:
        return ""
    cells = np.unravel_index(row, shape_of(parents))
    settings = (f"{parent.name}={parent.states[cell]}" for parent, cell in zip(parents, cells, strict=True))
    return f" given {', '.join(settings)}"


def labelled(values: Floats, parents: Sequence[Discrete], child: Discrete) -> pd.DataFrame:
    """Return a CPT as a frame, with a row for each joint state of the parents and a column for each state."""
    index = None
    if len(parents) == 1:
        index = parents[0].labels
    elif parents:
        index = pd.MultiIndex.from_product([parent.labels for parent in parents])
    return pd.DataFrame(values.reshape(-1, len(child.states)), index, child.labels, copy=True)


def arranged_by_labels(table: pd.Series | pd.DataFrame, scope: Sequence[Discrete]) -> Floats:
    """Return the values of a labelled table with its axes and states in the order of some variables.

    A level of labels belongs to the variable that it is named after. The other levels take the other variables in turn.
    """
    if isinstance(table, pd.DataFrame) and len(table) == 1 and len(scope) == 1:
        table = table.iloc[0]  # the one row of a variable without parents needs no label
    values = np.asarray(table, np.float64)
    levels = [
        (axis, labels.get_level_values(level))
        for axis, labels in enumerate(table.axes)
        for level in range(labels.nlevels)
    ]
    if len(levels) != len(scope):
        raise InputError(f"It has {len(levels)} levels of labels for {len(scope)} variables.")

    names = [variable.name for variable in scope]
    level_names = [labels.name for _, labels in levels]
    unclaimed = (name for name in names if name not in level_names)
    places = [names.index(name if name in names else next(unclaimed)) for name in level_names]
    entries = np.zeros(values.shape)  # where each value belongs in the flattened result
    for place, (axis, labels) in zip(places, levels, strict=True):
        offsets = scope[place].encode(labels.to_numpy()) * size_of(scope[place + 1 :])
        entries += offsets if axis == values.ndim - 1 else offsets[:, None]
    if len(set(places)) < len(scope) or not np.array_equal(np.sort(entries, axis=None), np.arange(size_of(scope))):
        raise InputError(f"Its labels do not list each joint state of {', '.join(names)} once.")
    return values.ravel()[np.argsort(entries, axis=None)].reshape(shape_of(scope))
