"""Upper bounds on the best assignment in a *branch*, which allows some of each variable's options.

The upward pass, with a maximum at each sum that the variables decide, bounds the best value in a branch. Its flows
bound the branch once more for each option.
"""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, starts_of
from sumprod.engine.inputs import Inputs
from sumprod.engine.machine import Machine
from sumprod.queries.map.options import Problem

_LEAST_SHARE = 1e-300  # a flow that underflowed is not known to be zero


class Bounder(NamedTuple):
    """Runs branches through the engine. Each belongs to one row of evidence; `allowed` is branches by options."""

    machine: Machine
    channel_variable: Integers
    inputs: Inputs
    log_scales: Floats  # by row
    atoms: Integers  # of the searched variables
    features: Integers  # of those atoms
    is_observed: Flags  # those atoms by rows
    logs: list[Floats]  # those of `Options`, at most 0; neighbours whose atoms do not overlap may be joined

    @staticmethod
    def of(problem: Problem, machine: Machine) -> "Bounder":
        """Return the bounder that runs the whole circuit."""
        layout = problem.evaluator.layout
        (inputs, log_scales), features = problem.with_atoms_given(problem.positions)
        # The underflow guard needs values of at most 1.
        excesses = np.array([options.logs.max(initial=0.0) for options in problem.options])
        logs = [options.logs - excess for options, excess in zip(problem.options, excesses, strict=True)]
        atoms_overlap = any(part.ndim == 2 for part in logs)
        return Bounder(
            machine=machine,
            channel_variable=layout.channel_variable,
            inputs=inputs,
            log_scales=log_scales + excesses @ ~problem.is_observed,
            atoms=layout.atoms_of(problem.positions)[0],
            features=features,
            is_observed=problem.is_observed.repeat(list(map(len, logs)), axis=0),
            logs=logs if atoms_overlap else [np.concatenate(logs)],
        )

    @property
    def numbers_per_branch(self) -> int:
        """The memory that one branch takes."""
        return sum(logs.size for logs in self.logs)

    def values(self, rows: Integers, allowed: Flags) -> Floats:
        """Return the log-bound of each branch, which for one assignment is its value."""
        return self.machine.up(self._inputs_of(rows, self._atom_logs(allowed))) + self.log_scales[rows]

    def bounds(self, rows: Integers, allowed: Flags) -> tuple[Floats, Floats]:
        """Return the log-bound of each branch, and that bound's share for each option, as branches by options."""
        atom_logs = self._atom_logs(allowed)
        log_roots, flows = self.machine.flows(self._inputs_of(rows, atom_logs), self.atoms)
        return log_roots + self.log_scales[rows], self._by_option(allowed, atom_logs, flows)

    def greedy(self, rows: Integers, allowed: Flags) -> Floats:
        """Return shares that are highest on the path through each sum's greatest term, which is sure to be possible."""
        atom_logs = self._atom_logs(allowed)
        _, chosen = self.machine.select(self._inputs_of(rows, atom_logs), None, self.channel_variable)
        marks = np.zeros((len(self.machine.program.atom_channel), len(rows)))
        np.put_along_axis(marks, chosen[:, 0], 1.0, axis=0)
        return self._by_option(allowed, atom_logs, marks[self.atoms])

    def _by_option(self, allowed: Flags, atom_logs: list[Floats], flows: Floats) -> Floats:
        parts = np.split(flows, starts_of([len(logs) for logs in self.logs])[1:-1])
        shares = np.concatenate(list(map(_shares, self.logs, atom_logs, parts)))
        return np.where(allowed, np.fmin(shares.T, 1.0) + _LEAST_SHARE, 0.0)  # the NaN of an overflow says nothing

    def _atom_logs(self, allowed: Flags) -> list[Floats]:
        """Return the best log-value of each atom in each branch, as atoms by branches."""
        parts = np.split(allowed.T, starts_of([logs.shape[-1] for logs in self.logs])[1:-1])
        best = []
        for logs, is_allowed in zip(self.logs, parts, strict=True):
            masked = np.where(is_allowed, logs[..., None], -np.inf)
            best.append(masked if logs.ndim == 1 else masked.max(axis=1))
        return best

    def _inputs_of(self, rows: Integers, atom_logs: list[Floats]) -> Inputs:
        inputs = self.inputs.take(rows)
        logs = np.concatenate(atom_logs)
        if self.is_observed.any():
            logs = np.where(self.is_observed.take(rows, axis=1), inputs.features[self.features], logs)
        inputs.features[self.features] = logs
        return inputs


def _shares(logs: Floats, atom_logs: Floats, flows: Floats) -> Floats:
    """Return the flows by option, from those by atom."""
    if logs.ndim == 1:
        return flows
    with np.errstate(invalid="ignore"):
        of_best = np.exp(np.minimum(logs[:, :, None] - atom_logs[:, None], 0.0))  # atoms by options by branches
        return np.nansum(flows[:, None] * of_best, axis=0)
