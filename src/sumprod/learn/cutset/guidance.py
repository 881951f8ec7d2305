"""Choosing splits with stated knowledge in mind, as KICN does (Mathur, Gogate and Natarajan, 2023)."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from sumprod.circuit import Circuit
from sumprod.knowledge.influences import Influence
from sumprod.knowledge.probes import Probe
from sumprod.learn.cutset.assembly import TreeAssembler
from sumprod.learn.cutset.growing import Chooser, Context, by_dependence
from sumprod.learn.cutset.pruning import log_likelihoods
from sumprod.learn.cutset.trees import Tree
from sumprod.learn.ranges import Ranges

# All chosen by hand.
_CANDIDATES = 5  # that are tried for a split
_GUIDED_SPLITS = 12
_PSEUDOCOUNT = 3.0


def guided(ranges: Ranges, influences: Sequence[Influence]) -> Chooser:
    """Return the choice of the split whose network of depth one has the best LL/n − ζ ln n, for the penalty ζ.

    Only influences among the context's variables count. Where there are none, and after the first splits, which hold
    most rows, the choice is that of LearnCNet.
    """
    schema = ranges.data.schema
    guided_so_far = count()

    def choose(context: Context) -> int | None:
        candidates = by_dependence(context)[:_CANDIDATES]
        if not candidates:
            return None
        in_scope = [
            influence for influence in influences if np.isin(schema.find_all(influence.names), context.variables).all()
        ]
        if len(candidates) > 1 and in_scope and next(guided_so_far) < _GUIDED_SPLITS:
            return max(candidates, key=lambda variable: _score(ranges, replace(context).branch(variable), in_scope))
        return candidates[0]

    return choose


def _score(ranges: Ranges, context: Context, influences: Sequence[Influence]) -> float:
    """Return LL/n − ζ ln n of the network below a context, on the n rows that reach it."""
    assembler = TreeAssembler(ranges)
    network = assembler.network(context, lambda tree: tree.tables(_PSEUDOCOUNT))
    conditioned = np.setdiff1d(np.arange(len(context.data.sizes)), context.variables)
    if len(conditioned):  # a circuit needs all its variables
        independent = Tree.counted(context.data, context.rows, conditioned)
        assembler.product([network, assembler.tree(independent, independent.tables(_PSEUDOCOUNT))])
    circuit = Circuit.from_graph(*assembler.finish())
    penalty, _ = Probe(circuit, influences).penalty(circuit.parameters)

    data = context.data.take(context.rows)
    logs = log_likelihoods(context, data, np.array([_PSEUDOCOUNT]))[:, 0]
    weights = data.sample.weights
    return float(np.average(logs, weights=weights) - np.log(weights.sum()) * penalty)
