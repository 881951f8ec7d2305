"""Evaluating circuits.

The engine sees a circuit as a polynomial in *atoms*: fixed distributions of one variable, such as a state, a bin or one
normal leaf. Evidence gives each atom a value. Three passes answer everything: *up* gives the probability of the
evidence, *flows* give the posterior probability of each atom and weight, and *selection* draws one atom per variable.
"""
