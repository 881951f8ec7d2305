"""Learning circuits and their parameters from tables."""

from sumprod.learn.expectation_maximization import em

__all__ = ["em"]
