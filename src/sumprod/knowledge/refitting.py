"""Moving a model's probabilities as little as it takes for stated influences to hold, by a penalty method."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
import scipy
from numpy.typing import ArrayLike

from sumprod.arrays import Floats, Integers, log, ranges, starts_of
from sumprod.circuit import Circuit
from sumprod.data.rows import Rows, Table, row_weights
from sumprod.engine.counts import expected_counts
from sumprod.errors import StructureError, require_number, warn
from sumprod.knowledge.checking import check
from sumprod.knowledge.influences import Knowledge, checked, orders_of, stated
from sumprod.knowledge.monotonicity import Finding
from sumprod.knowledge.probes import Probe, expected_flows

_ROUNDS = 10  # of raising λ, as in KICN (Mathur, Gogate and Natarajan, 2023)
# The others were chosen by hand.
_LBFGS_OPTIONS = {"maxiter": 100, "ftol": 1e-9, "gtol": 1e-6}  # for each round
_AIM = 5e-5  # the violation at which the rounds end
_LEAST_SHARE = 1e-5  # of the rows, so that a context that none reaches still keeps near its probabilities
_LONGEST_STEP = 20.0  # of a logit, so that a line search never makes a level impossible
_EM_EPOCHS = 3


class Constraints(Protocol):
    """Statements about a model, as functions of its parameters."""

    def findings(self, parameters: Floats) -> list[Finding]:
        """Return how each statement fares."""

    def penalty(self, parameters: Floats) -> tuple[float, Floats]:
        """Return ζ and ∂ζ/∂ln θ."""


def refit(
    model: Circuit,
    knowledge: Knowledge,
    rows: Table | None = None,
    *,
    weights: ArrayLike | None = None,
    pseudocount: float = 1.0,
) -> Circuit:
    """Return the circuit with weights and table leaves under which the statements hold, and those it already had.

    Without `rows` it stays as close to the model as it can. With them it fits them as well as it can, each unit gaining
    `pseudocount` rows that are spread as it was; `weights` say how many times each row counts. A statement that cannot
    be made to hold gives a warning.

    >>> import sumprod as sp
    >>> x, y = sp.Binary("x"), sp.Binary("y")
    >>> first, second = sp.Bernoulli(x, 0.9) * sp.Bernoulli(y, 0.2), sp.Bernoulli(x, 0.1) * sp.Bernoulli(y, 0.6)
    >>> model = sp.Circuit(0.3 * first + 0.7 * second)
    >>> check(model, sp.Increases(x, y))[0].holds, check(refit(model, sp.Increases(x, y)))[0].holds
    (False, True)
    """
    new_influences = checked(knowledge, model.schema, rows, orders_of(model))
    influences = checked([*stated(model), *new_influences], model.schema)
    if not model.evaluator.is_normalised:
        raise StructureError(
            "Only a circuit whose weights sum to 1 in every unit can be refitted. "
            "If it is a compiled network, use bayesnet.refit on the network."
        )
    require_number("The pseudocount", pseudocount)
    starts, lengths = model.evaluator.layout.probability_rows

    def m_step(shares: Floats) -> Circuit:
        free = model.with_parameters(constrained(model.parameters, shares, starts, lengths, None))
        if not influences:
            return free
        # The shares may tell bins apart that the model does not, so the levels are those of the unconstrained fit.
        return model.with_parameters(constrained(model.parameters, shares, starts, lengths, Probe(free, influences)))

    if rows is None:
        fitted = m_step(expected_flows(model))
    else:
        table = Rows(rows, model.schema)
        cells = table.cells()
        repeats = row_weights(weights, table.count)
        counts_are_fixed = model.properties["deterministic"] and not np.isnan(cells).any()
        fitted = model
        for _ in range(1 if counts_are_fixed else _EM_EPOCHS):
            _, counts = expected_counts(fitted.evaluator, cells, repeats)
            fitted = m_step((counts.weights + pseudocount * model.parameters) / max(repeats.sum(), 1))
    notes = {**model.notes, "knowledge": [influence.note() for influence in influences]}
    fitted = fitted.with_parameters(fitted.parameters, notes)
    warn_of_failures(check(fitted))
    return fitted


def warn_of_failures(findings: Iterable[Finding]) -> None:
    """Warn of each statement that does not hold."""
    failed = [str(finding) for finding in findings if not finding.holds]
    if failed:
        warn(f"The model could not be made to agree. {'. '.join(failed)}.")


def constrained(
    parameters: Floats, shares: Floats, starts: Integers, lengths: Integers, constraints: Constraints | None
) -> Floats:
    """Return the parameters whose rows maximise Σ share × ln θ − λζ, with λ = 1, 10, ... until the statements hold.

    `starts` and `lengths` give the rows of probabilities. Each is a softmax, so that a zero stays zero.
    """
    if not len(starts):
        return parameters.copy()
    rows = _SoftmaxRows(parameters, shares, starts, lengths)
    if constraints is None:
        return rows.parameters
    steps = np.zeros(lengths.sum())
    for penalty_weight in 10.0 ** np.arange(_ROUNDS):
        if all(finding.violation <= _AIM for finding in constraints.findings(rows.parameters)):
            break
        arguments = constraints, penalty_weight
        steps = scipy.optimize.minimize(rows.loss, steps, arguments, "L-BFGS-B", jac=True, options=_LBFGS_OPTIONS).x
        rows.move(steps)
    return rows.parameters


class _SoftmaxRows:
    """Rows of probabilities, as *steps* of their logits away from the best ones under no constraint."""

    def __init__(self, start: Floats, shares: Floats, starts: Integers, lengths: Integers) -> None:
        self._index = ranges(starts, lengths)
        self._lengths = lengths
        self._firsts = starts_of(lengths)[:-1]
        given = shares[self._index]
        shortfalls = np.maximum(_LEAST_SHARE - self._by_row(np.add, given), 0)
        self._shares = given + shortfalls * start[self._index]
        totals = self._by_row(np.add, self._shares)
        self.parameters = start.copy()
        self.parameters[self._index] = self._shares / totals
        self._best_logs = log(self.parameters[self._index])
        self._scales = 1 / np.sqrt(self._shares + 1e-3 * totals)  # a preconditioner, so that all steps cost alike

    def move(self, steps: Floats) -> Floats:
        """Set `parameters` to where some steps lead, and return the logarithms of the rows."""
        logs = self._best_logs + _LONGEST_STEP * self._squashed(steps)
        logs -= self._by_row(np.maximum, logs)
        logs -= np.log(self._by_row(np.add, np.exp(logs)))
        self.parameters[self._index] = np.exp(logs)
        return logs

    def loss(self, steps: Floats, constraints: Constraints, penalty_weight: float) -> tuple[float, Floats]:
        """Return the log-likelihood that some steps lose plus λζ, and the gradient of that."""
        logs = self.move(steps)
        is_seen = self._shares > 0
        lost = (self._shares[is_seen] * (self._best_logs[is_seen] - logs[is_seen])).sum()
        penalty, penalty_slopes = constraints.penalty(self.parameters)
        by_logs = penalty_weight * penalty_slopes[self._index] - self._shares
        by_logits = by_logs - self.parameters[self._index] * self._by_row(np.add, by_logs)
        logits_by_steps = self._scales * (1 - self._squashed(steps) ** 2)
        return lost + penalty_weight * penalty, logits_by_steps * by_logits

    def _squashed(self, steps: Floats) -> Floats:
        return np.tanh(self._scales * steps / _LONGEST_STEP)

    def _by_row(self, reduction: np.ufunc, values: Floats) -> Floats:
        """Return for each entry the sum or the maximum of its row."""
        return np.repeat(reduction.reduceat(values, self._firsts), self._lengths)
