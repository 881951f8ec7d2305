"""From a reader's draft to a circuit: finding the variables that its leaves imply, checking it and smoothing it."""

import re
from collections.abc import Sequence
from typing import NoReturn

from sumprod import leaves
from sumprod.algebra.smoothing import smooth_graph
from sumprod.circuit import Circuit
from sumprod.data.schema import Schema
from sumprod.data.variables import Binary, Count, Discrete, Integer, Real, Variable
from sumprod.errors import InputError, StructureError, warn
from sumprod.formats.draft import CATEGORICAL, Draft
from sumprod.formats.units import Unit, below, graph_of_units
from sumprod.graph.graph import NONE, PRODUCT, Graph
from sumprod.limits import MAX_IMPLIED_ENTRIES, MAX_IMPLIED_STATES, MAX_STATES, MAX_VARIABLES

GivenVariables = Sequence[str | Variable]  # a user's names or whole variables, from the file's first number on


def finished_circuit(draft: Draft, root: int, given: GivenVariables | None = None) -> Circuit:
    """Return the checked circuit below a node of a draft."""
    nodes = below(draft.nodes, root)
    examples = _example_leaves(draft, nodes)
    variables = _variables(draft, examples, given)
    nodes = _with_full_categoricals(draft, nodes, examples, variables)
    graph, parameters = graph_of_units(nodes, Schema(variables.values()), list(variables))
    try:
        circuit = Circuit.from_graph(graph, parameters)
    except InputError as error:
        if draft.gaps == "refused" or not isinstance(error, StructureError):
            _fail_at_node(draft, nodes, error)
        _require_decomposable(draft, nodes, graph)
        circuit = Circuit.from_graph(*smooth_graph(graph, parameters, uniform=draft.gaps == "uniform"))
    if draft.notice:
        warn(draft.notice)
    return circuit


def _example_leaves(draft: Draft, nodes: list[Unit]) -> dict[int, list[Unit]]:
    """Return by the number of each variable, in order, one leaf of each family and length that is over it."""
    # Most leaves share one family object, whose identity is much quicker to hash than its fields.
    by_identity = {(node.variable, id(node.family), len(node.parameters)): node for node in nodes}
    examples: dict[int, dict[object, Unit]] = {number: {} for number in draft.variables}
    for node in by_identity.values():
        if node.variable != NONE:
            examples.setdefault(node.variable, {})[node.family, len(node.parameters)] = node
    if not examples:
        draft.fail("The circuit has no variable.")
    draft.require_few(len(examples), MAX_VARIABLES, "variables")
    return {number: list(examples[number].values()) for number in sorted(examples)}


def _variables(draft: Draft, examples: dict[int, list[Unit]], given: GivenVariables | None) -> dict[int, Variable]:
    """Return the variable of each number: the user's, the file's, or else the one that its leaves imply."""
    needed = max(examples) - draft.first + 1
    if given is not None and needed > len(given):
        raise InputError(f"{draft.source} needs {needed} variables, not {len(given)}.")
    variables = {}
    states = 0
    implied_states = 0
    for number, example_leaves in examples.items():
        variable = draft.variables.get(number, str(number))
        if given is not None:
            variable = _renamed(variable, given[number - draft.first])
        if isinstance(variable, str):
            widest = max(example_leaves, key=_states_needed)
            draft.place = widest.place
            implied_states += _states_needed(widest) - sum(len(leaf.parameters) or 1 for leaf in example_leaves)
            draft.require_few(implied_states, MAX_IMPLIED_STATES, "states that the file does not list")
            variable = _implied_variable(variable, example_leaves)
        _require_fit(draft, variable, example_leaves)
        if isinstance(variable, Discrete):
            states += len(variable.states)
            draft.require_few(states, MAX_STATES, "states")
        variables[number] = variable
    return variables


def _renamed(in_file: str | Variable, given: str | Variable) -> str | Variable:
    """Return a user's variable, or the file's under the user's name for it."""
    if isinstance(given, str) and isinstance(in_file, Discrete):
        return Discrete(given, in_file.states)
    return given


def _states_needed(leaf: Unit) -> int:
    """Return how many states a leaf's variable must have, or 0 if it is not discrete."""
    if isinstance(leaf.family, leaves.Indicator):
        return leaf.family.first + 1
    return len(leaf.parameters) if leaf.family is CATEGORICAL else 0


def _implied_variable(name: str, examples: list[Unit]) -> Variable:
    """Return a variable of the kind that the first of some leaves needs."""
    family = examples[0].family
    if _states_needed(examples[0]):
        states = max(map(_states_needed, examples))
        if any(isinstance(leaf.family, leaves.Indicator) for leaf in examples):
            states = max(states, 2)  # a negative literal alone still has a binary variable
        return Binary(name) if states == 2 else Discrete(name, states)
    if isinstance(family, leaves.Histogram) and family.whole:
        return Integer(name)
    if isinstance(family, leaves.Distribution) and family.whole:
        return Count(name)
    return Real(name)


def _require_fit(draft: Draft, variable: Variable, examples: list[Unit]) -> None:
    states = len(variable.states) if isinstance(variable, Discrete) else 0
    for leaf in examples:
        assert leaf.family is not None
        if not leaf.family.fits(variable) or _states_needed(leaf) > states:
            draft.place = leaf.place
            draft.fail(f"This {type(leaf.family).__name__} leaf does not fit the variable {variable!r}.")


def _with_full_categoricals(
    draft: Draft, nodes: list[Unit], examples: dict[int, list[Unit]], variables: dict[int, Variable]
) -> list[Unit]:
    """Return the nodes with zeros for the last states that a categorical leaf leaves out."""
    lengths = {}  # of the variables that have such a leaf
    for number, variable in variables.items():
        listed = [len(leaf.parameters) for leaf in examples[number] if leaf.family is CATEGORICAL]
        if listed and isinstance(variable, Discrete) and min(listed) < len(variable.states):
            lengths[number] = len(variable.states)
    if not lengths:
        return nodes
    zeros = {
        position: lengths[node.variable] - len(node.parameters)
        for position, node in enumerate(nodes)
        if node.family is CATEGORICAL and node.variable in lengths
    }
    draft.require_few(sum(zeros.values()), MAX_IMPLIED_ENTRIES, "probabilities that the file does not list")
    padded = list(nodes)
    for position, count in zeros.items():
        padded[position] = nodes[position]._replace(parameters=[*nodes[position].parameters, *[0.0] * count])
    return padded


def _fail_at_node(draft: Draft, nodes: list[Unit], error: InputError) -> NoReturn:
    """Raise an error about the graph, with the node that it names given by its place in the file."""
    problem = str(error)
    draft.place = nodes[-1].place
    named = re.search(r" node (\d+)", problem)
    if named:
        draft.place = nodes[int(named[1])].place
        problem = problem.replace(named[0], "", 1)
    draft.fail(problem, type(error))


def _require_decomposable(draft: Draft, nodes: list[Unit], graph: Graph) -> None:
    for node in nodes:
        if node.kind != PRODUCT:
            continue
        seen = 0
        for child in node.children:
            shared = seen & graph.scopes[child]
            if shared:
                draft.place = node.place
                name = graph.names_in(shared)[0]
                draft.fail(f"A product is not decomposable: two of its children are over {name}.", StructureError)
            seen |= graph.scopes[child]
