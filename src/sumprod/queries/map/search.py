"""Exact search for the most probable values of some variables: branch and bound on the engine's batched passes.

One pass bounds a branch and each option in it, so it both drops the hopeless options and shows where to split. The
branches of many rows of evidence share their passes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, starts_of
from sumprod.data.evidence import Evidence
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.machine import Machine
from sumprod.jit import clock, kernel
from sumprod.queries.map.options import Bounder, options_of
from sumprod.queries.map.tabulation import tabulated

TIE = 1e-11  # in nats: values this close are equal but for rounding
_OPERATIONS_PER_ROUND, _OPERATIONS_PER_NUMBER = 1 << 27, 20
_PATIENCE = 256  # branches, after which a row is worth a program of its own
_TRIES = 64  # assignments in each round of a search for one row


class Found(NamedTuple):
    """The best assignments found, in the order of their rows and best first, and bounds on all that were missed."""

    rows: Integers
    cells: Floats  # as variables by assignments; those of observed variables mean nothing
    logs: Floats  # unnormalised
    log_bounds: Floats  # by row; -inf if none was missed
    is_finished: Flags  # by row


class _Branches(NamedTuple):
    rows: Integers
    allowed: Flags  # branches by options
    bounds: Floats

    def take(self, which: slice | Flags | Integers) -> "_Branches":
        return _Branches._make(field[which] for field in self)


class Search:
    """The search for the `count` best values of the variables at some positions, where a row does not give them."""

    def __init__(
        self,
        evaluator: Evaluator,
        bounding: Callable[..., Machine],
        positions: list[int],
        given: Evidence,
        count: int,
        known: Floats,
    ) -> None:
        """`bounding` makes a machine take maxima. `known` is the log-value that a row's assignments must exceed."""
        self._evaluator, self._count, self._is_alone = evaluator, count, len(known) == 1
        self._options = [options_of(evaluator, position, given) for position in positions]
        self._bounding, self._problem = bounding, (positions, self._options, given)
        self._bounder = Bounder.of(evaluator, bounding(), *self._problem)
        self._starts = starts_of([len(options.cells) for options in self._options])
        self._variable_of = np.arange(len(positions)).repeat(np.diff(self._starts))
        self._is_observed = ~np.isnan(given.cells[positions]).T[:, self._variable_of]  # rows by options
        self._thresholds = known + TIE  # by row: what a branch must exceed to matter
        self._best, self._logs = np.empty((0, 1 + len(positions)), np.int64), np.empty(0)  # a row, then its options

    def run(self, deadline: float) -> Found:
        """Search until the best are proved or `clock()` passes the deadline.

        The first round always runs. A hard row is left unfinished unless it is searched alone.
        """
        size, allowed = len(self._thresholds), ~self._is_observed
        allowed[:, self._starts[:-1]] = True  # one option stands for an observed value
        stack = [_Branches(np.arange(size), allowed, np.full(size, np.inf))]
        spent, missed, may_tabulate = np.zeros(size, np.int64), np.full(size, -np.inf), self._is_alone
        while stack and (clock() < deadline or not spent.any()):
            if may_tabulate and spent[0] > _PATIENCE:
                machine, may_tabulate, size = self._bounding(self._evaluator.machine(look_up=False)), False, 8
                self._bounder = tabulated(self._evaluator, machine, *self._problem) or self._bounder
            size = min(size, self._most_at_once())
            branches = _popped(stack, size)
            is_left = (spent[branches.rows] > _PATIENCE) & (not self._is_alone)
            np.maximum.at(missed, branches.rows[is_left], branches.bounds[is_left])
            branches = branches.take(~is_left & (branches.bounds > self._thresholds[branches.rows]))
            spent += np.bincount(branches.rows, minlength=len(spent))
            if len(branches.rows) and len((children := self._expanded(branches.rows, branches.allowed)).rows):
                stack.append(children)
            size *= 2  # small rounds at first reach good assignments sooner
        for branches in stack:
            np.maximum.at(missed, branches.rows, branches.bounds)
        is_unsure = ~self._is_observed[:, self._starts[:-1]] & [not own.are_complete for own in self._options]
        cells = np.concatenate([options.cells for options in self._options])[self._best[:, 1:]].T
        bounds = np.where(is_unsure.any(axis=1), np.inf, missed)
        return Found(self._best[:, 0], cells, self._logs, bounds, missed <= self._thresholds)

    def _numbers_per_branch(self) -> int:
        return sum(logs.size for logs in self._bounder.logs)

    def _most_at_once(self) -> int:
        cost = self._bounder.machine.plan.cost + _OPERATIONS_PER_NUMBER * self._numbers_per_branch()
        return int(np.clip(_OPERATIONS_PER_ROUND // cost, 1, 8192))

    def _expanded(self, rows: Integers, allowed: Flags) -> _Branches:
        """Bound some branches and try assignments in them. Return their children, the most promising last."""

        def chunk(start: int, stop: int) -> tuple[Floats, Floats]:
            return self._bounder.bounds(rows[start:stop], allowed[start:stop])

        chunks = self._evaluator.in_chunks(len(rows), chunk, self._bounder.machine, self._numbers_per_branch())
        tops, shares = map(np.concatenate, zip(*chunks, strict=True))
        np.copyto(shares, allowed, where=self._is_observed[rows])
        is_single = allowed.sum(axis=1) == len(self._options)
        self._keep(rows[is_single], np.nonzero(allowed[is_single])[1].reshape(-1, len(self._options)), tops[is_single])
        tops[is_single] = -np.inf
        (promising,) = np.nonzero(tops > self._thresholds[rows])
        tried = promising[np.argsort(tops[promising])[-_TRIES:]] if self._is_alone else promising
        # Among ties and zeros, the options that are best one by one may not go together.
        if len(tried) and len(failed := tried[self._try(rows[tried], shares[tried]) == -np.inf]):
            self._try(rows[failed], self._bounder.greedy(rows[failed], allowed[failed]))
        children, bounds = np.empty((2 * len(tops), allowed.shape[1]), bool), np.full(2 * len(tops), -np.inf)
        _split(shares, tops, self._starts, self._thresholds[rows], children, bounds)
        return _Branches(rows.repeat(2), children, bounds).take(np.argsort(bounds)[(bounds == -np.inf).sum() :])

    def _try(self, rows: Integers, shares: Floats) -> Floats:
        """Evaluate, for some branches, the assignment of each variable's most promising option. Return those logs."""
        highest = np.maximum.reduceat(shares, self._starts[:-1], axis=1)[:, self._variable_of]
        numbered = np.where(shares == highest, np.arange(shares.shape[1]), 0)
        chosen = np.maximum.reduceat(numbered, self._starts[:-1], axis=1)
        if self._count > 1:  # the runners-up are often one change away from the best
            changes = np.argsort(np.where(np.isin(np.arange(shares.shape[1]), chosen[-1]), 0.0, shares[-1]))[-_TRIES:]
            near = np.where(self._variable_of[changes, None] == np.arange(len(chosen.T)), changes[:, None], chosen[-1])
            rows, chosen = np.append(rows, np.full(len(near), rows[-1])), np.concatenate([chosen, near])
        allowed = np.zeros((len(rows), shares.shape[1]), bool)
        np.put_along_axis(allowed, chosen, True, axis=1)
        self._keep(rows, chosen, logs := self._bounder.values(rows, allowed))
        return logs[: len(shares)]

    def _keep(self, rows: Integers, chosen: Integers, logs: Floats) -> None:
        """Merge some assignments into the best of their rows."""
        if not (is_better := logs > self._thresholds[rows]).any():
            return
        best = np.concatenate([self._best, np.column_stack([rows, chosen])[is_better]])
        logs = np.append(self._logs, logs[is_better])
        order = np.lexsort((-logs, best[:, 0]))
        order = order[np.sort(np.unique(best[order].view(f"V{best[0].nbytes}"), return_index=True)[1])]
        ranks = np.arange(len(order)) - np.searchsorted(best[order, 0], best[order, 0])
        self._best, self._logs = best[order[ranks < self._count]], logs[order[ranks < self._count]]
        last = order[ranks == self._count - 1]
        self._thresholds[best[last, 0]] = logs[last] + TIE


def _popped(stack: list[_Branches], size: int) -> _Branches:
    """Take up to `size` branches off the top of a stack."""
    branches = stack.pop()
    while stack and len(branches.rows) < size:
        branches = _Branches._make(map(np.concatenate, zip(stack.pop(), branches, strict=True)))
    if len(branches.rows) > size:
        stack.append(branches.take(slice(-size)))
    return branches.take(slice(-size, None))


@kernel
def _split(shares: Floats, tops: Floats, starts: Integers, limits: Floats, children: Flags, bounds: Floats) -> None:
    """Drop each branch's hopeless options, and split it on the variable whose options have the lowest bounds.

    One child takes that variable's best option and the other the rest; a child that is not needed keeps the bound -inf.
    """
    for branch in range(len(tops)):
        if not tops[branch] > limits[branch]:
            continue
        least, first, rest = np.exp(limits[branch] - tops[branch]), children[2 * branch], children[2 * branch + 1]
        cap, lowest, variable, option, runner_up = 1.0, np.inf, -1, -1, 0.0
        for own in range(len(starts) - 1):
            best, second, place = 0.0, 0.0, -1
            for candidate in range(starts[own], starts[own + 1]):
                share = shares[branch, candidate]
                first[candidate] = rest[candidate] = share > least
                if share > max(best, least):
                    best, second, place = share, best, candidate
                elif share > max(second, least):
                    second = share
            cap = min(cap, best)
            score = best**2 + second**2
            if second > 0 and score < lowest:
                lowest, variable, option, runner_up = score, own, place, second
        bounds[2 * branch] = tops[branch] + np.log(cap)
        if variable >= 0:
            first[starts[variable] : starts[variable + 1]] = False
            first[option], rest[option] = True, False
            bounds[2 * branch + 1] = tops[branch] + np.log(min(cap, runner_up))
