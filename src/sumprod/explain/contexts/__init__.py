"""The tree of context-specific independences in a circuit: its statements, their rules, and how they are found."""
