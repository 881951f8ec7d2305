"""Kernels that take one unit at a time: tables, products, sparse sums and the M-step.

Buffers are slots by rows. `rows` is a multiple of every tile, and is never compiled in. A *list* is a run of `sources`,
from `starts[item]` to `starts[item + 1]`. The loads along `EDGES` edges are in flight together.

Each program takes a tile of `UNITS` by `ROWS`. Its `places` number the units, `live` says which of those exist, and its
`columns` are the rows of data. `tl.load(address, mask, other)` gives `other` where the mask is false.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs
# Triton gives annotations a meaning of its own, so only compile-time constants have one.

import triton
import triton.language as tl
from triton.language.extra import libdevice

LOWEST = tl.constexpr(-3e38)  # stands in for a maximum of -inf, so that subtracting it gives no NaN
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def log(x):
    """Return the logarithm by the GPU's own instruction, which is good to three units in the last place."""
    if INTERPRETED:
        return tl.log(x)
    else:  # noqa: RET505, since Triton compiles whatever follows a return
        return libdevice.fast_logf(x)


@triton.jit
def split(x, like):
    """Return two short floats whose sum is `x` to 16 bits."""
    high = x.to(like.dtype.element_ty)
    return high, (x - high.to(tl.float32)).to(like.dtype.element_ty)


@triton.jit
def listed(starts, items, live):
    """Return where the lists of some items start, and their lengths."""
    first = tl.load(starts + items, live, 0)
    return first, tl.load(starts + items + 1, live, 0) - first


@triton.jit
def summed(buffer, starts, sources, items, live, columns, rows, EDGES: tl.constexpr):
    """Return the sum of the slots in the list of each item: a product of values, or a total of flows."""
    first, length = listed(starts, items, live)
    total = tl.zeros((items.shape[0], columns.shape[1]), tl.float32)
    for done in range(0, tl.max(length), EDGES):
        for step in tl.static_range(EDGES):
            has = done + step < length
            total += tl.load(buffer + tl.load(sources + first + done + step, has, 0) * rows + columns, has, 0.0)
    return total


@triton.jit
def _tile(count, rows, UNITS: tl.constexpr, ROWS: tl.constexpr):
    """Return this program's places, which of them are among the `count` units, and its columns."""
    tile = tl.program_id(0)
    row_tiles = rows // ROWS
    places = tile // row_tiles * UNITS + tl.arange(0, UNITS)[:, None]
    return places, places < count, tile % row_tiles * ROWS + tl.arange(0, ROWS)[None, :]


@triton.jit(do_not_specialize=["first", "count", "preset_count"])
def look_up(values, weights, states, tables, first, count, preset_count, rows, UNITS: tl.constexpr, ROWS: tl.constexpr):
    """Read one entry for each table unit. `tables` holds where its entries start, and the row of its states."""
    places, live, columns = _tile(count, rows, UNITS, ROWS)
    state = tl.load(states + tl.load(tables + 2 * places + 1, live, 0) * rows + columns)
    entry = tl.load(weights + tl.load(tables + 2 * places, live, 0) + state, live & (state >= 0), 0.0)
    target = values + (first + places) * rows + columns
    tl.store(target, entry + tl.load(target, live & (first + places < preset_count), 0.0), live)


@triton.jit(do_not_specialize=["count"])
def collect(buffer, starts, sources, units, count, rows, UNITS: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr):
    """Write the sum of the list of each of some units to its own slot."""
    places, live, columns = _tile(count, rows, UNITS, ROWS)
    unit = tl.load(units + places, live, 0)
    tl.store(buffer + unit * rows + columns, summed(buffer, starts, sources, unit, live, columns, rows, EDGES), live)


@triton.jit
def _term(values, weights, children, edge_weights, edges, has, columns, rows):
    """Return ln(weight · child) along some edges, and where each weight is; -1 stands for a weight of 1."""
    weight = tl.load(edge_weights + edges, has, -1)
    child = tl.load(values + tl.load(children + edges, has, 0) * rows + columns, has, -float("inf"))
    return child + tl.load(weights + weight, weight >= 0, 0.0), weight


@triton.jit(do_not_specialize=["first", "count"])
def sum_up(
    values, flows, weights, starts, children, edge_weights, first, count, rows,
    UNITS: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """Evaluate sparse sums. Each leaves the total of its shares in `flows`: in the tails, rounding moves it off 1."""
    places, live, columns = _tile(count, rows, UNITS, ROWS)
    edges, length = listed(starts, first + places, live)
    largest = tl.full((UNITS, ROWS), LOWEST, tl.float32)
    total = tl.zeros((UNITS, ROWS), tl.float32)
    for done in range(0, tl.max(length), EDGES):
        for step in tl.static_range(EDGES):
            has = done + step < length
            term, _ = _term(values, weights, children, edge_weights, edges + done + step, has, columns, rows)
            smaller_over_larger = tl.exp(-tl.abs(term - largest))
            total = tl.where(term > largest, total * smaller_over_larger + 1, total + smaller_over_larger)
            largest = tl.maximum(largest, term)
    value = largest + log(total)
    target = (first + places) * rows + columns
    tl.store(values + target, value, live)
    tl.store(flows + target, total * tl.exp(largest - tl.maximum(value, LOWEST)), live)


@triton.jit(do_not_specialize=["first", "count", "edge_slots"])
def sum_down(
    values, flows, weights, counts, starts, children, edge_weights, flow_starts, flow_sources, first, count, edge_slots,
    rows, UNITS: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """Write the flow along each edge of some sparse sums to the edge's slot, and add it to its weight's count."""
    places, live, columns = _tile(count, rows, UNITS, ROWS)
    sum_slots = (first + places) * rows + columns
    flow = summed(flows, flow_starts, flow_sources, first + places, live, columns, rows, EDGES)
    flow = flow / tl.where(flow != 0, tl.load(flows + sum_slots, live, 1.0), 1.0)
    value = tl.maximum(tl.load(values + sum_slots, live, 0.0), LOWEST)
    edges, length = listed(starts, first + places, live)
    next_term, next_weight = _term(values, weights, children, edge_weights, edges, length > 0, columns, rows)
    for done in range(tl.max(length)):
        edge_flow = flow * tl.exp(next_term - value)
        weight = next_weight
        has_next = done + 1 < length
        next_term, next_weight = _term(
            values, weights, children, edge_weights, edges + done + 1, has_next, columns, rows
        )
        tl.store(flows + (edge_slots + edges + done) * rows + columns, edge_flow, done < length)
        if counts is not None:
            tl.atomic_add(counts + weight, tl.sum(edge_flow, 1, keep_dims=True), weight >= 0, sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def count_states(
    counts, weights, flows, slots, states, tables, count, size, rows, UNITS: tl.constexpr, ROWS: tl.constexpr
):
    """Add up the flow into each entry of some table units with few entries. A missing cell spreads over them all."""
    places, live, columns = _tile(count, rows, UNITS, ROWS)
    state = tl.load(states + tl.load(tables + 2 * places + 1, live, 0) * rows + columns)
    flow = tl.load(flows + tl.load(slots + places, live, 0) * rows + columns, live, 0.0)
    first_entry = tl.load(tables + 2 * places, live, 0)
    for entry in range(size):
        share = tl.where(state < 0, tl.exp(tl.load(weights + first_entry + entry)), tl.where(state == entry, 1.0, 0.0))
        tl.atomic_add(counts + first_entry + entry, tl.sum(flow * share, 1, keep_dims=True), live, sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def update(weights, counts, highs, lows, count, width, settings, UNITS: tl.constexpr, WIDTH: tl.constexpr):
    """Move rows of log-weights a step toward their counts, and write the two halves of the new weights if wanted."""
    places = tl.program_id(0) * UNITS + tl.arange(0, UNITS)[:, None]
    entries = tl.arange(0, WIDTH)[None, :]
    positions = places * width + entries
    live = (places < count) & (entries < width)
    pseudocount = tl.load(settings)
    step = tl.load(settings + 1)
    logs = tl.load(weights + positions, live, -float("inf"))
    expected = tl.load(counts + positions, live, 0.0)
    old = tl.exp(logs)
    smoothed = expected + tl.where(logs > -float("inf"), pseudocount, 0.0)  # a zero stays zero
    flow = tl.sum(expected, 1, keep_dims=True)
    mass = tl.sum(old, 1, keep_dims=True)
    is_reached = flow > 1e-30
    new = old * ((1 - step) / tl.where(is_reached, mass, 1.0))
    new += smoothed * (step / tl.where(is_reached, tl.sum(smoothed, 1, keep_dims=True), 1.0))
    tl.store(weights + positions, log(new), live & is_reached)
    if highs is not None:
        high, low = split(new, highs)
        tl.store(highs + positions, high, live & is_reached)
        tl.store(lows + positions, low, live & is_reached)
