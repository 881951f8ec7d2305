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

_TIDY_MASK = np.uint64(15)  # wide numbers are tidied after every 16 factors


class Weights(NamedTuple):
    """The numbers that a program runs with."""

    exact: Floats
    fast: np.ndarray  # the same in the float size of the buffers, for tables and matrices
    log_floor: float  # with plain numbers, a root above this is exact
    takes_max: Flags  # by step, or empty: whether it takes the greatest of its terms instead of their sum
    matrix_floor: float  # with wide numbers, an aligned output of a matrix above this is exact


@helper
def _is_lookup(program: Program, operand: Any) -> bool:
    return len(program.table) > 0 and program.table[operand, 1] > 0


@helper
def _operand_value(program: Program, weights: Weights, values: Buffer, operand: Any, lane: int | None) -> Any:
    if _is_lookup(program, operand):
        first = program.table[operand, 0]
        size = program.table[operand, 1]
        return table_value(values, program.operand[operand], lane, weights.fast, first, size)
    return load(values, program.operand[operand], lane)


@helper
def term_value(program: Program, weights: Weights, values: Buffer, term: int, lane: int | None) -> Any:
    """Return the value of a term in one lane, or in all if `lane` is None."""
    first = np.uint64(program.operand_start[term])
    stop = np.uint64(program.operand_start[term + 1])
    product = _operand_value(program, weights, values, first, lane) if first < stop else spread(values, 1.0, lane)
    for operand in range(first + np.uint64(1), stop):
        product = times(product, _operand_value(program, weights, values, operand, lane))
        if operand & _TIDY_MASK == 0:
            product = tidy(product)
    weight = weights.exact[program.term_weight[term]]  # it comes last, as `least_log_product` assumes
    return product if weight == 1 else times(product, spread(values, weight, lane))


@helper
def send_flow(
    program: Program,
    weights: Weights,
    values: Buffer,
    flows: Buffer,
    term: int,
    flow: Any,
    tallies: Tallies,
    start: int,
) -> None:
    """Add the flow through a term to each of its operands, and to the tallies that are wanted."""
    counts = tallies.counts
    if len(counts) and program.term_weight[term] < len(counts) - 1:  # the last weight is the 1 of unweighted terms
        counts[program.term_weight[term]] += total(flow)
    for operand in range(np.uint64(program.operand_start[term]), np.uint64(program.operand_start[term + 1])):
        slot = program.operand[operand]
        if not _is_lookup(program, operand):
            store(flows, slot, plus(load(flows, slot, None), flow))
            continue
        first = program.table[operand, 0]
        stop = program.table[operand, 0] + program.table[operand, 1]
        if len(counts):
            count_entries(values, slot, flows, flow, weights.exact[first:stop], counts[first:stop])
        if tallies.use[program.detail[slot]] != UNWANTED:
            tally_table(program, values, flows, slot, flow, weights.exact[first:stop], tallies, start)
