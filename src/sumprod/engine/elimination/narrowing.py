"""The states that one row's evidence leaves possible, and the parts of the tables that lie within them."""

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.engine.elimination.factors import Factors
from sumprod.engine.elimination.work import SAFE, Work
from sumprod.engine.inputs import FEATURE, FORM, STATES, Inputs
from sumprod.graph.graph import NONE
from sumprod.jit import helper


@helper
def read_evidence(factors: Factors, inputs: Inputs, row: int, work: Work) -> bool:
    """Find the states of positive likelihood. Return whether no likelihood is so small that it could underflow."""
    is_safe = True
    for variable in range(len(factors.size)):
        channel = factors.position[variable]
        first_atom = factors.start[variable]
        feature = inputs.channels[channel, FEATURE]
        work.left[variable] = 0
        for state in range(factors.size[variable]):
            if inputs.channels[channel, FORM] == STATES:
                cell = inputs.features[feature, row]
                work.likelihood[first_atom + state] = np.isnan(cell) or cell == state
            else:
                log_likelihood = inputs.features[feature + state, row]
                work.likelihood[first_atom + state] = np.exp(log_likelihood)
                is_safe &= log_likelihood == -np.inf or log_likelihood > np.log(SAFE)
            work.states[first_atom + work.left[variable]] = state
            work.left[variable] += work.likelihood[first_atom + state] > 0
    return is_safe


@helper
def drop_states(factors: Factors, weights: Floats, work: Work) -> bool:
    """Drop each state whose entries in some table are all zero, until none is: arc consistency.

    Return whether every variable has a state left.
    """
    for variable in range(len(factors.size)):
        if not work.left[variable]:
            return False
    head = NONE  # of the queue of tables to look at
    is_queued = work.width  # which is not in use yet
    for table in range(len(factors.size), len(factors.start)):
        head = _enqueue(work, is_queued, head, table)
    while head != NONE:
        table = head
        head = work.next_factor[table]
        total = gather(factors, table, weights, work, work.buffer)
        inner = total  # the entries that lie side by side for one state of the current axis
        for axis in range(factors.axis_start[table], factors.axis_start[table + 1]):
            variable = factors.axis_variable[axis]
            states = work.states[factors.start[variable] :]
            count = work.left[variable]
            kept = 0
            inner //= count
            for place in range(count):
                states[kept] = states[place]
                kept += _any_positive(work.buffer, place * inner, inner, count * inner, total)
            if not kept:
                return False
            work.left[variable] = kept
            if kept < count:
                for use in range(factors.use_start[variable], factors.use_start[variable + 1]):
                    if not is_queued[factors.use_table[use]]:
                        head = _enqueue(work, is_queued, head, factors.use_table[use])
        is_queued[table] = False
    return True


@helper
def _enqueue(work: Work, is_queued: Integers, head: int, table: int) -> int:
    """Put a table at the head of the queue, and return it."""
    work.next_factor[table] = head
    is_queued[table] = True
    return table


@helper
def _any_positive(entries: Floats, first: int, run: int, step: int, stop: int) -> bool:
    """Return whether any entry is positive in the runs that start at `first` and at every `step` after it."""
    while first < stop:
        for entry in range(first, first + run):
            if entries[entry] > 0:
                return True
        first += step
    return False


@helper
def gather(factors: Factors, factor: int, source: Floats, work: Work, target: Floats) -> int:
    """Copy the entries of a table for the states that are left, and return how many they are."""
    first, count = _find_entries(factors, factor, work)
    entries = source[first:]
    for entry in range(count):
        target[entry] = entries[work.places[entry]]
    return count


@helper
def scatter(factors: Factors, factor: int, source: Floats, weight: float, work: Work, target: Floats) -> None:
    """Add numbers in the order that `gather` gives, times a weight, at the places of their entries."""
    first, count = _find_entries(factors, factor, work)
    entries = target[first:]
    for entry in range(count):
        entries[work.places[entry]] += weight * source[entry]


@helper
def _find_entries(factors: Factors, factor: int, work: Work) -> tuple[int, int]:
    """Return the first of a table's entries that are left, and their number. `places` gets their offsets from it."""
    first = factors.start[factor]
    count = 1
    work.places[0] = 0
    for axis in range(factors.axis_start[factor + 1] - 1, factors.axis_start[factor] - 1, -1):
        variable = factors.axis_variable[axis]
        stride = factors.axis_stride[axis]
        states = work.states[factors.start[variable] :]
        for place in range(1, work.left[variable]):
            repeat(work.places, count, place, (states[place] - states[0]) * stride)
        first += states[0] * stride
        count *= work.left[variable]
    return first, count


@helper
def repeat(index: Integers, count: int, place: int, shift: int) -> None:
    """Write the first `count` positions again as run number `place`, moved along by `shift`."""
    copy = index[place * count :]
    for entry in range(count):
        copy[entry] = index[entry] + shift
