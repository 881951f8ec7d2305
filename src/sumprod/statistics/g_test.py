"""The G-test of independence, on bit-packed columns.

For a contingency table n_ab with margins n_a and n_b and total n, G = 2 Σ n_ab ln(n_ab n / (n_a n_b)), which is 2n
times the mutual information. Each pair of variables is counted on the rows that have both cells.
"""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers
from sumprod.jit import helper, kernel
from sumprod.statistics.tallies import tally

# The outcomes of a variable are merged into at most so many *levels* for the test. Chosen by hand.
MOST_LEVELS = 16
_MOST_ORDERED_LEVELS = 5
_ROWS_PER_CELL = 5  # the usual least expected count of a contingency table
_X_LOG_X = np.arange(2048) * np.log(np.maximum(np.arange(2048), 1))  # most counts are small and whole


class Packed(NamedTuple):
    """A slice in which the rows at each level of each variable are a set of bits. Levels are numbered throughout."""

    bits: Integers  # levels by words of 64 rows
    row_weights: Floats  # empty if all are 1
    level_starts: Integers  # by place
    level_weights: Floats
    is_binary: Flags  # by place: whether it has two levels and no gaps
    seen_outcomes: Integers  # by place: how many occur, before any are merged


@kernel
def dependent_groups(
    codes: Integers,
    weights: Floats,
    rows: Integers,
    variables: Integers,
    sizes: Integers,
    is_ordered: Flags,
    is_weighted: bool,
    thresholds: Floats,
) -> Integers:
    """Return the connected components of the graph of dependent pairs, as a label for each variable.

    A pair is dependent if G exceeds the threshold for its degrees of freedom. The search is breadth first, so pairs
    that are already linked are never tested.
    """
    columns = packed(codes, weights, rows, variables, sizes, is_ordered, is_weighted)
    count = len(variables)
    scratch = np.empty(MOST_LEVELS)
    labels = np.empty(count, np.int64)
    order = np.empty(count, np.int64)
    for place in range(count):
        order[place] = place
    labelled = 0  # the places in order[:labelled] have labels
    for visit in range(count):
        one = order[visit]
        if visit == labelled:  # a new component
            labels[one] = one
            labelled += 1
        one_freedom = _level_count(columns, one) - 1
        if one_freedom < 1:
            continue
        for candidate in range(labelled, count):
            other = order[candidate]
            other_freedom = _level_count(columns, other) - 1
            if other_freedom < 1:
                continue
            if g_statistic(columns, one, other, scratch) > thresholds[one_freedom * other_freedom]:
                labels[other] = labels[one]
                order[candidate] = order[labelled]
                order[labelled] = other
                labelled += 1
    return labels


@kernel
def packed(
    codes: Integers,
    weights: Floats,
    rows: Integers,
    variables: Integers,
    sizes: Integers,
    is_ordered: Flags,
    is_weighted: bool,
) -> Packed:
    """Return a slice as sets of bits."""
    counts, starts = tally(codes, weights, rows, variables, sizes)
    count = len(variables)
    level_of = np.empty(len(counts), np.int64)  # by entry of the tally
    level_starts = np.zeros(count + 1, np.int64)
    level_weights = np.zeros(len(counts))
    is_binary = np.zeros(count, np.bool_)
    seen_outcomes = np.zeros(count, np.int64)
    for place in range(count):
        first = starts[place]
        missing = starts[place + 1] - 1
        for outcome in range(first, missing):
            seen_outcomes[place] += counts[outcome] > 0
        level_starts[place + 1] = _merge_outcomes(
            counts[first:missing], is_ordered[variables[place]], level_starts[place], level_of[first:], level_weights
        )
        level_of[missing] = -1  # an extra last level takes all missing cells
        is_binary[place] = counts[missing] == 0 and level_starts[place + 1] - level_starts[place] == 2

    bits = np.zeros((level_starts[-1] + 1, (len(rows) + 63) // 64), np.int64)
    word_bits = np.zeros(len(bits), np.int64)  # by level: the word that is being filled
    row_weights = np.empty(len(rows) if is_weighted else 0)
    for word in range(bits.shape[1]):
        for index in range(64 * word, min(64 * word + 64, len(rows))):
            cells = codes[rows[index]]
            bit = 1 << (index & 63)
            for place in range(count):
                word_bits[level_of[np.uint64(starts[place] + cells[np.uint64(variables[place])])]] |= bit
            if is_weighted:
                row_weights[index] = weights[rows[index]]
        for level in range(len(bits)):
            bits[level, word] = word_bits[level]
            word_bits[level] = 0
    return Packed(bits, row_weights, level_starts, level_weights, is_binary, seen_outcomes)


@helper
def _merge_outcomes(counts: Floats, is_ordered: bool, first: int, level_of: Integers, level_weights: Floats) -> int:
    """Give each outcome of a variable a level from `first` on, and return the next free level.

    If too many outcomes occur, neighbours share a level, so that the levels have about equal weight.
    """
    total = 0.0
    seen = 0
    for count in counts:
        total += count
        seen += count > 0
    most = MOST_LEVELS
    if is_ordered:
        most = int(max(2.0, min(np.sqrt(total / _ROWS_PER_CELL), _MOST_ORDERED_LEVELS)))

    weight_below = 0.0
    last_quantile = -1
    level = first - 1
    for outcome in range(len(counts)):
        if counts[outcome] > 0:
            quantile = outcome
            if seen > most:
                quantile = min(int(most * (weight_below + counts[outcome] / 2) / total), most - 1)
            level += quantile != last_quantile
            last_quantile = quantile
            weight_below += counts[outcome]
            level_weights[level] += counts[outcome]
        level_of[outcome] = level
    return level + 1


@helper
def _level_count(columns: Packed, place: int) -> int:
    return columns.level_starts[place + 1] - columns.level_starts[place]


@helper
def g_statistic(columns: Packed, one: int, other: int, scratch: Floats) -> float:
    """Return G for the variables at two places. `scratch` has room for `MOST_LEVELS` numbers."""
    if columns.is_binary[one] and columns.is_binary[other]:
        return binary_g_statistic(columns, one, other)
    first_column = columns.level_starts[other]
    width = _level_count(columns, other)
    column_totals = scratch
    for column in range(width):
        column_totals[column] = 0.0
    half_g = 0.0
    total = 0.0
    for level in range(columns.level_starts[one], columns.level_starts[one + 1]):
        level_total = 0.0
        for column in range(width):
            both = _weight_in_both(columns, level, first_column + column)
            half_g += _x_log_x(both)
            level_total += both
            column_totals[column] += both
        half_g -= _x_log_x(level_total)
        total += level_total
    for column in range(width):
        half_g -= _x_log_x(column_totals[column])
    return 2 * (half_g + _x_log_x(total))


@helper
def binary_g_statistic(columns: Packed, one: int, other: int) -> float:
    """Return G for two binary variables, where one count and the margins give the whole table."""
    a0, a1, b0, b1, both = _two_by_two(columns, one, other)
    cells = _x_log_x(both) + _x_log_x(a0 - both) + _x_log_x(b0 - both) + _x_log_x(a1 - b0 + both)
    margins = _x_log_x(a0) + _x_log_x(a1) + _x_log_x(b0) + _x_log_x(b1)
    return 2 * (cells - margins + _x_log_x(a0 + a1))


@helper
def binary_g_may_exceed(columns: Packed, one: int, other: int, least: float) -> bool:
    """Return whether G of two binary variables can exceed some value, by G ≤ 2χ², which takes no logarithm."""
    a0, a1, b0, b1, both = _two_by_two(columns, one, other)
    total = a0 + a1
    excess = both * total - a0 * b0
    return 2 * total * excess * excess > least * a0 * a1 * b0 * b1


@helper
def _two_by_two(columns: Packed, one: int, other: int) -> tuple[float, float, float, float, float]:
    """Return the two margins of one binary variable, those of another, and the weight at the first level of both."""
    a = columns.level_starts[one]
    b = columns.level_starts[other]
    margins = columns.level_weights
    return margins[a], margins[a + 1], margins[b], margins[b + 1], _weight_in_both(columns, a, b)


@helper
def _weight_in_both(columns: Packed, a: int, b: int) -> float:
    """Return the weight of the rows that are at both of two levels."""
    bits = columns.bits
    if not len(columns.row_weights):
        count = 0
        for word in range(bits.shape[1]):
            count += _bit_count(bits[a, word] & bits[b, word])
        return float(count)
    weight = 0.0
    for word in range(bits.shape[1]):
        both = bits[a, word] & bits[b, word]
        while both:
            lowest_bit = _bit_count(~both & (both - 1))
            weight += columns.row_weights[64 * word + lowest_bit]
            both &= both - 1
    return weight


@helper
def _bit_count(word: int) -> int:
    """Return the number of set bits. The compiler knows this idiom, and emits one instruction."""
    x = np.uint64(word)
    x -= (x >> np.uint64(1)) & np.uint64(0x5555555555555555)
    x = (x & np.uint64(0x3333333333333333)) + ((x >> np.uint64(2)) & np.uint64(0x3333333333333333))
    x = (x + (x >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64((x * np.uint64(0x0101010101010101)) >> np.uint64(56))  # type: ignore[return-value]


@helper
def _x_log_x(x: float) -> float:
    if x < len(_X_LOG_X) and x == int(x):
        return _X_LOG_X[int(x)]
    return x * np.log(x) if x > 0 else 0.0
