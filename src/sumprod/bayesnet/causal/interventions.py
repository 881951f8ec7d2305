"""Interventions (Pearl's do-operator), causal effects and the rules of do-calculus."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sumprod.arrays import Floats
from sumprod.bayesnet.compilation.causal_claim import is_causal, require_circuit
from sumprod.bayesnet.compilation.sites import find_tables, has_tables, with_tables
from sumprod.bayesnet.core.dag import digraph
from sumprod.bayesnet.decompilation.methods import decompile, network_of
from sumprod.bayesnet.network import BayesianNetwork
from sumprod.circuit import Circuit
from sumprod.data.conditions import is_value
from sumprod.data.evidence import Conditions
from sumprod.data.schema import Name, Names
from sumprod.data.variables import Variable
from sumprod.errors import InputError, StructureError
from sumprod.graph.nodes import Categorical

Actions = Mapping[Any, Any]  # from a variable or its name to a state, or to states with their probabilities


def intervene(circuit: Circuit, actions: Actions) -> Circuit:
    """Return the circuit of P(· | do(actions)), in which each named variable no longer listens to its parents.

    This is the truncated factorisation: every row of the variable's CPT becomes the action. An action is a state, or
    for a soft intervention a dictionary of states and their probabilities.

    >>> import sumprod as sp
    >>> tables = {"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.1, 0.9]]}
    >>> circuit = BayesianNetwork([sp.Binary("rain"), sp.Binary("wet")], {"wet": ["rain"]}, tables).compile()
    >>> round(circuit.prob({"rain": 1}, given={"wet": 1}), 4)
    0.6923
    >>> round(intervene(circuit, {"wet": 1}).prob({"rain": 1}), 4)
    0.2
    """
    circuit = _compiled_causal(circuit)
    if not isinstance(actions, Mapping):
        raise InputError(f"Interventions go in a dictionary, such as {{'dose': 'high'}}, not {actions!r}.")
    sites = find_tables(circuit)
    tables = {}
    for name, action in actions.items():
        variable = circuit.schema.variable(name)
        if variable.name in tables:
            raise InputError(f"{variable.name} is named twice among the interventions.")
        row = _distribution(variable, action)
        shape = sites[variable.name].index.shape if variable.name in sites else row.shape
        tables[variable.name] = np.broadcast_to(row, shape)
    return with_tables(circuit, tables)


def causal_effect(
    circuit: Circuit, outcome: Name | Mapping[Any, Any], treated: Actions, control: Actions, given: Conditions = None
) -> float:
    """Return E[outcome | do(treated), given] − E[outcome | do(control), given].

    The outcome is a variable with numeric states, or an event, whose expectation is its probability. Without `given`
    this is the average treatment effect (ATE). Nothing in `given` may be a descendant of the treatment.
    """
    circuit = _compiled_causal(circuit)
    treated_world = intervene(circuit, treated)
    control_world = intervene(circuit, control)
    if isinstance(given, Mapping | pd.Series):
        _require_unaffected(circuit, covariates=list(given.keys()), treatments=[*treated, *control])
    if isinstance(outcome, Mapping):
        return float(treated_world.prob(outcome, given) - control_world.prob(outcome, given))
    return float(treated_world.expectation(outcome, given) - control_world.expectation(outcome, given))


def do_calculus(
    model: Circuit | BayesianNetwork, rule: int, outcome: Names, change: Names, do: Names = (), given: Names = ()
) -> bool:
    """Return whether the graph licenses one of Pearl's rules, for y = outcome, z = change, x = do and w = given.

    1. An observation can be dropped: P(y | do(x), z, w) = P(y | do(x), w).
    2. An action equals an observation: P(y | do(x), do(z), w) = P(y | do(x), z, w).
    3. An action can be dropped: P(y | do(x), do(z), w) = P(y | do(x), w).

    Each holds if x and w d-separate y from z, in a graph from which some arcs are cut.
    """
    import networkx

    if rule not in (1, 2, 3):
        raise InputError(f"The rules of do-calculus are 1, 2 and 3, not {rule!r}.")
    network = network_of(model)
    _require_causal(network.causal)
    y, z, x, w = (set(network.schema.names_of(names)) for names in (outcome, change, do, given))
    repeated = [name for name, roles in Counter([*y, *z, *x, *w]).items() if roles > 1]
    if repeated:
        raise InputError(f"{min(repeated)} has two roles; the outcome, change, do and given must not overlap.")

    graph = digraph(network.parents)
    graph.remove_edges_from(list(graph.in_edges(x)))
    if rule == 2:
        graph.remove_edges_from(list(graph.out_edges(z)))
    if rule == 3:
        ancestors_of_w = {ancestor for name in w for ancestor in networkx.ancestors(graph, name)}
        graph.remove_edges_from(list(graph.in_edges(z - ancestors_of_w)))
    return networkx.is_d_separator(graph, y, z, x | w)


def _require_unaffected(circuit: Circuit, covariates: Names, treatments: Names) -> None:
    """Raise if a covariate is a treatment or descends from one."""
    import networkx

    graph = digraph(decompile(circuit).parents)
    affected = set(circuit.schema.names_of(treatments))
    affected |= {descendant for name in affected for descendant in networkx.descendants(graph, name)}
    wrong = affected.intersection(circuit.schema.names_of(covariates))
    if wrong:
        raise InputError(
            f"The treatment affects {min(wrong)}, so conditioning on it would compare different populations. "
            "To do that on purpose, query the circuits that `intervene` returns."
        )


def _require_causal(is_known: bool) -> None:
    if not is_known:
        raise StructureError(
            "The arrows of this model are not known to be causal: it was not compiled from a causal Bayesian network, "
            "or has changed since. If you know that they are, say so with sumprod.bayesnet.assume_causal(circuit)."
        )


def _compiled_causal(circuit: Circuit) -> Circuit:
    """Return a causal circuit in the form that has one block of parameters for each CPT."""
    require_circuit(circuit, "An intervention")
    _require_causal(is_causal(circuit))
    return circuit if has_tables(circuit) else decompile(circuit).compile()


def _distribution(variable: Variable, action: Any) -> Floats:
    """Return the probability that an action gives to each state."""
    if is_value(action):
        action = {action: 1.0}
    if not isinstance(action, Mapping | pd.Series):
        raise InputError(
            f"An intervention sets {variable.name} to a state, or to a dictionary of states and their probabilities, "
            f"not to {action!r}."
        )
    return np.asarray(Categorical(variable, action).parameters)
