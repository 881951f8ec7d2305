"""A tree network as one node of a circuit that is built by hand."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from sumprod.arrays import Floats
from sumprod.data.schema import Name, Schema
from sumprod.data.variables import Discrete
from sumprod.errors import InputError
from sumprod.graph.nodes import Indicator, Node, Product, Sum, probabilities_of
from sumprod.structures.trees import parents_first


class TreeNetwork(Product):
    """The distribution Π_i P(x_i | its parent), in which `parents` gives each variable at most one parent.

    A table has a row for each state of the parent; that of a variable without one is a list of probabilities.

    >>> import sumprod as sp
    >>> rain, wet = sp.Binary("rain"), sp.Binary("wet")
    >>> tree = TreeNetwork([rain, wet], {"wet": "rain"}, {"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.2, 0.8]]})
    >>> round(sp.Circuit(tree * sp.Normal(sp.Real("wind"), 5, 2)).prob({"wet": 1}), 6)
    0.24
    """

    def __init__(
        self, variables: Iterable[Discrete], parents: Mapping[Name, Name], tables: Mapping[Name, ArrayLike]
    ) -> None:
        schema = Schema(variables)
        if not len(schema) or not schema.state_counts.all():
            raise InputError("A tree network needs one or more variables, all of them Binary or Discrete.")
        parent_of = {schema.find(child): schema.find(parent) for child, parent in parents.items()}
        given = {schema.find(name): table for name, table in tables.items()}
        order, children = parents_first([parent_of.get(position, -1) for position in range(len(schema))])
        if len(order) < len(schema):
            raise InputError(f"The parents above {schema.names[min(parent_of.keys() - order)]} form a cycle.")

        sums: dict[int, list[Node]] = {}  # by variable, and then by state of its parent
        for position in reversed(order):
            variable = schema.variables[position]
            assert isinstance(variable, Discrete)
            branches = [
                Product([Indicator(variable, state), *(sums[child][place] for child in children[position])])
                for place, state in enumerate(variable.states)
            ]
            parent_states = int(schema.state_counts[parent_of[position]]) if position in parent_of else None
            sums[position] = [Sum(branches, row) for row in _checked_rows(variable, parent_states, given.get(position))]
        super().__init__(sums[root][0] for root in children[-1])


def _checked_rows(variable: Discrete, parent_states: int | None, table: ArrayLike | None) -> list[Floats]:
    """Return the distribution of a variable for each state of its parent, or its only one."""
    size = len(variable.states)
    shape = (size,) if parent_states is None else (parent_states, size)
    entries = np.array(table, object)
    if entries.shape != shape:
        raise InputError(f"{variable.name} needs a table of shape {shape}, not {table!r}.")
    return [probabilities_of(row, size, f"The probabilities of {variable.name}") for row in entries.reshape(-1, size)]
