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

from sumprod.arrays import Flags, Integers, ranges, starts_of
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
        self.folding = folding.on(device)
        self.device = device
        host = folding.on(torch.device("cpu"))
        unit_count = host.unit_count
        products = [layer for layer in host.layers if isinstance(layer, Product)]
        sums = [layer for layer in host.layers if isinstance(layer, Sum)]
        dense = [layer for layer in host.layers if isinstance(layer, Dense)]
        dense.sort(key=lambda layer: (layer.group, layer.rows.shape[1]))
        sum_children = _children(sums)
        dense_inputs = _children(dense)
        self.input_count = len(dense_inputs)
        self.output_count = sum(layer.rows.numel() for layer in dense)

        # The slots of flows: one for each unit, for each edge of a sum and for each input, and the last for the root.
        self.edge_slots = unit_count
        self.input_slots = self.edge_slots + len(sum_children)
        self.slot_count = self.input_slots + len(dense_inputs) + 1

        self.sum_starts = self._tensor(starts_of(_fan_in(sums, unit_count)))
        self.sum_children = self._tensor(sum_children)
        self.sum_weights = self._tensor(_joined([_weight_places(layer) for layer in sums]))

        factor_counts = _fan_in(products, unit_count)
        factor_starts = starts_of(factor_counts)
        factors = _children(products)
        self.product_starts = self._tensor(factor_starts)
        self.product_factors = self._tensor(factors)

        # An input's list is the factors of its product, if nothing else reads that, and otherwise the input itself.
        parent_counts = np.bincount(np.append(_children(host.layers), unit_count - 1), minlength=unit_count)
        is_inlined = np.zeros(unit_count, bool)
        is_inlined[dense_inputs] = (factor_counts[dense_inputs] > 0) & (parent_counts[dense_inputs] == 1)
        factors_then_units = np.append(factors, np.arange(unit_count))
        lengths = np.where(is_inlined[dense_inputs], factor_counts[dense_inputs], 1)
        firsts = np.where(is_inlined[dense_inputs], factor_starts[dense_inputs], len(factors) + dense_inputs)
        input_lists = starts_of(lengths), factors_then_units[ranges(firsts, lengths)]
        self.input_starts, self.input_factors = map(self._tensor, input_lists)

        flow_lists = starts_of(parent_counts), self._route_flows(host, [*sums, *dense], parent_counts)
        self.flow_starts, self.flow_sources = map(self._tensor, flow_lists)
        self.shared_leaves = self._tensor(np.flatnonzero(parent_counts[: host.leaf_count] != 1))

        batches = self._list_nodes(dense, input_lists, flow_lists)
        self.levels = [
            self._level(list(layers), batches, is_inlined, parent_counts)
            for _, layers in groupby(host.layers, lambda layer: layer.depth)
        ]
        self._list_tables(host)
        self.written_groups = _written_groups(host)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.astype(np.int32, order="C")).to(self.device)

    def _level(self, layers: list, batches: dict[Dense, Batch], is_inlined: Flags, parent_counts: Integers) -> Level:
        products = _units([layer for layer in layers if isinstance(layer, Product)])
        sums = _units([layer for layer in layers if isinstance(layer, Sum)])
        return Level(
            products=self._tensor(products[~is_inlined[products]]),
            shared=self._tensor(products[parent_counts[products] != 1]),
            sums=range(sums[0], sums[-1] + 1) if len(sums) else range(0),
            batches=[batches[layer] for layer in layers if layer in batches],
        )

    def _route_flows(self, host: Folding, layers_with_slots: list, parent_counts: Integers) -> Integers:
        """Return the slots whose flows add up to that of each unit in turn, and set `leaf_slots`."""
        slot_starts = host.unit_count + starts_of([layer.children.numel() for layer in layers_with_slots])
        first_slot = dict(zip(layers_with_slots, slot_starts, strict=False))
        slot_of = np.arange(host.unit_count)  # where each unit's whole flow is
        slot_of[-1] = self.slot_count - 1
        readers = [np.array([host.unit_count - 1])]
        sources = [slot_of[-1:]]
        for layer in host.layers[::-1]:
            children = layer.children.numpy().ravel()
            if isinstance(layer, Product):
                edge_slots = np.repeat(slot_of[layer.units], layer.children.shape[1])
            else:
                edge_slots = first_slot[layer] + np.arange(len(children))
            has_one_parent = parent_counts[children] == 1
            slot_of[children[has_one_parent]] = edge_slots[has_one_parent]
            readers.append(children)
            sources.append(edge_slots)
        self.leaf_slots = self._tensor(slot_of[: host.leaf_count])
        return np.concatenate(sources)[np.argsort(np.concatenate(readers), kind="stable")]

    def _list_nodes(self, dense: list[Dense], input_lists: _Lists, flow_lists: _Lists) -> dict[Dense, Batch]:
        """Set `nodes`, the table that the dense kernels read, and `shapes`. Return the batch of each layer."""
        batches = {}
        table = [np.empty((0, 4), np.int64)]
        self.shapes: list[Batch] = []  # all nodes of each shape, whatever their depth
        first_node = first_input = first_output = 0
        for layer in dense:
            assert layer.group is not None
            nodes, outputs = layer.rows.shape
            inputs = layer.group.columns
            factors = _strided_length(input_lists, first_input, nodes, inputs)
            parents = _strided_length(flow_lists, layer.units.start, nodes, outputs)
            batches[layer] = Batch(first_node, nodes, outputs, layer.group, factors, parents)
            if self.shapes and (self.shapes[-1].outputs, self.shapes[-1].group) == (outputs, layer.group):
                self.shapes[-1] = self.shapes[-1]._replace(nodes=self.shapes[-1].nodes + nodes)
            else:
                self.shapes.append(batches[layer])
            firsts = np.outer(range(nodes), [outputs, inputs, outputs])
            firsts += [layer.units.start, first_input, first_output]
            table.append(np.column_stack([firsts, layer.rows[:, 0].numpy()]))
            first_node += nodes
            first_input += nodes * inputs
            first_output += nodes * outputs
        self.nodes = self._tensor(np.concatenate(table))
        return batches

    def _list_tables(self, host: Folding) -> None:
        """Set `tables`: for each table unit, where its entries start and which row of states it reads."""
        starts = [
            tables.group.start + tables.rows.numpy() * tables.group.columns for tables in host.tables if tables.group
        ]
        states = [tables.states.numpy().repeat(tables.rows.shape[1]) for tables in host.tables]
        self.tables = self._tensor(np.column_stack([_joined(starts), _joined(states)]))


def suits_matrix(tables: Tables) -> bool:
    """Return whether a matrix product counts the flows of some tables faster than atomics would."""
    return tables.group is not None and tables.rows.shape[1] >= 8 and 1 < tables.group.columns <= 1024


def _written_groups(host: Folding) -> set[Group]:
    """Return the groups whose counts can be written and not added: each row belongs to one unit of a matrix kernel."""
    readers = dict.fromkeys(host.groups, 0)
    counted_by_atomics = set()
    for part in [*host.tables, *host.layers]:
        if isinstance(part, Product) or part.group is None:
            continue
        if isinstance(part, Dense) or (isinstance(part, Tables) and suits_matrix(part)):
            readers[part.group] += part.rows.numel()
        else:
            counted_by_atomics.add(part.group)
    return {group for group, count in readers.items() if count == group.rows} - counted_by_atomics


def _strided_length(lists: _Lists, first: int, nodes: int, size: int) -> int:
    """Return the longest list of some nodes' items if their entries advance by fixed strides in each, or else 0."""
    all_starts, entries = lists
    starts = all_starts[first : first + nodes * size + 1]
    lengths = np.diff(starts).reshape(nodes, size)
    if (lengths != lengths[:, :1]).any():
        return 0
    # From the third item of a node on, each entry must continue those of the two items before it.
    later_lengths = lengths[:, 2:].ravel()
    places = ranges(starts[:-1].reshape(nodes, size)[:, 2:].ravel(), later_lengths)
    back = np.repeat(later_lengths, later_lengths)
    second_differences = entries[places] - 2 * entries[places - back] + entries[places - 2 * back]
    return 0 if second_differences.any() else int(lengths.max())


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
    """Return where the weight of each edge is, or -1 for an edge that has none."""
    if layer.group is None:
        return np.full(layer.children.shape, -1)
    return layer.group.start + layer.rows.numpy()[:, None] * layer.group.columns + np.arange(layer.group.columns)
