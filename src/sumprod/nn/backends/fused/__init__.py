"""Triton kernels for float32 circuits on a GPU, and the pass that launches them."""
