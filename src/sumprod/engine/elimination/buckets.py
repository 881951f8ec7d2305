"""One row's answer from a circuit that is a product of tables, in time that shrinks with the evidence.

A plan does the same work for every row. This pass instead drops the states that the evidence and the tables' zeros
rule out, and eliminates what is left in the circuit's order. A variable with one state left joins no tables together.

Each factor is scaled to a largest entry of 1, and its least positive entry is noted. Where those of one step could
multiply to an underflow, the row is declined, so an answer is always exact.
"""

from typing import Any

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.engine.buffers import buffer
from sumprod.engine.elimination.factors import Factors
from sumprod.engine.elimination.narrowing import (
    BLOCK,
    SAFE,
    Work,
    drop_states,
    gather,
    new_work,
    read_evidence,
    repeat,
    scatter,
)
from sumprod.engine.inputs import Inputs
from sumprod.graph.graph import NONE
from sumprod.jit import helper, kernel

POSTERIORS, BEST, DRAWS = range(3)

_KEPT_VALUES = 1 << 24  # kept between calls, since fresh memory takes as long to map as to fill
_LONG_RUN = 12  # entries that lie side by side, or are one and the same; fewer are faster one by one
_NOTHING = np.empty(0)


def eliminate(
    f: Factors,
    weights: Floats,
    inputs: Inputs,
    budget: float,
    out: Floats,
    goal: int = POSTERIORS,
    row_weights: Floats = _NOTHING,
    counts: Floats = _NOTHING,
) -> tuple[Floats, Floats]:
    """Return the log of the root for each row and the entries that it needs, and fill each row of `out`, if it has any.

    - POSTERIORS are by atom. Given `counts`, by parameter, each row adds its flow through each entry, times its weight.
    - BEST is the most probable state of each variable. Maxima then take the place of sums.
    - DRAWS are such lists of states end to end. Each state replaces a random number from 0 to below 1.

    A row is declined, with NaN, if it needs more than `budget` entries. One that could underflow needs infinitely many.
    """
    rows = inputs.features.shape[1]
    logs, entries = np.full(rows, np.nan), np.zeros(rows)
    values = buffer("factors", np.dtype(float), _KEPT_VALUES)
    _eliminate(f, weights, inputs, row_weights, new_work(f), values, float(budget), goal, logs, entries, out, counts)
    return logs, entries


@kernel
def _eliminate(
    f: Factors,
    weights: Floats,
    inputs: Inputs,
    row_weights: Floats,
    w: Work,
    values: Floats,
    budget: float,
    goal: int,
    logs: Floats,
    entries: Floats,
    out: Floats,
    counts: Floats,
) -> None:
    offsets = np.empty(0, np.uint32)
    for row in range(len(logs)):
        if not read_evidence(f, inputs, row, w):
            entries[row] = np.inf
        elif not drop_states(f, weights, w):
            logs[row] = -np.inf
        else:
            entries[row], offset_count = _schedule(f, w)
            if entries[row] > budget:
                continue
            stored = w.start[-1]
            values = values if len(values) >= 2 * stored else np.empty(2 * stored)
            offsets = offsets if len(offsets) >= offset_count else np.empty(offset_count, np.uint32)
            logs[row] = _up(f, weights, w, values, offsets, goal == BEST)
            if np.isnan(logs[row]):
                entries[row] = np.inf
            elif goal != POSTERIORS and logs[row] > -np.inf:
                for first in range(0, out.shape[1], len(f.size)):
                    _select(f, w, values, goal == BEST, out[row, first:])
            elif len(out) and logs[row] > -np.inf:
                _down(f, w, values, values[stored:], offsets, len(counts) > 0, out[row])
                for table in range(len(f.size), len(f.start) if len(counts) else 0):
                    scatter(f, table, values[stored + w.start[table] :], row_weights[row], w, counts)


@helper
def _schedule(f: Factors, w: Work) -> tuple[float, int]:
    """Find each factor's scope, bucket and place. Return the entries of all steps, and the most offsets in one."""
    w.bucket[:], w.start[0], entries, offsets = NONE, 0, 0.0, 0
    for factor in range(len(w.peak)):
        scope, width, members, size = w.scope[factor], 0, 0, 1
        if factor < len(f.start):
            for axis in range(f.axis_start[factor], f.axis_start[factor + 1]):
                scope[width] = f.axis_variable[axis]
                width += w.left[scope[width]] > 1
        else:
            member = w.bucket[factor - len(f.start)]
            while member != NONE:
                for axis in range(1, w.width[member]):
                    width = _insert(scope, width, w.scope[member, axis])
                member, members = w.beside[member], members + 1
        for axis in range(width):
            size *= w.left[scope[axis]]
        if width:
            w.beside[factor], w.bucket[scope[0]] = w.bucket[scope[0]], factor
        if members:
            entries += size * w.left[factor - len(f.start)]
            offsets = max(offsets, members * min(size, len(w.buffer)))
        w.width[factor], w.start[factor + 1] = width, w.start[factor] + size
    return entries, offsets


@helper
def _insert(scope: Integers, width: int, variable: int) -> int:
    for axis in range(width):
        if scope[axis] == variable:
            return width
        if scope[axis] > variable:
            scope[axis], variable = variable, scope[axis]
    scope[width] = variable
    return width + 1


@helper
def _up(f: Factors, weights: Floats, w: Work, values: Floats, offsets: Integers, is_max: bool) -> float:
    log = 0.0
    for factor in range(len(w.peak)):
        own, variable = values[w.start[factor] : w.start[factor + 1]], factor - len(f.start)
        if factor < len(f.size):
            gather(f, factor, w.likelihood, w, own)
        elif variable < 0:
            gather(f, factor, weights, w, own)
        elif w.left[variable] == 1:
            continue
        elif not _sweep(f, w, variable, values, values[:0], offsets, is_max, np.bool_(False)):
            return np.nan
        peak, least = 0.0, np.inf
        for value in own:
            peak, least = max(peak, value), min(least, value if value > 0 else np.inf)
        if not SAFE < peak < 1 / SAFE:
            return -np.inf if peak == 0 else np.nan
        w.peak[factor], w.least[factor], log, scale = peak, least / peak, log + np.log(peak), 1 / peak
        for entry in range(len(own)):
            own[entry] *= scale
    return log


@helper
def _down(
    f: Factors, w: Work, values: Floats, flows: Floats, offsets: Integers, to_tables: bool, posteriors: Floats
) -> None:
    for factor in range(len(w.peak)):
        flows[w.start[factor] : w.start[factor + 1]] = w.width[factor] == 0
    for variable in range(len(f.size) - 1, -1, -1):
        message, first = len(f.start) + variable, f.start[variable]
        if w.left[variable] > 1:
            own, value = flows[w.start[message] : w.start[message + 1]], values[w.start[message] :]
            for entry in range(len(own)):
                own[entry] = own[entry] / (value[entry] * w.peak[message]) if value[entry] > 0 else 0.0
            _sweep(f, w, variable, values, flows, offsets, np.bool_(False), to_tables)
        for place in range(w.left[variable]):
            posteriors[first + w.states[first + place]] = flows[w.start[variable] + place]


@helper
def _select(f: Factors, w: Work, values: Floats, is_max: bool, states: Floats) -> None:
    """Choose each variable's state given those after it: the best, or the one that its chance in `states` falls on."""
    places = w.base  # by variable: that of its chosen state among those that are left
    for variable in range(len(f.size) - 1, -1, -1):
        member, products = w.bucket[variable], w.buffer[: w.left[variable]]
        products[:] = 1.0
        while member != NONE:
            entry, stride = 0, 1
            for axis in range(1, w.width[member]):
                own = w.scope[member, axis]
                entry, stride = entry * w.left[own] + places[own], stride * w.left[own]
            for place in range(len(products)):
                products[place] *= values[w.start[member] + place * stride + entry]
            member = w.beside[member]
        chosen, rest = 0, states[f.position[variable]] * _total(products, len(products))
        for place in range(len(products)):
            if products[place] > products[chosen] if is_max else rest >= 0 and products[place] > 0:
                chosen, rest = place, rest - products[place]
        places[variable], states[f.position[variable]] = chosen, w.states[f.start[variable] + chosen]


@kernel(_nrt=False, fastmath={"reassoc", "contract", "nsz"})
def _sweep(
    f: Factors, w: Work, variable: int, values: Floats, flows: Floats, offsets: Integers, is_max: Any, to_tables: Any
) -> bool:
    """Multiply a bucket's factors block by block, and sum into its message or, given `flows`, send those back down."""
    message = len(f.start) + variable
    scope, outer, block, size = w.scope[message], w.width[message], 1, w.start[message + 1] - w.start[message]
    while outer and (block == 1 or block * w.left[scope[outer - 1]] <= BLOCK):
        outer, block = outer - 1, block * w.left[scope[outer - 1]]
    if _align(w, variable, message, outer, block, offsets) < SAFE:
        return False
    is_down, products = len(flows) > 0, w.buffer[:block]
    if not is_down:
        values[w.start[message] : w.start[message + 1]] = 0.0
    w.digit[: outer + 1] = 0
    for _ in range(w.left[variable]):
        for first in range(w.start[message], w.start[message] + size, block):
            common = _locate(w, variable, outer, values)
            if common > 0:
                own = flows[first:] if is_down else values[first:]
                for entry in range(block):
                    products[entry] = common * own[entry] if is_down else common
                _multiply(w, variable, values, offsets, products)
                if is_down:
                    _send(w, variable, 0 if to_tables else len(f.start), flows, offsets, products)
                else:
                    for entry in range(block):
                        own[entry] = max(own[entry], products[entry]) if is_max else own[entry] + products[entry]
            axis = outer
            while axis and w.digit[axis] + 1 == w.left[scope[axis - 1]]:
                w.digit[axis], axis = 0, axis - 1
            w.digit[axis] += 1
    return True


@helper
def _align(w: Work, variable: int, message: int, outer: int, block: int, offsets: Integers) -> float:
    """Give each factor of a bucket its strides, and its offsets within a block. Return the least positive product."""
    member, least, scope = w.bucket[variable], 1.0, w.scope[message]
    while member != NONE:
        own, stride, count = w.width[member] - 1, 1, 1
        offsets[0] = 0
        for axis in range(w.width[message] - 1, -1, -1):
            step, states = stride * (w.scope[member, own] == scope[axis]), w.left[scope[axis]]
            if axis >= outer and _varies(w, member, message, outer):
                for place in range(1, states):
                    repeat(offsets, count, place, place * step)
                count *= states
            w.stride[member, axis + 1] = step
            if step:
                own, stride = own - 1, stride * states
        w.stride[member, 0] = stride
        run = 0
        while count > 1 and run < block and offsets[run] == run * offsets[1]:
            run += 1
        w.run[member] = run
        least, member, offsets = least * w.least[member], w.beside[member], offsets[block * (count > 1) :]
    return least


@helper
def _varies(w: Work, member: int, message: int, outer: int) -> bool:
    return w.scope[member, w.width[member] - 1] >= w.scope[message, outer]


@helper
def _locate(w: Work, variable: int, outer: int, values: Floats) -> float:
    """Find where each factor's part of the current block starts. Return the product of the constant parts."""
    member, common = w.bucket[variable], 1.0
    while member != NONE:
        base = w.start[member]
        for axis in range(outer + 1):
            base += w.digit[axis] * w.stride[member, axis]
        common *= 1.0 if w.run[member] else values[base]
        w.base[member], member = base, w.beside[member]
    return common


@helper
def _multiply(w: Work, variable: int, values: Floats, offsets: Integers, products: Floats) -> None:
    member = w.bucket[variable]
    while member != NONE:
        own, run = values[w.base[member] :], w.run[member]
        if run >= _LONG_RUN:
            for first in range(0, len(products), run):
                source, target = own[offsets[first] :], products[first:]
                if offsets[1]:
                    for entry in range(run):
                        target[entry] *= source[entry]
                else:
                    value = source[0]
                    for entry in range(run):
                        target[entry] *= value
        elif run:
            for entry in range(len(products)):
                products[entry] *= own[offsets[entry]]
        member, offsets = w.beside[member], offsets[len(products) * (run > 0) :]


@helper
def _send(w: Work, variable: int, first_wanted: int, flows: Floats, offsets: Integers, products: Floats) -> None:
    member, total = w.bucket[variable], _total(products, len(products))
    while member != NONE:
        own, run = flows[w.base[member] :], w.run[member]
        if not run:
            own[0] += total
        elif member < first_wanted:
            pass
        elif not offsets[1] and run > 4:
            for first in range(0, len(products), run):
                own[offsets[first]] += _total(products[first:], run)
        elif run >= _LONG_RUN:
            for first in range(0, len(products), run):
                target, source = own[offsets[first] :], products[first:]
                for entry in range(run):
                    target[entry] += source[entry]
        else:
            for entry in range(len(products)):
                own[offsets[entry]] += products[entry]
        member, offsets = w.beside[member], offsets[len(products) * (run > 0) :]


@helper
def _total(numbers: Floats, count: int) -> float:
    total = 0.0
    for entry in range(count):
        total += numbers[entry]
    return total
