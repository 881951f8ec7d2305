"""What runs a folded circuit: tensor operations, the CPU engine, compiled tiles, or Triton kernels."""
