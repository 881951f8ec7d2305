"""Choosing splits with stated knowledge in mind (Mathur, Gogate and Natarajan, 2023)."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from sumprod.circuit import Circuit
from sumprod.knowledge.influences import Influence
from sumprod.knowledge.probes import Probe
from sumprod.learn.cutset.assembly import TreeAssembler
from sumprod.learn.cutset.growing import Chooser, Context, by_dependence, log_likelihoods
from sumprod.learn.cutset.trees import Tree
from sumprod.learn.ranges import Ranges

_CANDIDATES, _GUIDED_SPLITS, _PSEUDOCOUNT = 5, 12, 3.0


def guided(ranges: Ranges, influences: Sequence[Influence]) -> Chooser:
    """Return the choice of the split whose network of depth one has the best LL/n − ζ ln n.

    Only influences among the open variables count. Where there are none, and after the first splits, which hold most
    rows, the choice is that of LearnCNet.
    """
    schema, splits = ranges.data.schema, count()

    def choose(context: Context) -> int | None:
        candidates = by_dependence(context)[:_CANDIDATES]
        within = [own for own in influences if np.isin(schema.find_all(own.names), context.variables).all()]
        if len(candidates) > 1 and within and next(splits) < _GUIDED_SPLITS:
            return max(candidates, key=lambda variable: _score(ranges, replace(context).branch(variable), within))
        return next(iter(candidates), None)

    return choose


def _score(ranges: Ranges, context: Context, influences: Sequence[Influence]) -> float:
    assembler, data = TreeAssembler(ranges), context.data.take(context.rows)
    network = assembler.network(context, lambda tree: tree.tables(_PSEUDOCOUNT))
    if len(settled := np.setdiff1d(np.arange(len(data.sizes)), context.variables)):  # a circuit needs all its variables
        rest = Tree.counted(context.data, context.rows, settled)
        assembler.product([network, assembler.tree(rest, rest.tables(_PSEUDOCOUNT))])
    circuit, weights = Circuit.from_graph(*assembler.finish()), data.sample.weights
    mean = np.average(log_likelihoods(context, data, np.array([_PSEUDOCOUNT]))[:, 0], weights=weights)
    return float(mean - np.log(weights.sum()) * Probe(circuit, influences).penalty(circuit.parameters)[0])
