"""The three passes, over tiles of rows. Each is written once, and compiled for the number system of its buffer.

Every kernel writes the log of the root for each row. With plain numbers it writes NaN where the root is not safely
above the floor, and leaves that row out of all other results, so that the caller can redo it with wide numbers.
`scratch` is None for a program without matrices, which spares compiling their code.
"""

from typing import Any

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.engine.inputs import FEATURE, Inputs
from sumprod.engine.program.steps import ATOM, CODES, CONSTANT, MATRIX, ROW, Program
from sumprod.engine.simd.atom_values import atom_value
from sumprod.engine.simd.dense import ONE_RUN, SHORT_RUN, matrix_down, matrix_up
from sumprod.engine.simd.lanes import (
    flow_per_value,
    greater,
    is_wide,
    lane_count,
    load,
    log_of,
    plus,
    read,
    share,
    spread,
    store,
    tidy,
    times,
    total,
)
from sumprod.engine.simd.lookups import FIRST_STATE, code_at, store_codes
from sumprod.engine.simd.tallies import UNWANTED, Tallies, tally_atom, tally_codes
from sumprod.engine.simd.terms import Buffer, Weights, send_flow, term_value
from sumprod.jit import helper, kernel


@kernel(_nrt=False)
def up_tile(
    p: Program,
    weights: Weights,
    inputs: Inputs,
    values: Buffer,
    scratch: Buffer | None,
    logs: Floats,
    start: int,
    run: Any,
) -> bool:
    """Run the upward pass on the tile of rows from `start`. Return whether any row of it can be trusted."""
    for step in range(len(p.kind)):
        kind, detail = p.kind[step], p.detail[step]
        if kind <= CONSTANT:
            value, is_max = spread(values, 0.0, None), len(weights.takes_max) > 0 and weights.takes_max[step]
            for term in range(p.term_start[step], p.term_start[step + 1]):
                addend = term_value(p, weights, values, term, None)
                if is_wide(values) and term == p.term_start[step]:
                    value = addend
                else:
                    value = greater(value, addend) if is_max else plus(value, addend)
            store(values, p.slot[step], tidy(value))
        elif kind == ATOM:
            channel = p.atom_channel[detail]
            store(values, p.slot[step], atom_value(inputs, values, channel, detail - p.channel_start[channel], start))
        elif kind == CODES:
            store_codes(values, p.slot[step], inputs.features, inputs.channels[detail, FEATURE], start)
        elif scratch is not None and kind == MATRIX:
            matrix_up(p, weights, values, scratch, step, run)
    any_trusted = False
    for lane in range(lane_count(values)):
        root = log_of(load(values, p.slot[-1], lane))
        trusted = is_wide(values) or weights.log_floor < root < np.inf
        logs[start + lane] = root if trusted else np.nan
        any_trusted |= trusted
    return any_trusted


@kernel(_nrt=False)
def up(p: Program, weights: Weights, inputs: Inputs, values: Buffer, scratch: Buffer | None, logs: Floats) -> None:
    """Run the upward pass. Like the others, it gives up on the remaining rows once a whole tile cannot be trusted."""
    for start in range(0, len(logs), lane_count(values)):
        if not up_tile(p, weights, inputs, values, scratch, logs, start, ONE_RUN):
            break


@kernel(_nrt=False)
def flows_down(
    p: Program,
    weights: Weights,
    inputs: Inputs,
    values: Buffer,
    scratch: Buffer | None,
    logs: Floats,
    flows: Buffer,
    row_weights: Floats,
    tallies: Tallies,
) -> None:
    """Send each row's weight down from the root, splitting it at each sum in proportion to the terms.

    `flows` has a slot for each step, and a spare one.
    """
    nothing = spread(flows, 0.0, None)
    for slot in range(len(p.kind)):
        store(flows, slot, nothing)
    for start in range(0, len(logs), lane_count(values)):
        if not up_tile(p, weights, inputs, values, scratch, logs, start, SHORT_RUN):
            break
        for row in range(start, start + lane_count(values)):
            if not logs[row] > -np.inf:
                row_weights[row] = 0.0
        store(flows, len(p.kind) - 1, read(flows, row_weights, start))
        for step in range(len(p.kind) - 1, -1, -1):
            kind = p.kind[step]
            if kind <= CONSTANT:
                scale = flow_per_value(load(flows, step, None), load(values, step, None))
                store(flows, step, nothing)
                for term in range(p.term_start[step], p.term_start[step + 1]):
                    part = share(term_value(p, weights, values, term, None), scale)
                    send_flow(p, weights, values, flows, term, part, tallies, start)
            elif kind == ATOM:
                tally_atom(tallies, p.detail[step], start, load(flows, step, None), 1.0)
                store(flows, step, nothing)
            elif kind == CODES and tallies.use[p.detail[step]] != UNWANTED:
                tally_codes(p, values, flows, step, tallies, start)
            elif scratch is not None and kind == MATRIX:
                matrix_down(p, weights, values, scratch, flows, step, tallies, start)


@kernel(_nrt=False)
def select_down(
    p: Program,
    weights: Weights,
    inputs: Inputs,
    values: Buffer,
    scratch: Buffer | None,
    logs: Floats,
    seeds: Integers,
    is_greedy: bool,
    channel_variable: Integers,
    stack: Integers,
    running: Floats,
    chosen: Integers,
) -> None:
    """For each seed, as draws by rows, walk down through one random term of each sum and write the atoms reached.

    The steps that wait on the stack are over separate variables, so it needs no more than one place for each.
    `running`, by term or empty, keeps the running totals of a row's sums from one draw to the next.
    """
    for start in range(0, len(logs), lane_count(values)):
        if not up_tile(p, weights, inputs, values, scratch, logs, start, ONE_RUN):
            break
        for lane in range(lane_count(values)):
            for term in range(len(running)):
                running[term] = -1.0
            for draw in range(len(seeds) if logs[start + lane] > -np.inf else 0):
                state, stack[0], waiting = seeds[draw, start + lane], len(p.kind) - 1, 1
                while waiting:
                    waiting -= 1
                    step = stack[waiting]
                    if p.kind[step] == ATOM:
                        chosen[channel_variable[p.atom_channel[p.detail[step]]], draw, start + lane] = p.detail[step]
                        continue
                    state, level = _next_uniform(state)
                    term = _term_at_level(p, weights, values, step, lane, np.inf if is_greedy else level, running)
                    for operand in range(p.operand_start[term], p.operand_start[term + 1]):
                        source = stack[waiting] = p.operand[operand]
                        if p.kind[source] != CODES:
                            waiting += p.kind[source] != CONSTANT
                            continue
                        channel, place = p.detail[source], code_at(values, source, lane) - FIRST_STATE
                        if place < 0:
                            state, level = _next_uniform(state)
                            table = weights.exact[p.table[operand, 0] :][: p.table[operand, 1]]
                            place = _entry_at_level(table, np.inf if is_greedy else level)
                        chosen[channel_variable[channel], draw, start + lane] = p.channel_start[channel] + place


@helper
def _term_at_level(
    p: Program, weights: Weights, values: Buffer, step: int, lane: int, level: float, running: Floats
) -> Any:
    """Return the term of a step at which the running total of the terms' shares passes a level from 0 to 1.

    If it never does, by rounding or because the level is infinite, return the term with the greatest share.
    """
    row = np.int64(p.detail[step]) if p.kind[step] == ROW else 0
    first, stop = np.int64(p.term_start[step - row]), np.int64(p.term_start[step - row + 1])
    if stop - first < 2:
        return first
    is_kept = len(running) > 0 and p.kind[step] < MATRIX
    if is_kept and running[stop - 1] > level:
        left = stop - first
        while left > 1:
            first += (left >> 1) * (running[first + (left >> 1) - 1] <= level)
            left -= left >> 1
        return first
    picked, greatest, so_far, one = first, 0.0, 0.0, spread(values, 1.0, lane)
    scale = flow_per_value(share(one, one), load(values, step, lane))
    for term in range(first, stop):
        value = term_value(p, weights, values, term, lane)
        if p.kind[step] >= MATRIX:
            entry = p.detail[step - row] + row * (stop - first) + term - first
            value = times(value, spread(values, weights.exact[entry], lane))
        part = total(share(value, scale))
        if so_far <= level < so_far + part:
            picked, greatest = np.int64(term), np.inf
        elif part > greatest:
            picked, greatest = np.int64(term), part
        so_far += part
        if is_kept:
            running[term] = so_far
        elif greatest == np.inf:
            break
    return picked


@helper
def _entry_at_level(table: Floats, level: float) -> int:
    """Return the same for the entries of a table."""
    for entry in range(len(table)):
        level -= table[entry]
        if level < 0:
            return entry
    picked = 0
    for entry in range(len(table)):
        picked = entry if table[entry] > table[picked] else picked
    return picked


@helper
def _next_uniform(state: Any) -> tuple[Any, float]:
    """Advance a SplitMix64 generator, and return its new state and a number from 0 up to 1."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state, ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel(_nrt=False)
def least_log_product(p: Program, values: Buffer) -> float:
    """Return a lower bound on the log of every nonzero value and partial product of the last upward pass."""
    least = min(log_of(load(values, len(p.kind) - 1, 0)), 0.0)
    for term in range(len(p.term_weight)):
        partial = 0.0
        for operand in range(p.operand_start[term], p.operand_start[term + 1]):
            if p.kind[p.operand[operand]] != CODES:
                partial += min(log_of(load(values, p.operand[operand], 0)), 0.0)
        least = min(least, partial) if partial > -np.inf else least
    return least
