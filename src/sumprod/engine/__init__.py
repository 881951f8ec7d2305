"""Evaluating circuits.

The engine sees a circuit as a polynomial in *atoms*: fixed distributions of one variable, such as a state, a bin or one
normal leaf. It is the network polynomial of Darwiche (2003), with atoms for indicators. Evidence gives each atom a
value, and three passes answer everything: *up* gives the probability of the evidence, *flows* give the posterior
probability of each atom and weight, and *selection* draws one atom per variable.

Queries call `routing`, which takes an `evaluator`. `layout` numbers the atoms, `features` turns evidence into `inputs`,
and a `machine` runs the passes of `simd` on a `program`. Large compiled networks may go to `elimination` instead.
"""
