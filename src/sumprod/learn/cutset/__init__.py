"""Tree networks and cutset networks: decision trees with a tree network at each leaf."""

from sumprod.circuit import Circuit
from sumprod.graph.cutset_networks import MOST_LINES, cutset_text
from sumprod.learn.cutset.by_hand import TreeNetwork

__all__ = ["TreeNetwork", "describe"]


def describe(model: Circuit, max_lines: int | None = MOST_LINES) -> str:
    """Return a cutset network, or each in an ensemble, as its decision tree with the tables of each leaf.

    >>> import sumprod as sp
    >>> print(describe(sp.fit({"rain": [0, 0, 0, 1] * 9, "wet": [0, 0, 0, 1] * 9}, method="chow-liu", pseudocount=0)))
    rain  0: 75.0%, 1: 25.0%
    wet given rain
      0 -> 0: 100.0%, 1: 0.0%
      1 -> 0: 0.0%, 1: 100.0%
    """
    return cutset_text(model.graph, model.parameters, max_lines)
