"""Constraints on text as finite automata, and their probabilities under a hidden Markov model."""
