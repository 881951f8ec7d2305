"""Latent variable augmentation (Peharz et al. 2017): making the choices of a circuit's sums visible as variables."""

from collections.abc import Iterable, Mapping

from sumprod.arrays import starts_of
from sumprod.circuit import Circuit
from sumprod.data.schema import Name, Schema
from sumprod.data.variables import Discrete
from sumprod.errors import InputError, StructureError
from sumprod.graph.assembler import Assembler
from sumprod.graph.editing import Copier
from sumprod.graph.graph import Graph, scope_of


def expose_latents(circuit: Circuit, scopes: Mapping[str, Name | Iterable[Name]]) -> Circuit:
    """Return the circuit with a new variable for each scope, which tells the unit that explains the scope's variables.

    The units are the lowest over exactly that scope: its products, or the leaves of one variable. Summing out the new
    variables gives the circuit again. They come last, and the parameters stay in their order, so
    `circuit.with_parameters(exposed.parameters)` takes back whatever the exposed circuit has learned.

    >>> import sumprod as sp
    >>> x = sp.Real("x")
    >>> exposed = expose_latents(sp.Circuit(0.3 * sp.Normal(x, 0, 1) + 0.7 * sp.Normal(x, 9, 1)), {"component": "x"})
    >>> exposed.marginals()["component"].round(6).tolist()
    [0.3, 0.7]
    """
    if not isinstance(scopes, Mapping):
        raise InputError("The scopes go in a dictionary by the latents' names, such as {'z': ['x1', 'x2']}.")
    graph = circuit.graph
    widths = graph.arrays.width
    variables = list(circuit.variables)
    latents_of: dict[int, list[tuple[int, int]]] = {}  # by node: the position of a latent, and the node's first state
    for name, nodes in _lowest_nodes(graph, scopes).items():
        *first_states, state_count = starts_of(widths[nodes]).tolist()
        for node, first in zip(nodes, first_states, strict=True):
            latents_of.setdefault(node, []).append((len(variables), first))
        variables.append(Discrete(name, state_count))

    assembler = Assembler(Schema(variables, circuit.schema.left_out))
    copier = Copier(graph, circuit.parameters, assembler)
    copier.copy_blocks()
    copies: list[int] = []
    for node in range(len(graph)):
        copy = copier.copy(node, copies)
        indicators = [
            assembler.indicators(latent, first, int(widths[node])) for latent, first in latents_of.get(node, ())
        ]
        copies.append(assembler.product([copy, *indicators]) if indicators else copy)
    try:
        return circuit.with_graph(*assembler.finish())
    except StructureError as error:
        raise StructureError(
            f"Only a scope that every branch of the circuit splits off has a latent. {error}"
        ) from None


def _lowest_nodes(graph: Graph, scopes: Mapping[str, Name | Iterable[Name]]) -> dict[str, list[int]]:
    """Return for each latent the nodes over exactly its variables that have no child over them all."""
    by_scope: dict[int, list[int]] = {}
    for node, scope in enumerate(graph.scopes):
        if all(graph.scopes[child] != scope for child in graph.children(node)):
            by_scope.setdefault(scope, []).append(node)
    lowest = {}
    for name, variables in scopes.items():
        scope = scope_of(graph.schema.find_all(variables))
        if not scope or scope not in by_scope:
            names = graph.names_in(scope)
            raise StructureError(f"No node is over exactly the {len(names)} variables of {name}, such as {names[:4]}.")
        lowest[name] = by_scope[scope]
    return lowest
