"""What every operation needs to write a new graph from old ones."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sumprod.algebra.rewiring import trimmed
from sumprod.arrays import Floats, Integers, log, ranges, starts_of
from sumprod.circuit import Circuit
from sumprod.engine.units import fill_logs
from sumprod.errors import InputError, LimitError
from sumprod.graph.assembler import Assembler, Block, View
from sumprod.graph.graph import DENSE, IDENTITY, INPUT, NONE, PRODUCT, Arrays, Axes, Graph
from sumprod.leaves import Constant

LOG_RANGE = 700.0  # a float holds exp(±700) to full precision
_STEP = 512.0


class Writer(Assembler):
    """An assembler that takes numbers of any size, and nodes that turn out not to be needed."""

    def exponentials(self, logs: Floats) -> int:
        """Add the constants exp(logs). Those that no float can hold are built by squaring and multiplying."""
        if len(logs) == 1 and abs(logs[0]) <= LOG_RANGE:
            return self.scalar_inputs(NONE, Constant(), np.exp(logs)[None])[0]
        if not (is_far := (np.abs(logs) > LOG_RANGE) & (logs > -np.inf)).any():
            return self.constants(np.exp(logs))
        steps, node = np.trunc(np.where(is_far, logs, 0.0) / _STEP), NONE
        for bit in range(int(np.log2(np.abs(steps).max())), -1, -1):
            digits = self.constants(np.exp(_STEP * np.fmod(np.trunc(steps / 2.0**bit), 2)))
            node = digits if node == NONE else self.product([node, node, digits])
        return self.product([node, self.constants(np.exp(logs - _STEP * steps))])

    def scalars(self, logs: Floats) -> Integers:
        """Add a node of one unit for each of the constants exp(logs)."""
        nodes, is_far = np.empty(len(logs), np.int64), (np.abs(logs) > LOG_RANGE) & (logs > -np.inf)
        if not is_far.all():
            nodes[~is_far] = self.scalar_inputs(NONE, Constant(), np.exp(logs[~is_far, None]))
        nodes[is_far] = [self.exponentials(own) for own in logs[is_far, None]]
        return nodes

    def scaled(self, child: int | View, logs: Floats | float) -> int:
        """Return a node that is a child times exp(logs), with one log for all units or one for each."""
        logs = np.ravel(logs)
        if not logs.any():
            return self.joined([child])
        return self.product([child, View(self.exponentials(logs), ((self.width(child), int(len(logs) > 1)),))])

    def joined(self, factors: Sequence[int | View]) -> int:
        """Return the product of some factors, which is no new node if they are just all the units of one."""
        if len(factors) == 1:
            node = factors[0].node if isinstance(factors[0], View) else factors[0]
            is_plain = not isinstance(factors[0], View) or self._map(factors[0].axes) == IDENTITY
            if is_plain and self.width(factors[0]) == self.width(node):
                return node
        return self.product(factors)

    def below(self, root: int) -> tuple[Graph, Floats]:
        """Return the graph and the parameters from a root down."""
        return trimmed(*self.finish(), root)


class Source:
    """An old graph whose nodes are being copied, with ties kept. Variables go by name.

    It holds the graph as lists and copies whole records, which is several times faster for many small nodes.
    """

    def __init__(self, graph: Graph, parameters: Floats, writer: Writer) -> None:
        self.graph, self.parameters, self.writer, a = graph, parameters, writer, graph.arrays
        self.positions = [*(writer.schema.positions.get(name, NONE) for name in graph.schema.names), NONE]
        self._lists: Any = Arrays._make(array.tolist() for array in a)
        self._axes = [graph.axes(number, 1) for number in range(len(a.map_start) - 1)]
        self._families = {NONE: NONE}
        self._blocks: dict[int, Block] = {}

    @cached_property
    def _maps(self) -> list[int]:
        return list(map(self.writer._map, self._axes))

    def children(self, node: int) -> Sequence[int]:
        """Return the child along each edge of a node."""
        a = self._lists
        return a.edge_child[a.edge_start[node] : a.edge_start[node + 1]]

    def views(self, node: int, copies: Any = None) -> list[View]:
        """Return what a product or a sum reads along each edge, from the old children or from their copies."""
        a = self._lists
        edges, whole = slice(a.edge_start[node], a.edge_start[node + 1]), ((a.width[node], 1),)
        return [
            View(child if copies is None else copies[child], self._axes[own] if own != IDENTITY else whole, offset)
            for child, own, offset in zip(a.edge_child[edges], a.edge_map[edges], a.edge_offset[edges], strict=True)
        ]

    def rows(self, node: int) -> Axes:
        """Return the map from the units of a sum to the rows of its weights."""
        a = self._lists
        return self._axes[a.row_map[node]] if a.row_map[node] != IDENTITY else ((a.width[node], 1),)

    def matrix(self, node: int) -> Floats:
        """Return the parameters of a node that has some."""
        a, old = self._lists, self._lists.block[node]
        return self.parameters[a.block_start[old] : a.block_start[old + 1]].reshape(-1, a.block_columns[old])

    def block(self, node: int) -> Block | None:
        """Return the copy of a node's block, if it has one."""
        if (old := self._lists.block[node]) != NONE and old not in self._blocks:
            self._blocks[old] = self.writer.block(self.matrix(node))
        return self._blocks.get(old)

    def copy(self, node: int, copies: Any) -> int:
        """Add a copy of a node, given for each of its children a new node of the same width."""
        a, block, nodes = self._lists, self.block(node), self.writer._nodes
        edges = range(a.edge_start[node], a.edge_start[node + 1])
        if edges:
            self.writer._edges += [
                (copies[a.edge_child[e]], self._maps[a.edge_map[e]], a.edge_offset[e]) for e in edges
            ]
        if (family := a.family[node]) not in self._families:
            known = self.writer._families
            self._families[family] = known.setdefault(self.graph.families[family], len(known))
        leaf = self.positions[a.variable[node]], self._families[family]
        weights = NONE if block is None else block.id, self._maps[a.row_map[node]]
        nodes.append((a.kind[node], a.width[node], *leaf, *weights, len(edges)))
        return len(nodes) - 1


class Included(Source):
    """A source that the writer holds whole, so that node n needs no copy: it is `start + n`. Finish with `below`."""

    def __init__(self, graph: Graph, parameters: Floats, writer: Writer) -> None:
        super().__init__(graph, parameters, writer)
        self._first_block, self.start = len(writer._blocks), writer.include(graph, parameters) - graph.root

    def block(self, node: int) -> Block | None:
        if (old := self._lists.block[node]) == NONE:
            return None
        size, columns = self.writer._blocks[self._first_block + old]
        return Block(self._first_block + old, size // columns)


def log_masses(graph: Graph, parameters: Floats) -> Floats:
    """Return the log of the total mass of every unit, node after node."""
    a, first_unit = graph.arrays, starts_of(graph.arrays.width)
    masses, constants = np.zeros(first_unit[-1]), np.flatnonzero((a.kind == INPUT) & (a.variable == NONE))
    if len(constants):
        masses[ranges(first_unit[constants], a.width[constants])] = log(parameters[graph.parameter_index(constants)[0]])
    fill_logs(graph, parameters, np.flatnonzero(a.kind != INPUT), first_unit, masses)
    return masses


def read_edges(graph: Graph, node: int, values: Mapping[int, Any] | Sequence[Any]) -> np.ndarray:
    """Return what an inner node reads from its children's values, as units by terms; one row serves a dense sum."""
    a, edges = graph.arrays, graph.edges(node)
    if a.kind[node] == DENSE:
        return values[graph.children(node)[0]][None]
    if a.width[node] == 1:
        offsets: Integers = a.edge_offset[edges.start : edges.stop]
        children = graph.children(node)
        row = [values[child][unit] for child, unit in zip(children, offsets.tolist(), strict=True)]
        return np.array([row], values[children[0]].dtype)
    return np.array([values[int(a.edge_child[edge])][graph.child_units(edge)] for edge in edges]).T


def weights_of(graph: Graph, node: int, parameters: Floats) -> Floats:
    """Return the weights of a sum of either kind, as units by terms."""
    return (graph.block_of if graph.arrays.kind[node] == DENSE else graph.sum_weights)(node, parameters)


def log_value(graph: Graph, node: int, parameters: Floats, logs: Mapping[int, Floats] | Sequence[Floats]) -> Floats:
    """Return the log of each unit of an inner node, given those of its children."""
    read = read_edges(graph, node, logs)
    if graph.arrays.kind[node] == PRODUCT:
        return read.sum(axis=1)
    return _shifted(read + log(weights_of(graph, node, parameters)))[1]


def as_probabilities(logs: Floats) -> tuple[Floats, Floats]:
    """Return the rows of exp(logs) divided by their totals, and the log of each total. A row of zeros becomes flat."""
    rows, totals = _shifted(logs)
    if rows.min() < 1e-305 and ((rows < 1e-305) & (logs > -np.inf)).any():
        least = np.where(logs > -np.inf, logs - np.where(totals > -np.inf, totals, 0.0)[:, None], 0.0).min()
        raise LimitError(f"The result needs a probability of 1e{least / math.log(10):.0f}, which no float can hold.")
    rows[totals == -np.inf] = 1.0
    rows /= rows.sum(axis=1, keepdims=True)
    return rows, totals


def _shifted(logs: Floats) -> tuple[Floats, Floats]:
    tops = logs.max(axis=1)
    rows = np.exp(logs - np.where(tops > -np.inf, tops, 0.0)[:, None])
    return rows, tops + log(rows.sum(axis=1))


def require_circuits(*circuits: object) -> None:
    """Raise unless all arguments are circuits."""
    for circuit in circuits:
        if not isinstance(circuit, Circuit):
            raise InputError(f"Expected a Circuit, not a {type(circuit).__name__}.")
