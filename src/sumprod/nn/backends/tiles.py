"""Compiled passes on the CPU for a circuit whose rows each have their own weights.

Tensor operations cost microseconds per layer, and a compiled formula has hundreds of thin layers. Here they become
one flat program, which runs on a tile of rows at a time in the engine's wide numbers, so nothing underflows.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sumprod.engine.buffers import buffer
from sumprod.engine.simd.lanes import (
    Lanes,
    Memory,
    flow_per_value,
    greater,
    lane_count,
    like_buffer,
    load,
    log_of,
    plus,
    primitive,
    share,
    slot_dtype,
    spread,
    store,
    tidy,
    times,
    total,
)
from sumprod.engine.simd.vectors import Vector, Wide
from sumprod.jit import helper, kernel
from sumprod.nn.backends.passes import Inputs, leaf_values
from sumprod.nn.backends.tile_program import Program, program_of
from sumprod.nn.folded.folding import Folding
from sumprod.parallel import in_order

# These were chosen by hand.
_LANES = 16  # rows in a tile
_WORK_PER_TASK = 4_000_000  # operands times rows: about a millisecond
_DEEP = 100  # layers, from which even a single row is quicker here
_NARROW = 8  # edges and weights per unit, up to which matrix products gain nothing


def suits(folding: Folding, weights: Tensor) -> bool:
    """Return whether these passes are the ones for some weights."""
    if not (weights.is_cpu and folding.layers and len(weights)):
        return False
    if weights.shape[1] == 1:  # with shared weights, all but deep and narrow circuits are quicker as matrix products
        is_deep = len(folding.layers) >= _DEEP
        if not (is_deep and folding.graph.size + len(weights) <= _NARROW * folding.unit_count):
            return False
    return weights.detach().amax().item() < np.inf  # the kernels would read NaN as zero


class TilePass:
    """An upward pass. If the flows are sure to be wanted, they are found at once, while the values are in the cache."""

    def __init__(self, folding: Folding, inputs: Inputs, weights: Tensor, *, wants_flows: bool = False) -> None:
        self.folding = folding
        self.states = inputs.states
        self.weights = weights
        self.tiles = Tiles(folding, leaf_values(folding, inputs, weights), weights)
        self.root, self.flows = self.tiles.sweep(wants_flows)

    def down(self, row_flows: Tensor, counts: Tensor | None, leaves: int) -> Tensor:
        """Run the flows as `Pass.down` does."""
        flows = self.flows
        if not len(flows):
            _, flows = self.tiles.sweep(wants_flows=True)
        if counts is not None:
            weight_flows = flows[self.folding.leaf_count :]
            if counts.shape[1] == 1:
                counts.addmm_(weight_flows, row_flows[:, None])
            else:
                counts.addcmul_(weight_flows, row_flows)
            for tables in self.folding.tables:
                tables.down(flows[tables.units] * row_flows, self.states, self.weights, counts)
        return flows[:leaves] * row_flows


class Tiles:
    """The logs of the leaves and the weights, as slots by rows, with the rows filled up to whole tiles."""

    def __init__(self, folding: Folding, leaves: Tensor, weights: Tensor) -> None:
        if folding.program is None:
            folding.program = program_of(folding)
        self.program: Program = folding.program
        self.rows = leaves.shape[1]
        self.leaves = _in_tiles(leaves)
        self.weights = _in_tiles(weights.expand(-1, self.rows))
        self.is_nan = leaves.amax(0).isnan() if folding.densities else None
        tiles_per_task = max(_WORK_PER_TASK // (len(self.program.operand) * _LANES), 1)
        size = tiles_per_task * _LANES
        self.tasks = [(first, min(first + size, self.rows)) for first in range(0, self.rows, size)]

    def sweep(self, wants_flows: bool) -> tuple[Tensor, Tensor]:
        """Return the log of the root and, if wanted, the flows of the leaves and the weights for a root flow of 1."""
        padded_rows = self.leaves.shape[1]
        root = np.empty(padded_rows, self.leaves.dtype)
        input_count = len(self.leaves) + len(self.weights)
        input_flows = np.empty((input_count if wants_flows else 0, padded_rows), self.leaves.dtype)

        def run(task: tuple[int, int]) -> None:
            values = self._slots(wide=True)
            flows = self._slots(wide=False)
            _sweep(self.program, self.leaves, self.weights, values, flows, root, input_flows, *task)

        list(in_order(run, self.tasks))
        return self._root(root), torch.from_numpy(input_flows)[:, : self.rows]

    def select(self, rng: np.random.Generator | None) -> tuple[Tensor, Tensor]:
        """Return the log of the root, and marks on the leaves of a random term; with no `rng`, of the greatest term."""
        root = np.empty(self.leaves.shape[1], self.leaves.dtype)
        marks = np.zeros_like(self.leaves)
        is_greedy = rng is None
        seeds = (rng or np.random.default_rng(0)).integers(2**63, size=len(self.tasks))

        def run(number: int) -> None:
            values = self._slots(wide=True)
            stack = np.empty(len(self.program.operand) + 1, np.int64)
            stream = np.random.default_rng(seeds[number])
            first, stop = self.tasks[number]
            _select(self.program, self.leaves, self.weights, values, stack, root, marks, is_greedy, stream, first, stop)

        list(in_order(run, range(len(self.tasks))))
        return self._root(root), torch.from_numpy(marks)[:, : self.rows]

    def _slots(self, wide: bool) -> np.ndarray:
        """Return this thread's buffer of a tile for each slot, of wide numbers or of plain floats."""
        count = len(self.leaves) + len(self.weights) + len(self.program.term_start) - 1
        return buffer("tiles", slot_dtype(8 * self.leaves.itemsize, _LANES, wide), count)

    def _root(self, logs: np.ndarray) -> Tensor:
        root = torch.from_numpy(logs)[: self.rows]
        return root if self.is_nan is None else root.masked_fill_(self.is_nan, torch.nan)


def _in_tiles(logs: Tensor) -> np.ndarray:
    lacking = -logs.shape[1] % _LANES
    if lacking:
        logs = torch.nn.functional.pad(logs, (0, lacking))
    return logs.contiguous().numpy(force=True)


@primitive(like_buffer)
def _exp(lanes: Lanes, _: Memory, logs: Memory, row: Any, start: Any) -> Wide:
    """Return the exponential of a tile of logarithms, in wide numbers."""
    return Wide.exp(Vector.load(logs.builder, logs.at(row, start), lanes.count).resized(64)).resized(lanes.bits)


@primitive(lambda _, __, ___, number: number)
def _write(_: Lanes, matrix: Memory, row: Any, start: Any, number: Vector) -> Vector:
    """Store a tile in a row of a matrix."""
    number.store(matrix.at(row, start))
    return number


@helper
def _term(program: Program, values: Any, term: Any, lane: int | None) -> Any:
    """Return the product of a term's operands, in one lane or in all."""
    first = np.uint64(program.operand_start[term])
    product = load(values, program.operand[first], lane)
    for place in range(first + np.uint64(1), np.uint64(program.operand_start[term + 1])):
        product = times(product, load(values, program.operand[place], lane))
        if place & np.uint64(15) == 0:  # so that a long product stays within range
            product = tidy(product)
    return product


@helper
def _up(program: Program, leaves: Any, weights: Any, values: Any, root: Any, start: int, takes_max: bool) -> None:
    """Evaluate the tile of rows from `start`, by sum-product or by max-product."""
    for leaf in range(len(leaves)):
        store(values, leaf, _exp(values, leaves, leaf, start))
    for weight in range(len(weights)):
        store(values, len(leaves) + weight, _exp(values, weights, weight, start))
    input_count = len(leaves) + len(weights)
    for step in range(len(program.term_start) - 1):
        first = np.int64(program.term_start[step])
        value = _term(program, values, first, None)
        for term in range(first + 1, np.int64(program.term_start[step + 1])):
            addend = _term(program, values, term, None)
            value = greater(value, addend) if takes_max else plus(value, addend)
        store(values, input_count + step, tidy(value))
    for lane in range(lane_count(values)):
        root[start + lane] = log_of(load(values, len(values) - 1, lane))


@kernel(_nrt=False)
def _sweep(
    program: Program,
    leaves: Any,
    weights: Any,
    values: Any,
    flows: Any,
    root: Any,
    input_flows: Any,
    first: int,
    stop: int,
) -> None:
    """Evaluate the rows from `first` to `stop`, and send flows down unless `input_flows` is empty."""
    nothing = spread(flows, 0.0, None)
    input_count = len(leaves) + len(weights)
    for slot in range(len(flows) if len(input_flows) else 0):
        store(flows, slot, nothing)
    for start in range(first, stop, lane_count(values)):
        _up(program, leaves, weights, values, root, start, False)
        if not len(input_flows):
            continue
        # This is 1, or NaN in an impossible row, of which `share` passes nothing on.
        last = load(values, len(values) - 1, None)
        store(flows, len(flows) - 1, share(last, flow_per_value(spread(flows, 1.0, None), last)))
        for step in range(len(program.term_start) - 2, -1, -1):
            flow = load(flows, input_count + step, None)
            if total(flow) == 0:  # as it is almost everywhere for complete rows in a deterministic circuit
                continue
            store(flows, input_count + step, nothing)
            scale = flow_per_value(flow, load(values, input_count + step, None))
            for term in range(np.int64(program.term_start[step]), np.int64(program.term_start[step + 1])):
                part = share(_term(program, values, term, None), scale)
                for place in range(np.uint64(program.operand_start[term]), np.uint64(program.operand_start[term + 1])):
                    store(flows, program.operand[place], plus(load(flows, program.operand[place], None), part))
        for slot in range(input_count):
            _write(input_flows, slot, start, load(flows, slot, None))
            store(flows, slot, nothing)


@kernel
def _picked(program: Program, values: Any, step: int, lane: int, is_greedy: bool, rng: np.random.Generator) -> Any:
    """Return the term of a step whose log is greatest, after Gumbel noise unless it is greedy."""
    first = np.int64(program.term_start[step])
    stop = np.int64(program.term_start[step + 1])
    if stop == first + 1:
        return first
    picked = first
    best = -np.inf
    for term in range(first, stop):
        noise = 0.0 if is_greedy else -np.log(rng.standard_exponential())
        score = log_of(_term(program, values, term, lane)) + noise
        if score > best:
            picked = np.int64(term)
            best = score
    return picked


@kernel
def _walk(
    program: Program, values: Any, stack: Any, marks: Any, input_count: int, lane: int, is_greedy: bool, rng: Any
) -> None:
    """Walk down from the root in one lane, through one term of each step, and mark the leaves that are reached."""
    stack[0] = len(values) - 1
    waiting = 1
    while waiting > 0:
        waiting -= 1
        slot = stack[waiting]
        if slot < len(marks):
            marks[slot] = 1
        elif slot >= input_count:
            term = _picked(program, values, slot - input_count, lane, is_greedy, rng)
            for place in range(program.operand_start[term], program.operand_start[term + 1]):
                stack[waiting] = program.operand[place]
                waiting += 1


@kernel
def _select(
    program: Program,
    leaves: Any,
    weights: Any,
    values: Any,
    stack: Any,
    root: Any,
    marks: Any,
    is_greedy: bool,
    rng: np.random.Generator,
    first: int,
    stop: int,
) -> None:
    """Evaluate the rows from `first` to `stop`, and mark the leaves of one term of the circuit in each."""
    input_count = len(leaves) + len(weights)
    for start in range(first, stop, lane_count(values)):
        _up(program, leaves, weights, values, root, start, is_greedy)
        for lane in range(min(lane_count(values), stop - start)):
            if root[start + lane] > -np.inf:
                _walk(program, values, stack, marks[:, start + lane], input_count, lane, is_greedy, rng)
