"""Reading a cutset network back from its graph, so that it can be shown after saving, loading or refitting.

A cutset network (Rahman, Kothalkar and Gogate 2014) is a decision tree with a Chow-Liu tree at each leaf.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.data.variables import Date, Discrete, Variable
from sumprod.errors import StructureError
from sumprod.graph.graph import IDENTITY, INPUT, NONE, PRODUCT, SUM, Graph
from sumprod.leaves import Categorical, Histogram, Indicator
from sumprod.wording import one_line

MOST_LINES = 400  # of the whole text
_MOST_ENTRIES = 64  # of a table that it spells out
_INDENT = "    "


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
            variable = reader.selected(branches[0][0])
            shares = reader.table(node)[0].tolist()
            _require(len(branches) == len(variable.states))
            for state, (_, child), share in reversed(list(zip(variable.states, branches, shares, strict=True))):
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
    """Yield the text of a cutset network: its conditions as an indented tree, with the tables under each."""
    is_mixture = len(_Reader(graph, parameters).members()) > 1
    shown: list[str] = []
    for context in read_contexts(graph, parameters):
        path = [f"network {context.component + 1}"] * is_mixture
        path += [f"if {name} is {state}" for name, state in context.conditions.items()]
        for depth, step in enumerate(path):
            if path[: depth + 1] != shown[: depth + 1]:
                share = f" ({context.probability:.1%} of rows)" if depth == len(path) - 1 else ""
                yield f"{_INDENT * depth}{step}{share}:"
        shown = path
        yield from (_INDENT * len(path) + line for line in _table_lines(context))


def _table_lines(context: Context) -> Iterator[str]:
    """Yield the text of the CPTs of one context, with a line for each state of the parent."""
    states = {variable.name: variable.states for variable in context.variables}
    for name, table in context.tables.items():
        parent = context.parents.get(name)
        title = name if parent is None else f"{name} given {parent}"
        if table.size > _MOST_ENTRIES:
            yield f"{title}: {table.size:,} probabilities"
            continue
        rows = [
            ", ".join(f"{state}: {probability:.1%}" for state, probability in zip(states[name], row, strict=True))
            for row in np.atleast_2d(table)
        ]
        if parent is None:
            yield f"{title}  {rows[0]}"
            continue
        yield title
        width = max(len(str(state)) for state in states[parent])
        for state, row in zip(states[parent], rows, strict=True):
            yield f"  {state!s:>{width}} -> {row}"


def _require(holds: object) -> None:
    if not holds:
        raise StructureError("The circuit is not a tree network, a cutset network or a mixture of them, as fit makes.")


class _Reader:
    """The patterns of a cutset network. A *selector* is an input whose unit k is positive only in state or range k."""

    def __init__(self, graph: Graph, parameters: Floats) -> None:
        self.graph = graph
        self.arrays = graph.arrays
        self.parameters = parameters

    def members(self) -> list[tuple[int, float]]:
        """Return the root and the weight of each network."""
        root = self.graph.root
        if self.arrays.kind[root] != SUM or self.is_split(root):
            return [(root, 1.0)]
        return list(zip(self.graph.children(root), self.table(root)[0].tolist(), strict=True))

    def is_split(self, node: int) -> bool:
        """Return whether a node is a sum whose branch k is the product of one selector's unit k and another node."""
        arrays = self.arrays
        branches = self.graph.children(node)
        if arrays.kind[node] != SUM or len(branches) < 2 or any(arrays.kind[branch] != PRODUCT for branch in branches):
            return False
        first_edges = arrays.edge_start[branches]
        is_pair = (arrays.edge_start[1:][branches] - first_edges == 2).all() and (arrays.width[branches] == 1).all()
        has_one_selector = len(set(arrays.edge_child[first_edges])) == 1
        reads_units_in_order = (arrays.edge_offset[first_edges] == np.arange(len(first_edges))).all()
        return bool(is_pair and has_one_selector and reads_units_in_order)

    def table(self, node: int) -> Floats:
        """Return the probabilities of a sum or a leaf, with a row for each unit."""
        _require(self.arrays.block[node] != NONE and self.arrays.row_map[node] == IDENTITY)
        table = self.graph.block_of(node, self.parameters)
        _require(np.abs(table.sum(axis=1) - 1).max() < 1e-9)
        return table

    def selected(self, node: int) -> Discrete:
        """Return the variable of a selector, with its ranges as states if it is numeric."""
        _require(self.arrays.kind[node] == INPUT and self.arrays.variable[node] != NONE)
        variable = self.graph.schema.variables[self.arrays.variable[node]]
        family = self.graph.families[self.arrays.family[node]]
        if isinstance(variable, Discrete):
            _require(family == Indicator(0) and self.arrays.width[node] == len(variable.states))
            return variable
        _require(isinstance(family, Histogram))
        assert isinstance(family, Histogram)
        units, bins = np.nonzero(self.table(node))
        _require((np.diff(bins) > 0).all())
        first_bins = bins[np.flatnonzero(np.diff(units)) + 1]
        return Discrete(variable.name, range_labels(variable, family, first_bins.tolist()))

    def tree(self, root: int) -> tuple[tuple[Discrete, ...], dict[str, str], dict[str, Floats]]:
        """Return the variables, parents and tables below a product, each variable followed by its descendants."""
        arrays = self.arrays
        graph = self.graph
        variables = []
        parents = {}
        tables = {}
        _require(arrays.width[root] == 1)
        stack: list[tuple[int, Discrete | None]] = [(node, None) for node in self._factors(root)]
        while stack:
            node, parent = stack.pop()
            if arrays.kind[node] == INPUT:
                _require(isinstance(graph.families[arrays.family[node]], Categorical))
                variable = graph.schema.variables[arrays.variable[node]]
                children = []
                assert isinstance(variable, Discrete)
            else:
                _require(arrays.kind[node] == SUM and len(set(graph.children(node))) == 1)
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
        arrays = self.arrays
        edges = self.graph.edges(node)
        _require(arrays.kind[node] == PRODUCT and not (arrays.edge_map[edges].any() or arrays.edge_offset[edges].any()))
        _require((arrays.width[arrays.edge_child[edges]] == arrays.width[node]).all())
        return self.graph.children(node)


def range_labels(variable: Variable, family: Histogram, firsts: list[int]) -> list[str]:
    """Return a label for each range, given the first bin of all but the lowest, in digits that tell them apart."""
    if not firsts:
        return ["any"]
    cuts = [family.edges[first] for first in firsts]
    if isinstance(variable, Date):
        texts = [str(variable.value_at(cut)).removesuffix(" 00:00:00") for cut in cuts]
    else:
        for digits in range(15 if variable.whole else 7, 18):  # 17 tell any two floats apart
            texts = [f"{variable.value_at(cut):.{digits}g}" for cut in cuts]
            if len(set(texts)) == len(set(cuts)):
                break
    # A point mass ends with its value, so the range after it starts just above.
    after_point = [family.edges[first - 1] == family.edges[first] for first in firsts]
    lows = [f"({text}" if is_open else f"[{text}" for text, is_open in zip(texts, after_point, strict=True)]
    highs = [f"{text}]" if is_closed else f"{text})" for text, is_closed in zip(texts, after_point, strict=True)]
    lowest = f"<= {texts[0]}" if after_point[0] else f"< {texts[0]}"
    highest = f"> {texts[-1]}" if after_point[-1] else f">= {texts[-1]}"
    return [lowest, *(f"{low}, {high}" for low, high in zip(lows[:-1], highs[1:], strict=True)), highest]
