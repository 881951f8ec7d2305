"""The text files of Juice (ProbabilisticCircuits.jl). Names and states, which they lack, are kept in comments."""

import json
import math
import re
from collections.abc import Iterator

from sumprod import leaves
from sumprod.circuit import Circuit
from sumprod.data.variables import Binary, Discrete, Variable
from sumprod.errors import InputError
from sumprod.formats.draft import Draft
from sumprod.formats.records import Ids, counted, for_each_record, lines_of
from sumprod.formats.units import Unit, normalized_units
from sumprod.graph.graph import PRODUCT, SUM

_NOTE = re.compile(r"c\s+sumprod\s+variable\s+(\d+)\s+(.*)")


def parse(data: bytes, source: str) -> tuple[Draft, int]:
    """Return the nodes of a circuit and its root."""
    draft, lines, declared = Draft(source, first=1), lines_of(data), []
    ids: Ids[int] = Ids(draft)

    def take(tag: str, name: str = "", *fields: str) -> None:
        if tag == "P":  # a product, whatever the comments at the top of Juice's files say
            ids.define(name, draft.product(ids.find(counted(fields[1:]))))
        elif tag == "S":
            terms = counted(fields[1:], 2)
            ids.define(name, draft.sum(ids.find(terms[::2]), draft.exp(terms[1::2])))
        elif tag == "jpc":
            declared.append(int(name))
        else:
            ids.define(name, _leaf(draft, tag, int(fields[1]), fields[2:]))

    _read_notes(lines, draft)
    for_each_record(lines, draft, take, "an L, I, C, B, G, P or S line of a Juice circuit")
    if not declared:
        draft.fail("The file lacks the header, such as 'jpc 7'.")
    return draft, ids.root(declared[0])


def _leaf(draft: Draft, tag: str, variable: int, fields: tuple[str, ...]) -> int:
    match tag, len(fields):
        case "L", 0:
            return draft.literal(variable)
        case "I", 1:
            return draft.indicator(variable, int(fields[0]))
        case "C", _:
            return draft.categorical(variable, draft.exp(fields))
        case "B", 2:
            return draft.leaf(variable, leaves.Binomial(), [float(fields[0]), *draft.exp(fields[1:])])
        case "G", 2:
            return draft.leaf(variable, leaves.Normal(), list(map(float, fields)))
    raise ValueError


def _read_notes(lines: list[str], draft: Draft) -> None:
    for place, line in enumerate(lines, 1):
        if found := _NOTE.match(line):
            try:
                note = json.loads(found[2])
                json.dumps(note, ensure_ascii=False).encode()  # JSON can spell half a character
                name, states = str(note["name"]), note.get("states")
                is_binary = json.dumps(states) == "[0, 1]"
                variable = name if states is None else Binary(name) if is_binary else Discrete(name, list(states))
                draft.variables[int(found[1])] = variable
            except (ValueError, LookupError, TypeError, RecursionError):
                draft.place = place
                draft.fail("The comment that describes a variable is damaged.")


def lines(circuit: Circuit) -> Iterator[str]:
    """Yield the lines of a file in which variables count from 1, and states from 0."""
    units = normalized_units(circuit)
    for number, variable in enumerate(circuit.variables, 1):
        states = {"states": variable.states} if isinstance(variable, Discrete) else {}
        yield f"c sumprod variable {number} {json.dumps({'name': variable.name, **states})}"
    yield f"jpc {len(units)}"
    for number, unit in enumerate(units):
        if unit.kind == PRODUCT:
            tag, fields = "P", [len(unit.children), *unit.children]
        elif unit.kind == SUM:
            terms = (f"{child} {_log(weight)}" for child, weight in zip(unit.children, unit.parameters, strict=True))
            tag, fields = "S", [len(unit.children), *terms]  # type: ignore[list-item]
        else:
            tag, *fields = _leaf_fields(unit, circuit.variables[unit.variable])
        yield f"{tag} {number} 0 {' '.join(map(str, fields))}"


def _leaf_fields(unit: Unit, variable: Variable) -> list:
    number, family = unit.variable + 1, unit.family
    if isinstance(family, leaves.Indicator):
        if isinstance(variable, Discrete) and len(variable.states) == 2:
            return ["L", number if family.first else -number]
        return ["I", number, family.first]
    if type(family) is leaves.Categorical:
        return ["C", number, *map(_log, unit.parameters)]
    if type(family) is leaves.Binomial:
        return ["B", number, int(unit.parameters[0]), _log(unit.parameters[1])]
    if type(family) is leaves.Normal:
        return ["G", number, *unit.parameters]
    raise InputError(f"A .jpc file cannot hold the {type(family).__name__} leaves of {variable.name}.")


def _log(probability: float) -> str:
    return repr(math.log(probability)) if probability else "-Inf"
