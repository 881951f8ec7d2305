"""Operations that turn one circuit into another."""

from sumprod.algebra.growing import grow, untie
from sumprod.algebra.latents import expose_latents
from sumprod.algebra.pruning import prune

__all__ = ["expose_latents", "grow", "prune", "untie"]
