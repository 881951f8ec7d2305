"""Compiled passes on the CPU for a circuit whose rows each have their own weights.

Tensor operations cost microseconds per layer, and a compiled formula has hundreds of thin layers. Here they become
one flat program, which runs on a tile of rows at a time in the engine's wide numbers, so nothing underflows.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sumprod.arrays import Integers, ranges, starts_of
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
from sumprod.nn.folded.folding import Folding
from sumprod.nn.folded.layers import Dense, Product
from sumprod.parallel import in_order

_LANES = 16
_WORK_PER_TASK = 4_000_000  # operands times rows: about a millisecond
_DEEP = 100  # layers, from which even a single row is quicker here


class Program(NamedTuple):
    """Steps, each a sum of terms, each a product of slots. Slots hold the leaves, the weights and then the steps."""

    term_start: Integers
    operand_start: Integers
    operand: Integers


def suits(folding: Folding, weights: Tensor) -> bool:
    """Return whether these passes are the ones for some weights."""
    if not (weights.is_cpu and folding.layers and len(weights)):
        return False
    if weights.shape[1] == 1 and (
        len(folding.layers) < _DEEP or folding.graph.size + len(weights) > 8 * folding.unit_count
    ):
        return False  # with shared weights, wide sums are quicker as matrix products
    return weights.detach().amax().item() < np.inf  # the kernels would read NaN as zero


class TilePass:
    """An upward pass. If the flows are sure to be wanted, they are found at once, while the values are in the cache."""

    def __init__(self, folding: Folding, inputs: Inputs, weights: Tensor, *, wants_flows: bool = False) -> None:
        self.tiles, self.states = (
            Tiles(folding, leaf_values(folding, inputs, weights), weights),
            inputs.states,
        )
        self.folding, self.weights = folding, weights
        self.root, self.flows = self.tiles.sweep(wants_flows)

    def down(self, row_flows: Tensor, counts: Tensor | None, leaves: int) -> Tensor:
        """Return the flows into the first `leaves` units, and add those through the weights to `counts`."""
        flows, first = self.flows if len(self.flows) else self.tiles.sweep(True)[1], self.folding.leaf_count
        if counts is not None:
            if counts.shape[1] == 1:
                counts.addmm_(flows[first:], row_flows[:, None])
            else:
                counts.addcmul_(flows[first:], row_flows)
            for tables in self.folding.tables:
                tables.down(flows[tables.units] * row_flows, self.states, self.weights, counts)
        return flows[:leaves] * row_flows


class Tiles:
    """The logs of the leaves and the weights, as slots by rows, with the rows filled up to whole tiles."""

    def __init__(self, folding: Folding, leaves: Tensor, weights: Tensor) -> None:
        if folding.program is None:
            folding.program = _program(folding)
        self.program, self.rows = folding.program, leaves.shape[1]
        self.leaves, self.weights = (_in_tiles(logs.expand(-1, self.rows)) for logs in (leaves, weights))
        self.is_nan = leaves.amax(0).isnan() if folding.densities else None
        size = _LANES * max(_WORK_PER_TASK // (len(self.program.operand) * _LANES), 1)
        self.tasks = [(first, min(first + size, self.rows)) for first in range(0, self.rows, size)]

    def sweep(self, wants_flows: bool) -> tuple[Tensor, Tensor]:
        """Return the log of the root and, if wanted, the flows of the leaves and the weights for a root flow of 1."""
        given, (kind, width) = len(self.leaves) + len(self.weights), (self.leaves.dtype, self.leaves.shape[1])
        root, out = np.empty(width, kind), np.empty((given * wants_flows, width), kind)

        def run(task: tuple[int, int]) -> None:
            _sweep(self.program, self.leaves, self.weights, self._slots(True), self._slots(False), root, out, *task)

        list(in_order(run, self.tasks))
        return self._root(root), torch.from_numpy(out)[:, : self.rows]

    def select(self, rng: np.random.Generator | None) -> tuple[Tensor, Tensor]:
        """Return the log of the root, and marks on the leaves of a random term; with no `rng`, of the greatest term."""
        root, marks = np.empty(self.leaves.shape[1], self.leaves.dtype), np.zeros_like(self.leaves)
        streams = [
            np.random.default_rng(seed)
            for seed in (rng or np.random.default_rng(0)).integers(2**63, size=len(self.tasks))
        ]

        def run(number: int) -> None:
            stack = np.empty(len(self.program.operand) + 1, np.int64)
            arrays = self.leaves, self.weights, self._slots(True), stack, root, marks
            _select(self.program, *arrays, rng is None, streams[number], *self.tasks[number])

        list(in_order(run, range(len(self.tasks))))
        return self._root(root), torch.from_numpy(marks)[:, : self.rows]

    def _slots(self, wide: bool) -> np.ndarray:
        count = len(self.leaves) + len(self.weights) + len(self.program.term_start) - 1
        return buffer("tiles", slot_dtype(8 * self.leaves.itemsize, _LANES, wide), count)

    def _root(self, logs: np.ndarray) -> Tensor:
        root = torch.from_numpy(logs)[: self.rows]
        return root if self.is_nan is None else root.masked_fill_(self.is_nan, torch.nan)


def _in_tiles(logs: Tensor) -> np.ndarray:
    spare = -logs.shape[1] % _LANES
    return (torch.nn.functional.pad(logs, (0, spare)) if spare else logs).contiguous().numpy(force=True)


def _program(folding: Folding) -> Program:
    """Return the layers as steps. A product that only one term reads becomes part of that term."""
    first, given = folding.leaf_count, folding.leaf_count + folding.weight_count
    terms, lengths, operands, is_product = [], [], [], [np.zeros(given, bool)]  # by unit, by term, by operand, by slot
    for layer in folding.layers:
        read, count = layer.children.numpy(), layer.units.stop - layer.units.start
        read = np.where(read < first, read, read + folding.weight_count)
        read = read.repeat(count // len(read), 0) if isinstance(layer, Dense) else read
        if isinstance(layer, Product):
            factors = read[:, None]
        elif layer.group is None:
            factors = read[:, :, None]
        else:
            rows = first + layer.group.start + layer.rows.numpy().reshape(-1, 1) * layer.group.columns
            factors = np.stack([read, rows + np.arange(layer.group.columns)], 2)
        terms.append(np.full(count, factors.shape[1]))
        lengths.append(np.full(count * factors.shape[1], factors.shape[2]))
        operands.append(factors.ravel())
        is_product.append(np.full(count, factors.shape[1] == 1))
    return _fused(given, *map(np.concatenate, (terms, lengths, operands, is_product)))


def _fused(given: int, terms: Integers, lengths: Integers, operand: Integers, is_product: Any) -> Program:
    readers = np.repeat(given + np.repeat(np.arange(len(terms)), terms), lengths)
    is_fused = is_product & (np.bincount(operand, minlength=len(is_product)) == 1)
    is_fused[operand[is_fused[readers]]] = False  # one level only
    term_start, operand_start = starts_of(terms), starts_of(lengths)
    is_inner, inner_term = is_fused[operand], term_start[np.maximum(operand - given, 0)]
    starts = np.where(is_inner, operand_start[inner_term], np.arange(len(operand)))
    sizes = np.where(is_inner, lengths[inner_term], 1) * ~is_fused[readers]
    is_kept = ~is_fused[given:]
    lengths = np.add.reduceat(sizes, operand_start[:-1])[np.repeat(is_kept, terms)]
    slots = (np.cumsum(~is_fused) - 1)[operand[ranges(starts, sizes)]]
    return Program(*(part.astype(np.uint32) for part in (starts_of(terms[is_kept]), starts_of(lengths), slots)))


@primitive(like_buffer)
def _exp(lanes: Lanes, _: Memory, logs: Memory, row: Any, start: Any) -> Wide:
    return Wide.exp(Vector.load(logs.builder, logs.at(row, start), lanes.count).resized(64)).resized(lanes.bits)


@primitive(lambda _, __, ___, number: number)
def _write(_: Lanes, matrix: Memory, row: Any, start: Any, number: Vector) -> Vector:
    number.store(matrix.at(row, start))
    return number


@helper
def _term(p: Program, values: Any, term: Any, lane: int | None) -> Any:
    first = np.uint64(p.operand_start[term])
    product = load(values, p.operand[first], lane)
    for place in range(first + np.uint64(1), np.uint64(p.operand_start[term + 1])):
        product = times(product, load(values, p.operand[place], lane))
        if place & np.uint64(15) == 0:
            product = tidy(product)
    return product


@helper
def _up(p: Program, leaves: Any, weights: Any, values: Any, root: Any, start: int, takes_max: bool) -> None:
    for leaf in range(len(leaves)):
        store(values, leaf, _exp(values, leaves, leaf, start))
    for weight in range(len(weights)):
        store(values, len(leaves) + weight, _exp(values, weights, weight, start))
    given = len(leaves) + len(weights)
    for step in range(len(p.term_start) - 1):
        first = np.int64(p.term_start[step])
        value = _term(p, values, first, None)
        for term in range(first + 1, np.int64(p.term_start[step + 1])):
            addend = _term(p, values, term, None)
            value = greater(value, addend) if takes_max else plus(value, addend)
        store(values, given + step, tidy(value))
    for lane in range(lane_count(values)):
        root[start + lane] = log_of(load(values, len(values) - 1, lane))


@kernel(_nrt=False)
def _sweep(
    p: Program, leaves: Any, weights: Any, values: Any, flows: Any, root: Any, out: Any, first: int, stop: int
) -> None:
    nothing, given = spread(flows, 0.0, None), len(leaves) + len(weights)
    for slot in range(len(flows) if len(out) else 0):
        store(flows, slot, nothing)
    for start in range(first, stop, lane_count(values)):
        _up(p, leaves, weights, values, root, start, False)
        if not len(out):
            continue
        # This is 1, or NaN in an impossible row, of which `share` passes nothing on.
        last = load(values, len(values) - 1, None)
        store(flows, len(flows) - 1, share(last, flow_per_value(spread(flows, 1.0, None), last)))
        for step in range(len(p.term_start) - 2, -1, -1):
            flow = load(flows, given + step, None)
            if total(flow) == 0:  # as it is almost everywhere for complete rows in a deterministic circuit
                continue
            store(flows, given + step, nothing)
            scale = flow_per_value(flow, load(values, given + step, None))
            for term in range(np.int64(p.term_start[step]), np.int64(p.term_start[step + 1])):
                part = share(_term(p, values, term, None), scale)
                for place in range(np.uint64(p.operand_start[term]), np.uint64(p.operand_start[term + 1])):
                    store(flows, p.operand[place], plus(load(flows, p.operand[place], None), part))
        for slot in range(given):
            _write(out, slot, start, load(flows, slot, None))
            store(flows, slot, nothing)


@kernel
def _picked(p: Program, values: Any, step: int, lane: int, is_greedy: bool, rng: np.random.Generator) -> Any:
    """Return the term of a step whose log is greatest, after Gumbel noise unless it is greedy."""
    first, stop = np.int64(p.term_start[step]), np.int64(p.term_start[step + 1])
    picked, best = first, -np.inf
    for term in range(first, stop if stop > first + 1 else first):
        score = log_of(_term(p, values, term, lane)) - (0.0 if is_greedy else np.log(rng.standard_exponential()))
        if score > best:
            picked, best = np.int64(term), score
    return picked


@kernel
def _walk(p: Program, values: Any, stack: Any, marks: Any, given: int, lane: int, is_greedy: bool, rng: Any) -> None:
    stack[0], waiting = len(values) - 1, 1
    while waiting > 0:
        waiting -= 1
        slot = stack[waiting]
        if slot < len(marks):
            marks[slot] = 1
        elif slot >= given:
            term = _picked(p, values, slot - given, lane, is_greedy, rng)
            for place in range(p.operand_start[term], p.operand_start[term + 1]):
                stack[waiting] = p.operand[place]
                waiting += 1


@kernel
def _select(
    p: Program,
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
    given = len(leaves) + len(weights)
    for start in range(first, stop, lane_count(values)):
        _up(p, leaves, weights, values, root, start, is_greedy)
        for lane in range(min(lane_count(values), stop - start)):
            if root[start + lane] > -np.inf:
                _walk(p, values, stack, marks[:, start + lane], given, lane, is_greedy, rng)
