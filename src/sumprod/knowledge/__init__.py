"""What a person knows about how one column moves another: stating it, checking it and holding a model to it."""

from sumprod.knowledge.checking import check, implied
from sumprod.knowledge.influences import Decreases, Increases, Influence, Synergy, stated
from sumprod.knowledge.monotonicity import Finding
from sumprod.knowledge.refitting import refit

__all__ = ["Decreases", "Finding", "Increases", "Influence", "Synergy", "check", "implied", "refit", "stated"]
