"""The teacher: chains of regressions, which answer no query but write as many rows as are wanted."""
