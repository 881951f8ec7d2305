"""The compiled passes over a program, and the vector arithmetic that runs them on a tile of rows at once."""
