"""Mixing circuits, and making every unit of one a distribution."""

from collections.abc import Iterable, Sequence

import numpy as np

from sumprod.algebra.operands import require_circuits, same_schema
from sumprod.arrays import Floats, Integers, as_probabilities, log, starts_of
from sumprod.circuit import Circuit
from sumprod.engine.impossible import zero_everywhere
from sumprod.errors import InputError
from sumprod.graph.editing import Edges, Writer, edited, rewired, with_blocks
from sumprod.graph.graph import DENSE, IDENTITY, SUM, Graph
from sumprod.graph.nodes import probabilities_of
from sumprod.graph.units import log_masses, terms_of
from sumprod.limits import require_size


def mix(circuits: Iterable[Circuit], weights: Sequence[float] | Floats | None = None) -> Circuit:
    """Return the mixture of the distributions of some circuits over the same variables; by default, an even one.

    >>> import sumprod as sp
    >>> coins = [sp.Circuit(sp.Bernoulli(sp.Binary("coin"), p)) for p in (0.2, 0.6)]
    >>> round(mix(coins, [0.25, 0.75]).prob({"coin": 1}), 6)
    0.5
    """
    writer, roots = side_by_side(circuits)
    if weights is None:
        writer.sum(roots, np.full(len(roots), 1 / len(roots)))
    else:
        writer.sum(roots, probabilities_of(weights, len(roots), "The weights of a mixture"))
    return Circuit.from_graph(*writer.finish())


def side_by_side(circuits: Iterable[Circuit]) -> tuple[Writer, list[int]]:
    """Copy circuits over the same variables into one graph, and return a root with a mass of 1 for each."""
    listed = list(circuits) if isinstance(circuits, Iterable) else []
    if not listed:
        raise InputError(f"A mixture needs a list of one or more circuits, not {circuits!r}.")
    require_circuits(*listed)
    require_size(sum(circuit.graph.size + len(circuit.parameters) for circuit in listed), "The mixture")
    writer = Writer(same_schema(*listed))
    roots = []
    for circuit in listed:
        root = writer.include(circuit.graph, circuit.parameters)
        roots.append(writer.scaled(root, -circuit.log_partition))
    return writer, roots


def normalize(circuit: Circuit) -> Circuit:
    """Return the same distribution with no constants and with weights that sum to 1 in every unit, as learning needs.

    A weight w of a child with mass m becomes w·m, over the total of those. Sums no longer share their weights.

    >>> import sumprod as sp
    >>> x = sp.Binary("x")
    >>> normalize(sp.Circuit(sp.Sum([sp.Indicator(x, 0), sp.Indicator(x, 1)], [1, 3], normalized=False))).parameters
    array([0.25, 0.75])
    """
    require_circuits(circuit)
    if circuit.evaluator.is_normalised:
        return circuit
    graph = circuit.graph
    require_size(graph.size)
    unit_logs = log_masses(graph, circuit.parameters)
    if unit_logs[-1] == -np.inf:
        raise zero_everywhere()
    if not len(circuit.schema):
        writer = Writer(circuit.schema)
        return circuit.with_graph(*writer.below(writer.constants([1.0])))

    has_variables = np.array(list(map(bool, graph.scopes)))
    sums = np.flatnonzero(np.isin(graph.arrays.kind, (SUM, DENSE)) & has_variables)
    parameters = np.append(circuit.parameters, _normalised_weights(graph, circuit.parameters, sums, unit_logs))
    edges = Edges.of(graph)
    graph = with_blocks(graph, sums, rows=graph.arrays.width[sums], columns=graph.term_counts[sums])
    graph = edited(graph, row_map=np.full(len(graph), IDENTITY))
    graph, parameters = rewired(graph, parameters, edges.take(has_variables[edges.child]), graph.root)
    return circuit.with_graph(graph, parameters)


def _normalised_weights(graph: Graph, parameters: Floats, sums: Integers, unit_logs: Floats) -> Floats:
    """Return each term's share of its unit's mass, for all the units of some sums."""
    terms = terms_of(graph, sums, starts_of(graph.arrays.width))
    term_logs = log(np.append(parameters, 1.0)[terms.weight]) + unit_logs[terms.unit]
    first_terms = starts_of(terms.counts)[:-1]
    weights = np.empty_like(term_logs)
    for count in np.unique(terms.counts):  # the units with so many terms make one matrix
        rows = first_terms[terms.counts == count, None] + np.arange(count)
        weights[rows], _ = as_probabilities(term_logs[rows])
    return weights
