"""Putting spline leaves into a circuit."""

from collections.abc import Callable, Hashable, Sequence

from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.data.schema import Names
from sumprod.errors import InputError
from sumprod.graph.assembler import Assembler, Block
from sumprod.graph.editing import Copier
from sumprod.graph.graph import INPUT, NONE
from sumprod.leaves import Family, Normal, Spline


def with_spline_leaves(circuit: Circuit, bins: int | Sequence[int] = 8, variables: Names | None = None) -> Circuit:
    """Return the same distribution with straight splines for its normal leaves, which gradient training can then bend.

    >>> import sumprod as sp
    >>> flow = with_spline_leaves(sp.Circuit(sp.Normal(sp.Real("x"), 0, 1)), bins=4)
    >>> len(flow.parameters), round(flow.cdf("x", 1.96), 3)
    (15, 0.975)
    """
    if not isinstance(circuit, Circuit):
        raise InputError(f"Spline leaves go into a Circuit, not into a {type(circuit).__name__}.")
    spline = Spline(bins)
    variable_by_node = circuit.graph.arrays.variable
    bendable = {group.variable for group in circuit.graph.leaf_groups if group.family == Normal()}
    chosen = bendable if variables is None else set(circuit.schema.find_all(variables))
    if not chosen or not chosen <= bendable:
        owner = circuit.schema.names[min(chosen - bendable)] if chosen else "The circuit"
        raise InputError(f"{owner} has no normal leaves to bend. sumprod.structures.einsum gives Real variables some.")

    def is_chosen(node: int) -> bool:
        return variable_by_node[node] in chosen

    def new_leaf(node: int, family: Family, parameters: Floats) -> tuple[Family, Floats]:
        if family == Normal() and is_chosen(node):
            return spline, spline.like_normal(*parameters.T).T
        return family, parameters

    return with_leaves(circuit, new_leaf, is_chosen)


def with_leaves(
    circuit: Circuit,
    new_leaf: Callable[[int, Family, Floats], tuple[Family, Floats]],
    tie_group: Callable[[int], Hashable],
) -> Circuit:
    """Return a circuit with a new family and new parameters for each input node.

    Nodes that were tied stay so if they are in the same `tie_group`, and `new_leaf` is called for the first of them.
    """
    graph = circuit.graph
    arrays = graph.arrays
    assembler = Assembler(circuit.schema)
    copier = Copier(graph, circuit.parameters, assembler)
    leaves: dict[Hashable, tuple[Family, Block]] = {}
    for node, block in enumerate(arrays.block.tolist()):
        if arrays.kind[node] != INPUT or block == NONE:
            copier.copy(node, range(len(graph)))
            continue
        key = block, tie_group(node)
        if key not in leaves:
            old_family = graph.families[arrays.family[node]]
            family, parameters = new_leaf(node, old_family, graph.block_of(node, circuit.parameters))
            leaves[key] = family, assembler.block(parameters)
        assembler.input(int(arrays.variable[node]), *leaves[key])
    return circuit.with_graph(*assembler.finish())
