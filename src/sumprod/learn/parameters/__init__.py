"""Learning the parameters of a given structure: in closed form, or by expectation-maximisation (EM)."""
