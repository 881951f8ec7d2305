"""The default learner: a teacher of chained regressions writes rows, and a circuit learns from those."""
