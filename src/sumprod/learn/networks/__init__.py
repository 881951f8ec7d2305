"""Learning the structure of a Bayesian network, and the circuit that decompiles to it."""
