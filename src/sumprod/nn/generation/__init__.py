"""Constrained text generation, in which a hidden Markov model looks ahead for a language model."""
