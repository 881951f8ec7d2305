"""The text of SPFlow 0.x: one nested expression, such as `(0.4*(Bernoulli(V0|p=0.2)) + 0.6*(Bernoulli(V0|p=0.9)))`."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sumprod import leaves
from sumprod.bayesnet.formats.scanner import Scanner
from sumprod.circuit import Circuit
from sumprod.data.variables import Date, Discrete, Variable
from sumprod.decoding import plain_text
from sumprod.errors import InputError, LimitError, suggestion
from sumprod.formats.draft import Draft, Names
from sumprod.formats.units import Unit, normalized_units
from sumprod.graph.graph import INPUT, SUM
from sumprod.limits import MAX_NESTING

MAX_LENGTH = 100_000_000  # of the text that is written, in characters

_WEIGHT = r"(?:np\.float\d\d\()?([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\)?\s*\*"
_OPEN, _CLOSE, _TIMES = re.compile(rf"\((?:\s*{_WEIGHT})?"), re.compile(r"\)"), re.compile(r"\*")
_PLUS = re.compile(rf"\+\s*{_WEIGHT}")
_LEAF = re.compile(r"(\w+)\s*\(([^|()]+)\|([^()]*(?:\([^()]*\)[^()]*)*)\)")
_NAME = re.compile(r"\(([^|()]+)\|")
_WRAPPER = re.compile(r"np\.float\d\d\(|[()]")  # NumPy 2 prints a number in a list as np.float64(0.5)

# Each family, with SPFlow's names for its parameters.
_FAMILIES: dict[str, tuple[leaves.Family, tuple[str, ...]]] = {
    "Gaussian": (leaves.Normal(), ("mean", "stdev")),
    "LogNormal": (leaves.LogNormal(), ("mean", "stdev")),
    "Gamma": (leaves.Gamma(), ("alpha", "beta")),
    "Exponential": (leaves.Exponential(), ("l",)),
    "Poisson": (leaves.Poisson(), ("mean",)),
}


class _Bracket(NamedTuple):
    """A sum or, if it has no weights, a product that is not closed yet."""

    children: list[int]
    weights: list[float]
    place: int


def parse(data: bytes, source: str, names: Names | None = None) -> tuple[Draft, int]:
    """Return the nodes of a circuit and its root. `names` gives the order of the variables, if the text names them."""
    scanner = Scanner(plain_text(data), source)
    draft = Draft(source, where=lambda place: f"line {scanner.draft.line_of(place)}")
    numbers = _numbers(scanner.text, names, source)
    brackets: list[_Bracket] = []
    while True:
        while found := scanner.accept(_OPEN):
            brackets.append(_Bracket([], [float(found[1])] if found[1] else [], found.start()))
            if len(brackets) > MAX_NESTING:
                draft.place = found.start()
                draft.fail(f"More brackets are open than the limit of {MAX_NESTING:,}.", LimitError)
        found = scanner.expect(_LEAF, "a bracket or a leaf such as Bernoulli(V0|p=0.5)")
        draft.place, name = found.start(), found[2].strip()
        draft.variables[numbers[name]] = name
        try:
            node = _leaf(draft, found[1], numbers[name], _WRAPPER.sub("", found[3]).split(";"))
        except InputError:
            raise
        except (ValueError, KeyError):
            draft.fail(f"The parameters of this {found[1]} leaf of {name} cannot be read: {found[3][:60]!r}.")
        while brackets and scanner.accept(_CLOSE):
            children, weights, draft.place = brackets.pop()
            node = draft.sum([*children, node], weights) if weights else draft.product([*children, node])
        if not brackets:
            return (draft, node) if scanner.is_done else scanner.refuse("the end of the text")
        brackets[-1].children.append(node)
        if brackets[-1].weights:
            brackets[-1].weights.append(float(scanner.expect(_PLUS, "')', or '+' and a weight")[1]))
        else:
            scanner.expect(_TIMES, "')' or '*'")


def _numbers(text: str, names: Names | None, source: str) -> dict[str, int]:
    """Return the number of each name: its place among `names`, the number in it, or its order of appearance."""
    used = list(dict.fromkeys(name.strip() for name in _NAME.findall(text)))
    wanted = {name if isinstance(name, str) else name.name: place for place, name in enumerate(names or ())}
    absent = [name for name in used if name not in wanted]
    if not absent:
        return wanted
    if all(re.fullmatch(r"V(0|[1-9][0-9]{0,8})", name) for name in used):
        return {name: int(name[1:]) for name in used}
    if names is not None:
        raise InputError(
            f"{source} has the variable {absent[0]!r}, which is not listed. {suggestion(absent[0], wanted)}"
        )
    return {name: place for place, name in enumerate(used)}


def _leaf(draft: Draft, kind: str, variable: int, fields: list[str]) -> int:
    if kind == "Histogram":
        edges, densities, *points = map(_list, fields)
        # SPFlow represents a bin of whole numbers by its lower edge, and any other by its middle.
        whole = points == [edges[:-1]] and all(edge.is_integer() for edge in edges)
        leaf, mass = draft.histogram(variable, edges, densities, whole)
        return draft.sum([leaf], [mass])
    if kind not in ("Bernoulli", "Categorical", *_FAMILIES):
        draft.fail(f"{kind} is not a kind of leaf that can be read.")
    given = {name.strip(): value for name, value in (field.split("=") for field in fields)}
    family, names = _FAMILIES.get(kind, (None, ("p",)))
    if len(fields) != len(names):
        raise ValueError
    if family is not None:
        return draft.leaf(variable, family, [float(given[name]) for name in names])
    return draft.categorical(
        variable, _list(given["p"]) if kind == "Categorical" else (1 - (p := float(given["p"])), p)
    )


def _list(text: str) -> list[float]:
    return list(map(float, text.strip().removeprefix("[").removesuffix("]").replace(",", " ").split()))


def text_of(circuit: Circuit, numbered: bool) -> str:
    """Return the text of a circuit, from which `parse` gets the variables in the same order."""
    variables, units = circuit.variables, normalized_units(circuit)
    names = _names(variables, numbered)
    text = "".join(_pieces(units, variables, names))
    if sorted(names, key=_numbers(text, None, "").__getitem__) != names:
        # Names carry no order, so a first term of weight 0 lists them.
        examples = {unit.variable: unit for unit in units}
        listed = " * ".join(_leaf_text(examples[place], variables[place], name) for place, name in enumerate(names))
        text = f"(0.0*(({listed})) + 1.0*({text}))"
    return text + "\n"


def _pieces(units: list[Unit], variables: tuple[Variable, ...], names: list[str]) -> Iterator[str]:
    """Yield the parts of the text. It has no references, so a shared node is repeated wherever it is used."""
    layouts: list[list[str | int]] = []  # each unit's text, with the numbers of its children in their places
    lengths: list[int] = []
    for unit in units:
        if unit.kind == INPUT:
            layouts.append([_leaf_text(unit, variables[unit.variable], names[unit.variable])])
        else:
            marks = [f") + {_text(w)}*(" for w in unit.parameters] if unit.kind == SUM else [" * "] * len(unit.children)
            marks[0] = "(" + marks[0].removeprefix(") + ").removeprefix(" * ")
            inner = [part for pair in zip(marks, unit.children, strict=True) for part in pair]
            layouts.append([*inner, "))" if unit.kind == SUM else ")"])  # type: ignore[list-item]
        lengths.append(sum(len(part) if isinstance(part, str) else lengths[part] for part in layouts[-1]))
        if lengths[-1] > MAX_LENGTH:
            raise LimitError(
                f"SPFlow's text repeats shared nodes, and would pass the limit of {MAX_LENGTH:,} characters. "
                "A .jpc file shares them."
            )
    stack: list[str | int] = [len(units) - 1]
    while stack:
        if isinstance(part := stack.pop(), str):
            yield part
        else:
            stack.extend(reversed(layouts[part]))


def _names(variables: tuple[Variable, ...], numbered: bool) -> list[str]:
    names, advice = [variable.name for variable in variables], "With the option `numbered`, positions are written."
    for variable in () if numbered else variables:
        if isinstance(variable, Discrete) and not variable.is_range:
            raise InputError(f"SPFlow's text cannot hold the states of {variable.name}, only 0, 1, ... {advice}")
        if isinstance(variable, Date):
            raise InputError(f"SPFlow's text cannot hold the dates of {variable.name}. {advice}")
        if not (variable.name.isascii() and variable.name.isalnum()):
            raise InputError(f"SPFlow's text cannot hold the name {variable.name!r}, only letters and digits. {advice}")
    are_numbers = any(names == list(map(str, range(first, first + len(names)))) for first in (0, 1))
    return [f"V{position}" for position in range(len(names))] if numbered or are_numbers else names


def _leaf_text(unit: Unit, variable: Variable, name: str) -> str:
    family, parameters = unit.family, list(unit.parameters)
    if isinstance(variable, Discrete):
        if isinstance(family, leaves.Indicator):
            parameters = [float(state == family.first) for state in range(len(variable.states))]
        if len(parameters) == 2 and parameters[0] == 1 - parameters[1]:
            return f"Bernoulli({name}|p={_text(parameters[1])})"
        return f"Categorical({name}|p={_list_text(parameters)})"
    if isinstance(family, leaves.Ramp) and parameters[2] == 0:
        family, parameters = leaves.Histogram((parameters[0], parameters[1] + family.whole), whole=family.whole), [1.0]
    if isinstance(family, leaves.Histogram):
        if any(family.slopes) or family.points:
            raise InputError(
                f"SPFlow's text cannot hold the tails or point masses in the histograms of {variable.name}."
            )
        bins = list(pairwise(family.edges))
        densities = [mass / (high - low) for mass, (low, high) in zip(parameters, bins, strict=True)]
        points = [low if family.whole else (low + high) / 2 for low, high in bins]
        return f"Histogram({name}|{';'.join(map(_list_text, (list(family.edges), densities, points)))})"
    for kind, (known, names) in _FAMILIES.items():
        if family == known:
            return f"{kind}({name}|{';'.join(f'{n}={_text(p)}' for n, p in zip(names, parameters, strict=True))})"
    raise InputError(f"SPFlow's text cannot hold the {type(family).__name__} leaves of {variable.name}.")


def _text(number: float) -> str:
    """Return all digits of a number, with no exponent, which SPFlow's earlier grammars lack."""
    return np.format_float_positional(number, trim="0") if "e" in (text := repr(number)) else text


def _list_text(numbers: list[float]) -> str:
    return f"[{', '.join(map(_text, numbers))}]"
