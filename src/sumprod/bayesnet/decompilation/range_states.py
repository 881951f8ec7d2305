"""A circuit that sees its numeric variables only through ranges, as one in which those ranges are states."""

import numpy as np

from sumprod.arrays import Floats, ranges, starts_of
from sumprod.circuit import Circuit
from sumprod.data.schema import Schema
from sumprod.data.variables import Discrete
from sumprod.graph.cutset_networks import range_labels
from sumprod.graph.graph import NONE, Graph
from sumprod.leaves import Histogram, Indicator


def ranges_as_states(circuit: Circuit) -> Circuit:
    """Return a circuit with indicators for each numeric variable whose leaves are histograms on separate ranges."""
    graph = circuit.graph
    arrays = graph.arrays
    variables = list(circuit.variables)
    families = arrays.family.copy()
    blocks = arrays.block.copy()
    for position, family, nodes in graph.leaf_groups:
        if not isinstance(family, Histogram) or np.count_nonzero(arrays.variable == position) > 1:
            continue
        cuts = _cuts_between_units(graph.block_of(nodes[0], circuit.parameters))
        if cuts is not None:
            variables[position] = Discrete(variables[position].name, range_labels(variables[position], family, cuts))
            families[nodes] = len(graph.families)  # the indicator, which is added below
            blocks[nodes] = NONE
    if (blocks == arrays.block).all():
        return circuit

    kept_blocks = np.unique(blocks[blocks != NONE])
    sizes = np.diff(arrays.block_start)[kept_blocks]
    new_arrays = arrays._replace(
        family=families,
        block=np.where(blocks == NONE, NONE, np.searchsorted(kept_blocks, blocks)),
        block_start=starts_of(sizes),
        block_columns=arrays.block_columns[kept_blocks],
    )
    parameters = circuit.parameters[ranges(arrays.block_start[kept_blocks], sizes)]
    return Circuit.from_graph(Graph(Schema(variables), (*graph.families, Indicator()), new_arrays), parameters)


def _cuts_between_units(masses: Floats) -> list[int] | None:
    """Return the first bin of each unit after the first, if the units' bins are separate and in rising order."""
    has_mass = masses > 0  # units by bins
    unit_of_bin = has_mass.argmax(axis=0)[has_mass.any(axis=0)]
    if has_mass.sum(axis=0).max() != 1 or (np.diff(unit_of_bin) < 0).any():
        return None
    return has_mass.argmax(axis=1)[1:].tolist()
