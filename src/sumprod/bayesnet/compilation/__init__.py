"""From a network to a circuit by variable elimination, and where that leaves each CPT among the parameters."""
