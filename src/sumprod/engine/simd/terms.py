"""One term of a step, on the way up and on the way down."""

from typing import Any, NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats
from sumprod.engine.program.steps import Program
from sumprod.engine.simd.lanes import load, plus, spread, store, tidy, times, total
from sumprod.engine.simd.lookups import count_entries, table_value
from sumprod.engine.simd.tallies import UNWANTED, Tallies, tally_table
from sumprod.jit import helper

Buffer = np.ndarray


class Weights(NamedTuple):
    """The numbers that a program runs with."""

    exact: Floats
    fast: np.ndarray  # the same in the float size of the buffers, for tables and matrices
    log_floor: float  # with plain numbers, a root above this is exact
    takes_max: Flags  # by step, or empty: whether it takes the greatest of its terms instead of their sum
    matrix_floor: float  # with wide numbers, an aligned output of a matrix above this is exact


@helper
def _operand_value(p: Program, weights: Weights, values: Buffer, operand: Any, lane: int | None) -> Any:
    if len(p.table) and p.table[operand, 1]:
        return table_value(values, p.operand[operand], lane, weights.fast, p.table[operand, 0], p.table[operand, 1])
    return load(values, p.operand[operand], lane)


@helper
def term_value(p: Program, weights: Weights, values: Buffer, term: int, lane: int | None) -> Any:
    """Return the value of a term in one lane, or in all if `lane` is None."""
    first, last = np.uint64(p.operand_start[term]), np.uint64(p.operand_start[term + 1])
    product = _operand_value(p, weights, values, first, lane) if first < last else spread(values, 1.0, lane)
    for operand in range(first + np.uint64(1), last):
        product = times(product, _operand_value(p, weights, values, operand, lane))
        if operand & np.uint64(15) == 0:
            product = tidy(product)
    weight = weights.exact[p.term_weight[term]]  # it comes last, as `least_log_product` assumes
    return product if weight == 1 else times(product, spread(values, weight, lane))


@helper
def send_flow(
    p: Program, weights: Weights, values: Buffer, flows: Buffer, term: int, flow: Any, tallies: Tallies, start: int
) -> None:
    """Add the flow through a term to each of its operands, and to the tallies that are wanted."""
    counts = tallies.counts
    if len(counts) and p.term_weight[term] < len(counts) - 1:
        counts[p.term_weight[term]] += total(flow)
    for operand in range(np.uint64(p.operand_start[term]), np.uint64(p.operand_start[term + 1])):
        slot = p.operand[operand]
        if not (len(p.table) and p.table[operand, 1]):
            store(flows, slot, plus(load(flows, slot, None), flow))
            continue
        first, stop = p.table[operand, 0], p.table[operand, 0] + p.table[operand, 1]
        if len(counts):
            count_entries(values, slot, flows, flow, weights.exact[first:stop], counts[first:stop])
        if tallies.use[p.detail[slot]] != UNWANTED:
            tally_table(p, values, flows, slot, flow, weights.exact[first:stop], tallies, start)
