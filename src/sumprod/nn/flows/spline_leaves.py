"""Putting spline leaves into a circuit."""

from collections.abc import Callable, Hashable, Sequence

from sumprod.arrays import Floats
from sumprod.circuit import Circuit, Names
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
    spline, normal, a = Spline(bins), Normal(), circuit.graph.arrays
    having = [group.variable for group in circuit.graph.leaf_groups if group.family == normal]
    chosen = set(having if variables is None else circuit.schema.find_all(variables))
    if not chosen or not chosen <= set(having):
        owner = circuit.schema.names[min(chosen - set(having))] if chosen else "The circuit"
        raise InputError(f"{owner} has no normal leaves to bend. sumprod.structures.einsum gives Real variables some.")

    def bend(node: int, family: Family, parameters: Floats) -> tuple[Family, Floats]:
        if family == normal and a.variable[node] in chosen:
            return spline, spline.like_normal(*parameters.T).T
        return family, parameters

    return with_leaves(circuit, bend, lambda node: a.variable[node] in chosen)


def with_leaves(
    circuit: Circuit, change: Callable[[int, Family, Floats], tuple[Family, Floats]], kind: Callable[[int], Hashable]
) -> Circuit:
    """Return a circuit with a changed family and matrix for each input node. Tied nodes of one `kind` stay tied."""
    graph, a, assembler = circuit.graph, circuit.graph.arrays, Assembler(circuit.schema)
    leaves: dict[Hashable, tuple[Family, Block]] = {}
    copier = Copier(graph, circuit.parameters, assembler)
    for node, block in enumerate(a.block.tolist()):
        if a.kind[node] == INPUT and block != NONE:
            if (key := (block, kind(node))) not in leaves:
                family, matrix = change(node, graph.families[a.family[node]], graph.block_of(node, circuit.parameters))
                leaves[key] = family, assembler.block(matrix)
            assembler.input(int(a.variable[node]), *leaves[key])
        else:
            copier.copy(node, range(len(graph)))
    return Circuit.from_graph(*assembler.finish(), circuit.notes)
