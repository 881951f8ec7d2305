"""The arcs of a Chow-Liu tree, by the statistic of the G-test. A *place* is an index into `variables`."""

import numpy as np

from sumprod.arrays import Flags, Floats, Integers
from sumprod.jit import helper, kernel
from sumprod.statistics.g_test import MOST_GROUPS, binary_statistic, packed, statistic_of, weight_in_both

_STATED_BONUS = 6.0  # of G: prior odds of 20 to 1 for the arc between a stated cause and its effect


@kernel
def strongest_arcs(
    codes: Integers,
    weights: Floats,
    rows: Integers,
    variables: Integers,
    sizes: Integers,
    is_ordered: Flags,
    is_weighted: bool,
    favoured: Integers,
    wants_sums: bool,
) -> tuple[Integers, Integers, Floats]:
    """Return the places with parents first, the parent of each place or -1, and the sum of each one's dependences.

    The dependence of a pair is G less its degrees of freedom: 2n times its mutual information, beyond what chance
    gives. Prim's algorithm computes each when it needs it, so no matrix is kept. `favoured` pairs of places count
    double, and gain a bonus. The sums are right only if `wants_sums`.
    """
    bits, own_weights, first, totals, kinds = packed(codes, weights, rows, variables, sizes, is_ordered, is_weighted)
    count, freedom, is_plain = len(variables), kinds[1], kinds[0]
    for place in range(count):
        freedom[place] -= 1
        is_plain[place] &= first[place + 1] - first[place] == 2
    order, parents, varying, last = np.empty(count, np.int64), np.empty(count, np.int64), 0, count - 1
    for place in range(count):  # a constant has no arcs, and goes to the end
        parents[place] = -1
        if freedom[place] > 0:
            order[varying], varying = place, varying + 1
        else:
            order[last], last = place, last - 1
    best, sums, is_favoured, margins = np.zeros(count), np.zeros(count), np.zeros(count), np.empty(MOST_GROUPS)
    for step in range(varying - 1):
        one, winner = order[step], step + 1
        for pair in range(len(favoured)):
            if favoured[pair, 0] == one:
                is_favoured[favoured[pair, 1]] = 1
        for candidate in range(step + 1, varying):
            other, strength = order[candidate], 0.0
            a, b = first[one], first[other]
            if not (is_plain[one] and is_plain[other]):
                strength = statistic_of(bits, own_weights, a, first[one + 1], b, first[other + 1], margins)
            elif wants_sums or is_favoured[other] or _may_exceed(bits, own_weights, totals, a, b, best[other] + 1):
                strength = binary_statistic(bits, own_weights, totals, a, b)
            if is_favoured[other]:
                strength, is_favoured[other] = 2 * strength + _STATED_BONUS, 0
            strength -= freedom[one] * freedom[other]
            sums[one] += max(strength, 0.0)
            sums[other] += max(strength, 0.0)
            if strength > best[other]:
                best[other], parents[other] = strength, one
            if best[other] > best[order[winner]]:
                winner = candidate
        order[step + 1], order[winner] = order[winner], order[step + 1]
    return order, parents, sums


@helper
def _may_exceed(bits: Integers, weights: Floats, totals: Floats, a: int, b: int, least: float) -> bool:
    """Return whether G of two binary variables can exceed some value, by G <= 2χ², which takes no logarithm."""
    rows = totals[a] + totals[a + 1]
    excess = weight_in_both(bits, weights, a, b) * rows - totals[a] * totals[b]
    return 2 * rows * excess * excess > least * totals[a] * totals[a + 1] * totals[b] * totals[b + 1]
