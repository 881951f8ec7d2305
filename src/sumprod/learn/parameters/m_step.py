"""The M-step: from expected counts to new parameters.

A *row* is a set of probabilities that sum to 1: the weights of a sum, or a line of a table. With expected counts n, a
pseudocount α and a step size η, each row θ becomes

    θ_k ← (1 − η) θ_k + η (n_k + α) / Σ_j (n_j + α)

where j and k run over the entries that are above zero. Every learner follows the same two rules:

- A zero gets no pseudocount, so it stays zero. Determinism, or a left-to-right chain, may rest on it.
- A row that no data reaches keeps its probabilities.

`reestimated` is this step for the tables of a model in NumPy. Circuits have rows of uneven lengths and millions of
parameters, so `_update_rows` is the same step compiled.
"""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.circuit import Circuit
from sumprod.engine.counts import Counter, Counts, learnable_channels
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.float32 import narrow
from sumprod.errors import StructureError
from sumprod.graph.graph import Graph
from sumprod.jit import kernel
from sumprod.leaves import Histogram, Learnable
from sumprod.parallel import core_count, in_order

_LEAST_FLOW = 1e-200  # a row with less counts as unreached, since dividing by its total could overflow
_ENTRIES_PER_TASK = 1 << 17  # fewer are not worth handing to a thread
_SHAPED_SHARE = 0.99  # of a histogram's pseudocount; the rest is spread evenly, so that every bin gets some


def reestimated(table: Floats, counts: Floats, pseudocount: float, step: float = 1.0, axis: int = -1) -> Floats:
    """Return a table, whose probabilities sum to 1 along `axis`, after an M-step. It is written over `counts`.

    >>> reestimated(np.array([[0.5, 0.5, 0.0], [0.1, 0.2, 0.7]]), np.array([[2.0, 0, 0], [0, 0, 0]]), pseudocount=1)
    array([[0.75, 0.25, 0.  ],
           [0.1 , 0.2 , 0.7 ]])
    """
    is_reached = counts.sum(axis, keepdims=True) > _LEAST_FLOW
    steps = step * is_reached
    np.add(counts, pseudocount, out=counts, where=table > 0)
    counts *= steps / np.where(is_reached, counts.sum(axis, keepdims=True), 1.0)
    counts += (1 - steps) * table
    return counts


def updated_parameters(
    evaluator: Evaluator, counts: Counts, pseudocount: float = 0.0, step: float = 1.0, floors: Floats | None = None
) -> Floats:
    """Return a circuit's parameters after an M-step. `floors` is the narrowest that each variable's leaves may be."""
    parameters = evaluator.parameters.copy()
    _update_weights(evaluator, parameters, np.zeros(0, np.float32), np.array([counts.weights]), pseudocount, step)
    _update_leaves(evaluator, parameters, counts.leaves, step, floors)
    return parameters


def require_free_weights(graph: Graph) -> None:
    """Raise unless normalising each row of weights leaves a circuit whose every unit is a distribution."""
    if graph.is_unnormalisable.any():
        node = graph.describe(int(np.argmax(graph.is_unnormalisable)))
        raise StructureError(
            f"The {node} is a constant or a sum without weights, so EM cannot tell which parameters must sum to 1. "
            "If the circuit is a compiled network, fit the network's tables instead."
        )


class BinPrior:
    """Spreads the pseudocounts of histograms with tails like their masses in one circuit, where training started.

    Fitted bins differ widely in mass, and an even spread would thicken the tails.
    """

    def __init__(self, circuit: Circuit) -> None:
        self.indices: list[Integers] = []  # for each group of leaves: its parameters, as bins by leaves
        self.shifts: list[Floats] = []  # in pseudocounts; those of one leaf sum to 0
        for _, family, nodes in circuit.graph.leaf_groups:
            if isinstance(family, Histogram) and any(family.slopes):
                index = circuit.graph.parameter_index(nodes)
                masses = circuit.parameters[index]
                is_possible = masses > 0
                self.indices.append(index)
                self.shifts.append(_SHAPED_SHARE * (is_possible.sum(axis=0) * masses - is_possible))

    def shift(self, stripes: np.ndarray, pseudocount: float) -> None:
        """Move counts, as stripes by parameters, within each leaf that has any, before an even pseudocount is added."""
        for index, shifts in zip(self.indices, self.shifts, strict=True):
            is_reached = stripes[:, index].any(axis=(0, 1))
            stripes[0, index] += pseudocount * shifts * is_reached


class Trainer:
    """A circuit under EM. It changes its parameters in place, since with millions of them copying outweighs inference.

    `floors` is the narrowest that each variable's leaves may become.
    """

    def __init__(self, circuit: Circuit, floors: Floats) -> None:
        require_free_weights(circuit.graph)
        self.evaluator = circuit.evaluator
        self._start = circuit
        self._floors = floors
        self._counter = Counter(self.evaluator)
        self._writable: tuple[Floats, np.ndarray] | None = None  # the weights and their float32 copy, while only ours

    def count(self, cells: np.ndarray, row_weights: Floats) -> Floats:
        """Take an E-step on some rows, toward the next update, and return the log-probability of each."""
        return self._counter.add(self.evaluator, cells, row_weights)

    def add(self, counts: Counts) -> None:
        """Give the next update counts that were gathered elsewhere, in place of rows."""
        self._counter.carried = counts.weights
        self._counter.leaves = counts.leaves

    def update(self, pseudocount: float, step: float, bins: BinPrior | None = None) -> None:
        """Take an M-step on the rows that were counted since the last."""
        old = self.evaluator
        if self._writable is None:
            old.release()
            self._writable = old.weights.copy(), np.zeros(len(old.weights) if old.float32 else 0, np.float32)
        weights, narrowed = self._writable

        counter = self._counter
        stripes = counter.stripes[: counter.used]
        if len(counter.carried):
            stripes[0, : len(counter.carried)] += counter.carried
        if bins is not None:
            bins.shift(stripes, pseudocount)
        fits_float32 = _update_weights(old, weights, narrowed, stripes, pseudocount, step)
        _update_leaves(old, weights, counter.leaves, step, self._floors)
        counter.restart()

        self.evaluator = Evaluator(old.layout, weights, old.float32)
        if old.is_normalised:
            self.evaluator.vouch(narrowed if old.float32 and fits_float32 else None)
        if self.evaluator.machine(look_up=True).weights.fast.dtype != counter.stripes.dtype:
            self._counter = Counter(self.evaluator)

    def circuit(self) -> Circuit:
        """Return the circuit as it is now. Later updates leave it alone."""
        self._writable = None
        return self._start.with_evaluator(self.evaluator)


def _update_weights(
    old: Evaluator, weights: Floats, narrowed: np.ndarray, stripes: np.ndarray, pseudocount: float, step: float
) -> bool:
    """Run `_update_rows` over all rows of a circuit, on all cores."""
    starts, lengths = old.layout.probability_rows
    task_count = min(1 + len(weights) // _ENTRIES_PER_TASK, 4 * core_count())
    bounds = np.linspace(0, len(starts), task_count + 1).astype(int)

    def update(rows: slice) -> bool:
        return _update_rows(weights, narrowed, stripes, starts[rows], lengths[rows], float(pseudocount), float(step))

    fits_by_task = list(in_order(update, [slice(first, stop) for first, stop in pairwise(bounds)]))
    return all(fits_by_task)


@kernel(fastmath={"reassoc", "contract"})
def _update_rows(
    weights: Floats,
    narrowed: np.ndarray,
    stripes: np.ndarray,
    starts: Integers,
    lengths: Integers,
    pseudocount: float,
    step: float,
) -> bool:
    """Take the M-step on some rows in place, from counts that are spread over `stripes`, and clear those.

    `narrowed`, unless it is empty, gets the new weights in float32. Return whether that copy lost nothing.
    """
    fits_float32 = True
    for row in range(len(starts)):
        start = starts[row]
        stop = start + lengths[row]
        row_weights = weights[start:stop]
        counts = stripes[0][start:stop]
        for stripe in range(1, len(stripes)):
            more_counts = stripes[stripe][start:stop]
            for entry in range(len(row_weights)):
                counts[entry] += more_counts[entry]
                more_counts[entry] = 0

        flow = 0.0
        mass = 0.0
        nonzeros = 0
        for entry in range(len(row_weights)):
            flow += counts[entry]
            mass += row_weights[entry]
            nonzeros += row_weights[entry] > 0
        old_factor = 1.0
        count_factor = 0.0
        if flow > _LEAST_FLOW:
            old_factor = (1 - step) / mass
            count_factor = step / (flow + pseudocount * nonzeros)

        for entry in range(len(row_weights)):
            added = pseudocount if row_weights[entry] > 0 else 0.0
            row_weights[entry] = old_factor * row_weights[entry] + count_factor * (counts[entry] + added)
            counts[entry] = 0
        if len(narrowed):
            fits_float32 &= not narrow(row_weights, narrowed[start:stop])
    return fits_float32


def _update_leaves(
    old: Evaluator, parameters: Floats, totals: list[Floats], step: float, floors: Floats | None
) -> None:
    """Update the parametric leaves in place, a family at a time, from the `totals` of each learnable channel."""
    if not totals:
        return
    by_family = defaultdict(list)
    for channel, channel_totals in zip(learnable_channels(old), totals, strict=True):
        floor = 0.0 if floors is None else floors[channel.variable]
        by_family[channel.family].append((channel.parameter_index, channel_totals, np.full(len(channel.atoms), floor)))
    for family, channels in by_family.items():
        assert isinstance(family, Learnable)
        index, family_totals, leaf_floors = (np.concatenate(arrays, axis=-1) for arrays in zip(*channels, strict=True))
        _match_moments(family, parameters, index, family_totals, leaf_floors, step)


def _match_moments(
    family: Learnable, parameters: Floats, index: Integers, totals: Floats, floors: Floats, step: float
) -> None:
    """Move the leaves of one family toward the mean of their sufficient statistics. Tied leaves pool theirs.

    `index` is parameters by leaves. `totals` has each leaf's flow, and below it the sum of each statistic.
    """
    _, first_leaves, tie_groups = np.unique(index[0], return_index=True, return_inverse=True)
    pooled = np.array([np.bincount(tie_groups, total) for total in totals])
    is_reached = pooled[0] > _LEAST_FLOW
    leaves = first_leaves[is_reached]
    old = parameters[index[:, leaves]]
    observed = pooled[1:, is_reached] / pooled[0, is_reached]
    expected = np.array(family.expected_statistics(old))
    parameters[index[:, leaves]] = family.estimate(step * observed + (1 - step) * expected, old, floors[leaves])
