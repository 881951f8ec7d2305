"""Mixing circuits, and making every unit of one a distribution."""

from collections.abc import Iterable, Sequence

import numpy as np

from sumprod.algebra.operands import require_circuits, same_schema
from sumprod.arrays import Floats, as_probabilities, log, starts_of
from sumprod.circuit import Circuit
from sumprod.engine.impossible import zero_everywhere
from sumprod.errors import InputError
from sumprod.graph.editing import Edges, Writer, edited, rewired, with_blocks
from sumprod.graph.graph import IDENTITY, SUM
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
    even = np.full(len(roots), 1 / len(roots))
    writer.sum(roots, even if weights is None else probabilities_of(weights, len(roots), "The weights of a mixture"))
    return Circuit.from_graph(*writer.finish())


def side_by_side(circuits: Iterable[Circuit]) -> tuple[Writer, list[int]]:
    """Copy circuits over the same variables into one graph, and return a root with a mass of 1 for each."""
    if not (listed := list(circuits) if isinstance(circuits, Iterable) else []):
        raise InputError(f"A mixture needs a list of one or more circuits, not {circuits!r}.")
    require_circuits(*listed)
    require_size(sum(circuit.graph.size + len(circuit.parameters) for circuit in listed), "The mixture")
    writer = Writer(same_schema(*listed))
    return writer, [writer.scaled(writer.include(c.graph, c.parameters), -c.log_partition) for c in listed]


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
    graph, a, parameters = circuit.graph, circuit.graph.arrays, circuit.parameters
    require_size(graph.size)
    first_unit, has_scope = starts_of(a.width), np.array(list(map(bool, graph.scopes)))
    masses = log_masses(graph, parameters)
    if masses[-1] == -np.inf:
        raise zero_everywhere()
    if not len(circuit.schema):
        writer = Writer(circuit.schema)
        return Circuit.from_graph(*writer.below(writer.constants([1.0])), circuit.notes)
    terms = terms_of(graph, sums := np.flatnonzero((a.kind >= SUM) & has_scope), first_unit)
    weights, firsts = log(np.append(parameters, 1.0)[terms.weight]) + masses[terms.unit], starts_of(terms.counts)[:-1]
    for count in np.unique(terms.counts):
        rows = firsts[terms.counts == count, None] + np.arange(count)
        weights[rows] = as_probabilities(weights[rows])[0]
    graph = with_blocks(graph, sums, a.width[sums], terms.counts[starts_of(a.width[sums])[:-1]])
    graph, edges = edited(graph, row_map=np.full_like(a.row_map, IDENTITY)), Edges.of(circuit.graph)
    normalised = rewired(graph, np.append(parameters, weights), edges.take(has_scope[edges.child]), graph.root)
    return Circuit.from_graph(*normalised, circuit.notes)
