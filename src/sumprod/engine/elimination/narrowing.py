"""The states that one row's evidence leaves possible, and the parts of the tables that lie within them."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.engine.elimination.factors import Factors
from sumprod.engine.inputs import FEATURE, FORM, STATES, Inputs
from sumprod.graph.graph import NONE
from sumprod.jit import helper

SAFE = 1e-280  # the least that a product may be
BLOCK = 1024  # entries that are computed together
_WIDEST = 32  # axes; a circuit with more would be past the limit on size


class Work(NamedTuple):
    """The state of one row. After the indicators and the tables, each variable's message is a factor too."""

    likelihood: Floats  # by atom
    states: Integers  # those left of each variable, from its first atom
    left: Integers  # by variable: how many
    bucket: Integers  # by variable: the first factor that it is the first variable of
    beside: Integers  # by factor: the next in its bucket, or in the queue
    width: Integers
    start: Integers  # among the values; by factor, and one more
    base: Integers  # where its part of the current block starts
    run: Integers  # how many of its entries there lie evenly, or 0 if it is constant there
    scope: Integers  # a row for each factor
    stride: Integers  # a row for each factor: along the axes of its bucket
    peak: Floats
    least: Floats
    places: Integers  # scratch, like the rest
    digit: Integers
    buffer: Floats


def new_work(f: Factors) -> Work:
    """Return the memory for one row at a time."""
    variables, atoms, factors = len(f.size), f.size.sum(), len(f.start) + len(f.size)
    return Work._make(
        [
            np.empty(atoms),
            np.empty(atoms, np.int64),
            *np.empty((2, variables), np.int64),
            *np.empty((5, factors + 1), np.int64),
            *np.empty((2, factors, _WIDEST), np.int32),
            *np.empty((2, factors)),
            np.empty(f.largest, np.uint32),
            np.empty(_WIDEST, np.int64),
            np.empty(max(f.largest, BLOCK)),
        ]
    )


@helper
def read_evidence(f: Factors, inputs: Inputs, row: int, w: Work) -> bool:
    """Find the states of positive likelihood. Return whether no likelihood is so small that it could underflow."""
    is_safe = True
    for variable in range(len(f.size)):
        channel, first = f.position[variable], f.start[variable]
        feature, w.left[variable] = inputs.channels[channel, FEATURE], 0
        for state in range(f.size[variable]):
            if inputs.channels[channel, FORM] == STATES:
                cell = inputs.features[feature, row]
                w.likelihood[first + state] = np.isnan(cell) or cell == state
            else:
                log = inputs.features[feature + state, row]
                w.likelihood[first + state] = np.exp(log)
                is_safe &= log == -np.inf or log > np.log(SAFE)
            w.states[first + w.left[variable]] = state
            w.left[variable] += w.likelihood[first + state] > 0
    return is_safe


@helper
def drop_states(f: Factors, weights: Floats, w: Work) -> bool:
    """Drop each state whose entries in some table are all zero, until none is. Return whether any are left."""
    for variable in range(len(f.size)):
        if not w.left[variable]:
            return False
    head, is_queued = NONE, w.width
    for table in range(len(f.size), len(f.start)):
        w.beside[table], head, is_queued[table] = head, table, True
    while head != NONE:
        table, head = head, w.beside[head]
        total = inner = gather(f, table, weights, w, w.buffer)
        for axis in range(f.axis_start[table], f.axis_start[table + 1]):
            variable = f.axis_variable[axis]
            states, count, kept = w.states[f.start[variable] :], w.left[variable], 0
            inner //= count
            for place in range(count):
                states[kept] = states[place]
                kept += _any_positive(w.buffer, place * inner, inner, count * inner, total)
            if not kept:
                return False
            w.left[variable] = kept
            for use in range(f.use_start[variable], f.use_start[variable + 1] if kept < count else 0):
                other = f.use_table[use]
                if not is_queued[other]:
                    w.beside[other], head, is_queued[other] = head, other, True
        is_queued[table] = False
    return True


@helper
def _any_positive(entries: Floats, first: int, run: int, step: int, stop: int) -> bool:
    while first < stop:
        for entry in range(first, first + run):
            if entries[entry] > 0:
                return True
        first += step
    return False


@helper
def gather(f: Factors, factor: int, source: Floats, w: Work, target: Floats) -> int:
    """Copy the entries of a table for the states that are left, and return how many they are."""
    first, count = _find_entries(f, factor, w)
    entries = source[first:]
    for entry in range(count):
        target[entry] = entries[w.places[entry]]
    return count


@helper
def scatter(f: Factors, factor: int, source: Floats, weight: float, w: Work, target: Floats) -> None:
    """Add numbers in the order that `gather` gives, times a weight, at the places of their entries."""
    first, count = _find_entries(f, factor, w)
    entries = target[first:]
    for entry in range(count):
        entries[w.places[entry]] += weight * source[entry]


@helper
def _find_entries(f: Factors, factor: int, w: Work) -> tuple[int, int]:
    """Return the first of a table's entries that are left, and their number. `places` gets their offsets from it."""
    first, count, w.places[0] = f.start[factor], 1, 0
    for axis in range(f.axis_start[factor + 1] - 1, f.axis_start[factor] - 1, -1):
        variable, stride = f.axis_variable[axis], f.axis_stride[axis]
        states = w.states[f.start[variable] :]
        for place in range(1, w.left[variable]):
            repeat(w.places, count, place, (states[place] - states[0]) * stride)
        first, count = first + states[0] * stride, count * w.left[variable]
    return first, count


@helper
def repeat(index: Integers, count: int, place: int, shift: int) -> None:
    """Write the first `count` positions again as run number `place`, moved along by `shift`."""
    copy = index[place * count :]
    for entry in range(count):
        copy[entry] = index[entry] + shift
