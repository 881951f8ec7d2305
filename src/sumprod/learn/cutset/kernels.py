"""The compiled steps of a tree network: counting its tables and scoring rows.

A *place* is an index into `variables`. Tables lie one after another, each as the parent's states by the variable's own.
"""

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.jit import kernel

_PRIOR_ROWS = 2.0  # that draw a slice's marginal toward the whole table's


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
