"""The posteriors of all variables at once, from the flows into their atoms."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sumprod.arrays import Floats
from sumprod.data.evidence import Evidence
from sumprod.data.rows import Rows
from sumprod.data.variables import Discrete
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.impossible import report_impossible, require_possible
from sumprod.engine.routing import atom_flows, in_batches
from sumprod.errors import InputError
from sumprod.queries.answers import Answers
from sumprod.queries.devices import device_support


def atom_posteriors(
    evaluator: Evaluator, given: Evidence, positions: list[int], tilts: Mapping[int, Floats] | None = None
) -> list[Floats]:
    """Return the posterior probability of each atom of some variables, for one row of evidence."""
    atoms, parts = evaluator.layout.atoms_of(positions)
    flows = atom_flows(evaluator, evaluator.prepare(given, tilts).inputs, atoms)
    require_possible(flows.logs[0], given, evaluator.schema)
    posteriors = np.minimum(flows.atoms[:, 0], 1.0)
    return [posteriors[part] for part in parts]


def marginals(evaluator: Evaluator, given: Evidence, targets: list[int] | None) -> Answers[pd.Series]:
    """Return the distribution of each of some discrete variables, for one row of evidence."""
    positions, variables = _discrete_targets(evaluator, targets)
    posteriors = atom_posteriors(evaluator, given, positions)
    return Answers(variables, lambda i: pd.Series(posteriors[i], variables[i].labels, name=variables[i].name))


def posteriors(
    evaluator: Evaluator, rows: Rows, targets: list[int] | None, device: str = "cpu"
) -> Answers[pd.DataFrame]:
    """Return the distribution of each of some discrete variables in each row, as rows by states."""
    positions, variables = _discrete_targets(evaluator, targets)
    atoms, parts = evaluator.layout.atoms_of(positions)
    logs, table = np.empty(rows.count), np.empty((len(atoms), rows.count))

    def chunk(start: int, stop: int) -> None:
        flows = atom_flows(evaluator, evaluator.prepare(Evidence(rows.cells(start, stop), {})).inputs, atoms)
        logs[start:stop] = flows.logs
        np.minimum(flows.atoms, 1.0, out=table[:, start:stop])

    if device == "cpu":
        in_batches(evaluator, rows.count, chunk, numbers_per_row=len(atoms))
    else:
        logs, table = device_support().resident(evaluator, device).posteriors(rows.cells, rows.count, positions)
    table[:, logs == -np.inf] = np.nan
    report_impossible(logs, rows, "the posteriors there are NaN")
    index = rows.index
    return Answers(variables, lambda i: pd.DataFrame(table[parts[i]].T, index, variables[i].labels, copy=False))


def _discrete_targets(evaluator: Evaluator, targets: list[int] | None) -> tuple[list[int], list[Discrete]]:
    schema = evaluator.schema
    positions = np.flatnonzero(schema.state_counts).tolist() if targets is None else targets
    variables = []
    for position in positions:
        if not isinstance(variable := schema.variables[position], Discrete):
            raise InputError(f"{variable.name} is not discrete; ask for its expectation, variance, cdf or quantile.")
        variables.append(variable)
    return positions, variables
