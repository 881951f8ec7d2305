"""Tree networks, the Bayesian networks in which each variable has at most one parent: counting and scoring them.

A *place* is an index into a tree's `variables`. Its conditional probability tables lie one after another in one vector,
each as the parent's states by the child's.
"""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers, log, starts_of
from sumprod.jit import kernel
from sumprod.learn.binned import Binned
from sumprod.statistics.chow_liu import Pairs, chow_liu_forest

_PRIOR_ROWS = 2.0  # that draw a slice's marginal toward the whole table's; chosen by hand


class Tree(NamedTuple):
    """The arcs of a tree network, and the counts of its tables."""

    variables: Integers  # parents first
    parents: Integers  # the variable that is the parent of each, or -1
    starts: Integers  # of the tables
    counts: Floats
    totals: Floats  # of each entry's row
    priors: Floats  # each entry's share of the pseudocount

    @staticmethod
    def counted(data: Binned, rows: Integers, variables: Integers, parents: Integers | None = None) -> "Tree":
        """Return the counts of some rows for given arcs; by default, for none."""
        if parents is None:
            parents = np.full(len(variables), -1)
        parent_sizes = np.where(parents < 0, 1, data.sizes[parents])
        starts = starts_of(parent_sizes * data.sizes[variables])
        counts, totals, priors = _count_tables(
            data.codes, data.sample.weights, rows, variables, parents, starts, data.sizes, data.marginals, data.starts
        )
        return Tree(variables, parents, starts, counts, totals, priors)

    def tables(self, pseudocount: float | Floats) -> Floats:
        """Return the probabilities (n_xu + α π_x) / (n_u + α), or a row of them for each α in a column of pseudocounts.

        Where no row has the parent's state u, they are the prior π.
        """
        prior_rows = np.where(self.totals > 0, pseudocount, 1.0)
        return (self.counts + prior_rows * self.priors) / (self.totals + prior_rows)

    def log_likelihoods(self, data: Binned, rows: Integers, pseudocounts: Floats) -> Floats:
        """Return the log-probability of some rows, as rows by pseudocounts."""
        logs = np.ascontiguousarray(log(self.tables(pseudocounts[:, None])).T)
        return _score_rows(data.codes, rows, self.variables, self.parents, self.starts, data.sizes, data.starts, logs)


def learn_tree(
    data: Binned, rows: Integers, variables: Integers, favoured: Pairs = (), sums_dependence: bool = False
) -> tuple[Tree, Floats]:
    """Return the Chow-Liu tree of a slice and, if it `sums_dependence`, how much each variable shares with the rest.

    An arc that is no stronger than chance would make it is left out, so the tree may fall into several.
    """
    forest = chow_liu_forest(
        data.codes,
        data.sample.weights,
        rows,
        variables,
        data.sizes,
        is_weighted=data.is_weighted,
        discounts_chance=True,
        favoured=favoured,
        sums_dependence=sums_dependence,
    )
    return Tree.counted(data, rows, forest.variables, forest.parents), forest.total_dependence


@kernel
def _count_tables(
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
    """Return the `counts`, `totals` and `priors` of a tree, as the rows of a matrix.

    A table is counted on the rows that have both its cells. A root's prior is the whole table's marginal, and a child's
    is its marginal in these rows.
    """
    result = np.zeros((3, starts[-1]))
    counts = result[0]
    totals = result[1]
    priors = result[2]
    for row in rows:
        cells = codes[row]
        weight = weights[row]
        for place in range(len(variables)):
            size = sizes[variables[place]]
            state = cells[variables[place]]
            entry = starts[place] + state + (size * cells[parents[place]] if parents[place] >= 0 else 0)
            if state < size and entry < starts[place + 1]:  # a missing parent points beyond the table
                counts[np.uint64(entry)] += weight

    for place in range(len(variables)):
        size = sizes[variables[place]]
        first = starts[place]
        stop = starts[place + 1]
        is_child = parents[place] >= 0
        table_total = 0.0
        for row_start in range(first, stop, size):
            row_total = 0.0
            for state in range(size):
                row_total += counts[row_start + state]
                priors[first + state] += counts[row_start + state] * is_child  # for now, the child's own counts
            for state in range(size):
                totals[row_start + state] = row_total
            table_total += row_total * is_child
        for state in range(size):
            marginal = marginals[marginal_starts[variables[place]] + state]
            prior = (priors[first + state] + _PRIOR_ROWS * marginal) / (table_total + _PRIOR_ROWS)
            for entry in range(first + state, stop, size):
                priors[entry] = prior
    return result


@kernel
def _score_rows(
    codes: Integers,
    rows: Integers,
    variables: Integers,
    parents: Integers,
    starts: Integers,
    sizes: Integers,
    state_starts: Integers,
    log_tables: Floats,
) -> Floats:
    """Return the log-probability of each row under each column of `log_tables`, a *candidate*.

    Missing cells are summed out by passing messages from the leaves up. A message goes straight into the row's total
    if the parent is observed, and otherwise waits in `messages`, by state of the parent.
    """
    candidates = log_tables.shape[1]
    logs = np.zeros((len(rows), candidates))
    messages = np.zeros((state_starts[-1], candidates))
    for index in range(len(rows)):
        cells = codes[rows[index]]
        total = logs[index]
        for place in range(len(variables) - 1, -1, -1):
            variable = variables[place]
            parent = parents[place]
            size = sizes[variable]
            state = cells[variable]
            parent_state = cells[parent] if parent >= 0 else 0
            is_parent_known = parent < 0 or parent_state < sizes[parent]
            if is_parent_known and state < size:
                for candidate in range(candidates):
                    total[candidate] += log_tables[np.uint64(starts[place] + parent_state * size + state), candidate]
                continue

            inbox = state_starts[variable]
            first_state, stop_state = (state, state + 1) if state < size else (0, size)
            first_given, stop_given = (parent_state, parent_state + 1) if is_parent_known else (0, sizes[parent])
            for given in range(first_given, stop_given):
                for candidate in range(candidates):
                    message = -np.inf
                    for x in range(first_state, stop_state):
                        log_entry = log_tables[starts[place] + given * size + x, candidate]
                        message = np.logaddexp(message, log_entry + messages[inbox + x, candidate])
                    if is_parent_known:
                        total[candidate] += message
                    else:
                        messages[state_starts[parent] + given, candidate] += message
            for x in range(size):
                for candidate in range(candidates):
                    messages[inbox + x, candidate] = 0.0
    return logs
