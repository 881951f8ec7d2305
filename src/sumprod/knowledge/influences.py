"""Statements that an effect rises or falls with its causes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from sumprod.circuit import Circuit
from sumprod.data.rows import Table, as_pandas
from sumprod.data.schema import Name, Schema, name_of
from sumprod.data.variables import Discrete, Variable
from sumprod.errors import InputError

Order = Mapping[Any, Any] | None
_SCALES = (
    "no yes",
    "n y",
    "false true",
    "negative positive",
    "neg pos",
    "absent present",
    "low high",
    "low medium high",
    "low normal high",
    "mild moderate severe",
)


@dataclass(frozen=True)
class Influence:
    """The base of all statements. `order` gives a text column's states from low to high, or the one that is high."""

    causes: tuple[str, ...]
    effect: str
    sign: int
    order: Mapping[str, Any] = field(hash=False)

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.names):
            raise InputError(f"An influence needs different columns, and this one names {', '.join(self.names)}.")
        if stray := [name for name in self.order if name not in self.names]:
            raise InputError(f"The order is of {stray[0]!r}, which the influence does not name.")

    @property
    def names(self) -> tuple[str, ...]:
        """The causes, and then the effect."""
        return *self.causes, self.effect

    def __str__(self) -> str:
        *causes, effect = (
            f"{name}={self.order[name]}" if not isinstance(self.order.get(name, []), list) else name
            for name in self.names
        )
        if len(causes) == 1:
            return f"{causes[0]} {'increases' if self.sign > 0 else 'decreases'} {effect}"
        return f"{causes[0]} and {causes[1]} {'reinforce' if self.sign > 0 else 'dampen'} each other on {effect}"

    def __repr__(self) -> str:
        arguments = [*map(repr, self.names), *["sign=-1"] * (len(self.causes) > 1 and self.sign < 0)]
        return f"{type(self).__name__}({', '.join([*arguments, *[f'order={self.order}'] * bool(self.order)])})"

    def note(self) -> dict[str, Any]:
        """Return the statement as a model's notes hold it."""
        return {"causes": list(self.causes), "effect": self.effect, "sign": self.sign, "order": dict(self.order)}

    def levels(self, schema: Schema, name: str) -> list[list[int]] | None:
        """Return the positions of a column's states in groups from low to high, or None if it is not discrete."""
        variable = schema.variable(name)
        if name not in self.order:
            if not is_ordered(variable):
                states = list(variable.states[:6]) if isinstance(variable, Discrete) else []
                raise InputError(
                    f"Cannot use '{self}': the states of {name} have no order. They include "
                    f"{', '.join(map(repr, states))}. List them all from low to high, or name the one that counts as "
                    f"high: order={{{name!r}: [LOW, ..., HIGH]}} or order={{{name!r}: HIGH}}, and on the command line "
                    f"{name}=LOW,...,HIGH or {name}=HIGH."
                )
            return natural_levels(variable)
        return given_levels(variable, self.order[name])


def given_levels(variable: Variable, order: Any) -> list[list[int]]:
    """Return the positions of a column's states in groups from low to high, given them all or the one that is high."""
    if not isinstance(variable, Discrete):
        raise InputError(f"{variable.name} is numeric, so it has its own order and takes no other.")
    everything = list(range(len(variable.states)))
    cells = [variable.encode_one(state) for state in (order if isinstance(order, list) else [order])]
    if not isinstance(order, list) and cells[0] in everything:
        return [level for level in ([cell for cell in everything if cell != cells[0]], [int(cells[0])]) if level]
    if sorted(cells) != everything:
        raise InputError(
            f"The order of {variable.name} must list each of its {len(everything)} states once, not {order!r}."
        )
    return [[int(cell)] for cell in cells]


def _order(order: Order) -> dict[str, Any]:
    if not isinstance(order, Mapping | None):
        raise InputError(f"An order goes in a dictionary, such as {{'risk': ['low', 'high']}}, not in {order!r}.")
    return {name_of(name): np.array(states, object).tolist() for name, states in (order or {}).items()}


class Increases(Influence):
    """The higher the cause, the higher the effect: P(effect > c | cause) rises with the cause, for every c.

    >>> print(Increases("bmi", "diagnosis", order={"diagnosis": "diabetes"}))
    bmi increases diagnosis=diabetes
    """

    def __init__(self, cause: Name, effect: Name, *, order: Order = None) -> None:
        super().__init__((name_of(cause),), name_of(effect), 1, _order(order))


class Decreases(Influence):
    """The higher the cause, the lower the effect: P(effect > c | cause) falls with the cause, for every c."""

    def __init__(self, cause: Name, effect: Name, *, order: Order = None) -> None:
        super().__init__((name_of(cause),), name_of(effect), -1, _order(order))


class Synergy(Influence):
    """The higher one cause, the more the other raises P(effect > c), for every c; with `sign=-1`, the less."""

    def __init__(self, first: Name, second: Name, effect: Name, *, sign: int = 1, order: Order = None) -> None:
        if sign not in (1, -1):
            raise InputError(f"The sign of a synergy is 1 or -1, not {sign!r}.")
        super().__init__((name_of(first), name_of(second)), name_of(effect), int(sign), _order(order))


Knowledge = Influence | Iterable[Influence]


def from_note(causes: list[str], effect: str, sign: int, order: Order = None) -> Influence:
    """Return the statement that `Influence.note` describes."""
    if len(causes) > 1:
        return Synergy(causes[0], causes[1], effect, sign=sign, order=order)
    return (Increases if sign > 0 else Decreases)(causes[0], effect, order=order)


def stated(model: Circuit) -> list[Influence]:
    """Return the knowledge that a model was fitted with."""
    if not isinstance(model, Circuit):
        raise InputError(
            f"Expected a Circuit, not a {type(model).__name__}. For a network's tables, use "
            "bayesnet.check_influences and bayesnet.refit; for its answers, compile it."
        )
    return [from_note(**note) for note in model.notes.get("knowledge", ())]


def orders_of(model: Circuit) -> dict[str, Any]:
    """Return the orders that a model remembers from its own statements."""
    influences = stated(model)
    listed = {name: order for own in influences for name, order in own.order.items() if isinstance(order, list)}
    return {**listed, **_lent_orders(influences, model.schema)}


def _lent_orders(influences: Iterable[Influence], schema: Schema) -> dict[str, Any]:
    """Return the order that some statements give to each column that has none of its own."""
    given = {name: order for own in influences for name, order in own.order.items()}
    return {name: order for name, order in given.items() if not is_ordered(schema.variable(name))}


def is_ordered(variable: Variable) -> bool:
    """Return whether a column is numeric, boolean or a scale of words such as no and yes."""
    return not isinstance(variable, Discrete) or natural_levels(variable) is not None


def natural_levels(variable: Variable) -> list[list[int]] | None:
    """Return the position of each state from low to high, if the variable has states and they have an order."""
    if not isinstance(variable, Discrete):
        return None
    if variable.numbers is not None:
        return np.argsort(variable.numbers)[:, None].tolist()
    words = [str(state).casefold() for state in variable.states]
    scales = map(str.split, _SCALES)
    return next(([[words.index(word)] for word in own] for own in scales if sorted(own) == sorted(words)), None)


def checked(knowledge: Knowledge, schema: Schema, table: Table | None = None, orders: Order = None) -> list[Influence]:
    """Return the statements, once each, and refuse any that clash.

    A column that a statement does not put in order takes that of the table's ordered categorical, or else of
    another statement, or else of `orders`.
    """
    listed = list(knowledge) if isinstance(knowledge, Iterable) and not isinstance(knowledge, str) else [knowledge]
    if not listed or knowledge is None:
        return []
    for given in listed:
        if not isinstance(given, Influence):
            raise InputError(f"Knowledge is a list of statements such as Increases('bmi', 'diabetes'), not {given!r}.")
    known = {**(orders or {}), **_lent_orders(listed, schema), **_categorical_orders(table, schema)}
    seen: dict[Any, tuple[int, Influence]] = {}
    for given in listed:
        own = {name: known[name] for name in given.names if name in known}
        influence = from_note(**{**given.note(), "order": {**own, **given.order}})
        sign, scales = influence.sign, []
        for name in influence.names:
            levels = influence.levels(schema, name) or []
            sign *= 1 if levels <= levels[::-1] else -1
            scales.append((name, str(min(levels, levels[::-1]))))
        # If a raises b, the two go together, so b cannot lower a.
        key = frozenset(scales), influence.effect if len(scales) > 2 else None
        for other_sign, other in (seen.get((key, effect), (sign, None)) for effect in influence.names):
            if other_sign != sign:
                raise InputError(f"'{other}' and '{influence}' contradict each other.")
        seen.setdefault((key, influence.effect), (sign, influence))
    return [influence for _, influence in seen.values()]


def _categorical_orders(table: Table | None, schema: Schema) -> dict[str, list[Any]]:
    frame, orders = None if table is None else as_pandas(table), {}
    for name, kind in () if frame is None else frame.dtypes.items():
        variable = schema.variable(name) if str(name) in schema.positions else None
        if isinstance(kind, pd.CategoricalDtype) and kind.ordered and isinstance(variable, Discrete):
            cells = variable.encode(pd.Categorical(kind.categories, dtype=kind), "missing")
            orders[variable.name] = [variable.states[int(cell)] for cell in cells[cells >= 0]]
    return orders
