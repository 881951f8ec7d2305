"""The M-step: from expected counts to new parameters."""

from collections import defaultdict

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.circuit import Circuit
from sumprod.engine.counts import Counter, Counts, learnable_channels
from sumprod.engine.evaluator import Evaluator, narrow
from sumprod.errors import StructureError
from sumprod.graph.graph import Graph
from sumprod.jit import kernel
from sumprod.leaves import Histogram, Learnable
from sumprod.parallel import core_count, in_order

_LEAST_FLOW = 1e-200
_ENTRIES_PER_TASK = 1 << 17


def require_free_weights(graph: Graph) -> None:
    """Raise unless normalising each row of weights leaves a circuit whose every unit is a distribution."""
    if (fixed := graph.is_unnormalisable).any():
        raise StructureError(
            f"The {graph.describe(int(np.argmax(fixed)))} is a constant or a sum without weights, so EM cannot tell "
            "which parameters must sum to 1. If the circuit is a compiled network, fit the network's tables instead."
        )


class BinPrior:
    """Spreads the pseudocounts of histograms with tails like their masses in one circuit, where training started.

    Fitted bins differ widely in mass, and an even spread would thicken the tails.
    """

    def __init__(self, circuit: Circuit) -> None:
        groups = [g for g in circuit.graph.leaf_groups if isinstance(g.family, Histogram) and any(g.family.slopes)]
        self.indices = [circuit.graph.parameter_index(group.nodes) for group in groups]
        self.shifts = [0.99 * (len(index) * circuit.parameters[index] - 1) for index in self.indices]  # rows sum to 0

    def shift(self, stripes: np.ndarray, pseudocount: float) -> None:
        """Move counts, as stripes by parameters, within each leaf that has any, before an even pseudocount is added."""
        for index, shifts in zip(self.indices, self.shifts, strict=True):
            stripes[0, index] += pseudocount * shifts * stripes[:, index].any(axis=(0, 1))


class Trainer:
    """A circuit under EM. It changes its parameters in place, since with millions of them copying outweighs inference.

    `min_std` is the narrowest that each variable's leaves may become.
    """

    def __init__(self, circuit: Circuit, min_std: Floats) -> None:
        require_free_weights(circuit.graph)
        self._start, self.evaluator, self._min_std = circuit, circuit.evaluator, min_std
        self._counter = Counter(self.evaluator)
        self._arrays: tuple[Floats, np.ndarray] | None = None  # the weights and their float32 copy, while only ours

    def count(self, cells: np.ndarray, row_weights: Floats) -> Floats:
        """Add rows to the next update, and return the log-probability of each."""
        return self._counter.add(self.evaluator, cells, row_weights)

    def add(self, counts: Counts) -> None:
        """Give the next update counts that were gathered elsewhere, in place of rows."""
        self._counter.carried, self._counter.leaves = counts

    def update(self, pseudocount: float, step: float, bins: BinPrior | None = None) -> None:
        """Move the parameters a fraction `step` of the way to those that fit the rows counted since the last update."""
        old, counter = self.evaluator, self._counter
        if self._arrays is None:
            old.release()
            self._arrays = old.weights.copy(), np.zeros(len(old.weights) * old.float32, np.float32)
        weights, narrowed = self._arrays
        if len(counter.carried):
            counter.stripes[0, : len(counter.carried)] += counter.carried
        if bins is not None:
            bins.shift(counter.stripes[: counter.used], pseudocount)
        fits = _update(
            old, weights, narrowed, counter.stripes[: counter.used], counter.leaves, pseudocount, step, self._min_std
        )
        counter.restart()
        self.evaluator = Evaluator(old.layout, weights, old.float32)
        if old.is_normalised:
            self.evaluator.vouch(narrowed if old.float32 and fits else None)
        if self.evaluator.machine(look_up=True).weights.fast.dtype != counter.stripes.dtype:
            self._counter = Counter(self.evaluator)

    def circuit(self) -> Circuit:
        """Return the circuit as it is now. Later updates leave it alone."""
        self._arrays = None
        return self._start.with_evaluator(self.evaluator)


def updated_parameters(
    evaluator: Evaluator, counts: Counts, pseudocount: float, step: float, min_std: Floats
) -> Floats:
    """Return the parameters after one update from counts that were gathered elsewhere."""
    parameters, stripes = evaluator.parameters.copy(), np.array([counts.weights])
    _update(evaluator, parameters, np.zeros(0, np.float32), stripes, counts.leaves, pseudocount, step, min_std)
    return parameters


def _update(
    old: Evaluator,
    weights: Floats,
    narrowed: np.ndarray,
    stripes: np.ndarray,
    leaves: list[Floats],
    pseudocount: float,
    step: float,
    min_std: Floats,
) -> bool:
    """Update the weights and their float32 copy, and clear the stripes. Return whether that copy lost nothing.

    A unit that got no flow keeps its parameters.
    """
    starts, lengths = old.layout.probability_rows
    bounds = np.linspace(0, len(starts), 2 + min(len(weights) // _ENTRIES_PER_TASK, 4 * core_count() - 1)).astype(int)

    def update_rows(rows: slice) -> bool:
        return _update_rows(weights, narrowed, stripes, starts[rows], lengths[rows], float(pseudocount), float(step))

    fits = all(list(in_order(update_rows, list(map(slice, bounds, bounds[1:])))))
    by_family = defaultdict(list)
    for channel, totals in zip(learnable_channels(old) if leaves else (), leaves, strict=True):
        floors = np.full(len(channel.atoms), min_std[channel.variable])
        by_family[channel.family].append((channel.parameter_index, totals, floors))
    for family, parts in by_family.items():
        assert isinstance(family, Learnable)
        _update_leaves(
            family, weights, *(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)), step=step
        )
    return fits


def _update_leaves(family: Learnable, weights: Floats, *arrays: np.ndarray, step: float) -> None:
    index, totals, floors = arrays
    _, first, tied = np.unique(index[0], return_index=True, return_inverse=True)
    flow, *sums = np.array([np.bincount(tied, total) for total in totals])
    reached = flow > _LEAST_FLOW
    index = index[:, first[reached]]
    averages = np.array(sums)[:, reached] / flow[reached]
    averages = step * averages + (1 - step) * np.array(family.expected_statistics(weights[index]))
    weights[index] = family.estimate(averages, weights[index], floors[first[reached]])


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
    fits = True
    for row in range(len(starts)):
        start, stop = starts[row], starts[row] + lengths[row]
        own, seen = weights[start:stop], stripes[0][start:stop]
        for stripe in range(1, len(stripes)):
            other = stripes[stripe][start:stop]
            for entry in range(len(own)):
                seen[entry] += other[entry]
                other[entry] = 0
        flow = mass = 0.0
        for entry in range(len(own)):
            flow, mass = flow + seen[entry], mass + own[entry]
        keep, scale = (1 - step) / mass, step / (flow + pseudocount * len(own))
        if not flow > _LEAST_FLOW:
            keep, scale = 1.0, 0.0
        for entry in range(len(own)):
            own[entry] = keep * own[entry] + scale * (seen[entry] + pseudocount)
            seen[entry] = 0
        if len(narrowed):
            fits &= not narrow(own, narrowed[start:stop])
    return fits
