"""Variables and leaf families as JSON records: the name of a class, and the values of its dataclass fields.

A field may hold text, a number, a boolean, None, a tuple of such values, or another frozen dataclass that its
annotation names. A record that lacks a field gets the field's default, so a new field needs no code here.
"""

import dataclasses
import inspect
import json
import typing
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np

from sumprod import leaves
from sumprod.data.rules import RULES
from sumprod.data.schema import Schema
from sumprod.data.variables import Binary, Count, Date, Discrete, Integer, Real
from sumprod.errors import InputError

Record = dict[str, Any]

# A file can name these classes, and those in the annotations of their fields. It can make nothing else.
VARIABLES = (Binary, Count, Date, Discrete, Integer, Real)
FAMILIES = tuple(getattr(leaves, name) for name in leaves.__all__)


def pack_schema(schema: Schema) -> Record:
    """Return the part of a description that holds the variables."""
    variables = to_records(schema.variables, VARIABLES)
    return {"variables": variables, "left_out": schema.left_out, "rules": to_records(schema.rules, RULES)}


def unpack_schema(description: Record) -> Schema:
    """Return the schema that `pack_schema` described."""
    _check_states(description["variables"])
    variables = from_records(description["variables"], VARIABLES)
    rules = from_records(description.get("rules", ()), RULES)  # version 1 has none
    return Schema(variables, map(str, description["left_out"]), rules)


def to_records(items: Iterable[Any], classes: tuple[type, ...]) -> list[Record]:
    """Return a record for each of some instances of the `classes`."""
    known = _classes_by_name(classes)
    return [_to_record(item, known) for item in items]


def from_records(records: Iterable[Record], classes: tuple[type, ...]) -> list[Any]:
    """Return the instances that `to_records` described."""
    known = _classes_by_name(classes)
    items = [_from_json(record, known) for record in records]
    for item in items:
        if type(item) not in classes:
            raise TypeError(f"a {type(item).__name__} is out of place")
    return items


def _to_record(item: Any, known: Mapping[str, type]) -> Record:
    item_class: type = type(item)
    name = item_class.__name__
    if known.get(name) is not item_class:
        raise InputError(f"A model with a {name} cannot be saved, because sumprod could not open it again.")
    return {"type": name} | {field: _to_json(getattr(item, field), known) for field in _saved_fields(item_class)}


def _to_json(value: Any, known: Mapping[str, type]) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        return [_to_json(part, known) for part in value]
    return _to_record(value, known)


def _from_json(value: Any, known: Mapping[str, type]) -> Any:
    if isinstance(value, list):
        return tuple(_from_json(part, known) for part in value)
    if isinstance(value, dict):
        fields = {field: _from_json(part, known) for field, part in value.items() if field != "type"}
        return known[value["type"]](**fields)
    return value


@cache
def _saved_fields(dataclass: type) -> list[str]:
    """Return the fields that the constructor takes. It works out the others, such as the states of a `Binary`."""
    arguments = inspect.signature(dataclass).parameters
    return [field.name for field in dataclasses.fields(dataclass) if field.name in arguments]


@cache
def _classes_by_name(classes: tuple[type, ...]) -> dict[str, type]:
    """Return some classes, the variables, and every dataclass that the annotations of their fields lead to."""
    found: dict[str, type] = {}
    annotations: list[Any] = [*classes, *VARIABLES]
    while annotations:
        annotation = annotations.pop()
        annotations += typing.get_args(annotation)
        if isinstance(annotation, type) and dataclasses.is_dataclass(annotation) and annotation.__name__ not in found:
            found[annotation.__name__] = annotation
            annotations += typing.get_type_hints(annotation).values()
    return found


def _check_states(variables: list[Record]) -> None:
    """Raise for what JSON can spell but no table holds."""
    json.dumps(variables, ensure_ascii=False).encode()  # fails on half of a surrogate pair
    for record in variables:
        # This fails on a number beyond the range of floats. It also fails on a count in place of the list of states,
        # with which a tiny file would take much memory.
        np.array([state for state in record.get("states", ()) if isinstance(state, int)], float)
