"""The primitives of dense sums: register-blocked matrix products, and moving between wide and plain numbers.

A dense sum shifts its wide inputs to their largest exponent, multiplies the plain numbers that result, and shifts back.
An output that comes out too small for that to be exact is *doubtful*, and is redone term by term.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from sumprod.engine.program.steps import SPARE
from sumprod.engine.simd.lanes import Lanes, Memory, Number, like_buffer, primitive
from sumprod.engine.simd.target import ACCUMULATOR_BYTES
from sumprod.engine.simd.vectors import INT32, INT64, Vector, Wide


@primitive(lambda top, _: top)
def top_exponent(_: Lanes, top: Vector, number: Number) -> Vector:
    """Return the greater of an exponent so far and that of a number."""
    return number.exponent.at_least(top) if isinstance(number, Wide) else top


@primitive(lambda _, top: top)
def aligned(_: Lanes, number: Number, top: Vector) -> Vector:
    """Return a number divided by 2^top, as a finite plain one."""
    if isinstance(number, Wide):
        return Wide(number.mantissa, number.exponent - top).plain()
    return number.where(number < math.inf, 0)


@primitive(like_buffer)
def restored(lanes: Lanes, buffer: Memory, number: Vector, top: Vector) -> Number:
    """Return a plain number times 2^top."""
    return Wide(number, top).tidy() if lanes.wide else number


@primitive(lambda *_: types.boolean)
def is_doubtful(_: Any, number: Vector, top: Vector, floor: Vector) -> Any:
    """Return whether any lane that has a nonzero input is not above `floor`."""
    builder = number.builder
    safe = number.where(top > -math.inf, math.inf) > floor.resized(number.bits)
    bits = builder.bitcast(safe.value, ir.IntType(number.count))
    return builder.icmp_unsigned("!=", bits, bits.type(-1))


@primitive(lambda flow, _: flow)
def flow_ratio(_: Lanes, flow: Vector, value: Vector) -> Vector:
    """Return flow / value, which is 0 where there is no flow."""
    return (flow / value).where(flow > 0, 0)


@primitive(lambda *_: types.none)
def multiply(
    _: Any,
    matrix: Memory,
    row_step: Any,
    column_step: Any,
    scratch: Memory,
    source: Any,
    columns: Any,
    target: Any,
    rows: Any,
    run: Any,
) -> None:
    """Set slot `target + j` to the sum over k of `matrix[j·row_step + k·column_step]` times slot `source + k`.

    Each `run` of terms is added up on its own.
    """
    builder = scratch.builder
    lanes = Lanes.in_buffer(scratch.kind)
    zero = Vector.load(builder, scratch.fields(source)[0], lanes.count).constant(0)
    last_row = builder.sub(rows, INT64(1))

    def emit_rows(start: Any, stop: Any, block: int) -> None:
        """Compute the outputs from `start` to `stop`, with the totals of `block` of them in registers at a time."""
        totals = [cgutils.alloca_once(builder, zero.value.type) for _ in range(block)]
        with cgutils.for_range_slice(builder, start, stop, INT64(block)) as (first_row, _):
            block_rows = [builder.add(first_row, INT64(offset)) for offset in range(block)]
            # A row past the end repeats the last one, and lands in a spare slot.
            read_rows = [builder.select(builder.icmp_signed("<", row, rows), row, last_row) for row in block_rows]
            starts = [matrix.at(builder.mul(row, row_step)) for row in read_rows]
            upcoming = matrix.at(builder.mul(builder.add(first_row, INT64(block)), columns))
            with cgutils.for_range_slice(builder, INT64(0), columns, run) as (first_column, _):
                for total in totals:
                    builder.store(zero.value, total)
                end = builder.add(first_column, run)
                end = builder.select(builder.icmp_signed("<", end, columns), end, columns)
                with cgutils.for_range_slice(builder, first_column, end, INT64(1)) as (column, _):
                    prefetch(builder, builder.gep(upcoming, [builder.mul(column, INT64(block))]))
                    number = Vector.load(builder, scratch.fields(builder.add(source, column))[0], lanes.count)
                    for first, total in zip(starts, totals, strict=True):
                        weight = Vector.load(builder, builder.gep(first, [builder.mul(column, column_step)]), 1)
                        builder.store((number * weight + Vector(builder, builder.load(total))).value, total)
                outputs = [scratch.fields(builder.add(target, row))[0] for row in block_rows]
                with builder.if_then(builder.icmp_signed(">", first_column, INT64(0))):
                    for output, total in zip(outputs, totals, strict=True):
                        earlier = Vector.load(builder, output, lanes.count)
                        builder.store((earlier + Vector(builder, builder.load(total))).value, total)
                for output, total in zip(outputs, totals, strict=True):
                    Vector(builder, builder.load(total)).store(output)

    block = max(min(ACCUMULATOR_BYTES * 8 // (lanes.count * lanes.bits), SPARE), 1)
    whole_blocks = builder.sub(rows, builder.urem(rows, INT64(block)))
    emit_rows(INT64(0), whole_blocks, block)
    emit_rows(whole_blocks, rows, min(block, 2))


def prefetch(builder: ir.IRBuilder, address: Any) -> None:
    """Ask for an address to be read into the cache. It need not be valid."""
    pointer = builder.bitcast(address, cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, INT32, INT32, INT32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for_reading = INT32(0)
    in_all_levels = INT32(3)
    as_data = INT32(1)
    builder.call(function, [pointer, for_reading, in_all_levels, as_data])


@primitive(lambda *_: types.none)
def count_products(
    _: Any, scratch: Memory, slot: Any, source: Any, columns: Any, weights: Memory, counts: Memory
) -> None:
    """Add to `counts[k]` the dot product of a slot with slot `source + k`, times `weights[k]`.

    Both arrays hold floats of the same size as `scratch`, and have SPARE entries after the last column.
    """
    builder = scratch.builder
    lanes = Lanes.in_buffer(scratch.kind)
    ratio = Vector.load(builder, scratch.fields(slot)[0], lanes.count)
    with cgutils.for_range_slice(builder, INT64(0), columns, INT64(SPARE)) as (first, _):
        addresses = [scratch.fields(builder.add(source, builder.add(first, INT64(k))))[0] for k in range(SPARE)]
        dots = _totals([Vector.load(builder, address, lanes.count) * ratio for address in addresses])
        dots = dots * Vector.load(builder, weights.at(first), SPARE)
        places = Vector(builder, ir.Constant(dots.value.type, [float(k) for k in range(SPARE)]))
        inside = places < Vector.of(builder, builder.sitofp(builder.sub(columns, first), dots.value.type.element))
        updated = Vector.load(builder, counts.at(first), SPARE) + dots.where(inside, 0)
        updated.store(counts.at(first))


def _totals(vectors: list[Vector]) -> Vector:
    """Return the total of each vector as the lanes of one, sharing the shuffles between them."""

    def folded(first: Vector, second: Vector | None, run: int) -> Vector:
        """Add the two halves of each run of lanes."""
        lanes = range(first.count * (1 if second is None else 2))
        low = [lane for lane in lanes if lane % run < run // 2]
        high = [lane for lane in lanes if lane % run >= run // 2]
        return first.pick(low, second) + first.pick(high, second)

    count = len(vectors)
    register = 512 // vectors[0].bits  # the lanes of the widest one
    if vectors[0].count > register:
        parts = [list(range(start, start + register)) for start in range(0, vectors[0].count, register)]
        vectors = [sum(map(vector.pick, parts[1:]), vector.pick(parts[0])) for vector in vectors]
    while len(vectors) > 1:
        run = vectors[0].count * len(vectors) // count
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [folded(a, b, run) if run > 1 else a.pick(list(range(2 * a.count)), b) for a, b in pairs]
    (result,) = vectors
    while result.count > count:
        result = folded(result, None, result.count // count)
    return result
