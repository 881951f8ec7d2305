"""The passes and the M-step, as launches of the kernels. Tiles depend on the circuit, never on the number of rows."""

from typing import Any

import torch
import triton
from torch import Tensor

from sumprod.nn.backends.fused import dense, sparse
from sumprod.nn.backends.fused.plan import Batch, Plan, suits_matrix
from sumprod.nn.backends.passes import Inputs
from sumprod.nn.folded.layers import MISSING, Group

ROW_TILE = 128  # rows are padded to a multiple of this
UNIT_TILE = 4
WIDEST_ROW = 4096  # of weights, that `update` takes
_FEW_STATES = 64
_WHOLE = 128  # the largest side of a matrix that is one tile
_HALF = torch.float32 if sparse.INTERPRETED else torch.bfloat16  # the interpreter cannot multiply bfloat16

# The weights of each group of dense nodes, as two rows of short floats that add up to them.
Halves = dict[Group, Tensor]


def halves_of(plan: Plan, weights: Tensor) -> Halves:
    """Return the halves of some log-weights."""
    halves = {batch.group: _pair(weights, batch.group.rows * batch.group.columns) for batch in plan.shapes}
    for group, own in halves.items():
        split(weights[group.span, 0], own)
    return halves


def split(logs: Tensor, halves: Tensor) -> None:
    """Write the two halves of some weights."""
    halves[0] = linear = logs.exp()
    halves[1] = linear.sub_(halves[0])


def update(group: Group, weights: Tensor, counts: Tensor, halves: Halves, settings: Tensor) -> None:
    """Move the log-weights of a group and their halves toward the counts, by the pseudocount and step in `settings`."""
    width = triton.next_power_of_2(group.columns)
    units = max(512 // width, 1)
    own = halves.get(group, (None, None))
    arguments = weights[group.span], counts[group.span], *own, group.rows, group.columns, settings
    sparse.update[(triton.cdiv(group.rows, units),)](*arguments, units, width)


class FusedPass:
    """A pass in float32 that never waits for the GPU. The root is NaN in a row that it cannot vouch for."""

    def __init__(self, plan: Plan, inputs: Inputs, weights: Tensor, halves: Halves) -> None:
        self.plan, self.weights, self.halves, folding = plan, weights, halves, plan.folding
        count = inputs.states.shape[1]
        self.rows = rows = count + -count % ROW_TILE
        self.states = _padded(inputs.states, rows, MISSING).contiguous()
        self.values = values = weights.new_empty(folding.unit_count, rows)
        self.flows, self.scaled = weights.new_empty(plan.slot_count, rows), _pair(weights, plan.input_count, rows)
        tops, doubts = weights.new_empty(len(plan.nodes), rows), weights.new_zeros(rows)
        values[: folding.preset_count] = _padded(inputs.preset, rows, 0)

        if tables := len(plan.tables):
            span = folding.leaf_count - tables, tables, folding.preset_count
            self._by_unit(sparse.look_up, tables, values, weights, self.states, plan.tables, *span)
        for level in plan.levels:
            self._collect(values, plan.product_starts, plan.product_factors, level.products)
            if sums := level.sums:
                lists = plan.sum_starts, plan.sum_children, plan.sum_weights
                self._by_unit(
                    sparse.sum_up, len(sums), values, self.flows, weights, *lists, sums.start, len(sums), EDGES=4
                )
            for batch in level.batches:
                self._dense_up(batch, tops, doubts)
        self.root = (values[-1] + doubts)[:count]

    def down(self, row_flows: Tensor, counts: Tensor | None, leaves: int, replace: bool = False) -> Tensor:
        """Run the flows as `Pass.down` does, or with `replace`, put the counts in the place of what is there."""
        plan, flows = self.plan, self.flows
        flows[-1] = _padded(torch.where(self.root > -torch.inf, row_flows, 0.0), self.rows, 0)
        written = plan.written_groups if replace else set()
        if counts is not None and replace:
            for group in set(plan.folding.groups) - written:
                counts[group.span] = 0
        ratios, routes = _pair(flows, plan.output_count, self.rows), (plan.flow_starts, plan.flow_sources)
        for level in plan.levels[::-1]:
            self._collect(flows, *routes, level.shared)
            if sums := level.sums:
                lists = plan.sum_starts, plan.sum_children, plan.sum_weights, *routes
                span = sums.start, len(sums), plan.edge_slots
                self._by_unit(
                    sparse.sum_down, len(sums), self.values, flows, self.weights, counts, *lists, *span, EDGES=2
                )
            for batch in level.batches:
                self._dense_down(batch, ratios)
        self._collect(flows, *routes, plan.shared_leaves)
        if counts is not None:
            self._count(counts, ratios, written)
        return flows[plan.leaf_slots[:leaves], : len(self.root)]

    def _by_unit(self, kernel: Any, count: int, *arguments: Any, **options: int) -> None:
        kernel[(triton.cdiv(count, UNIT_TILE) * self.rows // ROW_TILE,)](
            *arguments, self.rows, UNIT_TILE, ROW_TILE, **options
        )

    def _collect(self, buffer: Tensor, starts: Tensor, sources: Tensor, units: Tensor) -> None:
        if len(units):
            self._by_unit(sparse.collect, len(units), buffer, starts, sources, units, len(units), EDGES=32)

    def _by_node(self, kernel: Any, batch: Batch, height: int, *arguments: Any, **tiles: Any) -> None:
        programs = batch.nodes * triton.cdiv(height, tiles["TILE"]) * self.rows // tiles["ROWS"]
        kernel[(programs,)](*arguments, self.rows, **tiles)

    def _dense_up(self, batch: Batch, tops: Tensor, doubts: Tensor) -> None:
        plan, outputs, inputs = self.plan, batch.outputs, batch.group.columns
        tiles = _product_tiles(outputs, inputs, batch.nodes, batch.factors)
        shared = *self.scaled, plan.input_starts, plan.input_factors, plan.nodes, batch.first
        if not tiles["WHOLE"]:
            scaling = {"TILE": _side(inputs, 512), "ROWS": 32, "EDGES": _edges(batch.factors), "num_warps": 16}
            self._by_node(dense.scale_inputs, batch, 1, self.values, tops, *shared, inputs, **scaling)
        buffers = self.values, self.flows, tops, doubts, *self.halves[batch.group]
        self._by_node(dense.dense_up, batch, outputs, *buffers, *shared, outputs, inputs, **tiles)

    def _dense_down(self, batch: Batch, ratios: Tensor) -> None:
        plan, outputs, inputs = self.plan, batch.outputs, batch.group.columns
        tiles = _product_tiles(inputs, outputs, batch.nodes, batch.parents)
        shared = *ratios, plan.flow_starts, plan.flow_sources, plan.nodes, batch.first
        if not tiles["WHOLE"]:
            scaling = {"TILE": 8, "ROWS": ROW_TILE, "EDGES": _edges(batch.parents)}
            self._by_node(dense.scale_flows, batch, outputs, self.flows, *shared, outputs, **scaling)
        buffers = self.flows, *self.halves[batch.group], *self.scaled
        self._by_node(dense.dense_down, batch, inputs, *buffers, *shared, plan.input_slots, outputs, inputs, **tiles)

    def _count(self, counts: Tensor, ratios: Tensor, written: set[Group]) -> None:
        plan = self.plan

        def launch(kernel: Any, group: Group, nodes: int, height: int, tiles: dict, *arguments: Any) -> None:
            programs = nodes * triton.cdiv(height, tiles["HEIGHT"]) * triton.cdiv(group.columns, tiles["WIDTH"])
            own, sizes = (counts[group.span], self.weights[group.span]), (height, group.columns, self.rows)
            kernel[(programs,)](*own, *arguments, *sizes, ADD=group not in written, num_stages=2, **tiles)

        for first, nodes, outputs, group, *_ in plan.shapes:
            tiles = {"HEIGHT": _side(outputs, 64), "WIDTH": _side(group.columns, 128), "STEP": 64}
            launch(dense.count_dense, group, nodes, outputs, tiles, *self.scaled, *ratios, plan.nodes, first)
        for tables in plan.folding.tables:
            assert tables.group is not None
            slots, (nodes, units) = plan.leaf_slots[tables.units], tables.rows.shape
            if suits_matrix(tables):
                arguments: Any = self.flows, ratios, slots, self.states, tables.states, tables.rows
                tiles = {"HEIGHT": _side(units, 64), "WIDTH": _side(tables.group.columns, 256), "STEP": 32}
                launch(dense.count_tables, tables.group, nodes, units, tiles, *arguments)
            elif tables.group.columns <= _FEW_STATES:
                own = plan.tables[tables.units.start - plan.folding.tables[0].units.start :]
                arguments = counts, self.weights, self.flows, slots, self.states, own, len(slots), tables.group.columns
                self._by_unit(sparse.count_states, len(slots), *arguments)
            else:
                tables.down(self.flows[slots], self.states, self.weights, counts)


def _padded(values: Tensor, rows: int, filler: int) -> Tensor:
    lacking = rows - values.shape[-1]
    return torch.nn.functional.pad(values, (0, lacking), value=filler) if lacking else values


def _pair(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(2, *shape, dtype=_HALF)


def _edges(length: int) -> int:
    return min(triton.next_power_of_2(length), 4) if length else 0


def _side(size: int, most: int) -> int:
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
    tile, step = _side(height, _WHOLE), _side(length, _WHOLE)
    rows, warps = 64 if nodes >= 64 else 32, 8 if max(tile, step) > 64 else 4  # few nodes need more tiles to fill a GPU
    return {"TILE": tile, "STEP": step, "ROWS": rows, "WHOLE": True, "EDGES": _edges(edges), "num_warps": warps}
