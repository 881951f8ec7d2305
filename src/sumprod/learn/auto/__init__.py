"""The default learner: several kinds of model, mixed as held-out rows prefer."""

from sumprod.learn.auto.mixing import best_mixture

__all__ = ["best_mixture"]
