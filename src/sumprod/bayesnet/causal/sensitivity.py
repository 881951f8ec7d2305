"""The derivative of a query by every table entry, in two passes."""

import math
from typing import Any

import numpy as np
import pandas as pd

from sumprod.arrays import Floats
from sumprod.bayesnet.compilation.causal_claim import require_circuit
from sumprod.bayesnet.compilation.sites import find_tables
from sumprod.bayesnet.core.tables import labelled
from sumprod.circuit import Circuit
from sumprod.data.evidence import Conditions, Evidence, encode_evidence
from sumprod.engine.evaluator import Evaluator
from sumprod.errors import LimitError
from sumprod.queries.answers import Answers

# The flow through an entry is the entry times its derivative, which says nothing at zero. The circuit is linear in each
# entry, so the derivative is read at this step from zero instead, where all that the step changes is lost to rounding.
_STEP = 2.0**-500


def sensitivity(
    circuit: Circuit, event: Conditions, given: Conditions = None, *, covary: bool = True
) -> Answers[pd.DataFrame]:
    """Return the derivative of P(event | given) by each table entry, as parents' states by states for each variable.

    As an entry rises, the others in its row fall in proportion so that the row still sums to 1; if they are all zero,
    they share alike. With `covary=False` they stay, which gives the partial derivatives.

    >>> import sumprod as sp
    >>> tables = {"rain": [0.8, 0.2], "wet": [[1.0, 0.0], [0.1, 0.9]]}
    >>> network = sp.bayesnet.BayesianNetwork([sp.Binary("rain"), sp.Binary("wet")], {"wet": ["rain"]}, tables)
    >>> sensitivity(network.compile(), {"wet": 1})["wet"][1].round(6).tolist()
    [0.8, 0.2]
    """
    require_circuit(circuit, "sensitivity")
    sites, schema = find_tables(circuit), circuit.schema
    probability = circuit.prob(event, given)
    evidence = encode_evidence(schema, given)
    both, contradicts = encode_evidence(schema, event).combined(evidence)
    lifted = circuit.with_parameters(np.where(circuit.parameters == 0, _STEP, circuit.parameters)).evaluator
    log_given, by_given = _log_derivatives(lifted, evidence)
    if log_given - circuit.evaluator.log_mass(evidence)[0] > 1e-9:
        raise LimitError("The evidence is so unlikely that the derivatives by entries of zero exceed 1e140.")
    log_both, by_both = (-math.inf, 0.0) if contradicts[0] else _log_derivatives(lifted, both)
    partials = math.exp(log_both - log_given) * by_both - probability * by_given
    variables: dict[str, Any] = {name: schema.variable(name) for name in sites}

    def frame(place: int) -> pd.DataFrame:
        parents, index = sites[names[place]]
        index = index.reshape(-1, index.shape[-1])
        slopes = _covaried(partials[index], circuit.parameters[index]) if covary else partials[index]
        return labelled(slopes, [variables[parent] for parent in parents], variables[names[place]])

    names = list(sites)
    return Answers(list(variables.values()), frame)


def _log_derivatives(evaluator: Evaluator, evidence: Evidence) -> tuple[float, Floats]:
    """Return the log of the mass of some evidence, and its derivative by each parameter."""
    inputs, log_scale = evaluator.prepare(evidence)
    flows = np.zeros(len(evaluator.weights))
    logs = evaluator.machine(look_up=False).flows(inputs, np.empty(0, np.int64), None, flows).logs + log_scale
    return float(logs[0]), flows[: len(evaluator.parameters)] / evaluator.parameters


def _covaried(partials: Floats, rows: Floats) -> Floats:
    others = _sum_of_others(rows)
    evenly = _sum_of_others(partials) / (rows.shape[1] - 1)
    return partials - np.divide(_sum_of_others(rows * partials), others, out=evenly, where=others > 0)


def _sum_of_others(rows: Floats) -> Floats:
    """Return for each entry the sum of the rest of its row, with no subtraction to cancel small ones away."""
    totals = np.zeros_like(rows)
    totals[:, 1:] += np.cumsum(rows[:, :-1], axis=1)
    totals[:, :-1] += np.cumsum(rows[:, :0:-1], axis=1)[:, ::-1]
    return totals
