"""Exact search for the most probable values of some variables: branch and bound on the engine's batched passes.

One pass bounds a branch and each option in it, so it both drops the hopeless options and shows where to split. The
branches of many rows of evidence share their passes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers
from sumprod.engine.machine import Machine
from sumprod.jit import clock, kernel
from sumprod.queries.map.bounding import Bounder
from sumprod.queries.map.options import Problem
from sumprod.queries.map.tabulation import tabulated
from sumprod.queries.modes import TIE

# These were chosen by hand.
_OPERATIONS_PER_ROUND = 1 << 27
_OPERATIONS_PER_NUMBER = 20  # that NumPy handles for a branch
_MOST_BRANCHES = 8192  # in one round
_FIRST_TABULATED_BRANCHES = 8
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
    """The search for the `count` best values of a problem's variables, where a row does not give them."""

    def __init__(self, problem: Problem, bounding: Callable[..., Machine], count: int, known: Floats) -> None:
        """`bounding` makes a machine take maxima. `known` is the log-value that a row's assignments must exceed."""
        variable_count = len(problem.positions)
        self._problem = problem
        self._bounding = bounding
        self._count = count
        self._has_one_row = len(known) == 1
        self._bounder = Bounder.of(problem, bounding())
        self._first_options = problem.option_start[:-1]
        self._variable_of = np.arange(variable_count).repeat(np.diff(problem.option_start))  # by option
        self._is_observed = problem.is_observed.T[:, self._variable_of]  # rows by options
        self._thresholds = known + TIE  # by row: what a branch must exceed to matter
        self._best = np.empty((0, 1 + variable_count), np.int64)  # for each assignment: its row, then its options
        self._best_logs = np.empty(0)

    def run(self, deadline: float) -> Found:
        """Search depth-first until the best are proved or `clock()` passes the deadline.

        The first round always runs. A hard row is left unfinished unless it is searched alone.
        """
        row_count = len(self._thresholds)
        allowed = ~self._is_observed
        allowed[:, self._first_options] = True  # one option stands for an observed value
        stack = [_Branches(np.arange(row_count), allowed, np.full(row_count, np.inf))]
        spent = np.zeros(row_count, np.int64)  # branches, by row
        missed = np.full(row_count, -np.inf)  # the best bound of those that were given up
        may_tabulate = self._has_one_row
        round_size = row_count
        while stack and (clock() < deadline or not spent.any()):
            if may_tabulate and spent[0] > _PATIENCE:
                self._tabulate()
                may_tabulate = False
                round_size = _FIRST_TABULATED_BRANCHES
            round_size = min(round_size, self._most_at_once())
            branches = _popped(stack, round_size)
            is_given_up = (spent[branches.rows] > _PATIENCE) & (not self._has_one_row)
            np.maximum.at(missed, branches.rows[is_given_up], branches.bounds[is_given_up])
            branches = branches.take(~is_given_up & (branches.bounds > self._thresholds[branches.rows]))
            spent += np.bincount(branches.rows, minlength=row_count)
            children = self._expanded(branches.rows, branches.allowed) if len(branches.rows) else branches
            if len(children.rows):
                stack.append(children)
            round_size *= 2  # small rounds at first reach good assignments sooner
        for branches in stack:
            np.maximum.at(missed, branches.rows, branches.bounds)
        return self._found(missed)

    def _found(self, missed: Floats) -> Found:
        problem = self._problem
        option_cells = np.concatenate([options.cells for options in problem.options])
        may_lack_best = ~problem.is_observed.T & [not options.are_complete for options in problem.options]
        return Found(
            rows=self._best[:, 0],
            cells=option_cells[self._best[:, 1:]].T,
            logs=self._best_logs,
            log_bounds=np.where(may_lack_best.any(axis=1), np.inf, missed),
            is_finished=missed <= self._thresholds,
        )

    def _tabulate(self) -> None:
        machine = self._bounding(self._problem.evaluator.machine(look_up=False))
        self._bounder = tabulated(self._problem, machine) or self._bounder

    def _most_at_once(self) -> int:
        cost = self._bounder.machine.plan.cost + _OPERATIONS_PER_NUMBER * self._bounder.numbers_per_branch
        return int(np.clip(_OPERATIONS_PER_ROUND // cost, 1, _MOST_BRANCHES))

    def _expanded(self, rows: Integers, allowed: Flags) -> _Branches:
        """Bound some branches and try assignments in them. Return their children, the most promising last."""
        bounds, shares = self._bounds(rows, allowed)
        variable_count = len(self._first_options)
        is_assignment = allowed.sum(axis=1) == variable_count  # whose bound is its value
        chosen = np.nonzero(allowed[is_assignment])[1].reshape(-1, variable_count)
        self._keep(rows[is_assignment], chosen, bounds[is_assignment])
        bounds[is_assignment] = -np.inf

        (tried,) = np.nonzero(bounds > self._thresholds[rows])
        if self._has_one_row:
            tried = tried[np.argsort(bounds[tried])[-_TRIES:]]
        if len(tried):
            failed = tried[self._try(rows[tried], shares[tried]) == -np.inf]
            if len(failed):  # among ties and zeros, the options that are best one by one may not go together
                self._try(rows[failed], self._bounder.greedy(rows[failed], allowed[failed]))

        child_count = 2 * len(rows)
        children = _Branches(
            rows.repeat(2), np.empty((child_count, allowed.shape[1]), bool), np.full(child_count, -np.inf)
        )
        _split(shares, bounds, self._problem.option_start, self._thresholds[rows], children.allowed, children.bounds)
        unneeded = (children.bounds == -np.inf).sum()
        return children.take(np.argsort(children.bounds)[unneeded:])

    def _bounds(self, rows: Integers, allowed: Flags) -> tuple[Floats, Floats]:
        """Return what `Bounder.bounds` does, on all cores."""
        bounder = self._bounder

        def chunk(start: int, stop: int) -> tuple[Floats, Floats]:
            return bounder.bounds(rows[start:stop], allowed[start:stop])

        chunks = self._problem.evaluator.in_chunks(len(rows), chunk, bounder.machine, bounder.numbers_per_branch)
        bounds, shares = map(np.concatenate, zip(*chunks, strict=True))
        np.copyto(shares, allowed, where=self._is_observed[rows])
        return bounds, shares

    def _try(self, rows: Integers, shares: Floats) -> Floats:
        """Evaluate, for some branches, the assignment of each variable's most promising option. Return those logs."""
        every_option = np.arange(shares.shape[1])
        highest = np.maximum.reduceat(shares, self._first_options, axis=1)[:, self._variable_of]
        chosen = np.maximum.reduceat(np.where(shares == highest, every_option, 0), self._first_options, axis=1)
        if self._count > 1:  # the runners-up are often one change away from the best
            best = chosen[-1]
            changes = np.argsort(np.where(np.isin(every_option, best), 0.0, shares[-1]))[-_TRIES:]
            is_changed = self._variable_of[changes, None] == np.arange(len(best))
            chosen = np.concatenate([chosen, np.where(is_changed, changes[:, None], best)])
            rows = np.append(rows, np.full(len(changes), rows[-1]))
        allowed = np.zeros((len(rows), len(every_option)), bool)
        np.put_along_axis(allowed, chosen, True, axis=1)
        logs = self._bounder.values(rows, allowed)
        self._keep(rows, chosen, logs)
        return logs[: len(shares)]

    def _keep(self, rows: Integers, chosen: Integers, logs: Floats) -> None:
        """Merge some assignments into the best of their rows."""
        is_better = logs > self._thresholds[rows]
        if not is_better.any():
            return
        merged = np.concatenate([self._best, np.column_stack([rows, chosen])[is_better]])
        logs = np.append(self._best_logs, logs[is_better])
        order = np.lexsort((-logs, merged[:, 0]))  # by row, and best first
        _, distinct = np.unique(merged[order].view((np.void, merged[0].nbytes)), return_index=True)
        order = order[np.sort(distinct)]
        ordered_rows = merged[order, 0]
        ranks = np.arange(len(order)) - np.searchsorted(ordered_rows, ordered_rows)
        kept = order[ranks < self._count]
        self._best = merged[kept]
        self._best_logs = logs[kept]
        last = order[ranks == self._count - 1]
        self._thresholds[merged[last, 0]] = logs[last] + TIE


def _popped(stack: list[_Branches], size: int) -> _Branches:
    """Take up to `size` branches off the top of a stack."""
    branches = stack.pop()
    while stack and len(branches.rows) < size:
        branches = _Branches._make(map(np.concatenate, zip(stack.pop(), branches, strict=True)))
    if len(branches.rows) > size:
        stack.append(branches.take(slice(-size)))
    return branches.take(slice(-size, None))


@kernel
def _split(
    shares: Floats, bounds: Floats, option_start: Integers, thresholds: Floats, children: Flags, child_bounds: Floats
) -> None:
    """Drop each branch's hopeless options, and split it on the variable whose options have the lowest bounds.

    One child takes that variable's best option and the other the rest; a child that is not needed keeps the bound -inf.
    """
    for branch in range(len(bounds)):
        if not bounds[branch] > thresholds[branch]:
            continue
        hopeless_share = np.exp(thresholds[branch] - bounds[branch])
        with_best = children[2 * branch]
        with_rest = children[2 * branch + 1]
        cap = 1.0  # no assignment has more than the best share of any variable
        lowest_score = np.inf
        split_variable = split_option = -1
        split_runner_up = 0.0
        for variable in range(len(option_start) - 1):
            best = runner_up = 0.0
            best_option = -1
            for option in range(option_start[variable], option_start[variable + 1]):
                share = shares[branch, option]
                with_best[option] = with_rest[option] = share > hopeless_share
                if share > max(best, hopeless_share):
                    runner_up = best
                    best = share
                    best_option = option
                elif share > max(runner_up, hopeless_share):
                    runner_up = share
            cap = min(cap, best)
            score = best**2 + runner_up**2
            if runner_up > 0 and score < lowest_score:
                lowest_score = score
                split_variable = variable
                split_option = best_option
                split_runner_up = runner_up
        child_bounds[2 * branch] = bounds[branch] + np.log(cap)
        if split_variable >= 0:
            with_best[option_start[split_variable] : option_start[split_variable + 1]] = False
            with_best[split_option] = True
            with_rest[split_option] = False
            child_bounds[2 * branch + 1] = bounds[branch] + np.log(min(cap, split_runner_up))
