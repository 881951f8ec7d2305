"""Cutset networks as circuits, in the shape that `graph.cutset_networks` reads back."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.graph.assembler import Assembler, View
from sumprod.graph.graph import IDENTITY, INPUT, NONE, PRODUCT, SUM
from sumprod.learn.cutset.growing import Context
from sumprod.learn.cutset.trees import Tree
from sumprod.learn.ranges import Ranges
from sumprod.leaves import Categorical

TablesOf = Callable[[Tree], Floats]  # gives a tree's parameters


class TreeAssembler(Assembler):
    """An assembler that adds a whole tree network at a time, since an ensemble has a million tables."""

    def __init__(self, ranges: Ranges) -> None:
        super().__init__(ranges.data.schema)
        self.ranges = ranges
        self._selectors: dict[int, int] = {}
        self._state_counts = [*ranges.data.sizes.tolist(), 1]  # the parent of a root, -1, has one state
        for variable, shape in ranges.shapes.items():
            self._state_counts[variable] = len(shape)
        self._categorical = self._family_number(Categorical())
        self._broadcasts = {size: self._map(((size, 0),)) for size in set(self._state_counts)}

    def selector(self, variable: int) -> int:
        """Return the node whose unit k is positive only in the state or range k of a variable."""
        if variable not in self._selectors:
            self._selectors[variable] = self.ranges.add_selector(self, variable)
        return self._selectors[variable]

    def tree(self, tree: Tree, tables: Floats) -> int:
        """Add a tree network. A variable's node has a unit for each state u of its parent.

        That unit is Σ_x P(x | u) [X = x] Π_children (the child's unit x). For a discrete variable without children, it
        is simply a categorical leaf.
        """
        variables = tree.variables.tolist()
        parents = tree.parents.tolist()
        state_counts = self._state_counts
        # An edge is (child, map, offset), and a node is (kind, width, variable, family, block, row map, edge count).
        edges = self._edges
        nodes = self._nodes
        factors: dict[int, list[tuple[int, int, int]]] = {NONE: []}  # by variable: the edges of its product
        numeric = self.ranges.shapes.keys() & variables
        for variable in sorted({*parents, *numeric} - {NONE}):
            factors[variable] = [(self.selector(variable), IDENTITY, 0)]
        first_block = len(self._blocks)
        self._blocks += [
            (state_counts[parent] * state_counts[variable], state_counts[variable])
            for variable, parent in zip(variables, parents, strict=True)
        ]
        self._parameters.append(tables)

        for place in reversed(range(len(variables))):
            variable = variables[place]
            parent = parents[place]
            width = state_counts[parent]
            if variable in factors:
                states = state_counts[variable]
                edges += factors[variable]
                nodes.append((PRODUCT, states, NONE, NONE, NONE, IDENTITY, len(factors[variable])))
                edges += zip(repeat(len(nodes) - 1), repeat(self._broadcasts[width]), range(states))
                nodes.append((SUM, width, NONE, NONE, first_block + place, IDENTITY, states))
            else:
                nodes.append((INPUT, width, variable, self._categorical, first_block + place, IDENTITY, 0))
            factors[parent].append((len(nodes) - 1, IDENTITY, 0))
        edges += factors[NONE]
        nodes.append((PRODUCT, 1, NONE, NONE, NONE, IDENTITY, len(factors[NONE])))
        return len(nodes) - 1

    def network(self, root: Context, tables_of: TablesOf) -> int:
        """Add a cutset network, which shares no parameter with those before it."""
        self._selectors = {}
        nodes: dict[Context, int] = {}
        for context in reversed(root.subtree()):
            if context.split is None:
                nodes[context] = self.tree(context.tree(), tables_of(context.tree()))
                continue
            selector = self.selector(int(context.split.variables[0]))
            branches = [
                self.product([View(selector, (), state), nodes[child]]) for state, child in enumerate(context.children)
            ]
            nodes[context] = self.sum(branches, tables_of(context.split))
        return nodes[root]


def assemble(
    ranges: Ranges, roots: Sequence[Context], tables_of: TablesOf, notes: dict[str, Any] | None = None
) -> Circuit:
    """Return the even mixture of some networks. Its parameters are those of each in turn, and then its weights."""
    assembler = TreeAssembler(ranges)
    members = [assembler.network(root, tables_of) for root in roots]
    if len(members) > 1:
        assembler.sum(members, np.full(len(members), 1 / len(members)))
    return Circuit.from_graph(*assembler.finish(), notes)
