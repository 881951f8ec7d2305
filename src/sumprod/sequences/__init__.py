"""Models of sequences of any length."""
