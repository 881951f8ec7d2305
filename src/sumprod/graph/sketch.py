"""A picture of a circuit from the root down, with the rest folded into dashed boxes."""

from collections import deque
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.data.variables import Discrete
from sumprod.drawing.diagrams import diagram
from sumprod.drawing.pictures import Picture
from sumprod.errors import InputError
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, SUM, Graph
from sumprod.leaves import Distribution, Indicator
from sumprod.wording import clipped, counted, listed

# These were chosen by eye.
_MOST_BOXES = 1000
_FEWEST_CHILDREN_SHOWN = 4  # however few boxes are asked for
_BOXES_PER_CHILD_SHOWN = 6
_MOST_PARAMETERS_SHOWN = 4
_LABEL_LENGTH = 44
_NAME_LENGTH = 24
_STATE_LENGTH = 20
_SCOPE_LENGTH = 20  # of the names that are listed rather than counted


def sketch(graph: Graph, parameters: Floats, max_boxes: int = 24) -> Picture:
    """Return a picture of a circuit's top in up to `max_boxes` boxes."""
    if not (isinstance(max_boxes, int | np.integer) and 1 <= max_boxes <= _MOST_BOXES):
        raise InputError(f"max_boxes must be a whole number from 1 to {_MOST_BOXES}, not {max_boxes!r}.")
    boxes = _Boxes(graph, parameters, max_boxes)
    return diagram(boxes.parents, dashed=boxes.folded, labels=boxes.labels)


class _Branch(NamedTuple):
    """What is drawn under an inner node: a child, or words that stand for several, below a weight if there is one."""

    child: int | str
    weight: str = ""


class _Boxes:
    """Boxes for the nodes, breadth first. An inner node is drawn once, and a leaf each time it is used."""

    def __init__(self, graph: Graph, parameters: Floats, max_boxes: int) -> None:
        self.parents: dict[str, list[str]] = {}
        self.labels: dict[str, str] = {}
        self.folded: set[str] = set()
        self._graph = graph
        self._parameters = parameters
        self._most_children = max(_FEWEST_CHILDREN_SHOWN, max_boxes // _BOXES_PER_CHILD_SHOWN)
        self._box_of_node: dict[int, str] = {}
        self._unopened = deque[int]()

        self._add_node(graph.root, above=None)
        while self._unopened:
            node = self._unopened.popleft()
            branches = self._branches(node)
            new_boxes = sum(2 if branch.weight else 1 for branch in branches)
            if len(self.labels) + new_boxes <= max_boxes:
                self._open(node, branches)

    def _branches(self, node: int) -> list[_Branch]:
        """Return what to draw below a node: heavier terms first, many leaves as one box, and the rest counted."""
        arrays = self._graph.arrays
        children = self._graph.children(node)
        branches = [_Branch(child) for child in dict.fromkeys(children)]

        is_scalar_sum = arrays.kind[node] == SUM and arrays.width[node] == 1
        if is_scalar_sum and arrays.block[node] != NONE and len(branches) == len(children):
            weights = self._graph.sum_weights(node, self._parameters)[0]
            heaviest_first = np.argsort(-weights, kind="stable").tolist()
            branches = [_Branch(children[edge], f"{weights[edge]:.2g}") for edge in heaviest_first]

        leaves = [child for child in children if arrays.kind[child] == INPUT]
        if arrays.kind[node] == PRODUCT and len(leaves) >= self._most_children:
            positions = arrays.variable[leaves].tolist()
            names = [self._graph.schema.names[position] for position in positions if position != NONE]
            branches = [_Branch(f"leaves: {clipped(listed(names, 2), _LABEL_LENGTH) or 'constants'}")]
            branches += [_Branch(child) for child in children if arrays.kind[child] != INPUT]

        if len(branches) > self._most_children:
            shown = self._most_children - 1
            branches[shown:] = [_Branch(f"{len(branches) - shown:,} more")]
        return branches

    def _open(self, node: int, branches: list[_Branch]) -> None:
        box = self._box_of_node[node]
        self.folded.remove(box)
        self.labels[box] = _operator_label(self._graph, node)
        for child, weight in branches:
            above = self._add_box(weight, box) if weight else box
            if isinstance(child, str):
                self.folded.add(self._add_box(child, above))
            else:
                self._add_node(child, above, _only_unit_read(self._graph, node, child))

    def _add_node(self, node: int, above: str | None, unit: int | None = None) -> None:
        """Add a box under the box `above`. An inner node gets only one, which stays folded until it is opened."""
        arrays = self._graph.arrays
        if arrays.kind[node] == INPUT:
            if arrays.width[node] == 1:
                unit = 0
            self._add_box(_leaf_label(self._graph, self._parameters, node, unit), above)
        elif node not in self._box_of_node:
            box = self._add_box(_folded_label(self._graph, node), above)
            self._box_of_node[node] = box
            self.folded.add(box)
            self._unopened.append(node)
        elif above is not None:
            self.parents[self._box_of_node[node]].append(above)

    def _add_box(self, label: str, above: str | None) -> str:
        box = str(len(self.labels))
        self.labels[box] = label
        self.parents[box] = [] if above is None else [above]
        return box


def _only_unit_read(graph: Graph, node: int, child: int) -> int | None:
    """Return the one unit of a child that a node reads, or None if it reads several."""
    arrays = graph.arrays
    if arrays.kind[node] == DENSE or arrays.width[node] > 1:
        return None
    units = {int(arrays.edge_offset[edge]) for edge in graph.edges(node) if arrays.edge_child[edge] == child}
    return units.pop() if len(units) == 1 else None


def _operator_label(graph: Graph, node: int) -> str:
    sign = "×" if graph.arrays.kind[node] == PRODUCT else "+"
    width = graph.arrays.width[node]
    return sign if width == 1 else f"{sign} ({width:,} units)"


def _folded_label(graph: Graph, node: int) -> str:
    names = graph.names_in(graph.scopes[node])
    scope = ", ".join(names) if sum(map(len, names)) < _SCOPE_LENGTH else counted(len(names), "variable")
    return clipped(f"{_operator_label(graph, node)} over {scope or 'nothing'}", _LABEL_LENGTH)


def _leaf_label(graph: Graph, parameters: Floats, node: int, unit: int | None) -> str:
    """Return the words for one unit of an input node, or for all of them if `unit` is None."""
    arrays = graph.arrays
    family = graph.families[arrays.family[node]]
    variable = None if arrays.variable[node] == NONE else graph.schema.variables[arrays.variable[node]]
    name = "constant" if variable is None else clipped(variable.name, _NAME_LENGTH)
    if unit is None:
        return f"{name} ({arrays.width[node]:,} units)"
    if isinstance(family, Indicator) and isinstance(variable, Discrete):
        return f"{name} = {clipped(variable.states[family.first + unit], _STATE_LENGTH)}"

    values = graph.block_of(node, parameters)[unit]
    numbers = ", ".join(f"{value:.3g}" for value in values[:_MOST_PARAMETERS_SHOWN])
    if variable is None:
        return numbers
    if isinstance(variable, Discrete):
        return f"{name}: {values.max():.0%} {clipped(variable.states[values.argmax()], _STATE_LENGTH)}"
    if isinstance(family, Distribution) and len(values) <= _MOST_PARAMETERS_SHOWN:
        return f"{name} ~ {type(family).__name__}({numbers})"
    return f"{name} ~ {type(family).__name__}"
