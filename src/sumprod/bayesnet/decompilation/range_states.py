"""A circuit that sees its numeric variables only through ranges, as one in which those ranges are states."""

import numpy as np

from sumprod.arrays import ranges, starts_of
from sumprod.circuit import Circuit
from sumprod.data.schema import Schema
from sumprod.data.variables import Discrete
from sumprod.graph.cutset_networks import range_labels
from sumprod.graph.graph import NONE, Graph
from sumprod.leaves import Histogram, Indicator


def ranges_as_states(circuit: Circuit) -> Circuit:
    """Return a circuit with indicators for each numeric variable whose leaves are histograms on separate ranges."""
    graph, a = circuit.graph, circuit.graph.arrays
    variables, families, blocks = list(circuit.variables), a.family.copy(), a.block.copy()
    for position, family, nodes in graph.leaf_groups:
        if isinstance(family, Histogram) and np.count_nonzero(a.variable == position) == 1:
            holds = graph.block_of(nodes[0], circuit.parameters) > 0
            owners = holds.argmax(axis=0)[holds.any(axis=0)]
            if holds.sum(axis=0).max() == 1 and (np.diff(owners) >= 0).all():
                labels = range_labels(variables[position], family, holds.argmax(axis=1)[1:].tolist())
                variables[position] = Discrete(variables[position].name, labels)
                families[nodes], blocks[nodes] = len(graph.families), NONE
    if (blocks == a.block).all():
        return circuit
    kept = np.unique(blocks[blocks != NONE])
    sizes = np.diff(a.block_start)[kept]
    arrays = a._replace(
        family=families,
        block=np.where(blocks == NONE, NONE, np.searchsorted(kept, blocks)),
        block_start=starts_of(sizes),
        block_columns=a.block_columns[kept],
    )
    changed = Graph(Schema(variables), (*graph.families, Indicator()), arrays)
    return Circuit.from_graph(changed, circuit.parameters[ranges(a.block_start[kept], sizes)])
