"""A circuit as layers of tensors, in which like nodes of equal depth are folded into one operation."""
