"""Interventions, do-calculus and sensitivity analysis on a compiled Bayesian network."""
