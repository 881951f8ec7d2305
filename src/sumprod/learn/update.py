"""The M-step: from expected counts to new parameters."""

from collections import defaultdict

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.errors import StructureError
from sumprod.graph.graph import INPUT, NONE, SUM, Graph
from sumprod.jit import kernel
from sumprod.leaves import Learnable
from sumprod.queries.counts import Counts, learnable_channels
from sumprod.queries.evaluator import Evaluator


def require_free_weights(graph: Graph) -> None:
    """Raise unless normalising each row of weights leaves a circuit whose every unit is a distribution."""
    a = graph.arrays
    if (fixed := ((a.kind == INPUT) & (a.variable == NONE)) | ((a.kind == SUM) & (a.block == NONE))).any():
        raise StructureError(
            f"The {graph.describe(int(np.argmax(fixed)))} is a constant or a sum without weights, so EM cannot tell "
            "which parameters must sum to 1. If the circuit is a compiled network, fit the network's tables instead."
        )


def updated_parameters(
    evaluator: Evaluator, counts: Counts, pseudocount: float, step: float, min_std: Floats
) -> Floats:
    """Return the parameters moved a fraction `step` of the way to those that fit the counts.

    A unit that got no flow keeps its parameters. `min_std` is the narrowest that each variable's leaves may become.
    """
    parameters = evaluator.parameters.copy()
    _update_rows(parameters, counts.weights, *evaluator.layout.probability_rows, pseudocount, step)
    by_family = defaultdict(list)
    for channel, totals in zip(learnable_channels(evaluator), counts.leaves, strict=True):
        floors = np.full(len(channel.atoms), min_std[channel.variable])
        by_family[channel.family].append((channel.parameter_index, totals, floors))
    for family, parts in by_family.items():
        assert isinstance(family, Learnable)
        index, totals, floors = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
        _, first, tied = np.unique(index[0], return_index=True, return_inverse=True)
        flow, *sums = np.array([np.bincount(tied, total) for total in totals])
        reached = flow > 1e-200
        index, old = index[:, first[reached]], parameters[index[:, first[reached]]]
        averages = np.array(sums)[:, reached] / flow[reached]
        averages = step * averages + (1 - step) * np.array(family.expected_statistics(old))
        parameters[index] = family.estimate(averages, old, floors[first[reached]])
    return parameters


@kernel
def _update_rows(
    parameters: Floats, counts: Floats, starts: Integers, lengths: Integers, pseudocount: float, step: float
) -> None:
    for row in range(len(starts)):
        old, seen = parameters[starts[row] :][: lengths[row]], counts[starts[row] :][: lengths[row]]
        flow, mass = seen.sum(), old.sum()
        if flow > 1e-200:
            keep, scale = (1 - step) / mass, step / (flow + pseudocount * len(old))
            for entry in range(len(old)):
                old[entry] = keep * old[entry] + scale * (seen[entry] + pseudocount)
