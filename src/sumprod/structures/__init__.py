"""Deep circuits whose structure is chosen in advance, with random parameters for `learn.em` to fit."""

from sumprod.sequences.hmm import HMM
from sumprod.structures import regions
from sumprod.structures.networks import einsum, hclt, rat_spn
from sumprod.structures.regions import RegionGraph

__all__ = ["HMM", "RegionGraph", "einsum", "hclt", "rat_spn", "regions"]
