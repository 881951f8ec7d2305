"""The passes and the M-step, as launches of the kernels.

Tiles depend on the circuit and never on the number of rows, so the kernels compile once. Their sizes were chosen by
hand, and have been run on an H100 only.
"""

from typing import Any

import torch
import triton
from torch import Tensor

from sumprod.nn.backends.fused import dense, sparse
from sumprod.nn.backends.fused.plan import Batch, Plan, suits_matrix
from sumprod.nn.backends.passes import Inputs
from sumprod.nn.folded.layers import MISSING, Group
from sumprod.nn.folded.leaves import Tables

ROW_TILE = 128  # rows are padded to a multiple of this
UNIT_TILE = 4  # units in a tile of the sparse kernels
WIDEST_ROW = 4096  # of weights, that `update` takes
_FEW_STATES = 64  # up to which `count_states` takes a table
_WHOLE = 128  # the largest side of a matrix that is one tile
_HALF = torch.float32 if sparse.INTERPRETED else torch.bfloat16  # the interpreter cannot multiply bfloat16

# The weights of each group of dense nodes, as two rows of short floats that add up to them.
Halves = dict[Group, Tensor]


def halves_of(plan: Plan, weights: Tensor) -> Halves:
    """Return the halves of some log-weights."""
    halves = {batch.group: _pair(weights, batch.group.rows * batch.group.columns) for batch in plan.shapes}
    for group, pair in halves.items():
        split(weights[group.span, 0], pair)
    return halves


def split(logs: Tensor, halves: Tensor) -> None:
    """Write the two halves of some weights."""
    linear = logs.exp()
    halves[0] = linear
    halves[1] = linear.sub_(halves[0])


def update(group: Group, weights: Tensor, counts: Tensor, halves: Halves, settings: Tensor) -> None:
    """Move the log-weights of a group and their halves toward the counts, by the pseudocount and step in `settings`."""
    width = triton.next_power_of_2(group.columns)
    units = max(512 // width, 1)
    highs, lows = halves.get(group, (None, None))
    programs = triton.cdiv(group.rows, units)
    sparse.update[(programs,)](
        weights[group.span], counts[group.span], highs, lows, group.rows, group.columns, settings, units, width
    )


class FusedPass:
    """A pass in float32 that never waits for the GPU. The root is NaN in a row that it cannot vouch for."""

    def __init__(self, plan: Plan, inputs: Inputs, weights: Tensor, halves: Halves) -> None:
        self.plan = plan
        self.weights = weights
        self.halves = halves
        folding = plan.folding
        row_count = inputs.states.shape[1]
        self.rows = row_count + -row_count % ROW_TILE
        self.states = _padded(inputs.states, self.rows, MISSING).contiguous()
        self.values = weights.new_empty(folding.unit_count, self.rows)
        self.flows = weights.new_empty(plan.slot_count, self.rows)
        self.scaled_inputs = _pair(weights, plan.input_count, self.rows)
        log_scales = weights.new_empty(len(plan.nodes), self.rows)  # the largest input of each dense node
        doubts = weights.new_zeros(self.rows)  # NaN in a row that may have underflowed
        self.values[: folding.preset_count] = _padded(inputs.preset, self.rows, 0)

        if len(plan.tables):
            self._look_up()
        for level in plan.levels:
            self._collect(self.values, plan.product_starts, plan.product_factors, level.products)
            if level.sums:
                self._sums_up(level.sums)
            for batch in level.batches:
                self._dense_up(batch, log_scales, doubts)
        self.root = (self.values[-1] + doubts)[:row_count]

    def down(self, row_flows: Tensor, counts: Tensor | None, leaves: int, replace: bool = False) -> Tensor:
        """Run the flows as `Pass.down` does, or with `replace`, put the counts in the place of what is there."""
        plan = self.plan
        self.flows[-1] = _padded(torch.where(self.root > -torch.inf, row_flows, 0.0), self.rows, 0)
        written = plan.written_groups if replace else set()
        if counts is not None and replace:
            for group in set(plan.folding.groups) - written:
                counts[group.span] = 0
        ratios = _pair(self.flows, plan.output_count, self.rows)  # of flow to value, for each output of a dense node
        for level in plan.levels[::-1]:
            self._collect(self.flows, plan.flow_starts, plan.flow_sources, level.shared)
            if level.sums:
                self._sums_down(level.sums, counts)
            for batch in level.batches:
                self._dense_down(batch, ratios)
        self._collect(self.flows, plan.flow_starts, plan.flow_sources, plan.shared_leaves)
        if counts is not None:
            for batch in plan.shapes:
                self._count_dense(batch, counts, ratios, adds=batch.group not in written)
            for tables in plan.folding.tables:
                self._count_tables(tables, counts, ratios, adds=tables.group not in written)
        return self.flows[plan.leaf_slots[:leaves], : len(self.root)]

    def _by_unit(self, kernel: Any, count: int, *arguments: Any, **options: int) -> None:
        """Launch a sparse kernel on so many units."""
        programs = triton.cdiv(count, UNIT_TILE) * self.rows // ROW_TILE
        kernel[(programs,)](*arguments, self.rows, UNIT_TILE, ROW_TILE, **options)

    def _by_node(self, kernel: Any, batch: Batch, height: int, *arguments: Any, **tiles: Any) -> None:
        """Launch a dense kernel that gives each node `height` results in each row."""
        programs = batch.nodes * triton.cdiv(height, tiles["TILE"]) * self.rows // tiles["ROWS"]
        kernel[(programs,)](*arguments, self.rows, **tiles)

    def _by_weights(self, kernel: Any, batch: Batch, counts: Tensor, *arguments: Any, **tiles: Any) -> None:
        """Launch a kernel that counts the flows through the matrix of each node."""
        group = batch.group
        tiles_per_node = triton.cdiv(batch.outputs, tiles["HEIGHT"]) * triton.cdiv(group.columns, tiles["WIDTH"])
        kernel[(batch.nodes * tiles_per_node,)](
            counts[group.span],
            self.weights[group.span],
            *arguments,
            batch.outputs,
            group.columns,
            self.rows,
            num_stages=2,
            **tiles,
        )

    def _look_up(self) -> None:
        folding = self.plan.folding
        count = len(self.plan.tables)
        buffers = self.values, self.weights, self.states, self.plan.tables
        self._by_unit(sparse.look_up, count, *buffers, folding.leaf_count - count, count, folding.preset_count)

    def _collect(self, buffer: Tensor, starts: Tensor, sources: Tensor, units: Tensor) -> None:
        if len(units):
            self._by_unit(sparse.collect, len(units), buffer, starts, sources, units, len(units), EDGES=32)

    def _sums_up(self, sums: range) -> None:
        buffers = self.values, self.flows, self.weights
        lists = self.plan.sum_starts, self.plan.sum_children, self.plan.sum_weights
        self._by_unit(sparse.sum_up, len(sums), *buffers, *lists, sums.start, len(sums), EDGES=4)

    def _sums_down(self, sums: range, counts: Tensor | None) -> None:
        plan = self.plan
        buffers = self.values, self.flows, self.weights, counts
        lists = plan.sum_starts, plan.sum_children, plan.sum_weights, plan.flow_starts, plan.flow_sources
        self._by_unit(sparse.sum_down, len(sums), *buffers, *lists, sums.start, len(sums), plan.edge_slots, EDGES=2)

    def _dense_up(self, batch: Batch, log_scales: Tensor, doubts: Tensor) -> None:
        plan = self.plan
        outputs = batch.outputs
        inputs = batch.group.columns
        tiles = _product_tiles(outputs, inputs, batch.nodes, batch.factors)
        shared = *self.scaled_inputs, plan.input_starts, plan.input_factors, plan.nodes, batch.first
        if not tiles["WHOLE"]:
            scaling = {"TILE": _side(inputs, 512), "ROWS": 32, "EDGES": _edges(batch.factors), "num_warps": 16}
            self._by_node(dense.scale_inputs, batch, 1, self.values, log_scales, *shared, inputs, **scaling)
        buffers = self.values, self.flows, log_scales, doubts, *self.halves[batch.group]
        self._by_node(dense.dense_up, batch, outputs, *buffers, *shared, outputs, inputs, **tiles)

    def _dense_down(self, batch: Batch, ratios: Tensor) -> None:
        plan = self.plan
        outputs = batch.outputs
        inputs = batch.group.columns
        tiles = _product_tiles(inputs, outputs, batch.nodes, batch.parents)
        shared = *ratios, plan.flow_starts, plan.flow_sources, plan.nodes, batch.first
        if not tiles["WHOLE"]:
            scaling = {"TILE": 8, "ROWS": ROW_TILE, "EDGES": _edges(batch.parents)}
            self._by_node(dense.scale_flows, batch, outputs, self.flows, *shared, outputs, **scaling)
        buffers = self.flows, *self.halves[batch.group], *self.scaled_inputs
        self._by_node(dense.dense_down, batch, inputs, *buffers, *shared, plan.input_slots, outputs, inputs, **tiles)

    def _count_dense(self, batch: Batch, counts: Tensor, ratios: Tensor, adds: bool) -> None:
        arguments = *self.scaled_inputs, *ratios, self.plan.nodes, batch.first
        tiles = {"HEIGHT": _side(batch.outputs, 64), "WIDTH": _side(batch.group.columns, 128), "STEP": 64}
        self._by_weights(dense.count_dense, batch, counts, *arguments, ADD=adds, **tiles)

    def _count_tables(self, tables: Tables, counts: Tensor, ratios: Tensor, adds: bool) -> None:
        """Put in `counts` the flow into each entry of some categorical leaves: their expected counts for EM.

        That is a matrix product where the shape suits one, atomic additions for few states, or else PyTorch's work.
        """
        assert tables.group is not None
        plan = self.plan
        slots = plan.leaf_slots[tables.units]
        state_count = tables.group.columns
        if suits_matrix(tables):
            nodes, units = tables.rows.shape
            batch = Batch(first=0, nodes=nodes, outputs=units, group=tables.group)
            # The kernel takes only its dtype from `ratios`.
            arguments = self.flows, ratios, slots, self.states, tables.states, tables.rows
            tiles = {"HEIGHT": _side(units, 64), "WIDTH": _side(state_count, 256), "STEP": 32}
            self._by_weights(dense.count_tables, batch, counts, *arguments, ADD=adds, **tiles)
        elif state_count <= _FEW_STATES:
            from_here = plan.tables[tables.units.start - plan.folding.tables[0].units.start :]
            buffers = counts, self.weights, self.flows, slots, self.states, from_here
            self._by_unit(sparse.count_states, len(slots), *buffers, len(slots), state_count)
        else:
            tables.down(self.flows[slots], self.states, self.weights, counts)


def _padded(values: Tensor, rows: int, filler: int) -> Tensor:
    lacking = rows - values.shape[-1]
    return torch.nn.functional.pad(values, (0, lacking), value=filler) if lacking else values


def _pair(like: Tensor, *shape: int) -> Tensor:
    """Return room for the two halves of some numbers."""
    return like.new_empty(2, *shape, dtype=_HALF)


def _edges(length: int) -> int:
    """Return how many edges of a strided list to load together, or 0 for a list that is not strided."""
    return min(triton.next_power_of_2(length), 4) if length else 0


def _side(size: int, most: int) -> int:
    """Return the side of a tile: a power of two, from the 16 that the tensor cores need up to `most`."""
    return min(max(triton.next_power_of_2(size), 16), most)


def _product_tiles(height: int, length: int, nodes: int, edges: int) -> dict[str, Any]:
    """Return the tiles for some matrices of `height` by `length`, whose vectors each add up some edges."""
    if max(height, length) > _WHOLE:
        return {
            "TILE": _side(height, 64),
            "STEP": _side(length, 32),
            "ROWS": 128,
            "WHOLE": False,
            "EDGES": 0,
            "num_stages": 4,
        }
    tile = _side(height, _WHOLE)
    step = _side(length, _WHOLE)
    rows = 64 if nodes >= 64 else 32  # few nodes need more tiles to fill a GPU
    warps = 8 if max(tile, step) > 64 else 4
    return {"TILE": tile, "STEP": step, "ROWS": rows, "WHOLE": True, "EDGES": _edges(edges), "num_warps": warps}
