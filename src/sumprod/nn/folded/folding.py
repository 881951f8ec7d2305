"""Folding a graph: numbering its units and its weights so that like nodes of equal depth lie side by side.

Each run of like nodes then becomes one layer, and one tensor operation evaluates it.
"""

import copy
from enum import IntEnum
from typing import Any

import numpy as np
import torch

from sumprod.arrays import Floats, Integers, ranges, starts_of
from sumprod.engine.evaluator import Evaluator
from sumprod.errors import LimitError
from sumprod.graph.graph import DENSE, IDENTITY, INPUT, NONE, PRODUCT, Graph
from sumprod.jit import kernel
from sumprod.leaves import Categorical, Constant, Distribution, Family, Histogram, Indicator, Ramp
from sumprod.nn.folded.layers import Dense, Group, Layer, Product, Sum
from sumprod.nn.folded.leaves import Densities, Indicators, Pieces, Tables

MAX_EDGES = 200_000_000  # of products and sparse sums, between units: each takes an index

_CPU = torch.device("cpu")


class _Role(IntEnum):
    """How a node is evaluated. Units are numbered in this order.

    The roles up to HISTOGRAM get values before a pass starts, and those from HISTOGRAM on read weights.
    """

    DENSITY = 0
    INDICATOR = 1
    RAMP = 2
    HISTOGRAM = 3
    CATEGORICAL = 4
    CONSTANT = 5
    INNER = 6


_ROLE_OF_FAMILY = {  # a Ramp is a Distribution, so it comes first
    Ramp: _Role.RAMP,
    Distribution: _Role.DENSITY,
    Indicator: _Role.INDICATOR,
    Histogram: _Role.HISTOGRAM,
    Categorical: _Role.CATEGORICAL,
    Constant: _Role.CONSTANT,
}


class Folding:
    """The layers of a circuit. Units are numbered leaves first and the root last; weights are numbered by group."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.graph = evaluator.graph
        self.is_normalized = evaluator.is_normalised
        _require_few_edges(self.graph)
        arrays = self.graph.arrays
        self._roles = np.array([*map(_role, self.graph.families), _Role.INNER])[arrays.family]
        depths = _depths(arrays.edge_start, arrays.edge_child)
        runs = _runs_of_equal_keys(self._node_keys(depths))
        order = np.concatenate(runs)

        self.first_unit = np.empty(len(self.graph), np.int64)  # by node
        self.first_unit[order] = starts_of(arrays.width[order])[:-1]
        self.density_count = self._units_up_to(_Role.DENSITY)
        self.preset_count = self._units_up_to(_Role.HISTOGRAM)  # the units that `Inputs.preset` has values for
        self.leaf_count = self._units_up_to(_Role.CONSTANT)
        self.unit_count = self._units_up_to(_Role.INNER)

        self._group_of = np.zeros(len(arrays.block_columns), np.int64)  # by block of parameters
        self._first_row = np.zeros(len(arrays.block_columns), np.int64)  # by block: in its group, or in its family
        self._place_weights(order)
        self._place_families(order)

        self.densities: list[Densities] = []
        self.indicators: list[Indicators] = []
        self.pieces: list[Pieces] = []
        self.tables: list[Tables] = []
        self.layers: list[Layer] = []
        # `Inputs.states` has a row for each variable, one of zeros for constants, and one for each node of Pieces.
        self._state_rows = len(self.graph.schema) + 1
        self._unit_maps: dict[int, Integers] = {}
        for nodes in runs:
            first = int(self.first_unit[nodes[0]])
            units = slice(first, first + int(arrays.width[nodes].sum()))
            if arrays.kind[nodes[0]] == INPUT:
                self._add_leaves(nodes, units, evaluator.parameters)
            else:
                self.layers.append(self._layer(nodes, units, int(depths[nodes[0]])))
        self.child_count = sum(layer.children.numel() for layer in self.layers)

        # What the backends have made of the layers, once they have run.
        self.plan: Any = None  # for the Triton kernels, on this device
        self.program: Any = None  # for the compiled passes with weights by row
        self._on_device = {_CPU: self}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "plan": None, "_on_device": {_CPU: self._on_device[_CPU]}}

    def on(self, device: torch.device) -> "Folding":
        """Return the same folding, with its index tensors on a device."""
        if device not in self._on_device:
            moved = copy.copy(self._on_device[_CPU])
            moved._on_device = self._on_device
            for name in ("densities", "indicators", "pieces", "tables", "layers"):
                setattr(moved, name, [part.to(device) for part in getattr(moved, name)])
            self._on_device[device] = moved
        return self._on_device[device]

    def fold(self, parameters: Floats, weights: Floats) -> Floats:
        """Copy the weights among a circuit's parameters into `weights`, in the order of the groups, and return it."""
        _copy_blocks(self.blocks, parameters, 0, weights)
        return weights

    def unfold(self, weights: Floats, parameters: Floats) -> Floats:
        """Copy weights to their places among a circuit's parameters, and return those."""
        _copy_blocks(self.blocks, weights, 1, parameters)
        return parameters

    def _units_up_to(self, last: _Role) -> int:
        return int(self.graph.arrays.width[self._roles <= last].sum())

    def _node_keys(self, depths: Integers) -> list[Integers]:
        """Return what the nodes of one layer must have in common."""
        arrays = self.graph.arrays
        variants = [_variant(number, family) for number, family in enumerate(self.graph.families)]
        fan_in = np.diff(arrays.edge_start)
        # An appended 0 is what a node with no family or no block reads.
        variant = np.append(np.array(variants, int), 0)[arrays.family]
        columns = np.append(arrays.block_columns, 0)[arrays.block]
        stacked_roles = [_Role.DENSITY, _Role.HISTOGRAM, _Role.CATEGORICAL, _Role.CONSTANT]
        needs_equal_widths = (arrays.kind == DENSE) | np.isin(self._roles, stacked_roles)
        return [depths, self._roles, arrays.kind, variant, fan_in, columns, arrays.width * needs_equal_widths]

    def _place_weights(self, order: Integers) -> None:
        """Gather the blocks of weights that have one role and one length of row into a group."""
        arrays = self.graph.arrays
        has_weights = (arrays.block[order] != NONE) & (self._roles[order] >= _Role.HISTOGRAM)
        readers = self._first_of_each_block(order[has_weights])
        blocks = arrays.block[readers]
        roles = self._roles[readers]
        columns = arrays.block_columns[blocks]
        sizes = np.diff(arrays.block_start)[blocks]
        # Rows whose length holds a higher power of two come first, so that all are aligned for wide loads.
        alignment = columns & -columns
        runs = _runs_of_equal_keys([-alignment, -roles, columns])

        self.groups: list[Group] = []
        self.weight_count = 0
        for run in filter(len, runs):
            row_starts = starts_of(sizes[run] // columns[run])
            self._group_of[blocks[run]] = len(self.groups)
            self._first_row[blocks[run]] = row_starts[:-1]
            sums_to_one = self.is_normalized or roles[run[0]] in (_Role.HISTOGRAM, _Role.CATEGORICAL)
            self.groups.append(Group(self.weight_count, int(row_starts[-1]), int(columns[run[0]]), sums_to_one))
            self.weight_count = self.groups[-1].span.stop

        # By block of weights: where it starts in the circuit and among the groups, its size, and its columns.
        placed = np.concatenate(runs)
        folded_starts = starts_of(sizes[placed])[:-1]
        self.blocks = np.column_stack(
            [arrays.block_start[blocks[placed]], folded_starts, sizes[placed], columns[placed]]
        )

    def _place_families(self, order: Integers) -> None:
        """Number the distinct leaves of each parametric family."""
        arrays = self.graph.arrays
        nodes = order[self._roles[order] == _Role.DENSITY]
        self.families: dict[Distribution, Integers] = {}  # where each parameter of each leaf is in the circuit
        for number in np.unique(arrays.family[nodes]):
            family = self.graph.families[number]
            assert isinstance(family, Distribution)
            distinct = self._first_of_each_block(nodes[arrays.family[nodes] == number])
            self._first_row[arrays.block[distinct]] = starts_of(arrays.width[distinct])[:-1]
            self.families[family] = self.graph.parameter_index(distinct)

    def _first_of_each_block(self, nodes: Integers) -> Integers:
        """Return the nodes, without those whose parameters are tied to an earlier one's."""
        _, firsts = np.unique(self.graph.arrays.block[nodes], return_index=True)
        return nodes[np.sort(firsts)]

    def _add_leaves(self, nodes: Integers, units: slice, parameters: Floats) -> None:
        """Add leaves that have one role as one layer of inputs."""
        arrays = self.graph.arrays
        role = self._roles[nodes[0]]
        families: list[Any] = [self.graph.families[number] for number in arrays.family[nodes]]
        variables = arrays.variable[nodes]
        widths = arrays.width[nodes]
        if role == _Role.INDICATOR:
            states = ranges([family.first for family in families], widths)
            by_unit = np.repeat(variables, widths)
            self.indicators.append(Indicators(units, torch.from_numpy(by_unit), torch.from_numpy(states)))
        elif role == _Role.RAMP:
            bins = parameters[self.graph.parameter_index(nodes)][:, :, None]
            self._add_pieces(units, families[0], np.repeat(variables, widths), bins)
        elif role == _Role.DENSITY:
            leaves = torch.from_numpy(self._rows(nodes))
            family_number = list(self.families).index(families[0])
            self.densities.append(Densities(units, families[0], torch.from_numpy(variables), leaves, family_number))
        elif role == _Role.HISTOGRAM:
            self._add_tables(nodes, units, self._state_rows + np.arange(len(nodes)), pieces=len(self.pieces))
            bins = np.stack([family.bins for family in families], axis=1)
            self._add_pieces(units, families[0].bin_family, variables, bins)
        else:
            row_of_zeros = len(self.graph.schema)
            self._add_tables(nodes, units, np.where(variables == NONE, row_of_zeros, variables), pieces=None)

    def _add_tables(self, nodes: Integers, units: slice, state_rows: Integers, pieces: int | None) -> None:
        variables = torch.from_numpy(self.graph.arrays.variable[nodes])
        weights = self._weights_of(nodes, self._rows(nodes))
        self.tables.append(Tables(units, *weights, variables, torch.from_numpy(state_rows), pieces))

    def _add_pieces(self, units: slice, family: Ramp, variables: Integers, bins: Floats) -> None:
        table = np.array([*bins, family.mode(bins), family.log_peak(bins)])
        self.pieces.append(Pieces(units, family, torch.from_numpy(variables), torch.from_numpy(table)))
        self._state_rows += len(variables)

    def _layer(self, nodes: Integers, units: slice, depth: int) -> Layer:
        """Return inner nodes of one kind and fan-in as one layer, with the units that each of its units reads."""
        arrays = self.graph.arrays
        kind = arrays.kind[nodes[0]]
        widths = arrays.width[nodes]
        fan_in = len(self.graph.edges(nodes[0]))
        edges = arrays.edge_start[nodes] + np.arange(fan_in)[:, None]  # edges by nodes
        first_read = self.first_unit[arrays.edge_child[edges]] + arrays.edge_offset[edges]
        if kind == DENSE:
            input_count = arrays.width[arrays.edge_child[edges[0, 0]]]
            inputs = torch.from_numpy(first_read.T + np.arange(input_count))
            return Dense(units, *self._weights_of(nodes, self._rows(nodes)), depth, inputs)
        read = self._mapped(first_read.ravel(), arrays.edge_map[edges].ravel(), np.tile(widths, fan_in))
        children = torch.from_numpy(read.reshape(fan_in, -1).T.copy())
        if kind == PRODUCT:
            return Product(units, depth, children)
        if arrays.block[nodes[0]] == NONE:
            return Sum(units, group=None, rows=torch.empty(0), row_span=None, depth=depth, children=children)
        rows = self._mapped(self._first_row[arrays.block[nodes]], arrays.row_map[nodes], widths)
        return Sum(units, *self._weights_of(nodes, rows), depth, children)

    def _rows(self, nodes: Integers) -> Integers:
        """Return the row of parameters of each unit of some equally wide nodes, as nodes by units."""
        arrays = self.graph.arrays
        return self._first_row[arrays.block[nodes], None] + np.arange(arrays.width[nodes[0]])

    def _weights_of(self, nodes: Integers, rows: Integers) -> tuple[Group, torch.Tensor, slice | None]:
        """Return the fields of `Weighted` for some nodes that read some rows of their group."""
        group = self.groups[self._group_of[self.graph.arrays.block[nodes[0]]]]
        flat = rows.ravel()
        are_consecutive = (np.diff(flat) == 1).all()
        row_span = slice(int(flat[0]), int(flat[-1]) + 1) if are_consecutive else None
        return group, torch.from_numpy(rows), row_span

    def _mapped(self, firsts: Integers, maps: Integers, widths: Integers) -> Integers:
        """Return the concatenation of `first + map(u)` over the units u of some readers."""
        index = ranges(firsts, widths)
        starts = starts_of(widths)
        for number in np.unique(maps[maps != IDENTITY]).tolist():
            readers = np.flatnonzero(maps == number)
            if number not in self._unit_maps:
                self._unit_maps[number] = self.graph.mapped(number, widths[readers[0]])
            index[ranges(starts[readers], widths[readers])] = (firsts[readers, None] + self._unit_maps[number]).ravel()
        return index


def _require_few_edges(graph: Graph) -> None:
    arrays = graph.arrays
    edges_by_node = arrays.width * np.diff(arrays.edge_start)
    edges = int(edges_by_node[arrays.kind != DENSE].sum())
    if edges > MAX_EDGES:
        raise LimitError(f"The circuit has {edges:,} edges outside dense layers, and the limit is {MAX_EDGES:,}.")


def _role(family: Family) -> _Role:
    return next(role for kind, role in _ROLE_OF_FAMILY.items() if isinstance(family, kind))


def _variant(number: int, family: Family) -> int:
    """Return what keeps leaves of one role in separate layers: a density's family, or whether bins hold integers."""
    return number if _role(family) == _Role.DENSITY else getattr(family, "whole", 0)


def _runs_of_equal_keys(keys: list[Integers]) -> list[Integers]:
    """Sort items by some keys, the first key first, and return the runs of items that agree in all."""
    table = np.array(keys)
    order = np.lexsort(table[::-1])
    changes = np.flatnonzero(np.diff(table[:, order]).any(axis=0)) + 1
    return np.split(order, changes)


@kernel
def _depths(edge_start: Integers, edge_child: Integers) -> Integers:
    """Return the length of the longest path from each node down to a leaf."""
    depths = np.zeros(len(edge_start) - 1, np.int64)
    for node in range(len(depths)):
        for edge in range(edge_start[node], edge_start[node + 1]):
            depths[node] = max(depths[node], depths[edge_child[edge]] + 1)
    return depths


@kernel
def _copy_blocks(blocks: Integers, source: Floats, source_column: int, target: Floats) -> None:
    """Copy each block from the start in one of its first two columns to the start in the other."""
    for block in blocks:
        read = source[block[source_column] :]
        written = target[block[1 - source_column] :]
        for entry in range(block[2]):
            written[entry] = read[entry]
