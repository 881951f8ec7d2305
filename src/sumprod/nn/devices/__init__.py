"""What the `device=` argument calls: batch queries and EM on a GPU, in one process or several."""
