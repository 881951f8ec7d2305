"""Circuits with normalising flows in them: spline leaves, and sum-product-transform networks."""
