"""The three passes, over tiles of rows. Each is written once, and compiled for the number system of its buffer.

Every kernel writes the log of the root for each row. With plain numbers it writes NaN where the root is not safely
above the floor, and leaves that row out of all other results, so that the caller can redo it with wide numbers.
`scratch` is None for a program without matrices, which spares compiling their code.
"""

from typing import Any, NamedTuple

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


class Selection(NamedTuple):
    """What the selection pass needs and fills."""

    seeds: Integers  # draws by rows
    is_greedy: bool  # whether to follow the greatest term of each sum instead of a random one
    channel_variable: Integers
    stack: Integers  # the steps that wait are over separate variables, so one place for each is enough
    running: Floats  # by term, or empty: keeps the running totals of a row's sums from one draw to the next
    chosen: Integers  # receives the atoms, as variables by draws by rows


@kernel(_nrt=False)
def up_tile(
    program: Program,
    weights: Weights,
    inputs: Inputs,
    values: Buffer,
    scratch: Buffer | None,
    logs: Floats,
    start: int,
    run: Any,
) -> bool:
    """Run the upward pass on the tile of rows from `start`. Return whether any row of it can be trusted.

    Matrices add up their terms `run` at a time.
    """
    for step in range(len(program.kind)):
        kind = program.kind[step]
        detail = program.detail[step]
        if kind <= CONSTANT:  # or ADD
            value = spread(values, 0.0, None)
            is_max = len(weights.takes_max) > 0 and weights.takes_max[step]
            for term in range(program.term_start[step], program.term_start[step + 1]):
                addend = term_value(program, weights, values, term, None)
                if is_wide(values) and term == program.term_start[step]:
                    value = addend
                else:
                    value = greater(value, addend) if is_max else plus(value, addend)
            store(values, program.slot[step], tidy(value))
        elif kind == ATOM:
            channel = program.atom_channel[detail]
            place = detail - program.channel_start[channel]
            store(values, program.slot[step], atom_value(inputs, values, channel, place, start))
        elif kind == CODES:
            store_codes(values, program.slot[step], inputs.features, inputs.channels[detail, FEATURE], start)
        elif scratch is not None and kind == MATRIX:
            matrix_up(program, weights, values, scratch, step, run)
    any_trusted = False
    for lane in range(lane_count(values)):
        log_root = log_of(load(values, program.slot[-1], lane))
        is_trusted = is_wide(values) or weights.log_floor < log_root < np.inf
        logs[start + lane] = log_root if is_trusted else np.nan
        any_trusted |= is_trusted
    return any_trusted


@kernel(_nrt=False)
def up(
    program: Program, weights: Weights, inputs: Inputs, values: Buffer, scratch: Buffer | None, logs: Floats
) -> None:
    """Run the upward pass. Like the others, it gives up on the remaining rows once a whole tile cannot be trusted."""
    for start in range(0, len(logs), lane_count(values)):
        if not up_tile(program, weights, inputs, values, scratch, logs, start, ONE_RUN):
            break


@kernel(_nrt=False)
def flows_down(
    program: Program,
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
    for slot in range(len(program.kind)):
        store(flows, slot, nothing)
    for start in range(0, len(logs), lane_count(values)):
        if not up_tile(program, weights, inputs, values, scratch, logs, start, SHORT_RUN):
            break
        for row in range(start, start + lane_count(values)):
            if not logs[row] > -np.inf:
                row_weights[row] = 0.0
        store(flows, len(program.kind) - 1, read(flows, row_weights, start))
        for step in range(len(program.kind) - 1, -1, -1):
            kind = program.kind[step]
            if kind <= CONSTANT:  # or ADD
                scale = flow_per_value(load(flows, step, None), load(values, step, None))
                store(flows, step, nothing)
                for term in range(program.term_start[step], program.term_start[step + 1]):
                    part = share(term_value(program, weights, values, term, None), scale)
                    send_flow(program, weights, values, flows, term, part, tallies, start)
            elif kind == ATOM:
                tally_atom(tallies, program.detail[step], start, load(flows, step, None), 1.0)
                store(flows, step, nothing)
            elif kind == CODES and tallies.use[program.detail[step]] != UNWANTED:
                tally_codes(program, values, flows, step, tallies, start)
            elif scratch is not None and kind == MATRIX:
                matrix_down(program, weights, values, scratch, flows, step, tallies, start)


@kernel(_nrt=False)
def select_down(
    program: Program,
    weights: Weights,
    inputs: Inputs,
    values: Buffer,
    scratch: Buffer | None,
    logs: Floats,
    selection: Selection,
) -> None:
    """Ancestral sampling: for each seed, walk down through one random term of each sum and write the atoms reached."""
    seeds, is_greedy, channel_variable, stack, running, chosen = selection
    for start in range(0, len(logs), lane_count(values)):
        if not up_tile(program, weights, inputs, values, scratch, logs, start, ONE_RUN):
            break
        for lane in range(lane_count(values)):
            row = start + lane
            if not logs[row] > -np.inf:
                continue
            for term in range(len(running)):
                running[term] = -1.0
            for draw in range(len(seeds)):
                state = seeds[draw, row]
                stack[0] = len(program.kind) - 1
                waiting = 1
                while waiting:
                    waiting -= 1
                    step = stack[waiting]
                    if program.kind[step] == ATOM:
                        atom = program.detail[step]
                        chosen[channel_variable[program.atom_channel[atom]], draw, row] = atom
                        continue
                    state, level = _next_uniform(state)
                    term = _term_at_level(program, weights, values, step, lane, np.inf if is_greedy else level, running)
                    for operand in range(program.operand_start[term], program.operand_start[term + 1]):
                        source = program.operand[operand]
                        stack[waiting] = source
                        if program.kind[source] != CODES:
                            waiting += program.kind[source] != CONSTANT
                            continue
                        channel = program.detail[source]
                        place = code_at(values, source, lane) - FIRST_STATE
                        if place < 0:  # the cell is missing, so the table that was looked up is drawn from
                            state, level = _next_uniform(state)
                            table = weights.exact[program.table[operand, 0] :][: program.table[operand, 1]]
                            place = _entry_at_level(table, np.inf if is_greedy else level)
                        chosen[channel_variable[channel], draw, row] = program.channel_start[channel] + place


@helper
def _term_at_level(
    program: Program, weights: Weights, values: Buffer, step: int, lane: int, level: float, running: Floats
) -> Any:
    """Return the term of a step at which the running total of the terms' shares passes a level from 0 to 1.

    If it never does, by rounding or because the level is infinite, return the term with the greatest share.
    """
    row = np.int64(program.detail[step]) if program.kind[step] == ROW else 0  # the rows of a matrix share its terms
    first = np.int64(program.term_start[step - row])
    stop = np.int64(program.term_start[step - row + 1])
    if stop - first < 2:
        return first
    is_kept = len(running) > 0 and program.kind[step] < MATRIX
    if is_kept and running[stop - 1] > level:
        left = stop - first
        while left > 1:  # a binary search without branches
            half = left >> 1
            first += half * (running[first + half - 1] <= level)
            left -= half
        return first
    picked = first
    greatest = 0.0
    so_far = 0.0
    one = spread(values, 1.0, lane)
    scale = flow_per_value(share(one, one), load(values, step, lane))
    for term in range(first, stop):
        value = term_value(program, weights, values, term, lane)
        if program.kind[step] >= MATRIX:
            entry = program.detail[step - row] + row * (stop - first) + term - first
            value = times(value, spread(values, weights.exact[entry], lane))
        part = total(share(value, scale))
        if so_far <= level < so_far + part:
            picked = np.int64(term)
            greatest = np.inf
        elif part > greatest:
            picked = np.int64(term)
            greatest = part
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
    """Advance SplitMix64 (Steele, Lea and Flood 2014), and return its new state and a number from 0 up to 1."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return state, (bits >> np.uint64(11)) * 2.0**-53


@kernel(_nrt=False)
def least_log_product(program: Program, values: Buffer) -> float:
    """Return a lower bound on the log of every nonzero value and partial product of the last upward pass."""
    least = min(log_of(load(values, len(program.kind) - 1, 0)), 0.0)
    for term in range(len(program.term_weight)):
        partial = 0.0
        for operand in range(program.operand_start[term], program.operand_start[term + 1]):
            if program.kind[program.operand[operand]] != CODES:
                partial += min(log_of(load(values, program.operand[operand], 0)), 0.0)
        least = min(least, partial) if partial > -np.inf else least
    return least
