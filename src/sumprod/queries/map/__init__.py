"""The most probable explanation (MPE) and marginal MAP, by exact branch and bound."""
