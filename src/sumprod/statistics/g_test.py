"""Groups of dependent variables by the G-test, on bit-packed columns."""

import numpy as np

from sumprod.arrays import Flags, Floats, Integers
from sumprod.jit import helper, kernel
from sumprod.statistics.tallies import tally

MOST_GROUPS = 16  # the outcomes of a variable are merged into at most this many for the test
_MOST_ORDERED_GROUPS = 5
_X_LOG_X = np.arange(2048) * np.log(np.maximum(np.arange(2048), 1))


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
    """Return for each variable the first that a chain of dependent pairs links it to.

    A pair is dependent if G = 2 Σ n_ab ln(n_ab n / (n_a n_b)), over the rows that have both, exceeds the threshold for
    its degrees of freedom. Pairs that are already linked are never tested.
    """
    bits, row_weights, first_group, totals, kinds = packed(
        codes, weights, rows, variables, sizes, is_ordered, is_weighted
    )
    count, is_complete = len(variables), kinds[0]
    labels, order = np.empty(count, np.int64), np.empty(count, np.int64)
    linked, margins = 0, np.empty(MOST_GROUPS)
    for place in range(count):
        order[place] = place
    for visit in range(count):  # breadth first: order[:linked] has labels
        one = order[visit]
        if visit == linked:
            labels[one], linked = one, linked + 1
        a, a_stop = first_group[one], first_group[one + 1]
        for candidate in range(linked, count if a_stop - a > 1 else 0):
            other = order[candidate]
            b, b_stop = first_group[other], first_group[other + 1]
            if b_stop - b < 2:
                continue
            if a_stop - a + b_stop - b == 4 and is_complete[one] and is_complete[other]:
                statistic = binary_statistic(bits, row_weights, totals, a, b)
            else:
                statistic = statistic_of(bits, row_weights, a, a_stop, b, b_stop, margins)
            if statistic > thresholds[(a_stop - a - 1) * (b_stop - b - 1)]:
                labels[other], order[candidate], order[linked] = labels[one], order[linked], other
                linked += 1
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
) -> tuple[Integers, Floats, Integers, Floats, Integers]:
    """Return a slice as a row of bits for each group of outcomes, with the weights of its rows if they have any.

    Then follow the first group of each variable, the weight of each group, and two rows by variable: whether it has no
    gaps, and how many of its outcomes occur.
    """
    counts, starts = tally(codes, weights, rows, variables, sizes)
    count = len(variables)
    group, first_group = np.empty(len(counts), np.int64), np.zeros(count + 1, np.int64)
    totals, kinds = np.zeros(len(counts)), np.zeros((2, count), np.int64)
    for place in range(count):
        first, missing = starts[place], starts[place + 1] - 1
        ordered = is_ordered[variables[place]]
        first_group[place + 1] = _merge(counts[first:missing], ordered, first_group[place], group[first:], totals)
        group[missing], kinds[0, place] = -1, counts[missing] == 0
        for outcome in range(first, missing):
            kinds[1, place] += counts[outcome] > 0

    bits = np.zeros((first_group[-1] + 1, (len(rows) + 63) // 64), np.int64)  # the last row takes missing cells
    word_bits, row_weights = np.zeros(len(bits), np.int64), np.empty(len(rows) if is_weighted else 0)
    for word in range(bits.shape[1]):
        for index in range(64 * word, min(64 * word + 64, len(rows))):
            cells, bit = codes[rows[index]], 1 << (index & 63)
            for place in range(count):
                word_bits[group[np.uint64(starts[place] + cells[np.uint64(variables[place])])]] |= bit
            if is_weighted:
                row_weights[index] = weights[rows[index]]
        for row in range(len(bits)):
            bits[row, word], word_bits[row] = word_bits[row], 0
    return bits, row_weights, first_group, totals, kinds


@helper
def _merge(counts: Floats, is_ordered: bool, first: int, group: Integers, totals: Floats) -> int:
    """Number the outcomes that occur from `first`, joining neighbours if they are too many. Return the next number."""
    rows, present = 0.0, 0
    for count in counts:
        rows, present = rows + count, present + (count > 0)
    most = int(max(2.0, min(np.sqrt(rows / 5), _MOST_ORDERED_GROUPS))) if is_ordered else MOST_GROUPS
    reached, last_quantile, number = 0.0, -1, first - 1
    for outcome in range(len(counts)):
        if counts[outcome] > 0:
            quantile = outcome if present <= most else min(int(most * (reached + counts[outcome] / 2) / rows), most - 1)
            number += quantile != last_quantile
            reached, last_quantile = reached + counts[outcome], quantile
            totals[number] += counts[outcome]
        group[outcome] = number
    return number + 1


@helper
def binary_statistic(bits: Integers, weights: Floats, totals: Floats, a: int, b: int) -> float:
    """Return G for two variables with two groups each and no gaps, where one count gives the whole table."""
    both, rows = weight_in_both(bits, weights, a, b), totals[a] + totals[a + 1]
    cells = _x_log_x(both) + _x_log_x(totals[a] - both) + _x_log_x(totals[b] - both)
    cells += _x_log_x(totals[a + 1] - totals[b] + both)
    margins = _x_log_x(totals[a]) + _x_log_x(totals[a + 1]) + _x_log_x(totals[b]) + _x_log_x(totals[b + 1])
    return 2 * (cells - margins + _x_log_x(rows))


@helper
def statistic_of(bits: Integers, weights: Floats, a: int, a_stop: int, b: int, b_stop: int, margins: Floats) -> float:
    half, rows = 0.0, 0.0
    for column in range(b_stop - b):
        margins[column] = 0.0
    for row in range(a, a_stop):
        margin = 0.0
        for column in range(b_stop - b):
            both = weight_in_both(bits, weights, row, b + column)
            half, margin = half + _x_log_x(both), margin + both
            margins[column] += both
        half, rows = half - _x_log_x(margin), rows + margin
    for column in range(b_stop - b):
        half -= _x_log_x(margins[column])
    return 2 * (half + _x_log_x(rows))


@helper
def weight_in_both(bits: Integers, weights: Floats, a: int, b: int) -> float:
    count, weight = 0, 0.0
    if not len(weights):
        for word in range(bits.shape[1]):
            count += _bit_count(bits[a, word] & bits[b, word])
        return float(count)
    for word in range(bits.shape[1]):
        both = bits[a, word] & bits[b, word]
        while both:
            weight += weights[64 * word + _bit_count(~both & (both - 1))]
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
