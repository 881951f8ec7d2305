"""Writing the text of SPFlow 0.x. It has no references, so a shared node is repeated wherever it is used."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from sumprod import leaves
from sumprod.circuit import Circuit
from sumprod.data.variables import Date, Discrete, Ordered, Variable
from sumprod.errors import InputError, LimitError
from sumprod.formats.spflow import FAMILIES, variable_numbers
from sumprod.formats.units import Unit, normalized_units
from sumprod.graph.graph import INPUT, PRODUCT

MAX_LENGTH = 100_000_000  # in characters

_Template = list[str | int]  # a unit's text, with the numbers of its children in their places


def text_of(circuit: Circuit, numbered: bool) -> str:
    """Return the text of a circuit, from which `spflow.parse` gets the variables in the same order."""
    variables = circuit.variables
    units = normalized_units(circuit)
    names = _names(variables, numbered)
    text = "".join(_expanded([_template(unit, variables, names) for unit in units]))
    if sorted(names, key=variable_numbers(text).__getitem__) == names:
        return text
    # Names carry no order, so a first term of weight 0 lists them.
    examples = {unit.variable: unit for unit in units}
    in_order = " * ".join(_leaf_text(examples[place], variables[place], name) for place, name in enumerate(names))
    return f"(0.0*(({in_order})) + 1.0*({text}))"


def _names(variables: Sequence[Variable], numbered: bool) -> list[str]:
    """Return the names to write for the variables, or raise if the text would lose a name, a state or a date."""
    positional = [f"V{position}" for position in range(len(variables))]
    if numbered:
        return positional
    advice = "With the option `numbered`, positions are written."
    for variable in variables:
        if isinstance(variable, Discrete) and not variable.is_range:
            raise InputError(f"SPFlow's text cannot hold the states of {variable.name}, only 0, 1, ... {advice}")
        if isinstance(variable, Date):
            raise InputError(f"SPFlow's text cannot hold the dates of {variable.name}. {advice}")
        if not (variable.name.isascii() and variable.name.isalnum()):
            raise InputError(f"SPFlow's text cannot hold the name {variable.name!r}, only letters and digits. {advice}")
    names = [variable.name for variable in variables]
    are_numbers = any(names == [str(first + place) for place in range(len(names))] for first in (0, 1))
    return positional if are_numbers else names


def _template(unit: Unit, variables: Sequence[Variable], names: Sequence[str]) -> _Template:
    """Return the text of a unit in pieces, with each child's number in the place of its text."""
    if unit.kind == INPUT:
        return [_leaf_text(unit, variables[unit.variable], names[unit.variable])]
    template: _Template = []
    if unit.kind == PRODUCT:
        for child in unit.children:
            template += [" * " if template else "(", child]
        return [*template, ")"]
    for child, weight in zip(unit.children, unit.parameters, strict=True):
        before = ") + " if template else "("
        template += [f"{before}{_number_text(weight)}*(", child]
    return [*template, "))"]


def _expanded(templates: list[_Template]) -> Iterator[str]:
    """Yield the pieces of the last unit's text, unless it would be too long."""
    lengths: list[int] = []
    for template in templates:
        lengths.append(sum(len(part) if isinstance(part, str) else lengths[part] for part in template))
        if lengths[-1] > MAX_LENGTH:
            raise LimitError(
                f"SPFlow's text repeats shared nodes, and would pass the limit of {MAX_LENGTH:,} characters. "
                "A .jpc file shares them."
            )
    pending: _Template = [len(templates) - 1]
    while pending:
        part = pending.pop()
        if isinstance(part, str):
            yield part
        else:
            pending.extend(reversed(templates[part]))


def _leaf_text(leaf: Unit, variable: Variable, name: str) -> str:
    """Return a leaf as SPFlow writes it, such as `Bernoulli(V0|p=0.5)`, or raise if it has no such family."""
    family = leaf.family
    parameters = list(leaf.parameters)
    if isinstance(variable, Discrete):
        if isinstance(family, leaves.Indicator):
            parameters = [float(state == family.first) for state in range(len(variable.states))]
        if len(parameters) == 2 and parameters[0] == 1 - parameters[1]:
            return f"Bernoulli({name}|p={_number_text(parameters[1])})"
        return f"Categorical({name}|p={_list_text(parameters)})"
    if isinstance(variable, Ordered) and variable.grid is not None:
        raise InputError(f"SPFlow's text cannot hold the grid of {variable.name}. Fit it with the kind 'real'.")
    if isinstance(family, leaves.Ramp):
        low, high, slope = parameters
        if slope == 0:  # a uniform leaf is a histogram of one bin
            edges = (low, high + 1) if family.whole else (low, high)
            return _histogram_text(leaves.Histogram(edges, whole=family.whole), [1.0], name)
    if isinstance(family, leaves.Histogram):
        if any(family.slopes) or family.points:
            raise InputError(
                f"SPFlow's text cannot hold the tails or point masses in the histograms of {variable.name}."
            )
        return _histogram_text(family, parameters, name)
    for kind, (known_family, keys) in FAMILIES.items():
        if family == known_family:
            settings = (f"{key}={_number_text(value)}" for key, value in zip(keys, parameters, strict=True))
            return f"{kind}({name}|{';'.join(settings)})"
    raise InputError(f"SPFlow's text cannot hold the {type(family).__name__} leaves of {variable.name}.")


def _histogram_text(family: leaves.Histogram, masses: Sequence[float], name: str) -> str:
    bins = list(pairwise(family.edges))
    densities = [mass / (high - low) for mass, (low, high) in zip(masses, bins, strict=True)]
    representatives = [low if family.whole else (low + high) / 2 for low, high in bins]
    return f"Histogram({name}|{_list_text(family.edges)};{_list_text(densities)};{_list_text(representatives)})"


def _number_text(number: float) -> str:
    """Return all digits of a number, with no exponent, which SPFlow's earlier grammars lack."""
    text = repr(number)
    return np.format_float_positional(number, trim="0") if "e" in text else text


def _list_text(numbers: Sequence[float]) -> str:
    return f"[{', '.join(map(_number_text, numbers))}]"
