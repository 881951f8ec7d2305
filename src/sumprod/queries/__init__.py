"""The questions that circuits answer, each a short combination of the engine's three passes."""
