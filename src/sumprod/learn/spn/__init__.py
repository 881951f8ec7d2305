"""LearnSPN: learning the structure of a sum-product network by splitting columns and clustering rows."""
