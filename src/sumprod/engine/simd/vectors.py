"""Arithmetic on SIMD vectors, written as Python that emits LLVM instructions while a kernel is compiled."""

import math
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils

_FLOAT_TYPES = {32: ir.FloatType(), 64: ir.DoubleType()}
_FRACTION_BITS = {32: 23, 64: 52}
_EXPONENT_BIAS = {32: 127, 64: 1023}
# ln 2 in two parts, for the range reduction of Cody and Waite. The first has trailing zeros, so n·high is exact.
_LN2_HIGH = 0.6931471803691238
_LN2_LOW = 1.9082149292705877e-10
_EXP_DEGREE = 12  # of the Taylor series, which is then accurate to float64 within ±ln 2 / 2
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)


def vector_type(bits: int, count: int) -> ir.VectorType:
    """Return the type of `count` floats of a size."""
    return ir.VectorType(_FLOAT_TYPES[bits], count)


@dataclass(frozen=True)
class Vector:
    """Floats, or the truth values of a comparison. Its operators also take Python numbers."""

    builder: ir.IRBuilder
    value: Any

    @staticmethod
    def load(builder: ir.IRBuilder, address: Any, count: int) -> "Vector":
        """Return `count` consecutive floats from memory."""
        kind = ir.VectorType(address.type.pointee, count)
        return Vector(builder, builder.load(builder.bitcast(address, kind.as_pointer()), align=4))

    def store(self, address: Any) -> None:
        """Write the floats to memory."""
        self.builder.store(self.value, self.builder.bitcast(address, self.value.type.as_pointer()), align=4)

    @staticmethod
    def of(builder: ir.IRBuilder, scalar: Any) -> "Vector":
        """Return a vector of one lane."""
        return Vector(builder, builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, INT32(0)))

    @property
    def count(self) -> int:
        """The number of lanes."""
        return self.value.type.count

    @property
    def bits(self) -> int:
        """The size of one float."""
        return 32 if self.value.type.element == ir.FloatType() else 64

    def pick(self, lanes: list[int], other: "Vector | None" = None) -> "Vector":
        """Return some lanes of this vector followed by another."""
        mask = ir.Constant(ir.VectorType(INT32, len(lanes)), lanes)
        return self._new(self.builder.shuffle_vector(self.value, (other or self).value, mask))

    def spread(self, count: int) -> "Vector":
        """Return one lane repeated; a full vector stays as it is."""
        return self if self.count == count else self.pick([0] * count)

    def resized(self, bits: int) -> "Vector":
        """Return the values as floats of another size."""
        convert = self.builder.fpext if bits > self.bits else self.builder.fptrunc
        return self._new(convert(self.value, vector_type(bits, self.count)))

    def constant(self, number: float) -> "Vector":
        """Return a vector of this type that holds one number in every lane."""
        return self._new(ir.Constant(self.value.type, [float(number)] * self.count))

    def __add__(self, other: "Vector | float") -> "Vector":
        return self._new(self.builder.fadd(*self._pair(other), flags=["contract"]))

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self._new(self.builder.fsub(*self._pair(other), flags=["contract"]))

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self._new(self.builder.fmul(*self._pair(other), flags=["contract"]))

    def __truediv__(self, other: "Vector | float") -> "Vector":
        return self._new(self.builder.fdiv(*self._pair(other)))

    def __gt__(self, other: "Vector | float") -> "Vector":
        return self._new(self.builder.fcmp_ordered(">", *self._pair(other)))

    def __lt__(self, other: "Vector | float") -> "Vector":
        return self._new(self.builder.fcmp_ordered("<", *self._pair(other)))

    def differs(self, other: "Vector | float") -> "Vector":
        """Return where two numbers differ; NaN differs from nothing."""
        return self._new(self.builder.fcmp_ordered("!=", *self._pair(other)))

    def is_nan(self) -> "Vector":
        """Return where the value is NaN."""
        return self._new(self.builder.fcmp_unordered("uno", self.value, self.value))

    def where(self, keep: "Vector", otherwise: "Vector | float") -> "Vector":
        """Return this value where a comparison holds, and another elsewhere."""
        return self._new(self.builder.select(keep.value, *self._pair(otherwise)))

    def at_least(self, bound: "Vector | float") -> "Vector":
        """Return the greater of two values; NaN gives the bound."""
        return self.where(self > bound, bound)

    def at_most(self, bound: "Vector | float") -> "Vector":
        """Return the lesser of two values; NaN gives the bound."""
        return self.where(self < bound, bound)

    def total(self) -> Any:
        """Return the sum of the lanes, as a float64 scalar."""
        if self.count == 1:
            return self.builder.extract_element(self.resized(64).value, INT32(0))
        lanes = list(range(self.count))
        return (self.pick(lanes[: self.count // 2]) + self.pick(lanes[self.count // 2 :])).total()

    def call(self, name: str) -> "Vector":
        """Return an LLVM function of one argument, such as `floor` or `log`, applied to each lane."""
        kind = ir.FunctionType(self.value.type, [self.value.type])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}.v{self.count}f{self.bits}")
        return self._new(self.builder.call(function, [self.value]))

    def power_of_two(self) -> "Vector":
        """Return 2 to the power of these whole numbers: 0 below the range of floats, or for NaN, and inf above it."""
        fraction = _FRACTION_BITS[self.bits]
        bias = _EXPONENT_BIAS[self.bits]
        # Adding 2^fraction leaves the biased exponent in the lowest bits.
        shifted = (self.at_least(-bias).at_most(bias + 1) + (2.0**fraction + bias)).as_integers()
        return self._from_integers(self.builder.shl(shifted, self._integers(fraction)))

    def split(self) -> tuple["Vector", "Vector"]:
        """Return m from 1 to 2 and whole e, such that these positive normal floats are m·2^e."""
        builder = self.builder
        fraction = _FRACTION_BITS[self.bits]
        bias = _EXPONENT_BIAS[self.bits]
        bits = self.as_integers()
        fraction_bits = builder.and_(bits, self._integers((1 << fraction) - 1))
        mantissa = builder.or_(fraction_bits, self._integers(bias << fraction))
        exponent_bits = builder.lshr(bits, self._integers(fraction))
        # As the lowest bits of the float 2^fraction, they add the biased exponent to it.
        shifted = builder.or_(exponent_bits, self._integers((bias + fraction) << fraction))
        return self._from_integers(mantissa), self._from_integers(shifted) - (2.0**fraction + bias)

    def as_integers(self) -> Any:
        """Return the same bits as an LLVM vector of integers."""
        return self.builder.bitcast(self.value, self._integers(0).type)

    def _new(self, value: Any) -> "Vector":
        return Vector(self.builder, value)

    def _pair(self, other: "Vector | float") -> tuple[Any, Any]:
        operand = other if isinstance(other, Vector) else self.constant(other)
        count = max(self.count, operand.count)
        return self.spread(count).value, operand.spread(count).value

    def _integers(self, number: int) -> Any:
        return ir.Constant(ir.VectorType(ir.IntType(self.bits), self.count), [number] * self.count)

    def _from_integers(self, value: Any) -> "Vector":
        return self._new(self.builder.bitcast(value, self.value.type))


@dataclass(frozen=True)
class Wide:
    """Numbers from zero up, as mantissa·2^exponent with a float for each, so that they never underflow.

    Zero has the exponent -inf. A mantissa stays near 1 as long as `tidy` follows every few products.
    """

    mantissa: Vector
    exponent: Vector

    @staticmethod
    def of(plain: Vector) -> "Wide":
        """Return plain numbers in wide form. Only float64 ones may be subnormal."""
        if plain.bits == 32:
            return Wide(plain, plain.constant(0)).tidy()
        is_normal = plain > 2.0**-900
        mantissa = plain.where(is_normal, plain * 2.0**200)  # lifts a subnormal number to where `split` can read it
        return Wide(mantissa, plain.constant(0).where(is_normal, -200)).tidy()

    @staticmethod
    def exp(logs: Vector) -> "Wide":
        """Return e to the power of float64 numbers, to the last digit or two."""
        exponent = (logs * math.log2(math.e) + 0.5).call("floor")
        rest = (logs - exponent * _LN2_HIGH - exponent * _LN2_LOW).at_least(-0.5).at_most(0.5)
        series = rest.constant(1 / math.factorial(_EXP_DEGREE))
        for power in reversed(range(_EXP_DEGREE)):
            series = series * rest + 1 / math.factorial(power)
        return Wide(series.where(logs > -math.inf, 0), exponent)

    def tidy(self) -> "Wide":
        """Return the same numbers with mantissas from 1 to 2."""
        mantissa, shift = self.mantissa.split()
        positive = self.mantissa > 0
        return Wide(mantissa.where(positive, 0), (self.exponent + shift).where(positive, -math.inf))

    def plain(self) -> Vector:
        """Return the numbers as ordinary floats."""
        return self.mantissa * self.exponent.power_of_two()

    def resized(self, bits: int) -> "Wide":
        """Return the numbers in floats of another size."""
        return Wide(self.mantissa.resized(bits), self.exponent.resized(bits))

    def spread(self, count: int) -> "Wide":
        """Return one lane repeated."""
        return Wide(self.mantissa.spread(count), self.exponent.spread(count))

    def __mul__(self, other: "Wide") -> "Wide":
        return Wide(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def aligned_with(self, other: "Wide") -> tuple[Vector, Vector, Vector]:
        """Return the mantissas of two numbers at the greater of their exponents, and that exponent."""
        exponent = self.exponent.at_least(other.exponent)
        mine, theirs = (Wide(part.mantissa, part.exponent - exponent).plain() for part in (self, other))
        return mine, theirs, exponent

    def __add__(self, other: "Wide") -> "Wide":
        mine, theirs, exponent = self.aligned_with(other)
        return Wide(mine + theirs, exponent)
