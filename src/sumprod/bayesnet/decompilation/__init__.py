"""From a circuit back to a Bayesian network."""
