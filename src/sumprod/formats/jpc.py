"""The text files of Juice (ProbabilisticCircuits.jl). Names and states, which they lack, are kept in comments.

A line is a tag, the node's id, the id of a vtree node, which is not used, and the node's own fields. Variables count
from 1 and states from 0. Probabilities are natural logarithms.
"""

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

_VARIABLE_COMMENT = re.compile(r"c\s+sumprod\s+variable\s+(?P<number>\d+)\s+(?P<json>.*)")


def parse(data: bytes, source: str) -> tuple[Draft, int]:
    """Return the nodes of a circuit and its root."""
    draft = Draft(source, first=1)
    ids: Ids[int] = Ids(draft)
    declared_counts = []

    def take(tag: str, name: str = "", *fields: str) -> None:
        if tag == "P":  # a product, whatever the comments at the top of Juice's files say
            ids.define(name, draft.product(ids.find(counted(fields[1:]))))
        elif tag == "S":
            terms = counted(fields[1:], 2)
            ids.define(name, draft.sum(ids.find(terms[::2]), draft.exp(terms[1::2])))
        elif tag == "jpc":
            declared_counts.append(int(name))
        else:
            ids.define(name, _leaf(draft, tag, int(fields[1]), fields[2:]))

    all_lines = lines_of(data)
    _read_variables(all_lines, draft)
    for_each_record(all_lines, draft, take, "an L, I, C, B, G, P or S line of a Juice circuit")
    if not declared_counts:
        draft.fail("The file lacks the header, such as 'jpc 7'.")
    return draft, ids.root(declared_counts[0])


def _leaf(draft: Draft, tag: str, variable: int, fields: tuple[str, ...]) -> int:
    """Add a leaf: a Literal, an Indicator, or a Categorical, Binomial or Gaussian distribution, by its initial."""
    match tag, fields:
        case "L", ():
            return draft.literal(variable)
        case "I", (state,):
            return draft.indicator(variable, int(state))
        case "C", _:
            return draft.categorical(variable, draft.exp(fields))
        case "B", (trials, log_probability):
            return draft.leaf(variable, leaves.Binomial(), [float(trials), *draft.exp([log_probability])])
        case "G", (mean, deviation):
            return draft.leaf(variable, leaves.Normal(), [float(mean), float(deviation)])
    raise ValueError


def _read_variables(all_lines: list[str], draft: Draft) -> None:
    for number, line in enumerate(all_lines, 1):
        comment = _VARIABLE_COMMENT.match(line)
        if comment:
            try:
                draft.variables[int(comment["number"])] = _described_variable(comment["json"])
            except (ValueError, LookupError, TypeError, RecursionError):
                draft.place = number
                draft.fail("The comment that describes a variable is damaged.")


def _described_variable(text: str) -> str | Variable:
    """Return a discrete variable, or the name of any other."""
    description = json.loads(text)
    json.dumps(description, ensure_ascii=False).encode()  # JSON can spell half a character, which this refuses
    name = str(description["name"])
    states = description.get("states")
    if states is None:
        return name
    is_binary = json.dumps(states) == "[0, 1]"  # as text, since [false, true] would compare equal
    return Binary(name) if is_binary else Discrete(name, list(states))


def lines(circuit: Circuit) -> Iterator[str]:
    """Yield the lines of a circuit's file."""
    units = normalized_units(circuit)
    for number, variable in enumerate(circuit.variables, 1):
        states = {"states": variable.states} if isinstance(variable, Discrete) else {}
        yield f"c sumprod variable {number} {json.dumps({'name': variable.name, **states})}"
    yield f"jpc {len(units)}"
    for number, unit in enumerate(units):
        tag, *fields = _record(unit, circuit)
        yield f"{tag} {number} 0 {' '.join(map(str, fields))}"


def _record(unit: Unit, circuit: Circuit) -> list[object]:
    """Return the tag of a unit's line, and then its own fields."""
    if unit.kind == PRODUCT:
        return ["P", len(unit.children), *unit.children]
    if unit.kind == SUM:
        terms = [f"{child} {_log(weight)}" for child, weight in zip(unit.children, unit.parameters, strict=True)]
        return ["S", len(terms), *terms]
    variable = circuit.variables[unit.variable]
    number = unit.variable + 1
    family = unit.family
    if isinstance(family, leaves.Indicator):
        if isinstance(variable, Discrete) and len(variable.states) == 2:
            return ["L", number if family.first else -number]
        return ["I", number, family.first]
    if type(family) is leaves.Categorical:
        return ["C", number, *map(_log, unit.parameters)]
    if type(family) is leaves.Binomial:
        trials, probability = unit.parameters
        return ["B", number, int(trials), _log(probability)]
    if type(family) is leaves.Normal:
        return ["G", number, *unit.parameters]
    raise InputError(f"A .jpc file cannot hold the {type(family).__name__} leaves of {variable.name}.")


def _log(probability: float) -> str:
    return repr(math.log(probability)) if probability else "-Inf"
