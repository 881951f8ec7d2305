"""A cutset network as one Bayesian network for each of its contexts."""

from typing import NamedTuple

from sumprod.bayesnet.network import BayesianNetwork
from sumprod.circuit import Circuit
from sumprod.graph.cutset_networks import read_contexts


class ContextNetwork(NamedTuple):
    """The network that holds where some conditions do, in one component of a mixture."""

    component: int
    conditions: dict[str, object]
    probability: float
    network: BayesianNetwork


def context_networks(circuit: Circuit) -> list[ContextNetwork]:
    """Return a network for each leaf of a cutset network, or of each member of an ensemble. No arrow is causal.

    Each is over the variables that its conditions leave open, and the states of a numeric one are its ranges.

    >>> import sumprod as sp
    >>> model = sp.fit({"rain": [0, 1] * 20, "wet": [0, 1] * 20}, method="chow-liu")
    >>> context_networks(model)[0].network.arcs
    [('rain', 'wet')]
    """
    networks = []
    for context in read_contexts(circuit.graph, circuit.parameters):
        parents = {child: [parent] for child, parent in context.parents.items()}
        network = BayesianNetwork(context.variables, parents, context.tables, causal=False)
        networks.append(ContextNetwork(context.component, context.conditions, context.probability, network))
    return networks
