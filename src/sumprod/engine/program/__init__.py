"""The flat program that a graph is lowered to: its steps, the lowering, and the plans that hold the result."""
