"""Compiled statistics of a slice of a coded table, on which the structure learners base their choices.

The table is `codes`, as rows by variables. A cell holds the number of its *outcome*, a state or a bin, and a missing
cell holds its variable's number of outcomes. A *slice* is some `rows` and some `variables`, and a *place* is an index
into `variables`. These kernels call each other, so they share one folder.
"""
