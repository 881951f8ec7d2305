"""Folding a graph: numbering its units and its weights so that like nodes of equal depth lie side by side."""

import copy
from typing import Any

import numpy as np
import torch

from sumprod.arrays import Floats, Integers, ranges, starts_of
from sumprod.engine.evaluator import Evaluator
from sumprod.errors import LimitError
from sumprod.graph.graph import DENSE, IDENTITY, INPUT, NONE, PRODUCT
from sumprod.jit import kernel
from sumprod.leaves import Categorical, Constant, Distribution, Family, Histogram, Indicator, Ramp
from sumprod.nn.folded.layers import Dense, Group, Layer, Product, Sum
from sumprod.nn.folded.leaves import Densities, Indicators, Pieces, Tables

MAX_EDGES = 200_000_000  # of products and sparse sums, between units: each takes an index

# Leaves in the order of their units. Autograd gives values to the first four, and the last three read weights.
_DENSITY, _INDICATOR, _RAMP, _HISTOGRAM, _CATEGORICAL, _CONSTANT, _INNER = range(7)
_ROLES = ((Ramp, _RAMP), (Distribution, _DENSITY), (Indicator, _INDICATOR), (Histogram, _HISTOGRAM),
          (Categorical, _CATEGORICAL), (Constant, _CONSTANT))  # fmt: skip


class Folding:
    """The layers of a circuit. Units are numbered leaves first and the root last; weights are numbered by group."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.graph = graph = evaluator.graph
        a = graph.arrays
        fan_in = np.diff(a.edge_start)
        if (edges := int((a.width * fan_in)[a.kind != DENSE].sum())) > MAX_EDGES:
            raise LimitError(f"The circuit has {edges:,} edges outside dense layers, and the limit is {MAX_EDGES:,}.")
        self._roles = np.array([*map(_role, graph.families), _INNER])[a.family]
        depth, columns = _depths(a.edge_start, a.edge_child), np.append(a.block_columns, 0)[a.block]
        variant = np.array(
            [n if _role(f) == _DENSITY else getattr(f, "whole", 0) for n, f in enumerate(graph.families)]
        )
        has_shape = (a.kind == DENSE) | np.isin(self._roles, [_DENSITY, _HISTOGRAM, _CATEGORICAL, _CONSTANT])
        keys = np.array(
            [depth, self._roles, a.kind, np.append(variant, 0)[a.family], fan_in, columns, a.width * has_shape]
        )
        order = np.lexsort(keys[::-1])
        self.first_unit = np.empty(len(graph), np.int64)
        self.first_unit[order] = starts_of(a.width[order])[:-1]
        self.unit_count, self.leaf_count, self.given_count, self.density_count = (
            int(a.width[self._roles <= last].sum()) for last in (_INNER, _CONSTANT, _HISTOGRAM, _DENSITY)
        )
        self.is_normalized = evaluator.is_normalised
        self._place_weights(order)
        self._place_families(order)

        self.densities: list[Densities] = []
        self.indicators: list[Indicators] = []
        self.pieces: list[Pieces] = []
        self.tables: list[Tables] = []
        self.layers: list[Layer] = []
        self._state_rows = len(graph.schema) + 1  # one for each variable, one of zeros, and one for each node of Pieces
        self._maps: dict[int, Integers] = {}
        for nodes in np.split(order, np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1):
            first = int(self.first_unit[nodes[0]])
            units = slice(first, first + int(a.width[nodes].sum()))
            if a.kind[nodes[0]] == INPUT:
                self._add_leaves(nodes, units, evaluator.parameters)
            else:
                self.layers.append(self._layer(nodes, units, int(depth[nodes[0]])))
        self.child_count = sum(layer.children.numel() for layer in self.layers)
        self.plan: Any = None  # for the Triton kernels, once they have run on this device
        self.program: Any = None  # for the compiled passes with weights by row, once they have run
        self._copies = {torch.device("cpu"): self}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "plan": None, "_copies": {torch.device("cpu"): self._copies[torch.device("cpu")]}}

    def on(self, device: torch.device) -> "Folding":
        """Return the same folding, with its index tensors on a device."""
        if device not in self._copies:
            moved = self._copies[device] = copy.copy(self._copies[torch.device("cpu")])
            moved._copies = self._copies
            for name in ("densities", "indicators", "pieces", "tables", "layers"):
                setattr(moved, name, [part.to(device) for part in getattr(moved, name)])
        return self._copies[device]

    def fold(self, parameters: Floats, weights: Floats) -> Floats:
        """Copy the weights among a circuit's parameters into `weights`, in the order of the groups, and return it."""
        _copy_blocks(self.blocks, parameters, 0, weights)
        return weights

    def unfold(self, weights: Floats, parameters: Floats) -> Floats:
        """Copy weights to their places among a circuit's parameters, and return those."""
        _copy_blocks(self.blocks, weights, 1, parameters)
        return parameters

    def _place_weights(self, order: Integers) -> None:
        a = self.graph.arrays
        users = order[(a.block[order] != NONE) & (self._roles[order] >= _HISTOGRAM)]
        users = self._first_of_each_block(users)
        roles, columns = self._roles[users], a.block_columns[a.block[users]]
        # Rows whose length holds a higher power of two come first, so that all are aligned for wide loads.
        keys = np.array([-(columns & -columns), -roles, columns])
        rank = np.lexsort(keys[::-1])
        blocks, roles, columns = a.block[users[rank]], roles[rank], columns[rank]
        sizes = np.diff(a.block_start)[blocks]
        starts = starts_of(sizes)
        # By block of weights: where it starts in the circuit and among the groups, its size, and its columns.
        self.blocks = np.column_stack([a.block_start[blocks], starts[:-1], sizes, columns])
        self.weight_count = int(starts[-1])
        self.groups: list[Group] = []
        self._group_of, self._first_row = np.zeros((2, len(a.block_columns)), np.int64)  # by block
        for own in np.split(np.arange(len(blocks)), np.flatnonzero(np.diff(keys[:, rank]).any(axis=0)) + 1):
            if len(own):
                rows = starts_of(sizes[own] // columns[own])
                self._group_of[blocks[own]], self._first_row[blocks[own]] = len(self.groups), rows[:-1]
                sums_to_one = self.is_normalized or roles[own[0]] in (_HISTOGRAM, _CATEGORICAL)
                start = int(starts[own[0]])
                self.groups.append(Group(start, int(rows[-1]), int(columns[own[0]]), sums_to_one))

    def _place_families(self, order: Integers) -> None:
        a, nodes = self.graph.arrays, order[self._roles[order] == _DENSITY]
        self.families: dict[Distribution, Integers] = {}  # where its parameters are in a circuit, as columns by leaves
        for number in np.unique(a.family[nodes]):
            own = self._first_of_each_block(nodes[a.family[nodes] == number])
            self._first_row[a.block[own]] = starts_of(a.width[own])[:-1]
            family = self.graph.families[number]
            assert isinstance(family, Distribution)
            self.families[family] = self.graph.parameter_index(own)

    def _first_of_each_block(self, nodes: Integers) -> Integers:
        return nodes[np.sort(np.unique(self.graph.arrays.block[nodes], return_index=True)[1])]

    def _add_leaves(self, nodes: Integers, units: slice, parameters: Floats) -> None:
        a, role, tensor = self.graph.arrays, self._roles[nodes[0]], torch.from_numpy
        families: list[Any] = [self.graph.families[number] for number in a.family[nodes]]
        variables, widths = a.variable[nodes], a.width[nodes]
        if role == _INDICATOR:
            states = ranges([family.first for family in families], widths)
            self.indicators.append(Indicators(units, tensor(np.repeat(variables, widths)), tensor(states)))
        elif role == _RAMP:
            bins = parameters[self.graph.parameter_index(nodes)][:, :, None]
            self._add_pieces(units, families[0], np.repeat(variables, widths), bins)
        elif role == _DENSITY:
            number = list(self.families).index(families[0])
            self.densities.append(Densities(units, families[0], tensor(variables), tensor(self._rows(nodes)), number))
        else:
            states, pieces = np.where(variables == NONE, len(self.graph.schema), variables), None
            if role == _HISTOGRAM:
                states, pieces = self._state_rows + np.arange(len(nodes)), len(self.pieces)
                self._add_pieces(units, families[0].bin_family, variables, np.stack([f.bins for f in families], axis=1))
            weighted = self._weighted(nodes, self._rows(nodes))
            self.tables.append(Tables(units, *weighted, tensor(variables), tensor(states), pieces))

    def _add_pieces(self, units: slice, family: Ramp, variables: Integers, bins: Floats) -> None:
        table = np.array([*bins, family.mode(bins), family.log_peak(bins)])
        self.pieces.append(Pieces(units, family, torch.from_numpy(variables), torch.from_numpy(table)))
        self._state_rows += len(variables)

    def _layer(self, nodes: Integers, units: slice, depth: int) -> Layer:
        a, kind = self.graph.arrays, self.graph.arrays.kind[nodes[0]]
        edges, widths = a.edge_start[nodes] + np.arange(len(self.graph.edges(nodes[0])))[:, None], a.width[nodes]
        firsts = self.first_unit[a.edge_child[edges]] + a.edge_offset[edges]
        if kind == DENSE:
            inputs = torch.from_numpy(firsts.T + np.arange(a.width[a.edge_child[edges[0, 0]]]))
            return Dense(units, *self._weighted(nodes, self._rows(nodes)), depth, inputs)
        read = self._mapped(firsts.ravel(), a.edge_map[edges].ravel(), np.tile(widths, len(edges)))
        children = torch.from_numpy(read.reshape(len(edges), -1).T.copy())
        if kind == PRODUCT:
            return Product(units, depth, children)
        if a.block[nodes[0]] == NONE:
            return Sum(units, None, torch.empty(0), None, depth, children)
        rows = self._mapped(self._first_row[a.block[nodes]], a.row_map[nodes], widths)
        return Sum(units, *self._weighted(nodes, rows), depth, children)

    def _rows(self, nodes: Integers) -> Integers:
        a = self.graph.arrays
        return self._first_row[a.block[nodes], None] + np.arange(a.width[nodes[0]])

    def _weighted(self, nodes: Integers, rows: Integers) -> tuple[Group, torch.Tensor, slice | None]:
        group, flat = self.groups[self._group_of[self.graph.arrays.block[nodes[0]]]], rows.ravel()
        run = slice(int(flat[0]), int(flat[-1]) + 1) if (np.diff(flat) == 1).all() else None
        return group, torch.from_numpy(rows), run

    def _mapped(self, firsts: Integers, maps: Integers, widths: Integers) -> Integers:
        """Return the concatenation of `first + map(u)` over the units u of some readers."""
        index, starts = ranges(firsts, widths), starts_of(widths)
        for number in np.unique(maps[maps != IDENTITY]).tolist():
            own = np.flatnonzero(maps == number)
            if number not in self._maps:
                self._maps[number] = self.graph.mapped(number, widths[own[0]])
            index[ranges(starts[own], widths[own])] = (firsts[own, None] + self._maps[number]).ravel()
        return index


def _role(family: Family) -> int:
    return next(role for kind, role in _ROLES if isinstance(family, kind))


@kernel
def _depths(edge_start: Integers, edge_child: Integers) -> Integers:
    depths = np.zeros(len(edge_start) - 1, np.int64)
    for node in range(len(depths)):
        for edge in range(edge_start[node], edge_start[node + 1]):
            depths[node] = max(depths[node], depths[edge_child[edge]] + 1)
    return depths


@kernel
def _copy_blocks(blocks: Integers, source: Floats, side: int, target: Floats) -> None:
    for block in blocks:
        read, written = source[block[side] :], target[block[1 - side] :]
        for entry in range(block[2]):
            written[entry] = read[entry]
