"""The three passes, over tiles of rows. Each is written once, and compiled for the number system of its buffer.

Every kernel writes the log of the root for each row. With plain numbers it writes NaN where the root is not safely
above `log_floor`, and leaves that row out of all other results, so that the caller can redo it with wide numbers.
"""

from typing import Any

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.engine.inputs import (
    COEFFICIENTS,
    CURVES,
    FEATURE,
    FORM,
    STATES,
    Inputs,
    curve_value,
    given_value,
    state_value,
    table_value,
)
from sumprod.engine.lanes import (
    flow_per_value,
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
    write,
)
from sumprod.engine.program import ATOM, CONSTANT, LOOKUP, Program
from sumprod.jit import helper, kernel

Buffer = np.ndarray


@helper
def _term_value(p: Program, weights: Floats, values: Buffer, term: int, lane: int | None) -> Any:
    first, last = np.uint64(p.operand_start[term]), np.uint64(p.operand_start[term + 1])
    weight = spread(values, weights[p.term_weight[term]], lane)
    if first == last:
        return weight
    product = load(values, p.operand[first], lane)
    for operand in range(first + np.uint64(1), last):
        product = times(product, load(values, p.operand[operand], lane))
        if operand & np.uint64(15) == 0:
            product = tidy(product)
    return times(product, weight)  # the weight comes last, as `least_log_product` assumes


@helper
def _leaf_value(p: Program, weights: Floats, inputs: Inputs, values: Buffer, step: int, start: int) -> Any:
    channel = p.atom_channel[p.atom[step]]
    form, feature = inputs.channels[channel, FORM], inputs.channels[channel, FEATURE]
    if p.kind[step] == LOOKUP:
        return table_value(values, inputs.features, feature, start, weights, p.term_weight[p.term_start[step]])
    place = p.atom[step] - p.channel_start[channel]
    if form == STATES:
        return state_value(values, inputs.features, feature, start, float(place))
    if form == CURVES:
        row = inputs.channels[channel, COEFFICIENTS] + place
        return curve_value(values, inputs.features, feature, start, inputs.coefficients, row)
    return given_value(values, inputs.features, feature + place, start)


@kernel(_nrt=False)
def up_tile(
    p: Program, weights: Floats, inputs: Inputs, values: Buffer, log_floor: float, logs: Floats, start: int
) -> bool:
    """Run the upward pass on the tile of rows from `start`. Return whether any row of it can be trusted."""
    for step in range(len(p.kind)):
        if p.kind[step] >= ATOM:
            value = _leaf_value(p, weights, inputs, values, step, start)
        else:
            value = _term_value(p, weights, values, p.term_start[step], None)
            for term in range(p.term_start[step] + 1, p.term_start[step + 1]):
                value = plus(value, _term_value(p, weights, values, term, None))
        store(values, p.slot[step], tidy(value))
    any_trusted = False
    for lane in range(lane_count(values)):
        root = log_of(load(values, p.slot[-1], lane))
        trusted = is_wide(values) or log_floor < root < np.inf
        logs[start + lane] = root if trusted else np.nan
        any_trusted |= trusted
    return any_trusted


@kernel(_nrt=False)
def up(p: Program, weights: Floats, inputs: Inputs, values: Buffer, log_floor: float, logs: Floats) -> None:
    """Run the upward pass. Like the others, it gives up on the remaining rows once a whole tile cannot be trusted."""
    for start in range(0, len(logs), lane_count(values)):
        if not up_tile(p, weights, inputs, values, log_floor, logs, start):
            break


@kernel(_nrt=False)
def flows_down(
    p: Program,
    weights: Floats,
    inputs: Inputs,
    values: Buffer,
    log_floor: float,
    logs: Floats,
    flows: Buffer,
    row_weights: Floats,
    atom_rows: Integers,
    atom_flows: Floats,
    counts: Floats,
) -> None:
    """Send each row's weight down from the root, splitting it at each sum in proportion to the terms.

    The flow into atom a goes to row `atom_rows[a]` of `atom_flows`, unless that is negative. The flow through each
    weight is added to `counts`, unless that is empty.
    """
    nothing = spread(flows, 0.0, None)
    for slot in range(len(p.kind)):
        store(flows, slot, nothing)
    for start in range(0, len(logs), lane_count(values)):
        if not up_tile(p, weights, inputs, values, log_floor, logs, start):
            break
        for row in range(start, start + lane_count(values)):
            if not logs[row] > -np.inf:
                row_weights[row] = 0.0
        store(flows, len(p.kind) - 1, read(flows, row_weights, start))
        for step in range(len(p.kind) - 1, -1, -1):
            flow = load(flows, step, None)
            if p.kind[step] == ATOM:
                if atom_rows[p.atom[step]] >= 0:
                    write(atom_flows, atom_rows[p.atom[step]], start, flow)
            elif p.kind[step] == LOOKUP:
                _count_lookups(p, weights, inputs, flows, step, start, counts)
            else:
                scale = flow_per_value(flow, load(values, step, None))
                for term in range(p.term_start[step], p.term_start[step + 1]):
                    part = share(_term_value(p, weights, values, term, None), scale)
                    if len(counts):
                        counts[p.term_weight[term]] += total(part)
                    for operand in range(p.operand_start[term], p.operand_start[term + 1]):
                        store(flows, p.operand[operand], plus(load(flows, p.operand[operand], None), part))
            store(flows, step, nothing)


@helper
def _count_lookups(
    p: Program, weights: Floats, inputs: Inputs, flows: Buffer, step: int, start: int, counts: Floats
) -> None:
    if not len(counts):
        return
    channel, first = p.atom_channel[p.atom[step]], p.term_weight[p.term_start[step]]
    unobserved = 0.0
    for lane in range(lane_count(flows)):
        state, flow = inputs.features[inputs.channels[channel, FEATURE], start + lane], total(load(flows, step, lane))
        if state >= 0:
            counts[first + int(state)] += flow
        else:
            unobserved += flow
    if unobserved:
        for entry in range(first, first + p.channel_start[channel + 1] - p.channel_start[channel]):
            counts[entry] += unobserved * weights[entry]


@kernel(_nrt=False)
def select_down(
    p: Program,
    weights: Floats,
    inputs: Inputs,
    values: Buffer,
    log_floor: float,
    logs: Floats,
    seeds: Integers,
    channel_variable: Integers,
    stack: Integers,
    chosen: Integers,
) -> None:
    """For each seed, as draws by rows, walk down through one random term of each sum and write the atoms reached.

    The steps that wait on the stack are over separate variables, so it needs no more than one place for each.
    """
    one = spread(values, 1.0, 0)
    for start in range(0, len(logs), lane_count(values)):
        if not up_tile(p, weights, inputs, values, log_floor, logs, start):
            break
        for lane in range(lane_count(values)):
            for draw in range(len(seeds) if logs[start + lane] > -np.inf else 0):
                state, stack[0], waiting = seeds[draw, start + lane], len(p.kind) - 1, 1
                while waiting:
                    waiting -= 1
                    step = stack[waiting]
                    if p.kind[step] == ATOM:
                        chosen[channel_variable[p.atom_channel[p.atom[step]]], draw, start + lane] = p.atom[step]
                        continue
                    picked: Any = np.int64(p.term_start[step])
                    if p.term_start[step + 1] > picked + 1:
                        state, left = _next_uniform(state)
                        scale = flow_per_value(share(one, one), load(values, step, lane))
                        for term in range(picked, p.term_start[step + 1]):
                            part = total(share(_term_value(p, weights, values, term, lane), scale))
                            picked = term if part > 0 else picked  # rounding must never pick an impossible term
                            left -= part
                            if left < 0:
                                break
                    for operand in range(p.operand_start[picked], p.operand_start[picked + 1]):
                        stack[waiting] = p.operand[operand]
                        waiting += p.kind[p.operand[operand]] != CONSTANT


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
    least = 0.0
    for step in range(len(p.kind)):
        for term in range(p.term_start[step], p.term_start[step + 1]):
            partial = 0.0
            for operand in range(p.operand_start[term], p.operand_start[term + 1]):
                partial += min(log_of(load(values, p.operand[operand], 0)), 0.0)
            least = min(least, partial) if partial > -np.inf else least
    return min(least, log_of(load(values, len(p.kind) - 1, 0)))
