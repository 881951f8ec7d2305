"""From a circuit back to a Bayesian network."""

from sumprod.bayesnet.decompilation.methods import decompile, network_of

__all__ = ["decompile", "network_of"]
