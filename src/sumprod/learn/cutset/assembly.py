"""Cutset networks as circuits, in the shape that `graph.cutsets` reads back."""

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

Tables = Callable[[Tree], Floats]


class TreeAssembler(Assembler):
    """An assembler that adds a whole tree network at a time, since an ensemble has a million tables."""

    def __init__(self, ranges: Ranges) -> None:
        super().__init__(ranges.data.schema)
        self.ranges, self._selectors = ranges, dict[int, int]()
        self._sizes = [len(ranges.shapes[v]) if v in ranges.shapes else n for v, n in enumerate(ranges.data.sizes)]
        self._sizes = [*map(int, self._sizes), 1]  # the parent of a root, -1, has one state
        self._categorical = self._families.setdefault(Categorical(), 0)
        self._broadcasts = {size: self._map(((size, 0),)) for size in set(self._sizes)}

    def selector(self, variable: int) -> int:
        """Return the node whose unit k is positive only in the state or range k of a variable."""
        if variable not in self._selectors:
            shape, family = self.ranges.shapes.get(variable), self.ranges.data.families[variable]
            self._selectors[variable] = (
                self.indicators(variable) if shape is None else self.input(variable, family, shape)
            )
        return self._selectors[variable]

    def tree(self, tree: Tree, tables: Floats) -> int:
        """Add a tree network. A variable's node has a unit for each state of its parent, and its table as weights."""
        variables, parents, sizes = tree.variables.tolist(), tree.parents.tolist(), self._sizes
        below: dict[int, list[tuple[int, int, int]]] = {NONE: []}  # the edges of each variable's product
        for variable in sorted({*parents, *self.ranges.shapes.keys() & variables} - {NONE}):
            below[variable] = [(self.selector(variable), IDENTITY, 0)]
        nodes, edges, first_block = self._nodes, self._edges, len(self._blocks)
        self._blocks += [(sizes[u] * sizes[v], sizes[v]) for v, u in zip(variables, parents, strict=True)]
        self._parameters.append(tables)
        for place in reversed(range(len(variables))):
            variable, parent = variables[place], parents[place]
            size, width, factors = sizes[variable], sizes[parent], below.get(variable)
            if factors is None:
                nodes.append((INPUT, width, variable, self._categorical, first_block + place, IDENTITY, 0))
            else:
                edges += factors
                nodes.append((PRODUCT, size, NONE, NONE, NONE, IDENTITY, len(factors)))
                edges += zip(repeat(len(nodes) - 1), repeat(self._broadcasts[width]), range(size))
                nodes.append((SUM, width, NONE, NONE, first_block + place, IDENTITY, size))
            below[parent].append((len(nodes) - 1, IDENTITY, 0))
        edges += below[NONE]
        nodes.append((PRODUCT, 1, NONE, NONE, NONE, IDENTITY, len(below[NONE])))
        return len(nodes) - 1

    def network(self, root: Context, tables: Tables) -> int:
        """Add a cutset network, which shares no parameter with those before it."""
        self._selectors, made = {}, dict[Context, int]()
        for context in reversed(root.below()):
            if context.split is None:
                made[context] = self.tree(context.learned()[0], tables(context.learned()[0]))
            else:
                selector = self.selector(int(context.split.variables[0]))
                branches = [self.product([View(selector, (), k), made[own]]) for k, own in enumerate(context.children)]
                made[context] = self.sum(branches, tables(context.split))
        return made[root]


def assemble(ranges: Ranges, roots: Sequence[Context], tables: Tables, notes: dict[str, Any] | None = None) -> Circuit:
    """Return the even mixture of some networks. Its parameters are those of each in turn, and then its weights."""
    assembler = TreeAssembler(ranges)
    members = [assembler.network(root, tables) for root in roots]
    if len(members) > 1:
        assembler.sum(members, np.full(len(members), 1 / len(members)))
    return Circuit.from_graph(*assembler.finish(), notes)
