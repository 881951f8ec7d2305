"""A circuit in Graphviz's DOT language, unit by unit."""

from collections.abc import Iterator

import numpy as np

from sumprod import leaves
from sumprod.circuit import Circuit
from sumprod.data.variables import Discrete
from sumprod.drawing.graphviz import dot_label
from sumprod.formats.units import Unit, units_of
from sumprod.graph.graph import INPUT, NONE, PRODUCT, SUM

MAX_SIZE = 100_000  # edges and parameters; far more than can be laid out


def lines(circuit: Circuit) -> Iterator[str]:
    """Yield the lines of a drawing, with the weights on the edges and numbers to four digits."""
    units = units_of(circuit, MAX_SIZE)
    yield "digraph {"
    yield '  node [fontname="Helvetica"]; edge [fontname="Helvetica", fontsize=10];'
    for number, unit in enumerate(units):
        if unit.kind == INPUT:
            yield f"  n{number} [shape=box, label={dot_label(_leaf_label(unit, circuit))}];"
        else:
            sign = "×" if unit.kind == PRODUCT else "+"
            yield f'  n{number} [shape=circle, label="{sign}"];'
        for place, child in enumerate(unit.children):
            weight = f' [label="{unit.parameters[place]:.4g}"]' if unit.kind == SUM else ""
            yield f"  n{number} -> n{child}{weight};"
    yield "}"


def _leaf_label(leaf: Unit, circuit: Circuit) -> str:
    numbers = [f"{number:.4g}" for number in leaf.parameters]
    if leaf.variable == NONE:
        return numbers[0]
    variable = circuit.variables[leaf.variable]
    family = leaf.family
    if isinstance(variable, Discrete):
        if isinstance(family, leaves.Indicator):
            return f"{variable.name} = {variable.states[family.first]}"
        numbers = [f"{state}: {number}" for state, number in zip(variable.states, numbers, strict=True)]
    elif isinstance(family, leaves.Histogram):
        edges = variable.numbers_of(np.array(family.edges))
        numbers = [f"from {edge:.4g}: {number}" for edge, number in zip(edges, numbers, strict=False)]
    return f"{variable.name} ~ {type(family).__name__}({', '.join(numbers)})"
