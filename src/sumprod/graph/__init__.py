"""The structure of a circuit: its arrays, two ways to build them, and the properties that make queries exact."""
