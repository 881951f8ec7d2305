"""Learning circuits and their parameters from tables."""

from sumprod.learn.counting import closed_form
from sumprod.learn.distillation import distill, distill_hmm
from sumprod.learn.expectation_maximization import em
from sumprod.learn.fitting import fit
from sumprod.learn.hidden_markov import baum_welch
from sumprod.learn.learn_spn import learnspn
from sumprod.learn.splitters import Slice, g_test, rdc

__all__ = ["Slice", "baum_welch", "closed_form", "distill", "distill_hmm", "em", "fit", "g_test", "learnspn", "rdc"]
