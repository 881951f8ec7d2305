"""Choosing each variable's parents among those before it in an order, and searching for the order.

A family's score is the log Bayes factor of its table against no parents, less a price for each arc. Both sides are
counted on the rows that have the whole family, so families with different gaps can be compared.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.jit import helper, kernel
from sumprod.learn.binned import Binned
from sumprod.parallel import in_order

PRIOR = 0.5  # Jeffreys's, for each state in each context
_MOST_ENTRIES = 1 << 16  # of one table
_MOST_CANDIDATES = 40
_CALL_COST = 20_000  # of one move of a search, in cells counted
_NOISE = 1e-6

Family = frozenset[int]


class Families:
    """The scores of sets of parents. Each set is counted once, together with every way to add one more."""

    def __init__(self, data: Binned) -> None:
        codes = np.ascontiguousarray(data.codes)
        _, firsts, copies = np.unique(codes.view(f"V{codes[0].nbytes}").ravel(), return_index=True, return_inverse=True)
        self.columns, self.weights = codes[firsts].T.copy(), np.bincount(copies, data.sample.weights)  # equal rows once
        self.sizes, self.work = data.sizes.astype(np.int64), 0.0
        usual = np.array([np.bincount(column).argmax() for column in self.columns])
        rows = [np.flatnonzero(own != code).astype(np.uint32) for own, code in zip(self.columns, usual, strict=True)]
        unusual = np.concatenate(rows), starts_of(list(map(len, rows)))
        self._count = partial(_scores, self.columns, self.weights, self.sizes, usual, *unusual)
        self._price = math.log(len(self.sizes))
        self._scores: dict[tuple[int, Family], list[float]] = {}
        self.candidates = list(in_order(self._screened, range(len(self.sizes))))
        self.can_use = [set(own[1:]) for own in self.candidates]

    def score(self, child: int, parents: Family) -> float:
        """Return the score of one family."""
        return self._extended(child, parents)[0]

    def best(self, child: int, ranks: Sequence[float]) -> tuple[float, Family]:
        """Return the score and the parents, of lower rank, that no addition, removal or exchange of one improves."""
        allowed = [(place, own) for place, own in enumerate(self.candidates[child]) if ranks[own] < ranks[child]]
        best, parents = 0.0, Family()
        while True:
            start = parents
            for base in [start, *(start - {parent} for parent in start)]:
                scores = self._extended(child, base)
                for place, added in [(0, child), *allowed]:
                    if scores[place] > best + _NOISE:
                        best, parents = scores[place], (base | {added}) - {child}
            self.work += _CALL_COST
            if parents == start:
                return best, parents

    def counts(self, child: int, parents: Sequence[int]) -> Floats:
        """Return the table of the rows that have a whole family, with the child's axis last."""
        family = np.array([*parents, child])
        cells, sizes = _joint_states(self.columns, self.sizes, family), self.sizes[family]
        return np.bincount(cells + 1, self.weights, sizes.prod() + 1)[1:].reshape(sizes).astype(float)

    def _screened(self, child: int) -> list[int]:
        """Return the child itself, which stands for adding nothing, and the variables that tell most about it."""
        others = np.delete(np.arange(len(self.sizes)), child)
        if len(others) > _MOST_CANDIDATES:
            scores = self._count(np.array([child]), others)
            others = np.sort(others[np.argsort(-scores, kind="stable")[:_MOST_CANDIDATES]])
        return [child, *others.tolist()]

    def _extended(self, child: int, base: Family) -> list[float]:
        if (child, base) not in self._scores:
            added = np.array(self.candidates[child])
            scores = self._count(np.array([*sorted(base), child]), added)
            self._scores[child, base] = (scores - self._price * (len(base) + (added != child))).tolist()
            self.work += len(added) * len(self.weights)
        return self._scores[child, base]


def search_order(families: Families, rng: np.random.Generator, starts: int, work: float) -> list[int]:
    """Return the best order from some random starts, each improved by moving one variable at a time."""
    best, found = -math.inf, []
    for _ in range(starts):
        order, total, last = rng.permutation(len(families.sizes)).tolist(), 0.0, -1.0
        while total > last + _NOISE and families.work < work:
            for variable in list(order):
                if families.work < work:
                    order = _moved(families, order, variable)
            ranks = np.argsort(order).tolist()
            last, total = total, sum(families.best(child, ranks)[0] for child in order)
        if total > best:
            best, found = total, order
    return found


def _moved(families: Families, order: list[int], variable: int) -> list[int]:
    """Return the order with one variable in its best place. Each step down changes only two families."""
    others = [other for other in order if other != variable]
    ranks = np.argsort([variable, *others]).astype(float).tolist()
    own, gains = 0.0, [0.0]
    for other in others:
        uses = variable in families.can_use[other]
        gain = -families.best(other, ranks)[0] if uses else 0.0
        ranks[variable] = ranks[other] + 0.5
        gain += families.best(other, ranks)[0] if uses else 0.0
        if other in families.can_use[variable]:
            gain, own = gain - own, families.best(variable, ranks)[0]
            gain += own
        gains.append(gains[-1] + gain)
    place = int(np.argmax(gains))
    if gains[place] <= gains[order.index(variable)] + _NOISE:
        return order
    return [*others[:place], variable, *others[place:]]


@kernel
def _joint_states(columns: Integers, sizes: Integers, variables: Integers) -> Integers:
    """Return the joint state of some variables in each row, the last fastest, or -1 where one is missing."""
    states = np.zeros(columns.shape[1], np.int64)
    for variable in variables:
        column, size = columns[variable], sizes[variable]
        for row in range(len(states)):
            states[row] = -1 if states[row] < 0 or column[row] == size else states[row] * size + column[row]
    return states


@kernel
def _scores(
    columns: Integers,
    weights: Floats,
    sizes: Integers,
    usual: Integers,
    unusual_rows: Integers,
    starts: Integers,
    family: Integers,
    added: Integers,
) -> Floats:
    """Return the log Bayes factor of a family, whose child is last, with each of `added` as one more parent.

    Adding the child adds nothing. Only the rows where an added variable lacks its usual outcome are counted again.
    """
    cells, size, entries = _joint_states(columns, sizes, family) + 1, sizes[family[-1]], 1  # cell 0 takes the gaps
    for variable in family:
        entries *= sizes[variable]
    whole, scores = np.zeros(entries + 1), np.full(len(added), -np.inf)
    for row in range(len(cells)):
        whole[np.uint64(cells[row])] += weights[row]
    for place, variable in enumerate(added):
        states, column = 1 if variable == family[-1] else sizes[variable], columns[variable]
        if variable != family[-1] and (entries * states > _MOST_ENTRIES or (family == variable).any()):
            continue
        counts, totals, score = np.zeros((states + 1, entries + 1)), np.zeros(size), 0.0
        rest = counts[0 if variable == family[-1] else usual[variable]]
        if variable != family[-1]:
            for row in unusual_rows[starts[variable] : starts[variable + 1]]:
                counts[np.uint64(column[row]), np.uint64(cells[row])] += weights[row]
        for cell in range(entries + 1):
            rest[cell] = whole[cell] - counts[:, cell].sum()
        for table in counts[:states]:
            for start in range(1, entries + 1, size):
                score += _log_evidence(table[start : start + size])
                for state in range(size):
                    totals[state] += table[start + state]
        scores[place] = score - _log_evidence(totals)
    return scores


@helper
def _log_evidence(counts: Floats) -> float:
    log, rows, prior = 0.0, 0.0, PRIOR * len(counts)
    for count in counts:
        if count > 0:
            log, rows = log + math.lgamma(count + PRIOR) - math.lgamma(PRIOR), rows + count
    return log + math.lgamma(prior) - math.lgamma(prior + rows) if rows > 0 else 0.0
