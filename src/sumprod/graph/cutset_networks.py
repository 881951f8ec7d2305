"""Reading a cutset network back from its graph, so that it can be shown after saving, loading or refitting."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.data.variables import Date, Discrete, Variable
from sumprod.errors import StructureError
from sumprod.graph.graph import IDENTITY, INPUT, NONE, PRODUCT, SUM, Graph
from sumprod.leaves import Categorical, Histogram, Indicator
from sumprod.wording import one_line

MOST_LINES, _MOST_ENTRIES = 400, 64  # of the whole text, and of a table that it spells out


class Context(NamedTuple):
    """A leaf of the decision tree, with its tree network over the variables that the conditions leave open."""

    component: int  # of a mixture, from 0
    conditions: dict[str, object]  # from the root down: a state, or the label of a range
    probability: float  # in the whole model
    variables: tuple[Discrete, ...]  # parents first; the states of a numeric one are its ranges
    parents: dict[str, str]
    tables: dict[str, Floats]  # the parent's states, if there is a parent, by the variable's own


def read_contexts(graph: Graph, parameters: Floats) -> Iterator[Context]:
    """Yield the leaves of a cutset network, or of each in a mixture, from left to right."""
    reader = _Reader(graph, parameters)
    for component, (root, weight) in enumerate(reader.members()):
        stack: list[tuple[int, dict[str, object], float]] = [(root, {}, weight)]
        while stack:
            node, conditions, probability = stack.pop()
            if not reader.is_split(node):
                yield Context(component, conditions, probability, *reader.tree(node))
                continue
            branches = list(map(graph.children, graph.children(node)))
            variable, shares = reader.selected(branches[0][0]), reader.table(node)[0].tolist()
            _require(len(branches) == len(variable.states))
            for state, (_, child), share in list(zip(variable.states, branches, shares, strict=True))[::-1]:
                stack.append((child, {**conditions, variable.name: state}, probability * share))


def cutset_text(graph: Graph, parameters: Floats, max_lines: int | None = MOST_LINES) -> str:
    """Return the decision tree, with each leaf's share of the rows and its tree network."""
    lines: list[str] = []
    for line in _lines(graph, parameters):
        if len(lines) == max_lines:
            return "\n".join([*lines, "..."])
        lines.append(one_line(line))
    return "\n".join(lines)


def model_text(graph: Graph, parameters: Floats, method: object) -> str | None:
    """Return the text of a model that was learned to be read, unless a later change has lost its shape."""
    try:
        return cutset_text(graph, parameters) if method in ("chow-liu", "cutset", "random-cutset") else None
    except StructureError:
        return None


def _lines(graph: Graph, parameters: Floats) -> Iterator[str]:
    is_mixture = len(_Reader(graph, parameters).members()) > 1
    shown: list[str] = []
    for context in read_contexts(graph, parameters):
        path = [f"network {context.component + 1}"] * is_mixture
        path += [f"if {name} is {state}" for name, state in context.conditions.items()]
        for depth, step in enumerate(path):
            if path[: depth + 1] != shown[: depth + 1]:
                yield (
                    "    " * depth
                    + step
                    + (f" ({context.probability:.1%} of rows):" if depth == len(path) - 1 else ":")
                )
        shown, states = path, {variable.name: variable.states for variable in context.variables}
        for name, table in context.tables.items():
            indent, parent = "    " * len(path), context.parents.get(name)
            if table.size > _MOST_ENTRIES:
                yield f"{indent}{name}{'' if parent is None else f' given {parent}'}: {table.size:,} probabilities"
                continue
            rows = [
                ", ".join(f"{s}: {p:.1%}" for s, p in zip(states[name], row, strict=True))
                for row in np.atleast_2d(table)
            ]
            if parent is None:
                yield f"{indent}{name}  {rows[0]}"
            else:
                yield f"{indent}{name} given {parent}"
                width = max(len(str(state)) for state in states[parent])
                yield from (f"{indent}  {s!s:>{width}} -> {row}" for s, row in zip(states[parent], rows, strict=True))


def _require(holds: object) -> None:
    if not holds:
        raise StructureError("The circuit is not a tree network, a cutset network or a mixture of them, as fit makes.")


class _Reader:
    """The patterns of a cutset network. A *selector* is an input whose unit k is positive only in state or range k."""

    def __init__(self, graph: Graph, parameters: Floats) -> None:
        self.graph, self.a, self.parameters = graph, graph.arrays, parameters

    def members(self) -> list[tuple[int, float]]:
        """Return the root and the weight of each network."""
        root = self.graph.root
        if self.a.kind[root] != SUM or self.is_split(root):
            return [(root, 1.0)]
        return list(zip(self.graph.children(root), self.table(root)[0].tolist(), strict=True))

    def is_split(self, node: int) -> bool:
        """Return whether a node is a sum whose branch k is the product of one selector's unit k and another node."""
        a, branches = self.a, self.graph.children(node)
        if a.kind[node] != SUM or len(branches) < 2 or any(a.kind[branch] != PRODUCT for branch in branches):
            return False
        firsts = a.edge_start[branches]
        is_pair = (a.edge_start[1:][branches] - firsts == 2).all() and (a.width[branches] == 1).all()
        selects = len(set(a.edge_child[firsts])) == 1 and (a.edge_offset[firsts] == np.arange(len(firsts))).all()
        return bool(is_pair and selects)

    def table(self, node: int) -> Floats:
        """Return the probabilities of a sum or a leaf, with a row for each unit."""
        _require(self.a.block[node] != NONE and self.a.row_map[node] == IDENTITY)
        table = self.graph.block_of(node, self.parameters)
        _require(np.abs(table.sum(axis=1) - 1).max() < 1e-9)
        return table

    def selected(self, node: int) -> Discrete:
        """Return the variable of a selector, with its ranges as states if it is numeric."""
        _require(self.a.kind[node] == INPUT and self.a.variable[node] != NONE)
        variable, family = self.graph.schema.variables[self.a.variable[node]], self.graph.families[self.a.family[node]]
        if isinstance(variable, Discrete):
            _require(family == Indicator(0) and self.a.width[node] == len(variable.states))
            return variable
        _require(isinstance(family, Histogram))
        assert isinstance(family, Histogram)
        owners, bins = np.nonzero(self.table(node))
        _require((np.diff(bins) > 0).all())
        firsts = bins[np.flatnonzero(np.diff(owners)) + 1]
        return Discrete(variable.name, range_labels(variable, family, firsts.tolist()))

    def tree(self, root: int) -> tuple[tuple[Discrete, ...], dict[str, str], dict[str, Floats]]:
        """Return the variables, parents and tables below a product, each variable followed by its descendants."""
        a, graph, variables, parents, tables = self.a, self.graph, [], {}, {}
        _require(a.width[root] == 1)
        stack: list[tuple[int, Discrete | None]] = [(node, None) for node in self._factors(root)]
        while stack:
            node, parent = stack.pop()
            if a.kind[node] == INPUT:
                _require(isinstance(graph.families[a.family[node]], Categorical))
                variable, children = graph.schema.variables[a.variable[node]], []
                assert isinstance(variable, Discrete)
            else:
                _require(a.kind[node] == SUM and len(set(graph.children(node))) == 1)
                selector, *children = self._factors(graph.children(node)[0])
                variable = self.selected(selector)
                units = np.array(list(map(graph.child_units, graph.edges(node)))).T
                _require(units.shape[1] == len(variable.states) and (units == np.arange(units.shape[1])).all())
            variables.append(variable)
            tables[variable.name] = self.table(node)[0] if parent is None else self.table(node)
            if parent is not None:
                parents[variable.name] = parent.name
            stack += [(child, variable) for child in children]
        return tuple(variables), parents, tables

    def _factors(self, node: int) -> list[int]:
        a, edges = self.a, self.graph.edges(node)
        _require(a.kind[node] == PRODUCT and not (a.edge_map[edges].any() or a.edge_offset[edges].any()))
        _require((a.width[a.edge_child[edges]] == a.width[node]).all())
        return self.graph.children(node)


def range_labels(variable: Variable, family: Histogram, firsts: list[int]) -> list[str]:
    """Return a label for each range, given the first bin of all but the lowest, in digits that tell them apart."""
    if not firsts:
        return ["any"]
    cuts = [family.edges[first] for first in firsts]
    if isinstance(variable, Date):
        texts = [str(variable.value_at(cut)).removesuffix(" 00:00:00") for cut in cuts]
    else:
        spellings = ([f"{cut:.{digits}g}" for cut in cuts] for digits in range(17 if variable.whole else 7, 18))
        texts = next(own for own in spellings if len(set(own)) == len(set(cuts)))
    # A point mass ends with its value, so the range after it starts just above.
    after_point = [family.edges[first - 1] == family.edges[first] for first in firsts]
    lows = [f"{'(' if is_open else '['}{text}" for text, is_open in zip(texts, after_point, strict=True)]
    highs = [f"{text}{']' if is_closed else ')'}" for text, is_closed in zip(texts, after_point, strict=True)]
    middles = [f"{lows[low]}, {highs[high]}" for low, high in pairwise(range(len(cuts)))]
    return [
        f"{'<=' if after_point[0] else '<'} {texts[0]}",
        *middles,
        f"{'>' if after_point[-1] else '>='} {texts[-1]}",
    ]
