"""Learning circuits and their parameters from tables."""

from sumprod.learn.expectation_maximization import em
from sumprod.learn.fitting import fit
from sumprod.learn.learn_spn import learnspn
from sumprod.learn.splitters import Slice, g_test, rdc

__all__ = ["Slice", "em", "fit", "g_test", "learnspn", "rdc"]
