"""Moving a model's probabilities as little as it takes for stated influences to hold."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
import scipy

from sumprod.arrays import Floats, Integers, log, ranges, starts_of
from sumprod.circuit import Circuit
from sumprod.data.rows import Rows, Table, row_weights
from sumprod.engine.counts import expected_counts
from sumprod.errors import StructureError, require_number, warn
from sumprod.knowledge.checking import check
from sumprod.knowledge.influences import Knowledge, checked, orders_of, stated
from sumprod.knowledge.probes import Probe, own_flows
from sumprod.knowledge.shapes import Finding

_ROUNDS, _STEPS = 10, 100  # of raising λ, and of L-BFGS in each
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
    model: Circuit, knowledge: Knowledge, rows: Table | None = None, *, weights: Any = None, pseudocount: float = 1.0
) -> Circuit:
    """Return the circuit with weights and table leaves under which the statements hold, and those it already had.

    Without `rows` it stays as close to the model as it can. With them it fits them as well as it can, each unit gaining
    `pseudocount` rows that are spread as it was. A statement that cannot be made to hold gives a warning.

    >>> import sumprod as sp
    >>> x, y = sp.Binary("x"), sp.Binary("y")
    >>> first, second = sp.Bernoulli(x, 0.9) * sp.Bernoulli(y, 0.2), sp.Bernoulli(x, 0.1) * sp.Bernoulli(y, 0.6)
    >>> model = sp.Circuit(0.3 * first + 0.7 * second)
    >>> check(model, sp.Increases(x, y))[0].holds, check(refit(model, sp.Increases(x, y)))[0].holds
    (False, True)
    """
    influences = checked([*stated(model), *checked(knowledge, model.schema, rows, orders_of(model))], model.schema)
    if not model.evaluator.is_normalised:
        raise StructureError(
            "Only a circuit whose weights sum to 1 in every unit can be refitted. "
            "If it is a compiled network, use bayesnet.refit on the network."
        )
    require_number("The pseudocount", pseudocount)
    start, table_rows = model.parameters, model.evaluator.layout.probability_rows

    def fitted(shares: Floats) -> Circuit:
        # The shares may tell bins apart that the model does not, so the levels are those of the unconstrained fit.
        free = model.with_parameters(constrained(start, shares, *table_rows, None))
        return (
            model.with_parameters(constrained(start, shares, *table_rows, Probe(free, influences)))
            if influences
            else free
        )

    if rows is None:
        model = fitted(own_flows(model))
    else:
        bound = Rows(rows, model.schema)
        cells, own_weights = bound.cells(), row_weights(weights, bound.count)
        for _ in range(1 if model.properties["deterministic"] and not np.isnan(cells).any() else _EM_EPOCHS):
            counts = expected_counts(model.evaluator, cells, own_weights)[1].weights + pseudocount * start
            model = fitted(counts / max(own_weights.sum(), 1))
    model = model.with_parameters(model.parameters, {**model.notes, "knowledge": [own.note() for own in influences]})
    warn_of_failures(check(model))
    return model


def warn_of_failures(findings: Iterable[Finding]) -> None:
    """Warn of each statement that does not hold."""
    if failed := [str(finding) for finding in findings if not finding.holds]:
        warn(f"The model could not be made to agree. {'. '.join(failed)}.")


def constrained(
    parameters: Floats, shares: Floats, starts: Integers, lengths: Integers, constraints: Constraints | None
) -> Floats:
    """Return the parameters whose rows maximise Σ share × ln θ − λζ, with λ = 1, 10, ... until the statements hold.

    Each row is a softmax, so that a zero stays zero.
    """
    index, firsts, result = ranges(starts, lengths), starts_of(lengths)[:-1], parameters.copy()

    def by_row(reduce: np.ufunc, values: Floats) -> Floats:
        return np.repeat(reduce.reduceat(values, firsts), lengths)

    def is_done() -> bool:
        return constraints is None or all(finding.violation <= _AIM for finding in constraints.findings(result))

    if not len(index):
        return result
    targets = shares[index]
    targets = targets + np.maximum(_LEAST_SHARE - by_row(np.add, targets), 0) * parameters[index]
    totals = by_row(np.add, targets)
    result[index] = targets / totals
    logits, scales = log(result[index]), 1 / np.sqrt(targets + 1e-3 * totals)  # so that all steps cost alike
    is_free = targets > 0

    def move(steps: Floats) -> Floats:
        moved = logits + _LONGEST_STEP * np.tanh(scales * steps / _LONGEST_STEP)
        moved -= by_row(np.maximum, moved)
        moved -= np.log(by_row(np.add, np.exp(moved)))
        result[index] = np.exp(moved)
        return moved

    def loss(steps: Floats, weight: float) -> tuple[float, Floats]:
        assert constraints is not None
        logs = move(steps)
        value, slopes = constraints.penalty(result)
        slopes = weight * slopes[index] - targets
        divergence = (targets[is_free] * (logits[is_free] - logs[is_free])).sum()
        stretch = scales * (1 - np.tanh(scales * steps / _LONGEST_STEP) ** 2)
        return divergence + weight * value, stretch * (slopes - result[index] * by_row(np.add, slopes))

    steps, options = np.zeros(len(index)), {"maxiter": _STEPS, "ftol": 1e-9, "gtol": 1e-6}
    for weight in 10.0 ** np.arange(_ROUNDS):
        if is_done():
            break
        steps = scipy.optimize.minimize(loss, steps, (weight,), "L-BFGS-B", jac=True, options=options).x
        move(steps)
    return result
