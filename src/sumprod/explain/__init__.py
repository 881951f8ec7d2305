"""What a model says, in sentences and pictures, and why it gives an answer."""

from sumprod.explain.components import component_networks
from sumprod.explain.contexts.exspn import context_tree
from sumprod.explain.contexts.statements import ContextTree, Statement
from sumprod.explain.distributions import plot_distributions
from sumprod.explain.reasons import why
from sumprod.explain.reporting import report
from sumprod.explain.unusual_cells import surprises

__all__ = [
    "ContextTree",
    "Statement",
    "component_networks",
    "context_tree",
    "plot_distributions",
    "report",
    "surprises",
    "why",
]
