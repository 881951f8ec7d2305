"""The Bayesian score of a variable's parents, and the greedy choice of the best among those before it in an order.

A family's score is the log Bayes factor of its table against no parents, under Dirichlet priors, less a price of ln D
for each arc among D variables. Both sides are counted on the rows that have the whole family, so families with
different gaps can be compared.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.jit import helper, kernel
from sumprod.learn.binned import Binned
from sumprod.parallel import in_order

PRIOR = 0.5  # Jeffreys's, for each state in each context
LEAST_GAIN = 1e-6  # a smaller one may be rounding
# These were chosen by hand.
_MOST_ENTRIES = 1 << 16  # of one table
_MOST_CANDIDATES = 40  # for the parents of one variable
_MOVE_COST = 20_000  # of one move of a search, in cells counted

ParentSet = frozenset[int]


class _DistinctRows(NamedTuple):
    """A coded table that holds equal rows once, with an index of the cells that are not at their column's mode."""

    columns: Integers  # variables by rows
    weights: Floats
    sizes: Integers
    modes: Integers
    rows_off_mode: Integers  # variable after variable
    off_mode_starts: Integers

    @staticmethod
    def of(data: Binned) -> "_DistinctRows":
        """Return each distinct row once with its total weight, and where each column is off its commonest state."""
        codes = np.ascontiguousarray(data.codes)
        as_bytes = codes.view(f"V{codes[0].nbytes}").ravel()
        _, first_rows, distinct_row_of = np.unique(as_bytes, return_index=True, return_inverse=True)
        columns = codes[first_rows].T.copy()
        modes = np.array([np.bincount(column).argmax() for column in columns])
        off_mode = [np.flatnonzero(cells != mode).astype(np.uint32) for cells, mode in zip(columns, modes, strict=True)]
        return _DistinctRows(
            columns=columns,
            weights=np.bincount(distinct_row_of, data.sample.weights).astype(float),
            sizes=data.sizes.astype(np.int64),
            modes=modes,
            rows_off_mode=np.concatenate(off_mode),
            off_mode_starts=starts_of(list(map(len, off_mode))),
        )


class FamilyScores:
    """The scores of sets of parents. Each set is counted once, together with every way to add one more.

    `work` is the number of cells counted so far, by which a search keeps to its budget.
    """

    def __init__(self, data: Binned) -> None:
        self._rows = _DistinctRows.of(data)
        self.sizes = self._rows.sizes
        self.work = 0.0
        self._arc_price = math.log(len(self.sizes))
        self._known: dict[tuple[int, ParentSet], list[float]] = {}
        self._additions = list(in_order(self._screened, range(len(self.sizes))))
        self.candidates = [set(additions[1:]) for additions in self._additions]  # for the parents of each variable

    def score(self, child: int, parents: ParentSet) -> float:
        """Return the score of one family."""
        return self._with_each_addition(child, parents)[0]

    def best(self, child: int, ranks: Sequence[float]) -> tuple[float, ParentSet]:
        """Return the score and the parents, of lower rank, that no addition, removal or exchange of one improves."""
        earlier = [(place, added) for place, added in enumerate(self._additions[child]) if ranks[added] < ranks[child]]
        allowed = [(0, child), *earlier]
        best_score = 0.0
        best_parents = ParentSet()
        while True:
            current = best_parents
            for kept in [current, *(current - {parent} for parent in current)]:
                scores = self._with_each_addition(child, kept)
                for place, added in allowed:
                    if scores[place] > best_score + LEAST_GAIN:
                        best_score = scores[place]
                        best_parents = (kept | {added}) - {child}
            self.work += _MOVE_COST
            if best_parents == current:
                return best_score, best_parents

    def counts(self, child: int, parents: Sequence[int]) -> Floats:
        """Return the contingency table of the rows that have a whole family, with the child's axis last."""
        family = np.array([*parents, child])
        shape = self.sizes[family]
        entries = _joint_states(self._rows.columns, self.sizes, family) + 1  # entry 0 takes the rows with gaps
        return np.bincount(entries, self._rows.weights, shape.prod() + 1)[1:].reshape(shape).astype(float)

    def _screened(self, child: int) -> list[int]:
        """Return the child itself, which stands for adding nothing, and the variables that tell most about it."""
        others = np.delete(np.arange(len(self.sizes)), child)
        if len(others) > _MOST_CANDIDATES:
            scores = _log_bayes_factors(self._rows, np.array([child]), others)
            others = np.sort(others[np.argsort(-scores, kind="stable")[:_MOST_CANDIDATES]])
        return [child, *others.tolist()]

    def _with_each_addition(self, child: int, parents: ParentSet) -> list[float]:
        """Return the score of a family with each of the child's `_additions` as one more parent."""
        if (child, parents) not in self._known:
            additions = np.array(self._additions[child])
            factors = _log_bayes_factors(self._rows, np.array([*sorted(parents), child]), additions)
            arc_counts = len(parents) + (additions != child)
            self._known[child, parents] = (factors - self._arc_price * arc_counts).tolist()
            self.work += len(additions) * len(self._rows.weights)
        return self._known[child, parents]


@kernel
def _joint_states(columns: Integers, sizes: Integers, variables: Integers) -> Integers:
    """Return the joint state of some variables in each row, the last fastest, or -1 where one is missing."""
    states = np.zeros(columns.shape[1], np.int64)
    for variable in variables:
        column = columns[variable]
        size = sizes[variable]
        for row in range(len(states)):
            states[row] = -1 if states[row] < 0 or column[row] == size else states[row] * size + column[row]
    return states


@kernel
def _log_bayes_factors(rows: _DistinctRows, family: Integers, additions: Integers) -> Floats:
    """Return the log Bayes factor of a family, whose child is last, with each of `additions` as one more parent.

    Adding the child adds nothing. Only the rows where an added variable is off its mode are counted again, and the
    counts at its mode are what is left of the family's.
    """
    weights = rows.weights
    child = family[-1]
    child_size = rows.sizes[child]
    entries = _joint_states(rows.columns, rows.sizes, family) + 1  # entry 0 takes the rows with gaps
    entry_count = 1
    for variable in family:
        entry_count *= rows.sizes[variable]
    family_counts = np.zeros(entry_count + 1)
    for row in range(len(entries)):
        family_counts[np.uint64(entries[row])] += weights[row]

    factors = np.full(len(additions), -np.inf)
    for place, added in enumerate(additions):
        states = 1 if added == child else rows.sizes[added]
        if added != child and (entry_count * states > _MOST_ENTRIES or (family == added).any()):
            continue
        counts = np.zeros((states + 1, entry_count + 1))  # the last row takes the added variable's gaps
        mode = 0
        if added != child:
            mode = rows.modes[added]
            column = rows.columns[added]
            for row in rows.rows_off_mode[rows.off_mode_starts[added] : rows.off_mode_starts[added + 1]]:
                counts[np.uint64(column[row]), np.uint64(entries[row])] += weights[row]
        for entry in range(entry_count + 1):
            counts[mode, entry] = family_counts[entry] - counts[:, entry].sum()

        log_evidence = 0.0
        child_counts = np.zeros(child_size)
        for table in counts[:states]:
            for start in range(1, entry_count + 1, child_size):
                log_evidence += _log_evidence(table[start : start + child_size])
                for state in range(child_size):
                    child_counts[state] += table[start + state]
        factors[place] = log_evidence - _log_evidence(child_counts)
    return factors


@helper
def _log_evidence(counts: Floats) -> float:
    """Return the log marginal likelihood of K counts: ln [Γ(Kα) / Γ(Kα + n) Π_k Γ(α + n_k) / Γ(α)]."""
    log_product = 0.0
    total = 0.0
    for count in counts:
        if count > 0:
            log_product = log_product + math.lgamma(count + PRIOR) - math.lgamma(PRIOR)
            total += count
    total_prior = PRIOR * len(counts)
    return log_product + math.lgamma(total_prior) - math.lgamma(total_prior + total) if total > 0 else 0.0
