"""MATRIX steps, on the way up and on the way down.

The inputs wait in the slots of `values` that follow the program's own. `scratch` holds three plain vectors: the aligned
inputs, the outputs or their flow ratios, and the flow ratios of the inputs.
"""

from typing import Any

import numpy as np

from sumprod.engine.program.steps import ROW, SPARE, Program
from sumprod.engine.simd.lanes import (
    flow_per_value,
    greater,
    is_wide,
    load,
    plus,
    share,
    spread,
    store,
    tidy,
    times,
    total,
)
from sumprod.engine.simd.matrices import (
    aligned,
    count_products,
    flow_ratio,
    is_doubtful,
    multiply,
    restored,
    top_exponent,
)
from sumprod.engine.simd.tallies import Tallies
from sumprod.engine.simd.terms import Buffer, Weights, send_flow, term_value
from sumprod.jit import helper

# In one float32 sum, the small terms after a large one all round the same way. Over hundreds of layers that shows in
# the flows, though not in a log-likelihood, so only the flow pass pays for adding in short runs.
SHORT_RUN = np.int64(16)
ONE_RUN = np.int64(1 << 32)


@helper
def _shape(program: Program, step: int) -> tuple[int, Any]:
    """Return the numbers of rows and of columns of the matrix of a step."""
    rows = 1
    while step + rows < len(program.kind) and program.kind[step + rows] == ROW:
        rows += 1
    return rows, np.int64(program.term_start[step + 1]) - np.int64(program.term_start[step])


@helper
def _align_inputs(program: Program, weights: Weights, values: Buffer, scratch: Buffer, step: int, columns: int) -> Any:
    """Compute the inputs, and put them in `scratch` divided by 2^top. Return `top`, their greatest exponent."""
    top = spread(scratch, -np.inf, None)
    for column in range(columns):
        value = term_value(program, weights, values, program.term_start[step] + column, None)
        store(values, len(values) - columns + column, value)
        top = top_exponent(top, value)
    for column in range(columns):
        store(scratch, column, aligned(load(values, len(values) - columns + column, None), top))
    return top


@helper
def _weighted_input(weights: Weights, values: Buffer, entry: int, column: int, columns: int) -> Any:
    return times(load(values, len(values) - columns + column, None), spread(values, weights.exact[entry], None))


@helper
def matrix_up(program: Program, weights: Weights, values: Buffer, scratch: Buffer, step: int, run: Any) -> None:
    """Fill the slots of a MATRIX step and its rows."""
    rows, columns = _shape(program, step)
    matrix = np.int64(program.detail[step])  # where it starts among the weights
    top = _align_inputs(program, weights, values, scratch, step, columns)
    outputs = columns + SPARE  # where they start in `scratch`
    multiply(weights.fast[matrix:], columns, 1, scratch, 0, columns, outputs, rows, run)
    is_max = len(weights.takes_max) > 0 and weights.takes_max[step]
    for row in range(rows):
        output = load(scratch, outputs + row, None)
        value = restored(values, output, top)
        if is_max or (is_wide(values) and is_doubtful(output, top, weights.matrix_floor)):
            value = spread(values, 0.0, None)  # and redo it term by term
            for column in range(columns):
                entry = matrix + row * columns + column
                if weights.exact[entry]:
                    addend = _weighted_input(weights, values, entry, column, columns)
                    value = greater(value, addend) if is_max else plus(value, addend)
            value = tidy(value)
        store(values, program.slot[step + row], value)


@helper
def matrix_down(
    program: Program,
    weights: Weights,
    values: Buffer,
    scratch: Buffer,
    flows: Buffer,
    step: int,
    tallies: Tallies,
    start: int,
) -> None:
    """Send the flows of a MATRIX step and its rows to its terms, and clear them."""
    rows, columns = _shape(program, step)
    matrix = np.int64(program.detail[step])  # where it starts among the weights
    top = _align_inputs(program, weights, values, scratch, step, columns)
    ratios = columns + SPARE  # where each output's flow / value starts in `scratch`
    input_ratios = ratios + rows + SPARE
    nothing = spread(flows, 0.0, None)
    counts = tallies.counts
    for row in range(rows):
        first = matrix + row * columns
        flow = load(flows, step + row, None)
        value = load(values, step + row, None)
        store(flows, step + row, nothing)
        if is_wide(values) and is_doubtful(aligned(value, top), top, weights.matrix_floor):
            store(scratch, ratios + row, nothing)
            scale = flow_per_value(flow, value)
            for column in range(columns):
                if weights.exact[first + column]:
                    part = share(_weighted_input(weights, values, first + column, column, columns), scale)
                    send_flow(program, weights, values, flows, program.term_start[step] + column, part, tallies, start)
                    if len(counts):
                        counts[first + column] += total(part)
        else:
            store(scratch, ratios + row, flow_ratio(flow, aligned(value, top)))
            if len(counts):
                count_products(scratch, ratios + row, 0, columns, weights.fast[first:], counts[first:])
    multiply(weights.fast[matrix:], 1, columns, scratch, ratios, rows, input_ratios, columns, SHORT_RUN)
    for column in range(columns):
        part = times(load(scratch, column, None), load(scratch, input_ratios + column, None))
        send_flow(program, weights, values, flows, program.term_start[step] + column, part, tallies, start)
