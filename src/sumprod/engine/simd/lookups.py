"""Table leaves under observed or missing cells, where one entry is read instead of a sum over all atoms.

Each tile first turns a STATES feature into *codes*: integers in a slot, which index the table [0, 1, *probabilities].
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from sumprod.arrays import Floats
from sumprod.engine.simd.lanes import Lanes, Memory, Number, lane_count, load, primitive, store, total
from sumprod.engine.simd.matrices import prefetch
from sumprod.engine.simd.target import HAS_AVX512
from sumprod.engine.simd.vectors import INT32, INT64, Vector, Wide, vector_type
from sumprod.jit import helper

OUTSIDE, MISSING, FIRST_STATE = range(3)
_MOST_BLOCKS = 10 if HAS_AVX512 else 4  # a longer table is read one lane at a time; chosen by hand
_REGISTER_BITS = 512
_AHEAD = 2048  # entries; the tables of the next units follow, and would otherwise wait for memory at each new page
_MOST_FETCHED = 256  # counts of one table
_FETCH_STEP = 16  # the float32 counts in a cache line


def _codes(buffer: Memory, slot: Any, lane: Any = None) -> Any:
    """Return the codes in one lane of a slot, or in all, as an LLVM vector of integers."""
    count = Lanes.in_buffer(buffer.kind).count if lane is None else 1
    return Vector.load(buffer.builder, buffer.fields(slot, lane)[0], count).as_integers()


def _repeated(builder: ir.IRBuilder, number: Any, like: Any) -> Any:
    """Return one integer in every lane of a vector of the same type as another."""
    return Vector.of(builder, builder.trunc(number, like.type.element)).spread(like.type.count).value


@primitive(lambda *_: types.none)
def store_codes(_: Any, buffer: Memory, slot: Any, features: Memory, feature: Any, start: Any) -> None:
    """Fill a slot with the codes of a STATES feature."""
    builder = buffer.builder
    lanes = Lanes.in_buffer(buffer.kind)
    states = Vector.load(builder, features.at(feature, start), lanes.count)
    of_states = states + FIRST_STATE
    is_state = states > -1
    codes = of_states.where(is_state, states.constant(MISSING).where(states.is_nan(), OUTSIDE))
    integers = builder.fptosi(codes.value, ir.VectorType(INT32, lanes.count))
    as_wide_as_floats = builder.zext(integers, ir.VectorType(ir.IntType(lanes.bits), lanes.count))
    Vector(builder, as_wide_as_floats).store(buffer.fields(slot)[0])


@primitive(lambda buffer, slot, lane, *_: Lanes.in_buffer(buffer, lane))
def table_value(lanes: Lanes, buffer: Memory, slot: Any, lane: Any, tables: Memory, first: Any, size: Any) -> Number:
    """Return the entries for the codes in a slot, from the table of `size` probabilities at `tables[first]`."""
    builder = buffer.builder
    codes = _codes(buffer, slot, lane)
    table = tables.at(first)
    if lanes.count * lanes.bits < _REGISTER_BITS:
        entries = _gathered(tables, first, codes)
    else:
        block = 2 * _REGISTER_BITS // lanes.bits if HAS_AVX512 else 1  # entries that one permutation can reach
        result = cgutils.alloca_once(builder, ir.VectorType(table.type.pointee, lanes.count))
        with builder.if_else(builder.icmp_signed("<=", size, INT64(_MOST_BLOCKS * block))) as (short, long):
            with short:
                _select_by_blocks(builder, table, size, codes, block, result)
            with long:
                builder.store(_gathered(tables, first, codes).value, result)
        entries = Vector(builder, builder.load(result))
    return Wide.of(entries) if lanes.wide else entries


def _special_entries(builder: ir.IRBuilder, table: Any, codes: Any) -> Vector:
    """Return 1 where the cell is missing, and 0 elsewhere."""
    is_missing = builder.icmp_signed("==", codes, _repeated(builder, INT64(MISSING), codes))
    return Vector(builder, builder.uitofp(is_missing, ir.VectorType(table.type.pointee, codes.type.count)))


def _gathered(tables: Memory, first: Any, codes: Any) -> Vector:
    """Read one lane at a time. The weights end in 0 and 1, which are the entries for the two special codes."""
    builder = tables.builder
    is_state = builder.icmp_signed(">=", codes, _repeated(builder, INT64(FIRST_STATE), codes))
    bases = (_repeated(builder, base, codes) for base in (first, tables.array.nitems))
    places = builder.add(builder.select(is_state, *bases), codes)
    origin = tables.at(INT64(-FIRST_STATE))
    entries = ir.VectorType(origin.type.pointee, codes.type.count)(None)
    for lane in map(INT32, range(codes.type.count)):
        entry = builder.load(builder.gep(origin, [builder.extract_element(places, lane)]))
        entries = builder.insert_element(entries, entry, lane)
    return Vector(builder, entries)


def _select_by_blocks(builder: ir.IRBuilder, table: Any, size: Any, codes: Any, block: int, result: Any) -> None:
    """Hold one block of the table at a time in registers, and let each lane whose code reaches it take its entry."""
    if block == 1:
        builder.store(_special_entries(builder, table, codes).value, result)
    else:
        head = Vector.load(builder, table, block)
        special = Vector(builder, ir.Constant(head.value.type, [0.0, 1.0] * (block // 2)))
        first_block = head.pick([block, block + 1, *range(block - 2)], special)  # 0, 1, and the first probabilities
        builder.store(_permuted(first_block, codes).value, result)
    start = INT64(max(block, FIRST_STATE))
    stop = builder.add(size, INT64(FIRST_STATE))
    with builder.if_then(builder.icmp_signed("<", start, stop)):  # a long table is read only up to the highest code
        kind = ir.FunctionType(codes.type.element, [codes.type])
        name = f"llvm.vector.reduce.umax.v{codes.type.count}{codes.type.element}"
        maximum = cgutils.get_or_insert_function(builder.module, kind, name)
        highest = builder.zext(builder.call(maximum, [codes]), INT64)
        _select_further(builder, table, start, builder.add(highest, INT64(1)), codes, block, result)


def _select_further(
    builder: ir.IRBuilder, table: Any, start: Any, stop: Any, codes: Any, block: int, result: Any
) -> None:
    """Do the same for the blocks that hold the codes from `start` to `stop`."""
    with cgutils.for_range_slice(builder, start, stop, INT64(block)) as (code, _):
        entries = Vector.load(builder, builder.gep(table, [builder.sub(code, INT64(FIRST_STATE))]), block)
        cache_lines = (0, block // 2) if block > 1 else ()
        for line in cache_lines:
            prefetch(builder, builder.gep(table, [builder.add(code, INT64(_AHEAD + line))]))
        reached = Vector(builder, builder.icmp_signed(">=", codes, _repeated(builder, code, codes)))
        entries = entries.spread(codes.type.count) if block == 1 else _permuted(entries, codes)
        builder.store(entries.where(reached, Vector(builder, builder.load(result))).value, result)


def _permuted(entries: Vector, codes: Any) -> Vector:
    """Return `entries[codes % len(entries)]`, where the entries fill two AVX-512 registers."""
    builder = entries.builder
    half = entries.count // 2
    low, high = (entries.pick(list(range(start, start + half))).value for start in (0, half))
    name = f"llvm.x86.avx512.vpermi2var.{'ps' if entries.bits == 32 else 'pd'}.512"
    parts = []
    for start in range(0, codes.type.count, half):
        places = Vector(builder, codes).pick(list(range(start, start + half))).value
        kind = ir.FunctionType(low.type, [low.type, places.type, low.type])
        permute = cgutils.get_or_insert_function(builder.module, kind, name)
        parts.append(Vector(builder, builder.call(permute, [low, places, high])))
    while len(parts) > 1:
        parts = [a.pick(list(range(2 * a.count)), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


@primitive(lambda *_: types.int64)
def code_at(_: Any, buffer: Memory, slot: Any, lane: Any) -> Any:
    """Return the code of one lane."""
    return buffer.builder.zext(buffer.builder.extract_element(_codes(buffer, slot, lane), INT32(0)), INT64)


def _matching(buffer: Memory, slot: Any, code: Any, flow: Vector) -> tuple[Any, Vector]:
    """Return the lanes that hold a code, as bits, and the flow with zeros in all others."""
    builder = buffer.builder
    codes = _codes(buffer, slot)
    equal = builder.icmp_signed("==", codes, _repeated(builder, code, codes))
    bits = builder.zext(builder.bitcast(equal, ir.IntType(codes.type.count)), INT64)
    return bits, flow.where(Vector(builder, equal), 0)


@primitive(lambda *_: types.Tuple([types.uint64, types.float64]))
def _lanes_with(_: Any, buffer: Memory, slot: Any, code: Any, flow: Vector) -> Any:
    """Return the lanes that hold a code, as bits, and their total flow."""
    bits, matching_flow = _matching(buffer, slot, code, flow)
    return cgutils.make_anonymous_struct(buffer.builder, [bits, matching_flow.total()])


@primitive(lambda _, __, flow: types.Tuple([types.uint64, flow]))
def where_missing(_: Any, buffer: Memory, slot: Any, flow: Vector) -> Any:
    """Return the lanes whose cell is missing, as bits, and the flow with zeros in all others."""
    bits, matching_flow = _matching(buffer, slot, INT64(MISSING), flow)
    return cgutils.make_anonymous_struct(buffer.builder, [bits, matching_flow.value])


@primitive(lambda *_: types.float64)
def dot(_: Any, table: Memory, factors: Memory) -> Any:
    """Return the sum of a table's entries times as many factors. Both are read a little past their ends."""
    builder = table.builder
    size = table.array.nitems
    places = Vector(builder, ir.Constant(vector_type(64, 8), list(map(float, range(8)))))
    result = cgutils.alloca_once_value(builder, places.constant(0).value)
    with cgutils.for_range_slice(builder, INT64(0), size, INT64(8)) as (first, _):
        products = Vector.load(builder, table.at(first), 8) * Vector.load(builder, factors.at(first), 8)
        inside = places < Vector.of(builder, builder.sitofp(builder.sub(size, first), ir.DoubleType()))
        totals = products.where(inside, 0) + Vector(builder, builder.load(result))
        builder.store(totals.value, result)
    return Vector(builder, builder.load(result)).total()


@primitive(lambda *_: types.int64)
def _first_lane(_: Any, buffer: Memory, bits: Any) -> Any:
    return buffer.builder.cttz(bits, ir.IntType(1)(0))


@primitive(lambda *_: types.none)
def _fetch_ahead(_: Any, counts: Memory, entry: Any) -> None:
    prefetch(counts.builder, counts.at(counts.builder.add(entry, INT64(_AHEAD))))


@helper
def count_entries(values: Any, slot: int, flows: Any, flow: Any, probabilities: Floats, counts: Floats) -> None:
    """Add each lane's flow to the count of its code's entry; that of a missing cell is shared by the probabilities."""
    for entry in range(0, min(len(counts), _MOST_FETCHED), _FETCH_STEP):
        _fetch_ahead(counts, entry)
    done, unobserved = _lanes_with(values, slot, MISSING, flow)
    if unobserved:
        for entry in range(len(counts)):
            counts[entry] += unobserved * probabilities[entry]
    all_lanes = ~np.uint64(0) >> np.uint64(64 - lane_count(values))
    left = all_lanes & ~done
    # Lanes with one code would wait for each other, so the first two codes are added up in registers.
    for _ in range(2):
        if left:
            code = code_at(values, slot, _first_lane(values, left))
            done, amount = _lanes_with(values, slot, code, flow)
            counts[np.uint64(max(code - FIRST_STATE, 0))] += amount  # no flow reaches a lane that is OUTSIDE
            left &= ~done
    spare = len(flows) - 1
    if left:
        store(flows, spare, flow)
    while left:
        lane = _first_lane(values, left)
        code = code_at(values, slot, lane)
        counts[np.uint64(max(code - FIRST_STATE, 0))] += total(load(flows, spare, lane))
        left &= left - np.uint64(1)  # clears the lowest bit
