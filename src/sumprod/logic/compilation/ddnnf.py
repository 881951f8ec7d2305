"""A compiled formula: a smooth, deterministic and decomposable negation normal form (d-DNNF).

It is *decomposable* as the two sides of each conjunction share no variable, *deterministic* as the terms of each
disjunction share no model, and *smooth* as those terms are all over the same variables (Darwiche and Marquis 2002).
One pass, with × for "and" and + for "or", then counts its models, with or without weights.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

from sumprod.circuit import Circuit
from sumprod.data.schema import Schema
from sumprod.errors import InputError
from sumprod.graph.editing import Writer
from sumprod.logic.compilation.diagrams import FALSE, TRUE, Diagram, Term


class DDNNF:
    """Numbered units, children first: the `literals`, and then sums of terms, each a product of two units.

    A literal says that the variable at some position has some state.
    """

    def __init__(self, diagram: Diagram, root: int) -> None:
        if root == FALSE:
            raise InputError("The constraint is unsatisfiable: no assignment of its variables meets it.")
        if not diagram.variables:
            raise InputError("The formula has no variable, so there is nothing to constrain.")
        self.variables = diagram.variables
        self.schema = Schema(self.variables)
        self.literals = [
            (position, state)
            for position, variable in enumerate(self.variables)
            for state in range(len(variable.states))
        ]
        self.units = diagram.below(root)
        self.root = len(self.units) - 1
        self.size = sum(map(len, self.units))  # in terms

    def sums(self) -> Iterator[tuple[int, tuple[Term, ...]]]:
        """Yield the number and the terms of each unit that is not a literal, children first."""
        first = len(self.literals)
        return enumerate(self.units[first:], first)

    @cached_property
    def model_count(self) -> int:
        """Exactly how many assignments satisfy it."""
        last_reader = {child: unit for unit, terms in self.sums() for term in terms for child in term}
        counts = dict.fromkeys([TRUE, *range(len(self.literals))], 1)
        for unit, terms in self.sums():
            counts[unit] = sum(counts[left] * counts[right] for left, right in terms)
            for child in {child for term in terms for child in term if last_reader[child] == unit}:
                del counts[child]  # with thousands of variables, the counts would take more room than the circuit
        return counts[self.root]

    @cached_property
    def circuit(self) -> Circuit:
        """The uniform distribution on its models."""
        writer = Writer(self.schema)
        nodes = [writer.indicators(position, state, 1) for position, state in self.literals]
        for _, terms in self.sums():
            nodes.append(write_sum(writer, nodes, terms))
        return Circuit.from_graph(*writer.below(nodes[self.root]))

    def variable_order(self) -> list[int]:
        """Return the positions of the variables from left to right, as the first term of each sum has them."""
        order = []
        stack = [self.root]
        while stack:
            unit = stack.pop()
            if unit >= len(self.literals):
                left, right = self.units[unit][0]
                stack += [right, left]
            elif unit != TRUE:
                position, _ = self.literals[unit]
                order.append(position)
        return order


def write_sum(writer: Writer, nodes: Sequence[int], terms: Sequence[Term]) -> int:
    """Return the node of an unweighted sum of terms, given the node of each earlier unit."""
    products = [nodes[left] if right == TRUE else writer.product([nodes[left], nodes[right]]) for left, right in terms]
    return products[0] if len(products) == 1 else writer.sum(products, None)
