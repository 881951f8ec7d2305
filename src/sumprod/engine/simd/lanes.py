"""The numbers that kernels compute with: one per row of a tile, held in SIMD registers.

A *buffer* is an array of slots, and its dtype chooses the number system: the float size, the lanes per slot, and plain
or wide numbers. A kernel written with these primitives is compiled for whichever buffer it is given.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from sumprod.engine.simd.vectors import Vector, Wide, vector_type

Number = Any  # a Vector or a Wide while a kernel is compiled


@functools.cache
def slot_dtype(bits: int, count: int, wide: bool) -> np.dtype:
    """Return the dtype of a buffer."""
    fields = ("mantissas", "exponents") if wide else ("mantissas",)
    return np.dtype([(name, f"f{bits // 8}", (count,)) for name in fields])


class Lanes(types.Type):
    """The Numba type of `count` numbers."""

    def __init__(self, bits: int, count: int, wide: bool) -> None:
        self.bits = bits
        self.count = count
        self.wide = wide
        super().__init__(f"Lanes({bits}, {count}, {wide})")

    @staticmethod
    def in_buffer(buffer: Any, lane: Any = types.none) -> "Lanes":
        """Return the type of a slot of a buffer, or of one lane of it."""
        floats = buffer.dtype.typeof("mantissas")
        count = floats.shape[0] if lane == types.none else 1
        return Lanes(floats.dtype.bitwidth, count, wide="exponents" in buffer.dtype.fields)

    @property
    def plain(self) -> "Lanes":
        """The type of as many plain numbers."""
        return Lanes(self.bits, self.count, False)

    def convert(self, number: Number) -> Number:
        """Return float64 numbers, plain or wide, in this type."""
        if self.wide != isinstance(number, Wide):
            number = Wide.of(number) if self.wide else number.plain()
        return number.resized(self.bits).spread(self.count)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        vector = vector_type(lanes.bits, lanes.count)
        super().__init__(manager, lanes, ir.LiteralStructType([vector, vector]) if lanes.wide else vector)


class Memory:
    """A contiguous array or buffer, as a primitive sees it."""

    def __init__(self, context: Any, builder: ir.IRBuilder, kind: Any, value: Any) -> None:
        self.builder = builder
        self.kind = kind
        self.array = context.make_array(kind)(context, builder, value)

    def at(self, *index: Any) -> Any:
        """Return the address of an entry."""
        flat = index[0]
        if len(index) == 2:
            columns = cgutils.unpack_tuple(self.builder, self.array.shape)[1]
            flat = self.builder.add(self.builder.mul(index[0], columns), index[1])
        return self.builder.gep(self.array.data, [flat])

    def fields(self, slot: Any, lane: Any = None) -> list[Any]:
        """Return the addresses of a slot's mantissas and, if it has them, exponents."""
        lanes = Lanes.in_buffer(self.kind)
        first = self.builder.bitcast(self.at(slot), vector_type(lanes.bits, 1).element.as_pointer())
        first = first if lane is None else self.builder.gep(first, [lane])
        return [self.builder.gep(first, [slot.type(field * lanes.count)]) for field in range(1 + lanes.wide)]


def primitive(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make a function callable from kernels. `result` gives its Numba type from those of the arguments.

    The function runs at compile time. It receives that result type, and then its arguments: arrays as Memory, numbers
    and floats as Vector or Wide, and integers as 64-bit LLVM values.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
            def unwrap(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Array):
                    return Memory(context, builder, kind, value)
                if isinstance(kind, types.Integer):
                    return context.cast(builder, value, kind, types.int64)
                if isinstance(kind, types.Float):
                    return Vector.of(builder, value)
                if isinstance(kind, Lanes) and kind.wide:
                    return Wide(*(Vector(builder, builder.extract_value(value, field)) for field in range(2)))
                return Vector(builder, value) if isinstance(kind, Lanes) else None

            emitted = emit(signature.return_type, *map(unwrap, signature.args, values))
            if isinstance(emitted, Wide):
                return cgutils.make_anonymous_struct(builder, [emitted.mantissa.value, emitted.exponent.value])
            if isinstance(emitted, Vector):
                return emitted.value
            return context.get_dummy_value() if emitted is None else emitted

        @functools.wraps(emit)
        def typed(_typing: Any, *kinds: Any) -> Any:
            return result(*kinds)(*kinds), generate

        return intrinsic(typed)

    return define


def like_buffer(buffer: Any, *_: Any) -> Lanes:
    """The result type of a primitive that fills a whole slot of its first argument."""
    return Lanes.in_buffer(buffer)


def _like_first(first: Lanes, *_: Any) -> Lanes:
    return first


def _like_lane(buffer: Any, _: Any, lane: Any) -> Lanes:
    return Lanes.in_buffer(buffer, lane)


@primitive(lambda _: types.int64)
def lane_count(_: Any, buffer: Memory) -> Any:
    """Return the number of rows in a tile."""
    return ir.IntType(64)(Lanes.in_buffer(buffer.kind).count)


@primitive(lambda _: types.boolean)
def is_wide(_: Any, buffer: Memory) -> Any:
    """Return whether a buffer holds wide numbers."""
    return ir.IntType(1)(int(Lanes.in_buffer(buffer.kind).wide))


@primitive(_like_lane)
def load(lanes: Lanes, buffer: Memory, slot: Any, lane: Any) -> Number:
    """Return one lane of a slot, or all of them if `lane` is None."""
    fields = [Vector.load(buffer.builder, address, lanes.count) for address in buffer.fields(slot, lane)]
    return Wide(*fields) if lanes.wide else fields[0]


@primitive(lambda *_: types.none)
def store(_: Any, buffer: Memory, slot: Any, number: Number) -> None:
    """Fill a slot."""
    fields = [number.mantissa, number.exponent] if isinstance(number, Wide) else [number]
    for field, address in zip(fields, buffer.fields(slot), strict=True):
        field.store(address)


@primitive(_like_lane)
def spread(lanes: Lanes, buffer: Memory, scalar: Vector, lane: Any) -> Number:
    """Return a float in the type that `load` gives."""
    return lanes.convert(scalar.resized(64))


@primitive(_like_first)
def times(_: Lanes, first: Number, second: Number) -> Number:
    """Return the product."""
    return first * second


@primitive(_like_first)
def plus(_: Lanes, first: Number, second: Number) -> Number:
    """Return the sum."""
    return first + second


@primitive(_like_first)
def greater(lanes: Lanes, first: Number, second: Number) -> Number:
    """Return the maximum. A NaN from an overflow is kept, so that the guard sees it."""
    if lanes.wide:
        mine, theirs, exponent = first.aligned_with(second)
        return Wide(mine.at_least(theirs), exponent)
    return first.where(first.is_nan(), first.at_least(second))


@primitive(_like_first)
def tidy(lanes: Lanes, number: Number) -> Number:
    """Return the same numbers, ready for 16 more products."""
    return number.tidy() if lanes.wide else number


@primitive(lambda flow, value: value)
def flow_per_value(lanes: Lanes, flow: Vector, value: Number) -> Number:
    """Return plain flows divided by values, for `share`."""
    return Wide(flow / value.mantissa, value.exponent * -1.0) if lanes.wide else flow / value


@primitive(lambda term, _: term.plain)
def share(_: Lanes, term: Number, scale: Number) -> Vector:
    """Return a term's part of a flow, from the result of `flow_per_value`. Where there is no flow it is exactly 0."""
    if isinstance(term, Wide):
        return (term * scale).plain().where(scale.mantissa > 0, 0)
    return (term * scale).where(scale > 0, 0)


@primitive(lambda _: types.float64)
def total(_: Any, number: Vector) -> Any:
    """Return the sum of plain numbers."""
    return number.total()


@primitive(lambda _: types.float64)
def log_of(_: Any, number: Number) -> Any:
    """Return the logarithm of a single number."""
    number = number.resized(64)
    if isinstance(number, Wide):
        return (number.mantissa.call("log") + number.exponent * math.log(2)).total()
    return number.call("log").total()


@primitive(like_buffer)
def read(lanes: Lanes, buffer: Memory, vector: Memory, start: Any) -> Number:
    """Return consecutive entries of a float64 vector, in the type of a buffer."""
    return lanes.convert(Vector.load(buffer.builder, vector.at(start), lanes.count))


@primitive(lambda *_: types.none)
def add_to(_: Any, matrix: Memory, row: Any, start: Any, number: Vector, factor: Vector) -> None:
    """Add plain numbers, times a factor, to consecutive entries of a row of a float64 matrix."""
    address = matrix.at(row, start)
    updated = number.resized(64) * factor + Vector.load(matrix.builder, address, number.count)
    updated.store(address)
