"""Sensitivity analysis: the derivative of a query by every entry of every CPT, from two backward passes."""

import math
from typing import cast

import numpy as np
import pandas as pd

from sumprod.arrays import Floats
from sumprod.bayesnet.compilation.causal_claim import require_circuit
from sumprod.bayesnet.compilation.sites import find_tables
from sumprod.bayesnet.core.tables import labelled
from sumprod.circuit import Circuit
from sumprod.data.evidence import Conditions, Evidence, encode_evidence
from sumprod.data.variables import Discrete
from sumprod.engine.evaluator import Evaluator
from sumprod.errors import LimitError
from sumprod.queries.answers import Answers

# The flow through an entry is the entry times its derivative, which says nothing at zero. The circuit is linear in each
# entry, so the derivative is read at this step from zero instead, where all that the step changes is lost to rounding.
_STEP = 2.0**-500
_NEGLIGIBLE_LOG_CHANGE = 1e-9


def sensitivity(
    circuit: Circuit, event: Conditions, given: Conditions = None, *, covary: bool = True
) -> Answers[pd.DataFrame]:
    """Return the derivative of P(event | given) by each CPT entry, as parents' states by states for each variable.

    As an entry rises, the others in its row fall in proportion (proportional covariation), so that the row still sums
    to 1; if they are all zero, they share alike. With `covary=False` they stay, which gives the partial derivatives.

    >>> import sumprod as sp
    >>> tables = {"rain": [0.8, 0.2], "wet": [[1.0, 0.0], [0.1, 0.9]]}
    >>> network = sp.bayesnet.BayesianNetwork([sp.Binary("rain"), sp.Binary("wet")], {"wet": ["rain"]}, tables)
    >>> sensitivity(network.compile(), {"wet": 1})["wet"][1].round(6).tolist()
    [0.8, 0.2]
    """
    require_circuit(circuit, "sensitivity")
    sites = find_tables(circuit)
    partials = _partial_derivatives(circuit, event, given)
    variables = {name: cast(Discrete, circuit.schema.variable(name)) for name in sites}
    children = list(variables.values())

    def frame(place: int) -> pd.DataFrame:
        child = children[place]
        site = sites[child.name]
        index = site.index.reshape(-1, len(child.states))
        slopes = _covaried(partials[index], circuit.parameters[index]) if covary else partials[index]
        return labelled(slopes, [variables[parent] for parent in site.parents], child)

    return Answers(children, frame)


def _partial_derivatives(circuit: Circuit, event: Conditions, given: Conditions) -> Floats:
    """Return ∂P(q | e)/∂θ = P(q | e) (∂ ln P(q, e)/∂θ − ∂ ln P(e)/∂θ) for each parameter θ."""
    probability = circuit.prob(event, given)
    evidence = encode_evidence(circuit.schema, given)
    joint, contradicts = encode_evidence(circuit.schema, event).combined(evidence)
    without_zeros = circuit.with_parameters(np.where(circuit.parameters == 0, _STEP, circuit.parameters)).evaluator
    log_evidence, evidence_slopes = _log_derivatives(without_zeros, evidence)
    if log_evidence - circuit.evaluator.log_mass(evidence)[0] > _NEGLIGIBLE_LOG_CHANGE:
        raise LimitError("The evidence is so unlikely that the derivatives by entries of zero exceed 1e140.")
    if contradicts[0]:
        return np.zeros_like(evidence_slopes)
    log_joint, joint_slopes = _log_derivatives(without_zeros, joint)
    return math.exp(log_joint - log_evidence) * joint_slopes - probability * evidence_slopes


def _log_derivatives(evaluator: Evaluator, evidence: Evidence) -> tuple[float, Floats]:
    """Return the log of the mass of some evidence, and the derivative of that log by each parameter."""
    inputs, log_scale = evaluator.prepare(evidence)
    flows = np.zeros(len(evaluator.weights))
    logs = evaluator.machine(look_up=False).flows(inputs, np.empty(0, np.int64), None, flows).logs + log_scale
    return float(logs[0]), flows[: len(evaluator.parameters)] / evaluator.parameters


def _covaried(partials: Floats, rows: Floats) -> Floats:
    """Return each partial derivative less the mean of the others in its row, weighted by their entries."""
    other_mass = _sum_of_others(rows)
    plain_means = _sum_of_others(partials) / (rows.shape[1] - 1)
    means = np.divide(_sum_of_others(rows * partials), other_mass, out=plain_means, where=other_mass > 0)
    return partials - means


def _sum_of_others(rows: Floats) -> Floats:
    """Return for each entry the sum of the rest of its row, with no subtraction to cancel small ones away."""
    totals = np.zeros_like(rows)
    totals[:, 1:] += np.cumsum(rows[:, :-1], axis=1)
    totals[:, :-1] += np.cumsum(rows[:, :0:-1], axis=1)[:, ::-1]
    return totals
