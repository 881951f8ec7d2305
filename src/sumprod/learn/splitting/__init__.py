"""The steps of LearnSPN on one slice of a table: estimating leaves, splitting columns and clustering rows."""
