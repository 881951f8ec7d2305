"""Checking the variables of a network, its conditional probability tables and its factors."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sumprod.arrays import Flags, Floats, Integers
from sumprod.bayesnet.arcs import FamilyError, Parents
from sumprod.data.schema import Name, Schema
from sumprod.data.variables import Discrete, Variable
from sumprod.errors import InputError, LimitError
from sumprod.limits import MAX_AXES, MAX_ENTRIES

_TOLERANCE = 1e-4  # published networks miss 1 by up to 4e-5
_EXACT = 1e-13  # a row this near to 1 is kept bit for bit
_FOR_ZEROS = " If that case never arises, any distribution will do."


def discrete_schema(variables: Iterable[Variable]) -> Schema:
    """Return the schema of a network's variables."""
    schema = Schema(variables)
    if not schema.variables:
        raise InputError("A network needs at least one variable.")
    for variable in schema.variables:
        if not isinstance(variable, Discrete):
            raise InputError(f"The variables of a network must be Discrete or Binary, but {variable!r} is not.")
    return schema


def checked_scope(schema: Schema, names: Name | Iterable[Name], what: str, owner: str = "") -> tuple[str, ...]:
    """Return the names along a table's axes. `what` they are, such as "parents of x", is for the error."""
    if isinstance(names, set | frozenset) or not isinstance(names, Name | Iterable):
        kind = type(names).__name__
        raise FamilyError(f"The {what} must be a list, in the order of the table's axes, not a {kind}.", owner)
    scope = tuple(schema.names[schema.find(name)] for name in ([names] if isinstance(names, Name) else names))
    if len(set(scope)) < len(scope):
        raise FamilyError(f"The {what} list {Counter(scope).most_common(1)[0][0]} twice.", owner)
    return scope


def by_name(schema: Schema, mapping: Mapping[Any, Any], what: str) -> dict[str, Any]:
    """Return a mapping from variables or their names with names alone as its keys. `what` it holds is for the error."""
    if not isinstance(mapping, Mapping):
        raise InputError(f"Give a dictionary from each variable to its {what}, not a {type(mapping).__name__}.")
    return {schema.names[schema.find(name)]: value for name, value in mapping.items()}


def checked_parents(schema: Schema, parents: Parents) -> dict[str, tuple[str, ...]]:
    """Return the parents of every variable, given those of the variables that have some."""
    listed = by_name(schema, parents, "parents")
    return {name: checked_scope(schema, listed.get(name, ()), f"parents of {name}", name) for name in schema.names}


def state_names(variable: Discrete) -> list[str]:
    """Return the states as text, for a format or a library that knows no other kind."""
    names = list(map(str, variable.states))
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        first, second, *_ = (state for state in variable.states if str(state) == twice)
        raise InputError(f"The states {first!r} and {second!r} of {variable.name} collide as text. Rename one.")
    return names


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


def describe_row(parents: Sequence[Discrete], row: int) -> str:
    """Return the words that pick out a row of a table, such as " given a=x, b=y", or none if it has only one."""
    places = np.unravel_index(row, [len(parent.states) for parent in parents])
    context = ", ".join(f"{parent.name}={parent.states[place]}" for parent, place in zip(parents, places, strict=True))
    return context and f" given {context}"


def labelled(values: Floats, parents: Sequence[Discrete], child: Discrete) -> pd.DataFrame:
    """Return a table as a frame, with a row for each joint state of the parents and a column for each state."""
    levels = [parent.labels for parent in parents]
    index = pd.MultiIndex.from_product(levels) if len(levels) > 1 else next(iter(levels), None)
    return pd.DataFrame(values.reshape(-1, len(child.states)), index, child.labels, copy=True)


def _by_labels(table: pd.Series | pd.DataFrame, values: Floats, scope: Sequence[Discrete]) -> Floats:
    """Return the values of a labelled table with its axes and states in the order of some variables."""
    axes = table.axes[1:] if values.shape[:-1] == (1,) and len(scope) == 1 else table.axes
    levels = [axis.get_level_values(level) for axis in axes for level in range(axis.nlevels)]
    if len(levels) != len(scope):
        raise InputError(f"It has {len(levels)} levels of labels for {len(scope)} variables.")
    names = [variable.name for variable in scope]
    unnamed = iter([name for name in names if name not in [level.name for level in levels]])
    owners = [level.name if level.name in names else next(unnamed) for level in levels]
    cells = {}
    for place, (owner, level) in enumerate(zip(owners, levels, strict=True)):
        own = scope[names.index(owner)].encode(level.to_numpy())
        cells[owner] = own[:, None] if len(axes) == 2 and place < axes[0].nlevels else own
    shape = [len(variable.states) for variable in scope]
    entries = np.ravel(sum(own * math.prod(shape[names.index(owner) + 1 :]) for owner, own in cells.items()))
    if not np.array_equal(np.sort(entries), np.arange(math.prod(shape))):
        raise InputError(f"Its labels do not list each joint state of {', '.join(names)} once.")
    return values.ravel()[np.argsort(entries)].reshape(shape)


def checked_factor(values: ArrayLike, scope: Sequence[Discrete], what: str, name: str = "") -> Floats:
    """Return a read-only copy of an array with one axis per variable and no negative entry. Labels count, if any."""
    table = pd.Series(values) if isinstance(values, Mapping) else values
    try:
        array = np.array(table, np.float64, order="C")
    except (TypeError, ValueError):
        raise FamilyError(f"The {what} must be a rectangular array of numbers.", name) from None
    if isinstance(table, pd.Series | pd.DataFrame):
        try:
            array = _by_labels(table, array, scope)
        except InputError as error:
            problem = f"The {what} is read by its labels; to go by position, pass an array. {error}"
            raise FamilyError(problem, name) from None
    shape = tuple(len(variable.states) for variable in scope)
    if array.shape != shape:
        axes = ", ".join(variable.name for variable in scope)
        raise FamilyError(f"The {what} needs the axes ({axes}) and so the shape {shape}, not {array.shape}.", name)
    if not (array.min() >= 0 and array.max() < np.inf):
        entry = int(np.argmin((array >= 0) & (array < np.inf)))
        problem = f"The {what} holds {array.flat[entry]}, but entries must be finite and not negative."
        raise FamilyError(problem, name, entry // shape[-1] if shape else 0)
    array.flags.writeable = False
    return array


def checked_table(values: ArrayLike, parents: Sequence[Discrete], child: Discrete) -> Floats:
    """Return a read-only table whose rows sum to 1.

    A row that misses 1 by rounding is divided by its sum. Equal rows stay equal, and a second check changes nothing.
    """
    table = checked_factor(values, [*parents, child], f"table of {child.name}", child.name)
    rows = table.reshape(-1, len(child.states))
    with np.errstate(over="ignore"):
        totals = rows.sum(axis=1)
    misses = np.abs(totals - 1)
    if misses.max() <= _EXACT:
        return table
    far = np.flatnonzero(misses > _TOLERANCE)
    if len(far) and len(wrong := far[~_are_rounded(rows[far], misses[far])]):
        row = int(wrong[0])
        raise FamilyError(
            f"The probabilities of {child.name}{describe_row(parents, row)} must sum to 1, "
            f"but {rows[row, :12].tolist()} sum to {totals[row]:.6g}.{'' if totals[row] else _FOR_ZEROS}",
            child.name,
            row,
        )
    table = (rows / np.where(misses > _EXACT, totals, 1.0)[:, None]).reshape(table.shape)
    table.flags.writeable = False
    return table


def _are_rounded(rows: Floats, misses: Floats) -> Flags:
    """Return which rows could have summed to 1 before they were cut to three or more decimals, as 0.333 three times."""
    rounded = np.zeros(len(rows), bool)
    for decimals in range(3, 7):
        has_no_more = (np.round(np.minimum(rows, 1), decimals) == rows).all(axis=1)
        rounded |= has_no_more & (misses < 0.499 * np.count_nonzero(rows, axis=1) * 10.0**-decimals)
    return rounded & (misses < 0.02)
