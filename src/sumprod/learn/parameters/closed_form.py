"""Maximum likelihood in closed form, for deterministic circuits."""

from typing import Any

import numpy as np

from sumprod.circuit import Circuit
from sumprod.data.rows import Table
from sumprod.engine.counts import expected_counts
from sumprod.errors import InputError, StructureError, require_number
from sumprod.graph.properties import determinism
from sumprod.learn.parameters.expectation_maximization import default_floors
from sumprod.learn.parameters.feeds import require_possible
from sumprod.learn.parameters.m_step import require_free_weights, updated_parameters
from sumprod.learn.training import Sample


def closed_form(circuit: Circuit, rows: Table, pseudocount: float = 0.1, weights: Any = None) -> Circuit:
    """Return a deterministic circuit with the parameters that fit complete rows best.

    Each row takes one path at each sum, so a weight is (n_c + α) / Σ_c (n_c + α), for the n_c rows that take its edge
    and the pseudocount α. Zeros stay zero, since determinism may rest on them.

    >>> import sumprod as sp
    >>> coin = sp.Binary("coin")
    >>> fair = sp.Circuit(0.5 * sp.Indicator(coin, 0) + 0.5 * sp.Indicator(coin, 1))
    >>> round(closed_form(fair, [[1], [1], [1], [0]], pseudocount=0).prob({"coin": 1}), 6)
    0.75
    """
    require_number("The pseudocount", pseudocount)
    require_free_weights(circuit.graph)
    if not (verdict := determinism(circuit.graph, circuit.parameters)):
        raise StructureError(f"Closed-form estimates need a deterministic circuit; use em instead. {verdict.reason}")
    sample = Sample.of(rows, circuit.schema, weights)
    if len(gaps := np.argwhere(np.isnan(sample.cells.T) & (sample.weights > 0)[:, None])):
        place = f"the row at position {gaps[0, 0]} lacks {circuit.schema.names[gaps[0, 1]]}"
        raise InputError(f"Closed-form estimates need complete rows, and {place}; use em instead.")
    logs, counts = expected_counts(circuit.evaluator, *sample)
    if (logs == -np.inf).any():
        require_possible(circuit, sample)
    counts = counts._replace(weights=counts.weights + pseudocount * (circuit.parameters > 0))
    return circuit.with_parameters(
        updated_parameters(circuit.evaluator, counts, 0.0, 1.0, default_floors(circuit, sample))
    )
