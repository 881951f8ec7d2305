"""Logical constraints: formulas, their compiled circuits, and automata over text."""
