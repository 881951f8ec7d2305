"""What the kernels read about a folded circuit.

Flows are pulled, so that they need neither atomics nor zeroing: each edge of a sparse sum and each input of a dense
node has a slot for its flow, and each unit has a list of the slots that add up to its own. A product with one parent
passes on that parent's slot, and one that only a dense node reads is never stored.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sumprod.arrays import Integers, ranges, starts_of
from sumprod.nn.folded.folding import Folding
from sumprod.nn.folded.layers import Dense, Group, Product, Sum
from sumprod.nn.folded.leaves import Tables

_Lists = tuple[Integers, Integers]  # where each starts, and their entries


class Batch(NamedTuple):
    """Consecutive rows of the table of dense nodes, which have one shape."""

    first: int
    nodes: int
    outputs: int
    group: Group
    factors: int = 0  # the most that an input has, or 0 if the lists of a node's inputs are not strided
    parents: int = 0  # likewise, of an output


class Level(NamedTuple):
    """The work at one depth."""

    products: Tensor  # the units to store on the way up
    shared: Tensor  # the products whose flows must be added up on the way down
    sums: range
    batches: list[Batch]


class Plan:
    """The lists and tables of a folding, as int32 tensors on its device."""

    def __init__(self, folding: Folding, device: torch.device) -> None:
        self.folding, self.device, host = folding.on(device), device, folding.on(torch.device("cpu"))
        layers, count = host.layers, host.unit_count
        dense = [layer for layer in layers if isinstance(layer, Dense)]
        dense.sort(key=lambda layer: (layer.group, layer.rows.shape[1]))
        sums = [layer for layer in layers if isinstance(layer, Sum)]
        products = [layer for layer in layers if isinstance(layer, Product)]
        inputs, edges = _children(dense), _children(sums)
        self.input_count, self.output_count = len(inputs), sum(layer.rows.numel() for layer in dense)
        self.edge_slots, self.input_slots = count, count + len(edges)
        self.slot_count = self.input_slots + len(inputs) + 1  # the last holds the flow into the root

        self.sum_starts, self.sum_children = self._tensor(starts_of(_fan_in(sums, count))), self._tensor(edges)
        self.sum_weights = self._tensor(_joined([_weight_places(layer) for layer in sums]))
        parents = np.bincount(np.append(_children(layers), count - 1), minlength=count)
        fan_in = _fan_in(products, count)
        is_inlined = np.zeros(count, bool)
        is_inlined[inputs] = (fan_in[inputs] > 0) & (parents[inputs] == 1)
        starts, factors = starts_of(fan_in), _children(products)
        self.product_starts, self.product_factors = self._tensor(starts), self._tensor(factors)
        lengths = np.where(is_inlined[inputs], fan_in[inputs], 1)
        places = ranges(np.where(is_inlined[inputs], starts[inputs], len(factors) + inputs), lengths)
        input_lists = starts_of(lengths), np.append(factors, np.arange(count))[places]
        flow_lists = starts_of(parents), self._route_flows(host, [*sums, *dense], parents)
        self.input_starts, self.input_factors = map(self._tensor, input_lists)
        self.flow_starts, self.flow_sources = map(self._tensor, flow_lists)

        batches = self._list_nodes(dense, input_lists, flow_lists)
        self.levels = []
        for _, own in groupby(layers, lambda layer: layer.depth):
            level = list(own)
            made, added = (_units([layer for layer in level if isinstance(layer, kind)]) for kind in (Product, Sum))
            stored, shared = self._tensor(made[~is_inlined[made]]), self._tensor(made[parents[made] != 1])
            span = range(added[0], added[-1] + 1) if len(added) else range(0)
            self.levels.append(Level(stored, shared, span, [batches[layer] for layer in level if layer in batches]))
        self.shared_leaves = self._tensor(np.flatnonzero(parents[: host.leaf_count] != 1))
        self._list_tables(host)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.astype(np.int32, order="C")).to(self.device)

    def _route_flows(self, host: Folding, owners: list, parents: Integers) -> Integers:
        """Return the slots whose flows add up to that of each unit in turn."""
        firsts = dict(zip(owners, host.unit_count + starts_of([o.children.numel() for o in owners]), strict=False))
        slots = np.arange(host.unit_count)
        slots[-1] = self.slot_count - 1
        readers, sources = [np.array([host.unit_count - 1])], [slots[-1:]]
        for layer in host.layers[::-1]:
            children = layer.children.numpy().ravel()
            if isinstance(layer, Product):
                own = np.repeat(slots[layer.units], layer.children.shape[1])
            else:
                own = firsts[layer] + np.arange(len(children))
            slots[children[parents[children] == 1]] = own[parents[children] == 1]
            readers.append(children)
            sources.append(own)
        self.leaf_slots = self._tensor(slots[: host.leaf_count])
        return np.concatenate(sources)[np.argsort(np.concatenate(readers), kind="stable")]

    def _list_nodes(self, dense: list[Dense], input_lists: _Lists, flow_lists: _Lists) -> dict[Dense, Batch]:
        batches, table = {}, [np.empty((0, 4), np.int64)]
        self.shapes: list[Batch] = []  # all nodes of each shape, whatever their depth
        node = first_input = first_output = 0
        for layer in dense:
            assert layer.group is not None
            (nodes, outputs), inputs = layer.rows.shape, layer.group.columns
            factors = _strided_length(input_lists, first_input, nodes, inputs)
            parents = _strided_length(flow_lists, layer.units.start, nodes, outputs)
            batch = batches[layer] = Batch(node, nodes, outputs, layer.group, factors, parents)
            if self.shapes and (self.shapes[-1].outputs, self.shapes[-1].group) == (outputs, layer.group):
                self.shapes[-1] = self.shapes[-1]._replace(nodes=self.shapes[-1].nodes + nodes)
            else:
                self.shapes.append(batch)
            firsts = np.outer(range(nodes), [outputs, inputs, outputs])
            firsts += [layer.units.start, first_input, first_output]
            table.append(np.column_stack([firsts, layer.rows[:, 0].numpy()]))
            node, first_input, first_output = node + nodes, first_input + nodes * inputs, first_output + nodes * outputs
        self.nodes = self._tensor(np.concatenate(table))
        return batches

    def _list_tables(self, host: Folding) -> None:
        starts = [
            tables.group.start + tables.rows.numpy() * tables.group.columns for tables in host.tables if tables.group
        ]
        states = [tables.states.numpy().repeat(tables.rows.shape[1]) for tables in host.tables]
        self.tables = self._tensor(np.column_stack([_joined(starts), _joined(states)]))
        # A group whose every row belongs to one unit of a matrix kernel can have its counts written, not added.
        written = dict.fromkeys(host.groups, 0)
        for part in [*host.tables, *host.layers]:
            if not isinstance(part, Product) and part.group:
                is_matrix = isinstance(part, Dense) or (isinstance(part, Tables) and suits_matrix(part))
                written[part.group] += part.rows.numel() if is_matrix else part.group.rows + 1
        self.written_groups = {group for group, rows in written.items() if rows == group.rows}


def suits_matrix(tables: Tables) -> bool:
    """Return whether a matrix product counts the flows of some tables faster than atomics would."""
    return tables.group is not None and tables.rows.shape[1] >= 8 and 1 < tables.group.columns <= 1024


def _strided_length(lists: _Lists, first: int, nodes: int, size: int) -> int:
    """Return the longest list of some nodes' items if their entries advance by fixed strides in each, or else 0."""
    starts, entries = lists[0][first : first + nodes * size + 1], lists[1]
    lengths = np.diff(starts).reshape(nodes, size)
    if (lengths != lengths[:, :1]).any():
        return 0
    places = ranges(starts[:-1].reshape(nodes, size)[:, 2:].ravel(), lengths[:, 2:].ravel())
    back = np.repeat(lengths[:, 2:].ravel(), lengths[:, 2:].ravel())
    is_strided = (entries[places] - 2 * entries[places - back] + entries[places - 2 * back] == 0).all()
    return int(lengths.max()) if is_strided else 0


def _joined(arrays: list[np.ndarray]) -> Integers:
    return np.concatenate([np.empty(0, np.int64), *(array.ravel() for array in arrays)])


def _children(layers: list) -> Integers:
    return _joined([layer.children.numpy() for layer in layers])


def _units(layers: list) -> Integers:
    return _joined([np.arange(layer.units.start, layer.units.stop) for layer in layers])


def _fan_in(layers: list, count: int) -> Integers:
    fan_in = np.zeros(count, np.int64)
    for layer in layers:
        fan_in[layer.units] = layer.children.shape[1]
    return fan_in


def _weight_places(layer: Sum) -> Integers:
    if layer.group is None:
        return np.full(layer.children.shape, -1)
    return layer.group.start + layer.rows.numpy()[:, None] * layer.group.columns + np.arange(layer.group.columns)
