"""The Chow-Liu algorithm (Chow and Liu, 1968): the spanning tree of most mutual information."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.jit import kernel
from sumprod.statistics.g_test import MOST_LEVELS, Packed, binary_g_may_exceed, g_statistic, packed

Pairs = Sequence[tuple[int, int]]  # of variables

_FAVOURED_BONUS = 6.0  # of G: 2 ln 20, or prior odds of 20 to 1 for the arc


class Forest(NamedTuple):
    """Trees over the variables of a slice."""

    variables: Integers  # parents first
    parents: Integers  # the variable that is the parent of each, or -1
    total_dependence: Floats  # by place in the slice: the sum over all other variables, if it was asked for


def chow_liu_forest(
    codes: Integers,
    weights: Floats,
    rows: Integers,
    variables: Integers,
    sizes: Integers,
    *,
    is_weighted: bool,
    discounts_chance: bool,
    favoured: Pairs = (),
    sums_dependence: bool = False,
) -> Forest:
    """Return the maximum spanning forest of the pairs of variables that have a positive dependence.

    The dependence of a pair is G, or 2n times its mutual information. If it `discounts_chance`, the degrees of freedom
    are subtracted, which is what G averages under independence. The G of a `favoured` pair counts double and gains a
    bonus. `is_weighted` says whether any weight differs from 1.
    """
    place_of = {variable: place for place, variable in enumerate(variables.tolist())} if favoured else {}
    pairs = [(place_of[one], place_of[other]) for one, other in favoured if one in place_of and other in place_of]
    favoured_places = np.array([*pairs, *(pair[::-1] for pair in pairs)], np.int64).reshape(-1, 2)
    columns = packed(codes, weights, rows, variables, sizes, np.zeros(len(sizes), bool), is_weighted)
    order, parents, total_dependence = _prim(columns, float(discounts_chance), favoured_places, sums_dependence)
    return Forest(variables[order], np.append(variables, -1)[parents[order]], total_dependence)


@kernel
def _prim(
    columns: Packed, cost_per_degree: float, favoured: Integers, sums_dependence: bool
) -> tuple[Integers, Integers, Floats]:
    """Return the places with parents first, the parent of each place or -1, and each one's total dependence.

    Prim's algorithm computes the dependence of a pair when it needs it, so no matrix is kept. Unless the totals are
    wanted, it skips the binary pairs that cannot beat the best arc so far.
    """
    count = len(columns.seen_outcomes)
    parents = np.empty(count, np.int64)
    order = np.empty(count, np.int64)
    varying = 0
    constants = 0
    for place in range(count):
        parents[place] = -1
        if columns.seen_outcomes[place] > 1:
            order[varying] = place
            varying += 1
        else:  # a constant has no arcs, and goes to the end
            constants += 1
            order[count - constants] = place

    strongest = np.zeros(count)  # by place: the dependence of its best arc into the forest
    totals = np.zeros(count)
    is_favoured = np.zeros(count, np.bool_)  # by place: whether its pair with the newest member is
    scratch = np.empty(MOST_LEVELS)
    for step in range(varying - 1):  # order[: step + 1] is in the forest
        newest = order[step]
        for pair in range(len(favoured)):
            if favoured[pair, 0] == newest:
                is_favoured[favoured[pair, 1]] = True
        winner = step + 1
        for candidate in range(step + 1, varying):
            other = order[candidate]
            chance = cost_per_degree * (columns.seen_outcomes[newest] - 1) * (columns.seen_outcomes[other] - 1)
            may_skip = columns.is_binary[newest] and columns.is_binary[other]
            may_skip = may_skip and not sums_dependence and not is_favoured[other]
            g = 0.0
            if not may_skip or binary_g_may_exceed(columns, newest, other, strongest[other] + chance):
                g = g_statistic(columns, newest, other, scratch)
            if is_favoured[other]:
                g = 2 * g + _FAVOURED_BONUS
                is_favoured[other] = False
            dependence = g - chance
            totals[newest] += max(dependence, 0.0)
            totals[other] += max(dependence, 0.0)
            if dependence > strongest[other]:
                strongest[other] = dependence
                parents[other] = newest
            if strongest[other] > strongest[order[winner]]:
                winner = candidate
        order[step + 1], order[winner] = order[winner], order[step + 1]
    return order, parents, totals
