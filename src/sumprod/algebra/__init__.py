"""Operations that turn circuits into other circuits."""

from sumprod.algebra.growing import grow, untie
from sumprod.algebra.latents import expose_latents
from sumprod.algebra.mixtures import mix, normalize
from sumprod.algebra.products import multiply
from sumprod.algebra.pruning import prune
from sumprod.algebra.restriction import condition, marginalize
from sumprod.algebra.signs import SignedSum
from sumprod.algebra.simplification import simplify
from sumprod.algebra.smoothing import smooth
from sumprod.algebra.squares import SquaredCircuit, square

__all__ = [
    "SignedSum",
    "SquaredCircuit",
    "condition",
    "expose_latents",
    "grow",
    "marginalize",
    "mix",
    "multiply",
    "normalize",
    "prune",
    "simplify",
    "smooth",
    "square",
    "untie",
]
