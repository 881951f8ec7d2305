"""Qualitative influences: statements that an effect rises or falls with its causes (monotonicity and synergy)."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sumprod.circuit import Circuit
from sumprod.data.rows import Table
from sumprod.data.schema import Name, Schema, name_of
from sumprod.data.variables import Discrete
from sumprod.errors import InputError
from sumprod.knowledge.orders import Levels, categorical_orders, given_levels, is_ordered, natural_levels

Order = Mapping[Any, Any] | None
_Scales = frozenset[tuple[str, str]]  # columns, each with its levels as text

_STATES_SHOWN = 6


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
        for name in self.order:
            if name not in self.names:
                raise InputError(f"The order is of {name!r}, which the influence does not name.")

    @property
    def names(self) -> tuple[str, ...]:
        """The causes, and then the effect."""
        return *self.causes, self.effect

    def __str__(self) -> str:
        *causes, effect = map(self._label, self.names)
        if len(causes) == 1:
            return f"{causes[0]} {'increases' if self.sign > 0 else 'decreases'} {effect}"
        return f"{causes[0]} and {causes[1]} {'reinforce' if self.sign > 0 else 'dampen'} each other on {effect}"

    def __repr__(self) -> str:
        arguments = list(map(repr, self.names))
        if len(self.causes) > 1 and self.sign < 0:
            arguments.append("sign=-1")
        if self.order:
            arguments.append(f"order={self.order}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _label(self, name: str) -> str:
        """Return the name of a column, with the state that is high if only that was given."""
        if name in self.order and not isinstance(self.order[name], list):
            return f"{name}={self.order[name]}"
        return name

    def note(self) -> dict[str, Any]:
        """Return the statement as a model's notes hold it."""
        return {"causes": list(self.causes), "effect": self.effect, "sign": self.sign, "order": dict(self.order)}

    def levels(self, schema: Schema, name: str) -> Levels | None:
        """Return the positions of a column's states in groups from low to high, or None if it is not discrete."""
        variable = schema.variable(name)
        if name in self.order:
            return given_levels(variable, self.order[name])
        if isinstance(variable, Discrete) and not is_ordered(variable):
            raise InputError(
                f"Cannot use '{self}': the states of {name} have no order. They include "
                f"{', '.join(map(repr, variable.states[:_STATES_SHOWN]))}. List them all from low to high, or name the "
                f"one that counts as high: order={{{name!r}: [LOW, ..., HIGH]}} or order={{{name!r}: HIGH}}, and on "
                f"the command line {name}=LOW,...,HIGH or {name}=HIGH."
            )
        return natural_levels(variable)


def _plain_order(order: Order) -> dict[str, Any]:
    """Return an order in plain Python values, which a model's notes can hold."""
    if not isinstance(order, Mapping | None):
        raise InputError(f"An order goes in a dictionary, such as {{'risk': ['low', 'high']}}, not in {order!r}.")
    return {name_of(name): np.array(states, object).tolist() for name, states in (order or {}).items()}


class Increases(Influence):
    """The higher the cause, the higher the effect: P(effect > c | cause) rises with the cause, for every c.

    That is first-order stochastic dominance, with all other variables summed out.

    >>> print(Increases("bmi", "diagnosis", order={"diagnosis": "diabetes"}))
    bmi increases diagnosis=diabetes
    """

    def __init__(self, cause: Name, effect: Name, *, order: Order = None) -> None:
        super().__init__((name_of(cause),), name_of(effect), 1, _plain_order(order))


class Decreases(Influence):
    """The higher the cause, the lower the effect: P(effect > c | cause) falls with the cause, for every c."""

    def __init__(self, cause: Name, effect: Name, *, order: Order = None) -> None:
        super().__init__((name_of(cause),), name_of(effect), -1, _plain_order(order))


class Synergy(Influence):
    """The higher one cause, the more the other raises P(effect > c), for every c; with `sign=-1`, the less."""

    def __init__(self, first: Name, second: Name, effect: Name, *, sign: int = 1, order: Order = None) -> None:
        if sign not in (1, -1):
            raise InputError(f"The sign of a synergy is 1 or -1, not {sign!r}.")
        super().__init__((name_of(first), name_of(second)), name_of(effect), int(sign), _plain_order(order))


Knowledge = Influence | Iterable[Influence]


def from_note(causes: list[str], effect: str, sign: int, order: Order = None) -> Influence:
    """Return the statement that `Influence.note` describes."""
    if len(causes) > 1:
        return Synergy(causes[0], causes[1], effect, sign=sign, order=order)
    kind = Increases if sign > 0 else Decreases
    return kind(causes[0], effect, order=order)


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
    full_orders = {
        name: order for influence in influences for name, order in influence.order.items() if isinstance(order, list)
    }
    return full_orders | _lent_orders(influences, model.schema)


def _lent_orders(influences: Iterable[Influence], schema: Schema) -> dict[str, Any]:
    """Return the order that some statements give to each column that has no natural one."""
    given = {name: order for influence in influences for name, order in influence.order.items()}
    return {name: order for name, order in given.items() if not is_ordered(schema.variable(name))}


def checked(knowledge: Knowledge, schema: Schema, table: Table | None = None, orders: Order = None) -> list[Influence]:
    """Return the statements, once each, and refuse any that clash.

    A column that a statement does not put in order takes that of the table's ordered categorical, or else of
    another statement, or else of `orders`.
    """
    if knowledge is None:
        return []
    listed = list(knowledge) if isinstance(knowledge, Iterable) and not isinstance(knowledge, str) else [knowledge]
    if not listed:
        return []
    for given in listed:
        if not isinstance(given, Influence):
            raise InputError(f"Knowledge is a list of statements such as Increases('bmi', 'diabetes'), not {given!r}.")
    known_orders = {**(orders or {}), **_lent_orders(listed, schema), **categorical_orders(table, schema)}
    ordered = []
    for given in listed:
        borrowed = {name: known_orders[name] for name in given.names if name in known_orders}
        ordered.append(from_note(list(given.causes), given.effect, given.sign, {**borrowed, **given.order}))
    return _consistent(ordered, schema)


def _consistent(influences: list[Influence], schema: Schema) -> list[Influence]:
    """Return the statements without those that repeat another, and raise if two contradict each other."""
    kept: dict[tuple[_Scales, str], tuple[int, Influence]] = {}
    for influence in influences:
        scales, sign = _normal_form(influence, schema)
        # If a raises b, the two go together, so b cannot lower a. A synergy says nothing about another effect.
        for effect in influence.names if len(influence.causes) == 1 else [influence.effect]:
            other_sign, other = kept.get((scales, effect), (sign, influence))
            if other_sign != sign:
                raise InputError(f"'{other}' and '{influence}' contradict each other.")
        kept.setdefault((scales, influence.effect), (sign, influence))
    return [influence for _, influence in kept.values()]


def _normal_form(influence: Influence, schema: Schema) -> tuple[_Scales, int]:
    """Return a statement's columns with their levels, and its sign, whichever way round each order was given."""
    sign = influence.sign
    scales = []
    for name in influence.names:
        levels = influence.levels(schema, name) or []
        if levels > levels[::-1]:
            levels = levels[::-1]
            sign = -sign
        scales.append((name, str(levels)))
    return frozenset(scales), sign
