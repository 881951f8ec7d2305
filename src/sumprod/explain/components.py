"""A mixture of decompilable circuits as one Bayesian network for each component."""

import numpy as np

from sumprod.arrays import log, log_sum
from sumprod.bayesnet import decompile
from sumprod.bayesnet.decompilation.contexts import ContextNetwork
from sumprod.circuit import Circuit
from sumprod.errors import StructureError
from sumprod.graph.editing import trimmed
from sumprod.graph.graph import SUM


def component_networks(mixture: Circuit) -> list[ContextNetwork]:
    """Return the probability and the network of each child of the root, which is a sum of decompilable circuits."""
    graph = mixture.graph
    children = graph.children(graph.root)
    if graph.arrays.kind[graph.root] != SUM or (graph.arrays.width[children] > 1).any():
        raise StructureError("The root is not a sum of whole circuits, as sumprod.algebra.mix makes.")
    components = [Circuit.from_graph(*trimmed(graph, mixture.parameters, child)) for child in children]
    weights = graph.sum_weights(graph.root, mixture.parameters)[0]
    log_masses = log(weights) + [component.log_partition for component in components]
    shares = np.exp(log_masses - log_sum(log_masses)).tolist()
    return [
        ContextNetwork(number, conditions={}, probability=shares[number], network=decompile(component))
        for number, component in enumerate(components)
    ]
