"""What the flow pass adds up, and how a table that was looked up passes its flow on to its atoms."""

from typing import Any, NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.engine.program.steps import OVERREAD, Program
from sumprod.engine.simd.lanes import add_to, lane_count, load, plus, spread, store, total
from sumprod.engine.simd.lookups import FIRST_STATE, code_at, dot, where_missing
from sumprod.jit import helper

# The uses of a channel: its atoms go to no row of the totals, to any rows, or all to one.
UNWANTED, APART, POOLED = range(3)


class Pools(NamedTuple):
    """Runs of the wanted atoms whose flows are added up, each times a factor such as its mean."""

    sizes: Integers  # by pool
    factors: Floats  # by wanted atom


class Tallies(NamedTuple):
    """The flow into atom a, times `factors[a]`, is added to row `rows[a]` of `totals`, unless that is negative."""

    counts: Floats  # by weight, or empty: the flow through it, over all rows
    rows: Integers  # by atom
    factors: Floats  # by atom, and OVERREAD more
    use: Integers  # by channel
    totals: Floats  # with a column for each row of evidence


def destinations(program: Program, atoms: Integers, pools: Pools | None) -> tuple[Integers, Floats, Integers]:
    """Return the rows, factors and uses of the tallies of some atoms."""
    rows = np.full(len(program.atom_channel), -1, np.int32)
    factors = np.ones(len(program.atom_channel) + OVERREAD)
    use = np.full(len(program.channel_start) - 1, UNWANTED, np.uint8)
    use[program.atom_channel[atoms]] = APART
    if pools is None:
        rows[atoms] = np.arange(len(atoms))
    elif len(atoms):
        rows[atoms] = np.repeat(np.arange(len(pools.sizes)), pools.sizes)
        factors[atoms] = pools.factors
        least = np.minimum.reduceat(rows, program.channel_start[:-1])
        greatest = np.maximum.reduceat(rows, program.channel_start[:-1])
        use[(least == greatest) & (least >= 0)] = POOLED
    return rows, factors, use


@helper
def tally_atom(tallies: Tallies, atom: Any, start: int, flow: Any, share: float) -> None:
    """Add some share of the flows of the tile from `start` to an atom."""
    if tallies.rows[atom] >= 0:
        add_to(tallies.totals, tallies.rows[atom], start, flow, share * tallies.factors[atom])


@helper
def tally_table(
    program: Program, values: Any, flows: Any, slot: Any, flow: Any, table: Floats, tallies: Tallies, start: int
) -> None:
    """Share a table's flow among its atoms where the cell is missing. The rest waits in the slot of its codes."""
    store(flows, slot, plus(load(flows, slot, None), flow))
    any_missing, unobserved = where_missing(values, slot, flow)
    if any_missing:
        channel = program.detail[slot]
        first = program.channel_start[channel]
        if tallies.use[channel] == POOLED:
            add_to(tallies.totals, tallies.rows[first], start, unobserved, dot(table, tallies.factors[first:]))
        else:
            for entry in range(len(table)):
                tally_atom(tallies, first + entry, start, unobserved, table[entry])


@helper
def tally_codes(program: Program, values: Any, flows: Any, step: int, tallies: Tallies, start: int) -> None:
    """Give the flow of all tables of a channel to the observed atom of each row, and clear it."""
    for lane in range(lane_count(values)):
        place = code_at(values, step, lane) - FIRST_STATE
        atom = program.channel_start[program.detail[step]] + np.int64(place)
        if place >= 0 and tallies.rows[atom] >= 0:
            flow = total(load(flows, step, lane))
            tallies.totals[tallies.rows[atom], start + lane] += flow * tallies.factors[atom]
    store(flows, step, spread(flows, 0.0, None))
