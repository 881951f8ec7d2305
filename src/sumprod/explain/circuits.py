"""A picture of a circuit's top, with the rest folded into dashed boxes."""

from collections import deque

import numpy as np

from sumprod.bayesnet import drawing
from sumprod.circuit import Circuit
from sumprod.data.variables import Discrete
from sumprod.drawing import pictures
from sumprod.errors import InputError
from sumprod.files import PathLike
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, SUM
from sumprod.leaves import Distribution, Indicator
from sumprod.wording import clipped, counted, listed

_MOST_CHILDREN, _MOST_BOXES = 4, 1000


def draw_circuit(circuit: Circuit, path: PathLike, max_boxes: int = 24) -> None:
    """Write a picture of up to `max_boxes` boxes from the root down, as SVG, PNG or PDF."""
    pictures.save(_Sketch(circuit, max_boxes).picture(), path)


def circuit_svg(circuit: Circuit, max_boxes: int = 24) -> str:
    """Return the picture of `draw_circuit` as SVG."""
    return pictures.svg_of(_Sketch(circuit, max_boxes).picture())


class _Sketch:
    """Boxes for the nodes, breadth first. An inner node is drawn once, and a leaf each time it is used."""

    def __init__(self, circuit: Circuit, max_boxes: int) -> None:
        if not (isinstance(max_boxes, int | np.integer) and 1 <= max_boxes <= _MOST_BOXES):
            raise InputError(f"max_boxes must be a whole number from 1 to {_MOST_BOXES}, not {max_boxes!r}.")
        self.circuit, self.graph, self.a = circuit, circuit.graph, circuit.graph.arrays
        self.parents: dict[str, list[str]] = {}
        self.labels: dict[str, str] = {}
        self.folded: set[str] = set()
        self._boxes: dict[int, str] = {}
        self._queue = deque[int]()
        self._most_children = max(_MOST_CHILDREN, max_boxes // 6)
        self._add_node(self.graph.root, None)
        while self._queue:
            node = self._queue.popleft()
            entries = self._entries(node)
            if len(self.labels) + sum(1 + bool(weight) for weight, _ in entries) <= max_boxes:
                self._open(node, entries)

    def picture(self) -> pictures.Picture:
        return drawing.picture_of(self.parents, self.folded, labels=self.labels)

    def _entries(self, node: int) -> list[tuple[str, int | str]]:
        """Return the weight, if it can be shown, and the node or the words for each child that is drawn."""
        children, a = self.graph.children(node), self.a
        entries: list[tuple[str, int | str]] = [("", child) for child in dict.fromkeys(children)]
        if a.kind[node] == SUM and a.width[node] == 1 and len(entries) == len(children) and a.block[node] != NONE:
            weights = self.graph.sum_weights(node, self.circuit.parameters)[0]
            entries = [(f"{weights[p]:.2g}", children[p]) for p in np.argsort(-weights, kind="stable").tolist()]
        leaves = [child for child in children if a.kind[child] == INPUT]
        if a.kind[node] == PRODUCT and len(leaves) > self._most_children - 1:
            names = [self.graph.schema.names[a.variable[leaf]] for leaf in leaves if a.variable[leaf] != NONE]
            inner = [("", child) for child in children if a.kind[child] != INPUT]
            entries = [("", f"leaves: {clipped(listed(names, 2), 44) or 'constants'}"), *inner]
        if len(entries) > self._most_children:
            entries[self._most_children - 1 :] = [("", f"{len(entries) - self._most_children + 1:,} more")]
        return entries

    def _open(self, node: int, entries: list[tuple[str, int | str]]) -> None:
        box = self._boxes[node]
        self.folded.remove(box)
        self.labels[box] = self._sign(node)
        for weight, child in entries:
            above = self._add(weight, box) if weight else box
            if isinstance(child, str):
                self.folded.add(self._add(child, above))
            else:
                self._add_node(child, above, self._unit(node, child))

    def _unit(self, node: int, child: int) -> int | None:
        """Return the one unit of a child that a node reads, or None if it reads several."""
        if self.a.kind[node] == DENSE or self.a.width[node] > 1:
            return None
        units = {int(self.a.edge_offset[e]) for e in self.graph.edges(node) if self.a.edge_child[e] == child}
        return units.pop() if len(units) == 1 else None

    def _add(self, label: str, above: str | None) -> str:
        box = str(len(self.labels))
        self.labels[box], self.parents[box] = label, [] if above is None else [above]
        return box

    def _add_node(self, node: int, above: str | None, unit: int | None = None) -> None:
        if self.a.kind[node] == INPUT:
            self._add(self._leaf(node, 0 if self.a.width[node] == 1 else unit), above)
        elif node not in self._boxes:
            names = self.graph.names_in(self.graph.scopes[node])
            scope = ", ".join(names) if sum(map(len, names)) < 20 else counted(len(names), "variable")
            self._boxes[node] = self._add(clipped(f"{self._sign(node)} over {scope or 'nothing'}", 44), above)
            self.folded.add(self._boxes[node])
            self._queue.append(node)
        elif above is not None:
            self.parents[self._boxes[node]].append(above)

    def _sign(self, node: int) -> str:
        sign, width = "×" if self.a.kind[node] == PRODUCT else "+", self.a.width[node]
        return sign if width == 1 else f"{sign} ({width:,} units)"

    def _leaf(self, node: int, unit: int | None) -> str:
        a, family = self.a, self.graph.families[self.a.family[node]]
        variable = None if a.variable[node] == NONE else self.circuit.variables[a.variable[node]]
        name = "constant" if variable is None else clipped(variable.name, 24)
        if unit is None:
            return f"{name} ({a.width[node]:,} units)"
        if isinstance(family, Indicator) and isinstance(variable, Discrete):
            return f"{name} = {clipped(variable.states[family.first + unit], 20)}"
        values = self.graph.block_of(node, self.circuit.parameters)[unit]
        numbers = ", ".join(f"{value:.3g}" for value in values[:4])
        if variable is None:
            return numbers
        if isinstance(variable, Discrete):
            return f"{name}: {values.max():.0%} {clipped(variable.states[values.argmax()], 20)}"
        shown = f"({numbers})" if isinstance(family, Distribution) and len(values) <= 4 else ""
        return f"{name} ~ {type(family).__name__}{shown}"
