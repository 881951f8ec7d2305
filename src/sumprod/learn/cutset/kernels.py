"""The compiled steps of a tree network: choosing its arcs, counting its tables and scoring rows.

A *place* is an index into `variables`. Tables lie one after another, each as the parent's states by the variable's own.
"""

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.jit import helper, kernel
from sumprod.learn.splitting.g_test import MOST_GROUPS, _binary_statistic, _merge, _statistic, _weight_in_both

_STATED_BONUS = 6.0  # of G: prior odds of 20 to 1 for the arc between a stated cause and its effect
_PRIOR_ROWS = 2.0  # that draw a slice's marginal toward the whole table's


@kernel
def strongest_arcs(
    codes: Integers,
    weights: Floats,
    rows: Integers,
    variables: Integers,
    counts: Floats,
    starts: Integers,
    is_weighted: bool,
    favoured: Integers,
    wants_sums: bool,
) -> tuple[Integers, Integers, Floats]:
    """Return the places with parents first, the parent of each place or -1, and the sum of each one's dependences.

    The dependence of a pair is G less its degrees of freedom: 2n times its mutual information, beyond what chance
    gives. Prim's algorithm computes each when it needs it, so no matrix is kept. `favoured` pairs of places count
    double, and gain a bonus. The sums are right only if `wants_sums`.
    """
    count = len(variables)
    group, first = np.empty(len(counts), np.int64), np.zeros(count + 1, np.int64)
    totals, freedom, is_plain = np.zeros(len(counts)), np.zeros(count), np.zeros(count, np.int64)
    for place in range(count):
        own = counts[starts[place] : starts[place + 1] - 1]
        first[place + 1] = _merge(own, False, first[place], group[starts[place] :], totals)
        group[starts[place + 1] - 1] = -1
        for seen in own:
            freedom[place] += seen > 0
        freedom[place] -= 1
        is_plain[place] = first[place + 1] - first[place] == 2 and counts[starts[place + 1] - 1] == 0

    bits, column = np.zeros((first[-1] + 1, (len(rows) + 63) // 64), np.int64), np.zeros(first[-1] + 1, np.int64)
    own_weights = np.empty(len(rows) if is_weighted else 0)
    for index in range(len(rows)):
        cells = codes[rows[index]]
        for place in range(count):
            column[group[np.uint64(starts[place] + cells[np.uint64(variables[place])])]] |= 1 << (index & 63)
        if is_weighted:
            own_weights[index] = weights[rows[index]]
        if index & 63 == 63 or index == len(rows) - 1:
            for outcome in range(len(column)):
                bits[outcome, index >> 6], column[outcome] = column[outcome], 0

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
                strength = _statistic(bits, own_weights, a, first[one + 1], b, first[other + 1], margins)
            elif wants_sums or is_favoured[other] or _may_exceed(bits, own_weights, totals, a, b, best[other] + 1):
                strength = _binary_statistic(bits, own_weights, totals, a, b)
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
    excess = _weight_in_both(bits, weights, a, b) * rows - totals[a] * totals[b]
    return 2 * rows * excess * excess > least * totals[a] * totals[a + 1] * totals[b] * totals[b + 1]


@kernel
def count_tables(
    codes: Integers,
    weights: Floats,
    rows: Integers,
    variables: Integers,
    parents: Integers,
    starts: Integers,
    sizes: Integers,
    marginals: Floats,
    marginal_starts: Integers,
) -> Floats:
    """Return for each entry its count, the total of its row, and its share of the pseudocount. `parents` are variables.

    A table is counted on the rows that have both its cells. A root's pseudocount is spread like the whole table's
    marginal, and a child's like the marginal in these rows.
    """
    tables = np.zeros((3, starts[-1]))
    counts, totals, priors = tables[0], tables[1], tables[2]
    for row in rows:
        cells, weight = codes[row], weights[row]
        for place in range(len(variables)):
            size, state = sizes[variables[place]], cells[variables[place]]
            entry = starts[place] + state + (size * cells[parents[place]] if parents[place] >= 0 else 0)
            if state < size and entry < starts[place + 1]:
                counts[np.uint64(entry)] += weight
    for place in range(len(variables)):
        size, first, stop = sizes[variables[place]], starts[place], starts[place + 1]
        total, is_child = 0.0, parents[place] >= 0
        for start in range(first, stop, size):
            seen = 0.0
            for state in range(size):
                seen += counts[start + state]
                priors[first + state] += counts[start + state] * is_child
            for state in range(size):
                totals[start + state] = seen
            total += seen * is_child
        for state in range(size):
            expected = marginals[marginal_starts[variables[place]] + state]
            prior = (priors[first + state] + _PRIOR_ROWS * expected) / (total + _PRIOR_ROWS)
            for entry in range(first + state, stop, size):
                priors[entry] = prior
    return tables


@kernel
def score_rows(
    codes: Integers,
    rows: Integers,
    variables: Integers,
    parents: Integers,
    starts: Integers,
    sizes: Integers,
    state_starts: Integers,
    log_tables: Floats,
) -> Floats:
    """Return the log-probability of each row under each column of `log_tables`, with missing cells summed out."""
    choices = log_tables.shape[1]
    logs, below = np.zeros((len(rows), choices)), np.zeros((state_starts[-1], choices))  # what a gap's children say
    for index in range(len(rows)):
        cells, total = codes[rows[index]], logs[index]
        for place in range(len(variables) - 1, -1, -1):
            variable, parent = variables[place], parents[place]
            size, state, given = sizes[variable], cells[variable], cells[parent] if parent >= 0 else 0
            is_known = parent < 0 or given < sizes[parent]
            if is_known and state < size:
                for choice in range(choices):
                    total[choice] += log_tables[np.uint64(starts[place] + given * size + state), choice]
                continue
            own = state_starts[variable]
            for context in range(given if is_known else 0, given + 1 if is_known else sizes[parent]):
                for choice in range(choices):
                    message = -np.inf
                    for x in range(state if state < size else 0, min(state + 1, size)):
                        entry = log_tables[starts[place] + context * size + x, choice]
                        message = np.logaddexp(message, entry + below[own + x, choice])
                    if is_known:
                        total[choice] += message
                    else:
                        below[state_starts[parent] + context, choice] += message
            for x in range(size):
                for choice in range(choices):
                    below[own + x, choice] = 0.0
    return logs
