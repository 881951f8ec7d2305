"""Tree networks (Chow and Liu, 1968), in which each variable has at most one parent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers, log, starts_of
from sumprod.learn.binned import Binned
from sumprod.learn.cutset.kernels import count_tables, score_rows
from sumprod.statistics.chow_liu import strongest_arcs

Pairs = Sequence[tuple[int, int]]


class Tree(NamedTuple):
    """The counts of a tree network. Its tables lie one after another, each as the parent's states by the child's."""

    variables: Integers  # parents first
    parents: Integers  # the variable that is the parent of each, or -1
    starts: Integers  # of the tables
    counts: Floats
    totals: Floats  # of each entry's row
    priors: Floats  # each entry's share of the pseudocount

    @staticmethod
    def counted(data: Binned, rows: Integers, variables: Integers, parents: Integers | None = None) -> "Tree":
        """Return the counts of some rows for given arcs; by default, for none."""
        parents = np.full(len(variables), -1) if parents is None else parents
        starts = starts_of(data.sizes[variables] * np.where(parents < 0, 1, data.sizes[parents]))
        layout = variables, parents, starts
        tables = count_tables(data.codes, data.sample.weights, rows, *layout, data.sizes, data.marginals, data.starts)
        return Tree(*layout, *tables)

    def tables(self, pseudocount: float | Floats) -> Floats:
        """Return the probabilities, or for a column of pseudocounts a row of them each."""
        added = np.where(self.totals > 0, pseudocount, 1.0)
        return (self.counts + added * self.priors) / (self.totals + added)

    def log_likelihoods(self, data: Binned, rows: Integers, pseudocounts: Floats) -> Floats:
        """Return the log-probability of some rows, as rows by pseudocounts."""
        logs = np.ascontiguousarray(log(self.tables(pseudocounts[:, None])).T)
        return score_rows(data.codes, rows, self.variables, self.parents, self.starts, data.sizes, data.starts, logs)


def chow_liu(
    data: Binned, rows: Integers, variables: Integers, stated: Pairs = (), ranks: bool = False
) -> tuple[Tree, Floats]:
    """Return the tree of most mutual information, and, if it `ranks`, how much each variable shares with the rest.

    An arc that is no stronger than chance would make it is left out, so the tree may fall into several.
    """
    places = {variable: place for place, variable in enumerate(variables.tolist() if stated else ())}
    pairs = [(places[a], places[b]) for pair in stated for a, b in (pair, pair[::-1]) if a in places and b in places]
    own = data.codes, data.sample.weights, rows, variables, data.sizes, np.zeros(len(data.sizes), bool)
    favoured = np.array(pairs, np.int64).reshape(-1, 2)
    order, parents, sums = strongest_arcs(*own, data.is_weighted, favoured, ranks)
    return Tree.counted(data, rows, variables[order], np.append(variables, -1)[parents[order]]), sums
