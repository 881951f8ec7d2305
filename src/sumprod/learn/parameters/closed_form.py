"""Maximum likelihood in closed form, for deterministic circuits."""

import numpy as np

from sumprod.circuit import Circuit
from sumprod.data.rows import Table
from sumprod.engine.counts import expected_counts
from sumprod.errors import InputError, StructureError, require_number
from sumprod.graph.properties import determinism
from sumprod.learn.parameters.m_step import require_free_weights, updated_parameters
from sumprod.learn.parameters.steps import leaf_floors, require_possible
from sumprod.learn.training import Sample, Weights


def closed_form(
    circuit: Circuit, rows: Table, pseudocount: float = 0.1, weights: Weights = None, *, survey_weights: Weights = None
) -> Circuit:
    """Return a deterministic circuit with the parameters that fit complete rows best.

    Each row takes one edge of each sum that it reaches, so a weight is (n_c + α) / Σ_c (n_c + α), for the n_c rows that
    take its edge and the pseudocount α. As in `em`, a weight of zero stays zero, and a unit that no row reaches keeps
    its parameters. `weights` and `survey_weights` are those of `fit`.

    >>> import sumprod as sp
    >>> coin = sp.Binary("coin")
    >>> fair = sp.Circuit(0.5 * sp.Indicator(coin, 0) + 0.5 * sp.Indicator(coin, 1))
    >>> round(closed_form(fair, [[1], [1], [1], [0]], pseudocount=0).prob({"coin": 1}), 6)
    0.75
    """
    require_number("The pseudocount", pseudocount)
    require_free_weights(circuit.graph)
    verdict = determinism(circuit.graph, circuit.parameters)
    if not verdict:
        raise StructureError(f"Closed-form estimates need a deterministic circuit; use em instead. {verdict.reason}")
    sample = Sample.of(rows, circuit.schema).weighted(weights, survey_weights)
    gaps = np.argwhere(np.isnan(sample.cells.T) & (sample.weights > 0)[:, None])
    if len(gaps):
        row, position = gaps[0]
        raise InputError(
            f"Closed-form estimates need complete rows, and the row at position {row} lacks "
            f"{circuit.schema.names[position]}; use em instead."
        )
    logs, counts = expected_counts(circuit.evaluator, *sample)
    if (logs == -np.inf).any():
        require_possible(circuit, sample)
    floors = leaf_floors(circuit, sample)
    return circuit.with_parameters(updated_parameters(circuit.evaluator, counts, pseudocount, floors=floors))
