"""Kernels for dense nodes and the products below them, on the tensor cores.

A matrix is held as two bfloat16 halves, and three products of halves give about 16 bits: as many as a float32 has left
when it holds a log-probability of -100. Row n of `nodes`, its *entry*, holds where node n starts among the units (+0),
the inputs (+1), the outputs (+2) and the rows of weights (+3). The other conventions are those of `sparse`.

A node that fits one tile takes a single launch each way. A larger one takes a second before it, which scales.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs
# Triton gives annotations a meaning of its own, so only compile-time constants have one.

import triton
import triton.language as tl

from sumprod.nn.backends.fused.sparse import LOWEST, log, split, summed

FLOOR = tl.constexpr(2.0**-70)  # an output above it lost nothing that matters to underflow; none below it gets any flow


@triton.jit
def _place(nodes, first, tiles, rows, TILE: tl.constexpr, ROWS: tl.constexpr):
    """Return this program's node, its row of the table, a tile of places within it, and a tile of rows."""
    program = tl.program_id(0)
    row_tiles = rows // ROWS
    node = first + program // (row_tiles * tiles)
    places = program // row_tiles % tiles * TILE + tl.arange(0, TILE)[:, None]
    return node, nodes + 4 * node, places, program % row_tiles * ROWS + tl.arange(0, ROWS)[None, :]


@triton.jit
def _halves(highs, lows, places, live):
    """Load the two halves of some numbers."""
    return tl.load(highs + places, live, 0.0), tl.load(lows + places, live, 0.0)


@triton.jit
def _store_halves(highs, lows, places, x, live):
    """Split some numbers into two halves, and store and return those."""
    high, low = split(x, highs)
    tl.store(highs + places, high, live)
    tl.store(lows + places, low, live)
    return high, low


@triton.jit
def _dot(a_high, a_low, b_high, b_low, total):
    """Return total + a·b, without the product of the two low halves."""
    return tl.dot(a_high, b_high, tl.dot(a_high, b_low, tl.dot(a_low, b_high, total)))


@triton.jit
def _product(a_highs, a_lows, lines, live, stride, b_highs, b_lows, columns, rows, length, STEP: tl.constexpr):
    """Return Σ_k a[lines + k·stride] · b[k·rows + columns]."""
    total = tl.zeros((lines.shape[0], columns.shape[1]), tl.float32)
    for done in range(0, length, STEP):
        inner = done + tl.arange(0, STEP)
        a_high, a_low = _halves(a_highs, a_lows, lines + inner[None, :] * stride, live & (inner < length)[None, :])
        b_high, b_low = _halves(b_highs, b_lows, inner[:, None] * rows + columns, (inner < length)[:, None])
        # The tensor cores round down, so a long sum in their own accumulator would come out low.
        total += _dot(a_high, a_low, b_high, b_low, tl.zeros_like(total))
    return total


@triton.jit
def _gathered(buffer, starts, sources, first, places, size, columns, rows, EDGES: tl.constexpr):
    """Return `summed` for some items of a node. Unless `EDGES` is 0, the first two lists give the rest by strides."""
    if EDGES == 0:
        total = summed(buffer, starts, sources, first + places, places < size, columns, rows, 2)
    else:
        head = tl.load(starts + first)
        length = tl.load(starts + first + 1) - head
        total = tl.zeros((places.shape[0], columns.shape[1]), tl.float32)
        for done in range(0, length, EDGES):
            for step in tl.static_range(EDGES):
                has = done + step < length
                edge = sources + head + done + step
                slot = tl.load(edge, has, 0)
                slots = slot + places * (tl.load(edge + length, has & (size > 1), 0) - slot)
                total += tl.load(buffer + slots * rows + columns, has & (places < size), 0.0)
    return total


@triton.jit
def _inputs(values, starts, sources, first, places, inputs, columns, rows, EDGES: tl.constexpr):
    """Return the log-values of some inputs of a node, and -inf beyond its last."""
    logs = _gathered(values, starts, sources, first, places, inputs, columns, rows, EDGES)
    return tl.where(places < inputs, logs, -float("inf"))


@triton.jit
def _ratios(flows, starts, sources, first, places, outputs, columns, rows, EDGES: tl.constexpr):
    """Return the flow of each output over its scaled value, which the upward pass left in its slot."""
    value = tl.load(flows + (first + places) * rows + columns, places < outputs, 1.0)
    return _gathered(flows, starts, sources, first, places, outputs, columns, rows, EDGES) / tl.maximum(value, FLOOR)


@triton.jit(do_not_specialize=["first"])
def scale_inputs(
    values, tops, highs, lows, starts, sources, nodes, first, inputs, rows,
    TILE: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """Multiply the factors of each input, and store the inputs of a node divided by their largest."""
    node, entry, places, columns = _place(nodes, first, 1, rows, TILE, ROWS)
    first_input = tl.load(entry + 1)
    logs = _inputs(values, starts, sources, first_input, places, inputs, columns, rows, EDGES)
    largest = tl.maximum(tl.max(logs, 0, keep_dims=True), LOWEST)
    for done in range(TILE, inputs, TILE):
        more = _inputs(values, starts, sources, first_input, done + places, inputs, columns, rows, EDGES)
        largest = tl.maximum(tl.max(more, 0, keep_dims=True), largest)
    tl.store(tops + node * rows + columns, largest)
    _store_halves(highs, lows, (first_input + places) * rows + columns, tl.exp(logs - largest), places < inputs)
    for done in range(TILE, inputs, TILE):
        more = _inputs(values, starts, sources, first_input, done + places, inputs, columns, rows, EDGES)
        _store_halves(
            highs, lows, (first_input + done + places) * rows + columns, tl.exp(more - largest), done + places < inputs
        )


@triton.jit(do_not_specialize=["first"])
def dense_up(
    values, flows, tops, doubts, weight_highs, weight_lows, highs, lows, starts, sources, nodes, first, outputs, inputs,
    rows, TILE: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr, WHOLE: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """Evaluate dense nodes, and put NaN among the `doubts` of a row in which one may have lost to underflow."""
    node, entry, places, columns = _place(nodes, first, 1 if WHOLE else tl.cdiv(outputs, TILE), rows, TILE, ROWS)
    first_input = tl.load(entry + 1)
    live = places < outputs
    weight_starts = (tl.load(entry + 3) + places) * inputs
    target = (tl.load(entry) + places) * rows + columns
    if WHOLE:
        down = tl.arange(0, STEP)[:, None]
        across = tl.arange(0, STEP)[None, :]
        weight_high, weight_low = _halves(weight_highs, weight_lows, weight_starts + across, live & (across < inputs))
        logs = _inputs(values, starts, sources, first_input, down, inputs, columns, rows, EDGES)
        largest = tl.maximum(tl.max(logs, 0, keep_dims=True), LOWEST)
        high, low = _store_halves(
            highs, lows, (first_input + down) * rows + columns, tl.exp(logs - largest), down < inputs
        )
        total = _dot(weight_high, weight_low, high, low, tl.zeros((TILE, ROWS), tl.float32))
    else:
        largest = tl.load(tops + node * rows + columns)
        scaled = first_input * rows + columns
        total = _product(weight_highs, weight_lows, weight_starts, live, 1, highs, lows, scaled, rows, inputs, STEP)
    tl.store(values + target, largest + log(total), live)
    tl.store(flows + target, total, live)
    is_doubtful = live & (total < FLOOR) & (largest > LOWEST)
    if tl.max(is_doubtful.to(tl.int32)):
        tl.store(doubts + columns, float("nan"), tl.max(is_doubtful.to(tl.int32), 0, keep_dims=True) > 0)


@triton.jit(do_not_specialize=["first"])
def scale_flows(
    flows, highs, lows, starts, sources, nodes, first, outputs, rows,
    TILE: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """Store the ratio of flow to value for each output."""
    _, entry, places, columns = _place(nodes, first, tl.cdiv(outputs, TILE), rows, TILE, ROWS)
    ratios = _ratios(flows, starts, sources, tl.load(entry), places, outputs, columns, rows, EDGES)
    _store_halves(highs, lows, (tl.load(entry + 2) + places) * rows + columns, ratios, places < outputs)


@triton.jit(do_not_specialize=["first", "input_slots"])
def dense_down(
    flows, weight_highs, weight_lows, highs, lows, ratio_highs, ratio_lows, starts, sources, nodes, first, input_slots,
    outputs, inputs, rows,
    TILE: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr, WHOLE: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """Write the flow into each input of some dense nodes to the input's slot."""
    _, entry, places, columns = _place(nodes, first, 1 if WHOLE else tl.cdiv(inputs, TILE), rows, TILE, ROWS)
    live = places < inputs
    weight_starts = tl.load(entry + 3) * inputs + places
    inputs_at = (tl.load(entry + 1) + places) * rows + columns
    ratios_at = tl.load(entry + 2) * rows + columns
    input_high, input_low = _halves(highs, lows, inputs_at, live)
    if WHOLE:
        down = tl.arange(0, STEP)[:, None]
        across = tl.arange(0, STEP)[None, :]
        weight_high, weight_low = _halves(
            weight_highs, weight_lows, weight_starts + across * inputs, live & (across < outputs)
        )
        ratios = _ratios(flows, starts, sources, tl.load(entry), down, outputs, columns, rows, EDGES)
        high, low = _store_halves(ratio_highs, ratio_lows, ratios_at + down * rows, ratios, down < outputs)
        total = _dot(weight_high, weight_low, high, low, tl.zeros((TILE, ROWS), tl.float32))
    else:
        total = _product(
            weight_highs,
            weight_lows,
            weight_starts,
            live,
            inputs,
            ratio_highs,
            ratio_lows,
            ratios_at,
            rows,
            outputs,
            STEP,
        )
    tl.store(
        flows + input_slots * rows + inputs_at, total * (input_high.to(tl.float32) + input_low.to(tl.float32)), live
    )


@triton.jit
def _corner(height, width, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    """Return this program's node, and the lines and entries of its tile of that node's matrix."""
    program = tl.program_id(0)
    down = tl.cdiv(height, HEIGHT)
    across = tl.cdiv(width, WIDTH)
    lines = program // across % down * HEIGHT + tl.arange(0, HEIGHT)[:, None]
    return program // (down * across), lines, program % across * WIDTH + tl.arange(0, WIDTH)[None, :]


@triton.jit
def _record(places, flows, live, ADD: tl.constexpr):
    """Add flows to the counts, or write them if no other node shares these weights."""
    if ADD:
        tl.atomic_add(places, flows, live, sem="relaxed")
    else:
        tl.store(places, flows, live)


@triton.jit(do_not_specialize=["first"])
def count_dense(
    counts, weights, highs, lows, ratio_highs, ratio_lows, nodes, first, outputs, inputs, rows,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, STEP: tl.constexpr, ADD: tl.constexpr,
):  # fmt: skip
    """Count the flow through each weight of all dense nodes of one shape: w ⊙ (ratios · inputsᵀ)."""
    node, lines, entries = _corner(outputs, inputs, HEIGHT, WIDTH)
    entry = nodes + 4 * (first + node)
    ratios_at = (tl.load(entry + 2) + lines) * rows
    inputs_at = (tl.load(entry + 1) + entries) * rows
    total = tl.zeros((HEIGHT, WIDTH), tl.float32)
    for done in range(0, rows, STEP):
        inner = done + tl.arange(0, STEP)
        ratio_high, ratio_low = _halves(ratio_highs, ratio_lows, ratios_at + inner[None, :], lines < outputs)
        high, low = _halves(highs, lows, inputs_at + inner[:, None], entries < inputs)
        total = _dot(ratio_high, ratio_low, high, low, total)
    positions = (tl.load(entry + 3) + lines) * inputs + entries
    live = (lines < outputs) & (entries < inputs)
    _record(counts + positions, total * tl.exp(tl.load(weights + positions, live, 0.0)), live, ADD)


@triton.jit
def count_tables(
    counts, weights, flows, like, slots, states, state_rows, weight_rows, units, size, rows,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, STEP: tl.constexpr, ADD: tl.constexpr,
):  # fmt: skip
    """Count the flow into each entry of some tables, as flows · one-hot(states), which needs no atomics."""
    node, lines, entries = _corner(units, size, HEIGHT, WIDTH)
    flows_at = flows + tl.load(slots + node * units + lines, lines < units, 0) * rows
    states_at = states + tl.load(state_rows + node) * rows
    total = tl.zeros((HEIGHT, WIDTH), tl.float32)
    least_state = tl.zeros((STEP, 1), tl.int32)
    for done in range(0, rows, STEP):
        inner = done + tl.arange(0, STEP)
        high, low = split(tl.load(flows_at + inner[None, :], lines < units, 0.0), like)
        state = tl.load(states_at + inner[:, None])
        hits = tl.where(state == entries, 1.0, 0.0).to(like.dtype.element_ty)
        least_state = tl.minimum(least_state, state)
        total = tl.dot(high, hits, tl.dot(low, hits, total))
    positions = (tl.load(weight_rows + node * units).to(tl.int32) + lines) * size + entries
    live = (lines < units) & (entries < size)
    if tl.min(least_state) < 0:  # a missing cell spreads over all entries
        missing = tl.zeros((HEIGHT, 1), tl.float32)
        for done in range(0, rows, STEP):
            across = done + tl.arange(0, STEP)[None, :]
            is_missing = (lines < units) & (tl.load(states_at + across) < 0)
            missing += tl.sum(tl.load(flows_at + across, is_missing, 0.0), 1, keep_dims=True)
        total += missing * tl.exp(tl.load(weights + positions, live, 0.0))
    _record(counts + positions, total, live, ADD)
