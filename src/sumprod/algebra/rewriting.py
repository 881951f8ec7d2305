"""What every operation needs to write a new graph from old ones."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sumprod.algebra.views import copy_node
from sumprod.arrays import Floats, Integers, log, ranges, starts_of
from sumprod.circuit import Circuit
from sumprod.errors import InputError, LimitError
from sumprod.graph.assembler import Assembler, Block, View
from sumprod.graph.graph import DENSE, IDENTITY, INPUT, NONE, PRODUCT, Graph
from sumprod.leaves import Indicator

LOG_RANGE = 700.0  # a float holds exp(±700) to full precision
_STEP = 512.0


class Writer(Assembler):
    """An assembler that takes numbers of any size, and nodes that turn out not to be needed."""

    def exponentials(self, logs: Floats) -> int:
        """Add the constants exp(logs). Those that no float can hold are built by squaring and multiplying."""
        if not (is_far := (np.abs(logs) > LOG_RANGE) & (logs > -np.inf)).any():
            return self.constants(np.exp(logs))
        steps, node = np.trunc(np.where(is_far, logs, 0.0) / _STEP), NONE
        for bit in range(int(np.log2(np.abs(steps).max())), -1, -1):
            digits = self.constants(np.exp(_STEP * np.fmod(np.trunc(steps / 2.0**bit), 2)))
            node = digits if node == NONE else self.product([node, node, digits])
        return self.product([node, self.constants(np.exp(logs - _STEP * steps))])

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
    """An old graph whose nodes are being copied, with ties kept. Variables go by name."""

    def __init__(self, graph: Graph, parameters: Floats, writer: Writer) -> None:
        self.graph, self.parameters, self.writer = graph, parameters, writer
        self.positions = [*(writer.schema.positions.get(name, NONE) for name in graph.schema.names), NONE]
        self._blocks: dict[int, Block | None] = {NONE: None}

    def block(self, node: int) -> Block | None:
        """Return the copy of a node's block, if it has one."""
        if (old := int(self.graph.arrays.block[node])) not in self._blocks:
            self._blocks[old] = self.writer.block(self.graph.block_of(node, self.parameters))
        return self._blocks[old]

    def copy(self, node: int, copies: Any) -> int:
        """Add a copy of a node, given the copy of each of its children."""
        a, block = self.graph.arrays, self.block(node)
        if a.kind[node] != INPUT:
            return copy_node(self.writer, self.graph, node, copies, block)
        position, family = self.positions[a.variable[node]], self.graph.families[a.family[node]]
        if isinstance(family, Indicator):
            return self.writer.indicators(position, family.first, int(a.width[node]))
        assert block is not None
        return self.writer.input(position, family, block)

    def copy_all(self) -> int:
        """Add a copy of every node, and return the root's."""
        copies: list[int] = []
        for node in range(len(self.graph)):
            copies.append(self.copy(node, copies))
        return copies[-1]


def trimmed(graph: Graph, parameters: Floats, root: int) -> tuple[Graph, Floats]:
    """Return a graph without the nodes that are not below a root, and without their parameters."""
    a = graph.arrays
    starts, children, reached = a.edge_start.tolist(), a.edge_child.tolist(), {root}
    for node in range(root, -1, -1):
        if node in reached:
            reached.update(children[starts[node] : starts[node + 1]])
    nodes = np.array(sorted(reached))
    blocks = np.unique(a.block[nodes][a.block[nodes] != NONE])
    fan_in, sizes = np.diff(a.edge_start)[nodes], np.diff(a.block_start)[blocks]
    edges = ranges(a.edge_start[nodes], fan_in)
    arrays = a._replace(
        **{name: getattr(a, name)[nodes] for name in ("kind", "width", "variable", "family", "row_map")},
        block=np.where(a.block[nodes] == NONE, NONE, np.searchsorted(blocks, a.block[nodes])),
        edge_start=starts_of(fan_in),
        edge_child=np.searchsorted(nodes, a.edge_child[edges]),
        edge_map=a.edge_map[edges],
        edge_offset=a.edge_offset[edges],
        block_start=starts_of(sizes),
        block_columns=a.block_columns[blocks],
    )
    if len(blocks) < len(a.block_columns):
        parameters = parameters[np.isin(np.arange(len(a.block_columns)), blocks).repeat(np.diff(a.block_start))]
    return Graph(graph.schema, graph.families, arrays), parameters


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
