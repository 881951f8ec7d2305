"""Interventions, causal effects and the rules of do-calculus."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sumprod.arrays import Floats
from sumprod.bayesnet import arcs
from sumprod.bayesnet.causal.claim import is_causal, require_circuit
from sumprod.bayesnet.decompilation import decompile, network_of
from sumprod.bayesnet.decompilation.tables import find_tables, has_tables, with_tables
from sumprod.bayesnet.network import BayesianNetwork
from sumprod.circuit import Circuit, Names
from sumprod.data.conditions import is_value
from sumprod.data.evidence import Conditions
from sumprod.data.schema import Name
from sumprod.data.variables import Variable
from sumprod.errors import InputError, StructureError
from sumprod.graph.nodes import Categorical

Actions = Mapping[Any, Any]


def intervene(circuit: Circuit, actions: Actions) -> Circuit:
    """Return the circuit of P(· | do(actions)), in which each named variable no longer listens to its parents.

    An action is a state, or for a soft intervention a dictionary of states and their probabilities.

    >>> import sumprod as sp
    >>> tables = {"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.1, 0.9]]}
    >>> circuit = BayesianNetwork([sp.Binary("rain"), sp.Binary("wet")], {"wet": ["rain"]}, tables).compile()
    >>> seen, done = circuit.prob({"rain": 1}, given={"wet": 1}), intervene(circuit, {"wet": 1}).prob({"rain": 1})
    >>> round(seen, 4), round(done, 4)
    (0.6923, 0.2)
    """
    circuit = _compiled(circuit)
    if not isinstance(actions, Mapping):
        raise InputError(f"Interventions go in a dictionary, such as {{'dose': 'high'}}, not {actions!r}.")
    sites, tables = find_tables(circuit), {}
    for name, action in actions.items():
        variable = circuit.schema.variable(name)
        if variable.name in tables:
            raise InputError(f"{variable.name} is named twice among the interventions.")
        row = _distribution(variable, action)
        tables[variable.name] = np.broadcast_to(row, sites[variable.name].index.shape) if len(row) > 1 else row
    return with_tables(circuit, tables)


def causal_effect(
    circuit: Circuit, outcome: Name | Mapping[Any, Any], treated: Actions, control: Actions, given: Conditions = None
) -> float:
    """Return E[outcome | do(treated), given] − E[outcome | do(control), given].

    The outcome is a variable with numeric states, or an event, whose expectation is its probability. Without `given`
    this is the average causal effect. Nothing in `given` may be affected by the treatment.
    """
    circuit = _compiled(circuit)
    worlds = [intervene(circuit, actions) for actions in (treated, control)]
    if given is not None:
        names = _named(circuit, [*treated, *control])
        affected = arcs.reachable(arcs.children_of(decompile(circuit).parents), names)
        if late := sorted(affected & _named(circuit, given.keys() if hasattr(given, "keys") else ())):
            raise InputError(
                f"The treatment affects {late[0]}, so conditioning on it would compare different populations. "
                "To do that on purpose, query the circuits that `intervene` returns."
            )
    first, second = (
        world.prob(outcome, given) if isinstance(outcome, Mapping) else world.expectation(outcome, given)
        for world in worlds
    )
    return float(first - second)


def do_calculus(
    model: Circuit | BayesianNetwork, rule: int, outcome: Names, change: Names, do: Names = (), given: Names = ()
) -> bool:
    """Return whether the graph licenses one of Pearl's rules, for y = outcome, z = change, x = do and w = given.

    1. An observation can be dropped: P(y | do(x), z, w) = P(y | do(x), w).
    2. An action equals an observation: P(y | do(x), do(z), w) = P(y | do(x), z, w).
    3. An action can be dropped: P(y | do(x), do(z), w) = P(y | do(x), w).
    """
    if rule not in (1, 2, 3):
        raise InputError(f"The rules of do-calculus are 1, 2 and 3, not {rule!r}.")
    network = network_of(model)
    _require_causal(network.causal)
    y, z, x, w = sets = [_named(network, names) for names in (outcome, change, do, given)]
    if twice := [name for name in sorted(y | z | x | w) if sum(name in own for own in sets) > 1]:
        raise InputError(f"{twice[0]} has two roles; the outcome, change, do and given must not overlap.")
    parents = {name: () if name in x else own for name, own in network.parents.items()}
    if rule == 2:
        parents = {name: tuple(parent for parent in own if parent not in z) for name, own in parents.items()}
    if rule == 3:
        parents |= dict.fromkeys(z - arcs.reachable(parents, w), ())
    return arcs.d_separated(parents, y, z, x | w)


def _named(model: Circuit | BayesianNetwork, names: Name | Iterable[Name]) -> set[str]:
    return set(model.schema.names_of(names))


def _require_causal(holds: bool) -> None:
    if not holds:
        raise StructureError(
            "The arrows of this model are not known to be causal: it was not compiled from a causal Bayesian network, "
            "or has changed since. If you know that they are, say so with sumprod.bayesnet.assume_causal(circuit)."
        )


def _compiled(circuit: Circuit) -> Circuit:
    """Return a causal circuit in the form that has one block for each table."""
    require_circuit(circuit, "An intervention")
    _require_causal(is_causal(circuit))
    return circuit if has_tables(circuit) else decompile(circuit).compile()


def _distribution(variable: Variable, action: Any) -> Floats:
    if not (is_value(action) or isinstance(action, Mapping | pd.Series)):
        raise InputError(
            f"An intervention sets {variable.name} to a state, or to a dictionary of states and their probabilities, "
            f"not to {action!r}."
        )
    row = Categorical(variable, {action: 1.0} if is_value(action) else action).parameters
    assert row is not None
    return row
