"""Bayesian and Markov networks: their files, their circuits, and the way back."""

import gzip
from pathlib import Path

from sumprod.bayesnet.formats import bif
from sumprod.bayesnet.markov import MarkovNetwork
from sumprod.bayesnet.network import BayesianNetwork
from sumprod.files import PathLike

__all__ = ["BayesianNetwork", "MarkovNetwork", "read"]


def read(path: PathLike) -> BayesianNetwork:
    """Return the network in a BIF file."""
    data = Path(path).read_bytes()
    draft = bif.parse((gzip.decompress(data) if str(path).endswith(".gz") else data).decode(), str(path))
    return BayesianNetwork(draft.variables.values(), draft.parents, draft.tables)
