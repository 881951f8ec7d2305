"""A compiled formula."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from sumprod.arrays import Flags
from sumprod.circuit import Circuit
from sumprod.data.rows import Table
from sumprod.data.schema import Schema
from sumprod.errors import InputError
from sumprod.graph.editing import Writer
from sumprod.logic.diagrams import FALSE, TRUE, Diagram, Term
from sumprod.logic.formulas import Formula


class Constraint(Formula):
    """A satisfiable formula as a smooth, decomposable and deterministic circuit. It combines like any other formula.

    >>> import sumprod as sp
    >>> either = sp.logic.any_of("p", "q").compile(["p", "q", "r"])
    >>> either.count_models(), round(either.circuit.prob({"r": 1}), 4), either.holds([[0, 0, 1], [0, 1, 0]]).tolist()
    (6, 0.5, [False, True])
    """

    def __init__(self, diagram: Diagram, root: int) -> None:
        if root == FALSE:
            raise InputError("The constraint is unsatisfiable: no assignment of its variables meets it.")
        if not diagram.variables:
            raise InputError("The formula has no variable, so there is nothing to constrain.")
        self.schema = Schema(diagram.variables)
        self.variables = self.declared = diagram.variables
        self.units = diagram.below(root)
        self.literals = [(place, state) for place, own in enumerate(self.variables) for state in range(len(own.states))]

    def __repr__(self) -> str:
        return f"<Constraint: {len(self.variables):,} variables, {self.size:,} terms>"

    @cached_property
    def size(self) -> int:
        """The number of terms of all its sums."""
        return sum(map(len, self.units))

    @cached_property
    def model_count(self) -> int:
        """Exactly how many assignments satisfy it."""
        last_reader = {child: unit for unit, terms in enumerate(self.units) for term in terms for child in term}
        counts = dict.fromkeys([TRUE, *range(len(self.literals))], 1)
        for unit, terms in enumerate(self.units[len(self.literals) :], len(self.literals)):
            counts[unit] = sum(counts[left] * counts[right] for left, right in terms)
            for child in {child for term in terms for child in term if last_reader[child] == unit}:
                del counts[child]  # with thousands of variables, the counts would take more room than the circuit
        return counts[len(self.units) - 1]

    @property
    def root(self) -> int:
        """The number of the last unit, which stands for the whole formula."""
        return len(self.units) - 1

    def sums(self) -> Iterator[tuple[int, tuple[Term, ...]]]:
        """Yield the number and the terms of each unit that is not a literal, children first."""
        first = len(self.literals)
        return enumerate(self.units[first:], first)

    @cached_property
    def circuit(self) -> Circuit:
        """The uniform distribution on its models, which answers every question that a `Circuit` does."""
        writer = Writer(self.schema)
        nodes = [writer.indicators(position, state, 1) for position, state in self.literals]
        for _, terms in self.sums():
            nodes.append(write_sum(writer, nodes, terms))
        return Circuit.from_graph(*writer.below(nodes[self.root]))

    def holds(self, rows: Table) -> Flags:
        """Return whether each row satisfies it or, if the row has missing cells, can be completed so that it does."""
        return self.circuit.log_prob(rows) > -np.inf

    def reading_order(self) -> list[int]:
        """Return the positions of the variables in the order in which its circuit decides them."""
        order, stack = [], [len(self.units) - 1]
        while stack:
            if (unit := stack.pop()) >= len(self.literals):
                stack += self.units[unit][0][::-1]
            elif unit != TRUE:
                order.append(self.literals[unit][0])
        return order


def write_sum(writer: Writer, nodes: Sequence[int], terms: Sequence[Term]) -> int:
    """Return the node of an unweighted sum of terms, given the node of each earlier unit."""
    products = [nodes[left] if right == TRUE else writer.product([nodes[left], nodes[right]]) for left, right in terms]
    return products[0] if len(products) == 1 else writer.sum(products, None)
