"""The inner loop of elimination: multiplying the factors of one bucket, a block of entries at a time.

The product has an axis for the bucket's variable, and then those of its message. The last few axes span one block, and
the *outer* ones before them count the blocks.
"""

from typing import Any

from sumprod.arrays import Floats, Integers
from sumprod.engine.elimination.factors import Factors
from sumprod.engine.elimination.narrowing import repeat
from sumprod.engine.elimination.work import BLOCK, SAFE, Work
from sumprod.graph.graph import NONE
from sumprod.jit import helper, kernel

# Fewer entries than these are faster one by one. Both were chosen by hand.
_LONG_RUN = 12  # that lie side by side, or are one and the same
_LONG_TOTAL = 5  # that add up into one


@kernel(_nrt=False, fastmath={"reassoc", "contract", "nsz"})
def sweep(
    factors: Factors,
    work: Work,
    variable: int,
    values: Floats,
    flows: Floats,
    offsets: Integers,
    is_max: Any,
    to_tables: Any,
) -> bool:
    """Sum a bucket's product into its message or, given `flows`, send those back down. Return False for underflow."""
    message = len(factors.start) + variable
    scope = work.scope[message]
    size = work.start[message + 1] - work.start[message]
    outer = work.width[message]
    block = 1
    while outer and (block == 1 or block * work.left[scope[outer - 1]] <= BLOCK):
        outer -= 1
        block *= work.left[scope[outer]]
    if _align(work, variable, message, outer, block, offsets) < SAFE:
        return False

    is_down = len(flows) > 0
    products = work.buffer[:block]
    if not is_down:
        values[work.start[message] : work.start[message + 1]] = 0.0
    work.digit[: outer + 1] = 0
    for _ in range(work.left[variable]):
        for first in range(work.start[message], work.start[message] + size, block):
            common = _locate(work, variable, outer, values)
            if common > 0:
                part = flows[first:] if is_down else values[first:]  # of the message
                for entry in range(block):
                    products[entry] = common * part[entry] if is_down else common
                _multiply(work, variable, values, offsets, products)
                if is_down:
                    _send(work, variable, 0 if to_tables else len(factors.start), flows, offsets, products)
                else:
                    for entry in range(block):
                        part[entry] = max(part[entry], products[entry]) if is_max else part[entry] + products[entry]
            _advance(work, scope, outer)
    return True


@helper
def _advance(work: Work, scope: Integers, outer: int) -> None:
    """Move the digits on to the next block. Digit 0 is the state of the bucket's variable."""
    axis = outer
    while axis and work.digit[axis] + 1 == work.left[scope[axis - 1]]:
        work.digit[axis] = 0
        axis -= 1
    work.digit[axis] += 1


@helper
def _align(work: Work, variable: int, message: int, outer: int, block: int, offsets: Integers) -> float:
    """Give each factor of a bucket its strides, and its offsets within a block. Return the least positive product."""
    scope = work.scope[message]
    least = 1.0
    member = work.bucket[variable]
    while member != NONE:
        member_axis = work.width[member] - 1
        stride = 1
        offset_count = 1
        offsets[0] = 0
        for axis in range(work.width[message] - 1, -1, -1):
            step = stride * (work.scope[member, member_axis] == scope[axis])  # 0 if the factor lacks this variable
            state_count = work.left[scope[axis]]
            if axis >= outer and _varies_in_block(work, member, message, outer):
                for place in range(1, state_count):
                    repeat(offsets, offset_count, place, place * step)
                offset_count *= state_count
            work.stride[member, axis + 1] = step
            if step:
                member_axis -= 1
                stride *= state_count
        work.stride[member, 0] = stride
        run = 0
        while offset_count > 1 and run < block and offsets[run] == run * offsets[1]:
            run += 1
        work.run[member] = run
        least *= work.least[member]
        offsets = offsets[block * (offset_count > 1) :]
        member = work.next_factor[member]
    return least


@helper
def _varies_in_block(work: Work, member: int, message: int, outer: int) -> bool:
    return work.scope[member, work.width[member] - 1] >= work.scope[message, outer]


@helper
def _locate(work: Work, variable: int, outer: int, values: Floats) -> float:
    """Find where each factor's part of the current block starts. Return the product of the constant parts."""
    common = 1.0
    member = work.bucket[variable]
    while member != NONE:
        base = work.start[member]
        for axis in range(outer + 1):
            base += work.digit[axis] * work.stride[member, axis]
        common *= 1.0 if work.run[member] else values[base]
        work.base[member] = base
        member = work.next_factor[member]
    return common


@helper
def _multiply(work: Work, variable: int, values: Floats, offsets: Integers, products: Floats) -> None:
    """Multiply a block by each factor that varies within it."""
    member = work.bucket[variable]
    while member != NONE:
        part = values[work.base[member] :]
        run = work.run[member]
        if run >= _LONG_RUN:
            for first in range(0, len(products), run):
                source = part[offsets[first] :]
                target = products[first:]
                if offsets[1]:
                    for entry in range(run):
                        target[entry] *= source[entry]
                else:
                    value = source[0]
                    for entry in range(run):
                        target[entry] *= value
        elif run:
            for entry in range(len(products)):
                products[entry] *= part[offsets[entry]]
        offsets = offsets[len(products) * (run > 0) :]
        member = work.next_factor[member]


@helper
def _send(work: Work, variable: int, first_wanted: int, flows: Floats, offsets: Integers, products: Floats) -> None:
    """Add a block's flows to each factor that is constant within it, and to the others from `first_wanted` on."""
    total = total_of(products, len(products))
    member = work.bucket[variable]
    while member != NONE:
        part = flows[work.base[member] :]
        run = work.run[member]
        if not run:
            part[0] += total
        elif member < first_wanted:
            pass
        elif not offsets[1] and run >= _LONG_TOTAL:
            for first in range(0, len(products), run):
                part[offsets[first]] += total_of(products[first:], run)
        elif run >= _LONG_RUN:
            for first in range(0, len(products), run):
                target = part[offsets[first] :]
                source = products[first:]
                for entry in range(run):
                    target[entry] += source[entry]
        else:
            for entry in range(len(products)):
                part[offsets[entry]] += products[entry]
        offsets = offsets[len(products) * (run > 0) :]
        member = work.next_factor[member]


@helper
def total_of(numbers: Floats, count: int) -> float:
    """Return the sum of the first `count` numbers."""
    total = 0.0
    for entry in range(count):
        total += numbers[entry]
    return total
