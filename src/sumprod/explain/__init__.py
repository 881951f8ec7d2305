"""Pictures of a model."""

from sumprod.explain.distributions import plot_distributions

__all__ = ["plot_distributions"]
