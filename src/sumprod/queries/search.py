"""Exact search for the most probable values of some variables: branch and bound on the engine's batched passes.

Each variable has a list of *options*, and a *branch* allows some of them. The upward pass, with a maximum at each sum
that the variables decide, bounds the best value in a branch. Its flows bound the branch once more for each option, so
one pass both drops the hopeless options and shows where to split.
"""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, log, ranges, starts_of
from sumprod.data.conditions import EVERYWHERE
from sumprod.data.evidence import Evidence
from sumprod.engine.inputs import FEATURE, Inputs
from sumprod.engine.machine import Machine
from sumprod.jit import clock, kernel
from sumprod.queries.atoms import NumberAtoms
from sumprod.queries.evaluator import Evaluator

TIE = 1e-11  # in nats: values this close are equal but for rounding
_MOST_OPTIONS = 4096  # whole numbers between the modes of a variable's leaves
_OPERATIONS_PER_ROUND = 1 << 27


class _Options(NamedTuple):
    cells: Floats
    logs: Floats  # the weighted log-density of atom i at option i or, if atoms overlap, of each atom at each option
    are_complete: bool  # whether the best value is sure to be among them


class Found(NamedTuple):
    """The best assignments found, best first, and a bound on all that may have been missed."""

    cells: Floats  # as variables by assignments
    logs: Floats  # unnormalised
    log_bound: float  # -inf if none was missed
    timed_out: bool


def _options_of(evaluator: Evaluator, position: int, given: Evidence) -> _Options:
    atoms, region = evaluator.atoms(position), given.regions.get(position, EVERYWHERE)
    cells, logs = atoms.peaks(region)
    if evaluator.layout.reads_states(position):
        return _Options(cells, logs, True)
    assert isinstance(atoms, NumberAtoms)
    cells = np.unique(cells[logs > -np.inf])
    # Beyond the outermost modes every leaf falls; soft evidence and gaps in the region can still favour such a value.
    is_plain = len(region.lows) == 1
    are_complete = evaluator.schema.variables[position].whole and is_plain and np.ptp(cells) < _MOST_OPTIONS
    if are_complete:
        cells = np.arange(cells[0], cells[-1] + 1)
    return _Options(cells, atoms.log_densities(cells) + log(region.weight_at(cells)), bool(are_complete))


class Search:
    """The search for the `count` best values of the unobserved variables at some positions, given one row."""

    def __init__(
        self, evaluator: Evaluator, machine: Machine, positions: list[int], given: Evidence, count: int
    ) -> None:
        self._evaluator, self._machine, self._count = evaluator, machine, count
        self._positions, self._given = positions, given
        self._options = [_options_of(evaluator, position, given) for position in positions]
        self._starts = starts_of([len(options.cells) for options in self._options])
        self._cells = np.concatenate([options.cells for options in self._options])
        self._atoms, self._parts = evaluator.layout.atoms_of(positions)
        # The options carry the regions of the searched variables, whose atoms get features that each branch fills in.
        regions = {position: region for position, region in given.regions.items() if position not in positions}
        blank = {
            position: np.zeros(part.stop - part.start) for position, part in zip(positions, self._parts, strict=True)
        }
        self._inputs, log_scale = evaluator.prepare(Evidence(given.cells, regions), blank)
        channels = [channel for position in positions for channel in evaluator.layout.channels_of[position]]
        firsts = self._inputs.channels[[channel.number for channel in channels], FEATURE]
        self._features = ranges(firsts, [len(channel.atoms) for channel in channels])
        excess = [max(float(options.logs.max()), 0.0) for options in self._options]  # the guard needs at most 1
        self._logs = [options.logs - own for options, own in zip(self._options, excess, strict=True)]
        self._log_scale = float(np.sum(log_scale)) + sum(excess)
        self._diagonal = np.concatenate(self._logs) if all(logs.ndim == 1 for logs in self._logs) else None
        self._best: dict[bytes, float] = {}  # by the chosen options

    def run(self, deadline: float) -> Found:
        """Search until the best are proved, or until `clock()` passes the deadline with some found."""
        stack = [(np.ones((1, self._starts[-1]), bool), np.array([np.inf]))]
        most = int(np.clip(_OPERATIONS_PER_ROUND // self._machine.plan.cost, 1, 8192))
        size, root_bound = 1, None
        while stack and (clock() < deadline or not self._best):
            allowed, bounds = stack.pop()
            while stack and len(bounds) < size:
                allowed, bounds = (np.concatenate(pair) for pair in zip(stack.pop(), (allowed, bounds), strict=True))
            if len(bounds) > size:
                stack.append((allowed[:-size], bounds[:-size]))
            allowed = allowed[-size:][bounds[-size:] > self._threshold()]
            if not len(allowed):
                continue
            tops, by_option = self._bounds(allowed)
            root_bound = tops[0] if root_bound is None else root_bound
            self._try(by_option[np.argsort(tops)[-64:]])
            children, bounds = np.empty((2 * len(tops), allowed.shape[1]), bool), np.full(2 * len(tops), -np.inf)
            is_single = allowed.sum(axis=1) == len(self._positions)
            self._keep(np.nonzero(allowed[is_single])[1].reshape(-1, len(self._positions)), tops[is_single])
            _split(by_option, np.where(is_single, -np.inf, tops), self._starts, self._threshold(), children, bounds)
            if len(order := np.argsort(bounds)[(bounds == -np.inf).sum() :]):
                stack.append((children[order], bounds[order]))
            size = min(2 * size, most)  # small rounds at first reach good assignments sooner
        missed = max((float(bounds.max()) for _, bounds in stack), default=-np.inf)
        is_complete = all(options.are_complete for options in self._options)
        log_bound = missed if is_complete or root_bound is None else root_bound
        chosen = np.array([np.frombuffer(key, np.int64) for key in self._best])
        logs = np.array(list(self._best.values())) + self._log_scale
        return Found(self._cells[chosen].T, logs, log_bound + self._log_scale, missed > self._threshold())

    def _threshold(self) -> float:
        """Return what a branch must exceed to matter."""
        return min(self._best.values()) + TIE if len(self._best) == self._count else -np.inf

    def _keep(self, chosen: Integers, logs: Floats) -> None:
        for row in np.flatnonzero(logs > self._threshold()).tolist():
            self._best[chosen[row].astype(np.int64).tobytes()] = float(logs[row])
        self._best = dict(sorted(self._best.items(), key=lambda item: -item[1])[: self._count])

    def _try(self, by_option: Floats) -> None:
        """Evaluate, for some branches, the assignment that takes each variable's most promising option."""
        highest = np.repeat(np.maximum.reduceat(by_option, self._starts[:-1], axis=1), np.diff(self._starts), axis=1)
        numbered = np.where(by_option == highest, np.arange(by_option.shape[1]), 0)
        chosen = np.maximum.reduceat(numbered, self._starts[:-1], axis=1)
        allowed = np.zeros(by_option.shape, bool)
        np.put_along_axis(allowed, chosen, True, axis=1)
        self._keep(chosen, self._machine.up(self._inputs_of(self._atom_logs(allowed))))

    def _atom_logs(self, allowed: Flags) -> Floats:
        """Return the best log-value of each atom in each branch, as atoms by branches."""
        if self._diagonal is not None:
            return np.where(allowed.T, self._diagonal[:, None], -np.inf)
        parts = []
        for logs, own in zip(self._logs, np.split(allowed.T, self._starts[1:-1]), strict=True):
            masked = np.where(own, logs[..., None], -np.inf)
            parts.append(masked if logs.ndim == 1 else masked.max(axis=1))
        return np.concatenate(parts)

    def _inputs_of(self, atom_logs: Floats) -> Inputs:
        features = np.repeat(self._inputs.features, atom_logs.shape[1], axis=1)
        features[self._features] = atom_logs
        return self._inputs._replace(features=features)

    def _bounds(self, allowed: Flags) -> tuple[Floats, Floats]:
        """Return the log-bound of each branch, and that bound's share for each option, as branches by options."""

        def chunk(start: int, stop: int) -> tuple[Floats, Floats]:
            atom_logs = self._atom_logs(allowed[start:stop])
            tops, flows = self._machine.flows(self._inputs_of(atom_logs), self._atoms)
            if self._diagonal is None:
                flows = np.concatenate(
                    [_shares(logs, atom_logs[p], flows[p]) for logs, p in zip(self._logs, self._parts, strict=True)]
                )
            # A flow that underflowed is not known to be zero, and one that overflowed says nothing.
            return tops, np.where(allowed[start:stop], np.fmin(flows.T, 1.0) + 1e-300, 0.0)

        numbers = sum(logs.size for logs in self._logs)
        tops, shares = zip(*self._evaluator.in_chunks(len(allowed), chunk, self._machine, numbers), strict=True)
        return np.concatenate(tops), np.concatenate(shares)


def _shares(logs: Floats, atom_logs: Floats, flows: Floats) -> Floats:
    """Return the flows by option, from those by atom."""
    if logs.ndim == 1:
        return flows
    with np.errstate(invalid="ignore"):
        return np.nansum(flows[:, None] * np.exp(np.minimum(logs[:, :, None] - atom_logs[:, None], 0.0)), axis=0)


@kernel
def _split(shares: Floats, tops: Floats, starts: Integers, threshold: float, children: Flags, bounds: Floats) -> None:
    """Drop each branch's hopeless options, and split it on the variable whose options have the lowest bounds.

    One child takes that variable's best option and the other the rest; a child that is not needed keeps the bound -inf.
    """
    for branch in range(len(tops)):
        if not tops[branch] > threshold:
            continue
        least, first, rest = np.exp(threshold - tops[branch]), children[2 * branch], children[2 * branch + 1]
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
