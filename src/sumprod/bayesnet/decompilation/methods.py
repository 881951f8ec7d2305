"""Choosing how to decompile a circuit, and putting the network together."""

from collections.abc import Iterator
from typing import Literal, overload

import numpy as np

from sumprod.arrays import Floats
from sumprod.bayesnet.compilation.causal_claim import is_causal
from sumprod.bayesnet.compilation.sites import find_tables, has_tables
from sumprod.bayesnet.decompilation.classes import TOLERANCE, without_idle_parents
from sumprod.bayesnet.decompilation.latent import LATENT_METHODS, LatentMethod, LatentNetwork
from sumprod.bayesnet.decompilation.range_states import ranges_as_states
from sumprod.bayesnet.decompilation.weights import read_weights
from sumprod.bayesnet.network import BayesianNetwork
from sumprod.circuit import Circuit
from sumprod.errors import InputError, require_choice, require_number

ExactMethod = Literal["auto", "tables", "weights"]
METHODS = ("auto", "tables", "weights", *LATENT_METHODS)


@overload
def decompile(circuit: Circuit, method: ExactMethod = ..., *, tolerance: float = ...) -> BayesianNetwork: ...
@overload
def decompile(circuit: Circuit, method: LatentMethod, *, tolerance: float = ...) -> LatentNetwork: ...
def decompile(
    circuit: Circuit, method: ExactMethod | LatentMethod = "auto", *, tolerance: float = TOLERANCE
) -> BayesianNetwork | LatentNetwork:
    """Return the network that a circuit stands for, from the circuit alone, with exactly the arcs that matter.

    - "tables" reads a network that was compiled in any order.
    - "weights" is the algorithm of Papantonis and Belle, for any circuit with their Properties 1 and 2.
    - "auto" is the first of these that applies.
    - "zhao", "peharz" and "butz" apply to every circuit, and give a `LatentNetwork`.

    Two probabilities count as equal if the larger is at most `1 + tolerance` times the smaller.

    >>> import sumprod as sp
    >>> rain, wet = sp.Binary("rain"), sp.Binary("wet")
    >>> dry, rainy = (sp.Indicator(rain, state) * sp.Bernoulli(wet, p) for state, p in [(0, 0.1), (1, 0.9)])
    >>> network = decompile(sp.Circuit(0.8 * dry + 0.2 * rainy))
    >>> dict(network.parents), network.table("wet")[1].round(2).tolist()
    ({'rain': (), 'wet': ('rain',)}, [0.1, 0.9])
    """
    if not isinstance(circuit, Circuit):
        raise InputError(f"Only a Circuit can be decompiled, not a {type(circuit).__name__}.")
    require_choice("method", method, METHODS)
    require_number("The tolerance", tolerance)
    if method in LATENT_METHODS:
        return LatentNetwork(circuit, method)
    causal, circuit = is_causal(circuit), ranges_as_states(circuit)
    by_tables = method == "tables" or (method == "auto" and has_tables(circuit))
    parents, tables = {}, {}
    for name, own, table in _read_tables(circuit) if by_tables else read_weights(circuit, tolerance):
        parents[name], tables[name] = without_idle_parents(own, table, tolerance)
    if causal and not by_tables and has_tables(circuit):  # then the weights' arrows follow the order of elimination
        sites = find_tables(circuit)
        causal = all(set(own) <= set(sites[name].parents) for name, own in parents.items() if own)
    return BayesianNetwork(circuit.variables, parents, tables, causal)  # type: ignore[arg-type]


def network_of(model: Circuit | BayesianNetwork) -> BayesianNetwork:
    """Return a network as it is, or that of a circuit."""
    return model if isinstance(model, BayesianNetwork) else decompile(model)


def _read_tables(circuit: Circuit) -> Iterator[tuple[str, tuple[str, ...], Floats]]:
    sites = find_tables(circuit)
    for name in circuit.schema.names:
        site = sites.get(name)
        yield (name, (), np.ones(1)) if site is None else (name, site.parents, circuit.parameters[site.index])
