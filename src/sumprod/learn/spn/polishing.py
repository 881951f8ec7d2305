"""EM for a circuit from LearnSPN. Its M-step smooths leaves as they were smoothed at first, so tails stay thin."""

import numpy as np

from sumprod.circuit import Circuit
from sumprod.engine.counts import expected_counts
from sumprod.learn.binned import Binned
from sumprod.learn.parameters.m_step import updated_parameters
from sumprod.learn.spn.learn_spn import Settings


def polished(circuit: Circuit, data: Binned, settings: Settings, epochs: int) -> Circuit:
    """Return the circuit after some epochs, in which the pseudocount of each leaf is spread as the leaf first was."""
    graph, first = circuit.graph, circuit.parameters
    places = [(position, graph.parameter_index(nodes).T) for position, _, nodes in graph.leaf_groups]
    for _ in range(epochs):
        _, counts = expected_counts(circuit.evaluator, *data.sample)
        parameters = updated_parameters(circuit.evaluator, counts, 0.1, 1.0, np.ones(len(data.schema)))
        for position, index in places:
            parameters[index] = data.leaf_masses(
                position, counts.weights[index], settings.pseudocount, settings.smoothing, first[index]
            )
        circuit = circuit.with_parameters(parameters)
    return circuit
