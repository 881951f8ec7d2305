"""Kernels that take one unit at a time: tables, products, sparse sums and the M-step.

Buffers are slots by rows. `rows` is a multiple of every tile, and is never compiled in. A *list* is a run of `sources`,
from `starts[item]` to `starts[item + 1]`. The loads along `EDGES` edges are in flight together.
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
    tile, across = tl.program_id(0), rows // ROWS
    places = tile // across * UNITS + tl.arange(0, UNITS)[:, None]
    return places, places < count, tile % across * ROWS + tl.arange(0, ROWS)[None, :]


@triton.jit(do_not_specialize=["first", "count", "given"])
def look_up(values, weights, states, tables, first, count, given, rows, UNITS: tl.constexpr, ROWS: tl.constexpr):
    """Read one entry for each table unit. `tables` holds where its entries start, and the row of its states."""
    places, live, columns = _tile(count, rows, UNITS, ROWS)
    state = tl.load(states + tl.load(tables + 2 * places + 1, live, 0) * rows + columns)
    entry = tl.load(weights + tl.load(tables + 2 * places, live, 0) + state, live & (state >= 0), 0.0)
    target = values + (first + places) * rows + columns
    tl.store(target, entry + tl.load(target, live & (first + places < given), 0.0), live)


@triton.jit(do_not_specialize=["count"])
def collect(buffer, starts, sources, units, count, rows, UNITS: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr):
    """Write the sum of the list of each of some units to its own slot."""
    places, live, columns = _tile(count, rows, UNITS, ROWS)
    own = tl.load(units + places, live, 0)
    tl.store(buffer + own * rows + columns, summed(buffer, starts, sources, own, live, columns, rows, EDGES), live)


@triton.jit
def _term(values, weights, children, edge_weights, edges, has, columns, rows):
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
    top, total = tl.full((UNITS, ROWS), LOWEST, tl.float32), tl.zeros((UNITS, ROWS), tl.float32)
    for done in range(0, tl.max(length), EDGES):
        for step in tl.static_range(EDGES):
            has = done + step < length
            term, _ = _term(values, weights, children, edge_weights, edges + done + step, has, columns, rows)
            lesser = tl.exp(-tl.abs(term - top))
            total = tl.where(term > top, total * lesser + 1, total + lesser)
            top = tl.maximum(top, term)
    value, own = top + log(total), (first + places) * rows + columns
    tl.store(values + own, value, live)
    tl.store(flows + own, total * tl.exp(top - tl.maximum(value, LOWEST)), live)


@triton.jit(do_not_specialize=["first", "count", "edge_slots"])
def sum_down(
    values, flows, weights, counts, starts, children, edge_weights, flow_starts, flow_sources, first, count, edge_slots,
    rows, UNITS: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """Write the flow along each edge of some sparse sums to the edge's slot, and add it to its weight's count."""
    places, live, columns = _tile(count, rows, UNITS, ROWS)
    own = (first + places) * rows + columns
    flow = summed(flows, flow_starts, flow_sources, first + places, live, columns, rows, EDGES)
    flow = flow / tl.where(flow != 0, tl.load(flows + own, live, 1.0), 1.0)
    value = tl.maximum(tl.load(values + own, live, 0.0), LOWEST)
    edges, length = listed(starts, first + places, live)
    coming, coming_weight = _term(values, weights, children, edge_weights, edges, length > 0, columns, rows)
    for done in range(tl.max(length)):
        part, weight, more = flow * tl.exp(coming - value), coming_weight, done + 1 < length
        coming, coming_weight = _term(values, weights, children, edge_weights, edges + done + 1, more, columns, rows)
        tl.store(flows + (edge_slots + edges + done) * rows + columns, part, done < length)
        if counts is not None:
            tl.atomic_add(counts + weight, tl.sum(part, 1, keep_dims=True), weight >= 0, sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def count_states(
    counts, weights, flows, slots, states, tables, count, size, rows, UNITS: tl.constexpr, ROWS: tl.constexpr
):
    """Add up the flow into each entry of some table units with few entries. A missing cell spreads over them all."""
    places, live, columns = _tile(count, rows, UNITS, ROWS)
    state = tl.load(states + tl.load(tables + 2 * places + 1, live, 0) * rows + columns)
    flow = tl.load(flows + tl.load(slots + places, live, 0) * rows + columns, live, 0.0)
    own = tl.load(tables + 2 * places, live, 0)
    for entry in range(size):
        share = tl.where(state < 0, tl.exp(tl.load(weights + own + entry)), tl.where(state == entry, 1.0, 0.0))
        tl.atomic_add(counts + own + entry, tl.sum(flow * share, 1, keep_dims=True), live, sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def update(weights, counts, highs, lows, count, width, settings, UNITS: tl.constexpr, WIDTH: tl.constexpr):
    """Move rows of log-weights a step toward their counts, and write the two halves of the new weights if wanted."""
    places, entries = tl.program_id(0) * UNITS + tl.arange(0, UNITS)[:, None], tl.arange(0, WIDTH)[None, :]
    own, live = places * width + entries, (places < count) & (entries < width)
    prior, step = tl.load(settings), tl.load(settings + 1)
    logs = tl.load(weights + own, live, -float("inf"))
    seen, old = tl.load(counts + own, live, 0.0), tl.exp(logs)
    smoothed = seen + tl.where(logs > -float("inf"), prior, 0.0)  # a zero stays zero
    flow, mass = tl.sum(seen, 1, keep_dims=True), tl.sum(old, 1, keep_dims=True)
    reached = flow > 1e-30
    new = old * ((1 - step) / tl.where(reached, mass, 1.0))
    new += smoothed * (step / tl.where(reached, tl.sum(smoothed, 1, keep_dims=True), 1.0))
    tl.store(weights + own, log(new), live & reached)
    if highs is not None:
        high, low = split(new, highs)
        tl.store(highs + own, high, live & reached)
        tl.store(lows + own, low, live & reached)
