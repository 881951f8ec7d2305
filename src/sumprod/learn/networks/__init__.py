"""Learning circuits that decompile to Bayesian networks."""
