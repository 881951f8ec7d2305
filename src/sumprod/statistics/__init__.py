"""Compiled statistics of a slice of a coded table, on which the structure learners base their choices.

The table is `codes`, as rows by variables, with a weight for each row. A cell holds the number of its *outcome*, a
state or a bin. `sizes` has each variable's number of outcomes, and that number is the code of a missing cell. A *slice*
is some `rows` and some `variables`, and a *place* is an index into `variables`.

Indices are cast to `np.uint64` in inner loops, which spares Numba's check for negative ones.
"""
