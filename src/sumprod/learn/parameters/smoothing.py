"""EM whose M-step smooths the leaves of a binned table across neighbouring bins, so that their tails stay thin."""

from collections.abc import Container
from typing import NamedTuple

from sumprod.arrays import Floats, Integers
from sumprod.circuit import Circuit
from sumprod.engine.counts import expected_counts
from sumprod.learn.binned import Binned
from sumprod.learn.parameters.m_step import reestimated, updated_parameters
from sumprod.learn.training import Sample
from sumprod.queries.devices import device_support


class LeafSmoothing(NamedTuple):
    """Which leaves of a circuit are smoothed, and how, as `Binned.leaf_masses` describes."""

    data: Binned
    variables: Container[int]
    pseudocount: float
    smoothing: float
    priors: Floats | None = None  # parameters that the pseudocount is spread like; by default, the marginals


class SmoothedSteps:
    """The steps of EM on a circuit whose leaves are tables. `pseudocount` goes to the weights that are not smoothed."""

    def __init__(
        self, start: Circuit, train: Sample, pseudocount: float, leaves: LeafSmoothing, device: str = "cpu"
    ) -> None:
        self._current = start
        self._train = train
        self._pseudocount = pseudocount
        self._leaves = leaves
        self._e_step = expected_counts
        if device != "cpu":
            self._e_step = device_support().Resident(start.evaluator, device).expected_counts
        self._groups = [  # a variable, and the parameters of some of its leaves, as leaves by outcomes
            (position, start.graph.parameter_index(nodes).T)
            for position, _, nodes in start.graph.leaf_groups
            if position in leaves.variables
        ]

    def step(self, rows: Integers | None, size: float) -> float:
        old = self._current
        batch = self._train if rows is None else self._train.take(rows)
        total_weight = self._train.weights.sum()
        share = batch.weights.sum() / total_weight
        logs, counts = self._e_step(old.evaluator, *batch)
        parameters = updated_parameters(old.evaluator, counts, self._pseudocount * share, size)
        for position, index in self._groups:
            smoothed = self._smoothed(position, index, counts.weights[index] / share)
            parameters[index] = reestimated(old.parameters[index], smoothed, pseudocount=0.0, step=size)
        self._current = old.with_parameters(parameters)
        return float(logs @ batch.weights / total_weight)

    def model(self) -> Circuit:
        return self._current

    def _smoothed(self, position: int, index: Integers, counts: Floats) -> Floats:
        """Return the counts of some leaves, each spread anew over the outcomes that it allows."""
        leaves = self._leaves
        priors = None if leaves.priors is None else leaves.priors[index]
        masses = leaves.data.leaf_masses(position, counts, leaves.pseudocount, leaves.smoothing, priors)
        return masses * (self._current.parameters[index] > 0) * counts.sum(axis=1, keepdims=True)
