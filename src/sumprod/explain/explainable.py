"""The kinds of model that can be explained."""

from sumprod.bayesnet.network import BayesianNetwork
from sumprod.circuit import Circuit
from sumprod.errors import InputError

Explainable = Circuit | BayesianNetwork


def circuit_of(model: Explainable) -> Circuit:
    """Return a circuit as it is, or a network compiled."""
    if not isinstance(model, Explainable):
        raise InputError(f"Only a Circuit or a BayesianNetwork can be explained, not a {type(model).__name__}.")
    return model if isinstance(model, Circuit) else model.compile()
