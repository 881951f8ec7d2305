"""The questions that models answer, in terms of encoded evidence and the positions of variables.

`inference` has the interface. `circuit_inference` implements it with the engine's three passes, and `mass_inference`
with nothing but the probability of evidence. The other modules hold one question each.
"""
