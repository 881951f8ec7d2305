"""The learners that the default model draws on, and how much each may spend."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.data.evidence import Evidence
from sumprod.learn.auto.factors import Draw, factor_draws, has_scores
from sumprod.learn.auto.flat import factor_points, kernels
from sumprod.learn.auto.supervised import cutter
from sumprod.learn.cutset.methods import ensemble
from sumprod.learn.deep import hidden_tree
from sumprod.learn.forests import cut_forest, forest
from sumprod.learn.job import Job
from sumprod.parallel import in_order
from sumprod.queries.routing import atom_flows

FOREST = "learnspn"
_LEAST_ROWS = 40  # for held-out rows to choose among learners
_LEAST_POINTS = 1500


class _Budget(NamedTuple):
    """What an effort may spend. Budgets count work and never time, so that a seed always gives the same model."""

    units: tuple[int, ...]  # of each hidden tree
    tree_cells: float  # that a hidden tree learns from
    networks: int  # in a cutset ensemble
    chains: int  # of factor models
    chain_cells: float  # that a chain learns from
    flat_edges: float  # of a flat mixture


_BUDGETS = {
    "fast": _Budget((), 0, 0, 0, 0, 0),
    "normal": _Budget((16, 8), 4e6, 16, 4, 1e5, 1.2e5),
    "best": _Budget((32, 16, 16, 16, 8, 8), 2e7, 40, 12, 5e5, 1e6),
}


class Members:
    """The learners that suit a job. Each is given the models before it, and the settings to use if it had a trial."""

    def __init__(self, job: Job, target: int | None) -> None:
        self.job, self.budget, self.target, self.made = job, _BUDGETS[job.effort], target, dict[str, Circuit]()

    def learners(self) -> dict[str, Callable[..., Circuit]]:
        """Return the learners by name, in the order in which they must run. Each takes a job and settings."""
        data, budget = self.job.data, self.budget
        learners: dict[str, Callable[..., Circuit]] = {FOREST: forest}
        if self.target is not None and len(data.sizes) > 1:
            learners["deep decision trees"] = partial(self._decision_trees, share=0.9, smallest=0.2)
            learners["shallow decision trees"] = partial(self._decision_trees, share=0.5, smallest=3.0)
        if data.sample.weights.sum() < _LEAST_ROWS or len(data.sizes) < 2 or not budget.chains:
            return learners
        if not data.is_ordered.any():
            for number, units in enumerate(budget.units, 1):
                learners[f"hidden tree {number}"] = partial(self._hidden_tree, units=units, is_first=number == 1)
            if not (data.codes == data.sizes).any():  # gaps would call for EM on every network
                learners["cutset networks"] = self._cutset_networks
        elif self._has_factors:
            learners["factor models"] = self._factor_points
        if data.codes.size <= min(budget.flat_edges, budget.chain_cells):
            learners["kernels"] = self._kernels
        return learners

    def _decision_trees(self, job: Job, share: float, smallest: float) -> Circuit:
        settings = {
            name: value for name, value in self.made[FOREST].notes["settings"].items() if name not in ("runs", "em")
        }
        assert self.target is not None
        return cut_forest(job, cutter(job.data, self.target, share, smallest * settings["min_rows"]), **settings)

    def _hidden_tree(self, job: Job, units: int, is_first: bool) -> Circuit:
        data = job.data.some(int(self.budget.tree_cells / len(job.data.sizes)), job.rng)
        units = int(np.clip(math.sqrt(data.sample.weights.sum()) / 2, 4, units))
        return hidden_tree(job._replace(data=data), units=units, repetitions=1 if is_first else 2)

    def _cutset_networks(self, job: Job, **settings: Any) -> Circuit:
        if settings:
            settings["max_leaves"] = -(-settings.pop("leaves") // settings["members"])
        return ensemble(job, **{"members": self.budget.networks, **settings})

    @cached_property
    def _has_factors(self) -> bool:
        columns = len(self.job.data.sizes)
        return np.count_nonzero(has_scores(self.job.data)) > 1 and columns * _LEAST_POINTS <= self.budget.flat_edges

    @cached_property
    def _draws(self) -> list[Draw]:
        """The draws of several chains, of few clusters with many factors and the other way round."""
        job, columns = self.job, int(np.count_nonzero(has_scores(self.job.data)))
        samples = [
            job.data.some(int(self.budget.chain_cells / len(job.data.sizes)), job.rng)
            for _ in range(self.budget.chains)
        ]
        root, seeds = (
            math.sqrt(min(len(samples[0].codes), job.data.sample.weights.sum())),
            job.rng.integers(2**31, size=len(samples)),
        )
        shapes = [(round(root / 4), min(4, columns - 1)), (round(root / 1.7), min(3, columns - 1))]
        chains = in_order(lambda k: factor_draws(samples[k], *shapes[k % 2], int(seeds[k])), range(len(samples)))
        return [draw for chain in chains for draw in chain]

    def _factor_points(self, job: Job) -> Circuit:
        count = min(
            self.budget.flat_edges / len(job.data.sizes), _LEAST_POINTS * self.budget.chains + 8 * len(job.data.codes)
        )
        return factor_points(job.data, self._draws, int(count), job.rng)

    def _kernels(self, job: Job) -> Circuit:
        guesses = [_gap_posteriors(model, job.data.sample.cells) for model in self.made.values()]
        gaps = [np.mean(own, axis=0) for own in zip(*guesses, strict=True)]
        return kernels(job.data, self._draws if job.data.is_ordered.any() and self._has_factors else [], gaps)


def _gap_posteriors(model: Circuit, cells: Floats) -> list[Floats]:
    """Return for each variable the posterior of its outcomes in each row that lacks it."""
    evaluator, cells = model.evaluator, cells[:, np.isnan(cells).any(axis=0)]
    atoms, parts = evaluator.layout.atoms_of(list(range(len(cells))))
    flows = atom_flows(evaluator, evaluator.prepare(Evidence(np.ascontiguousarray(cells), {})).inputs, atoms).atoms
    return [flows[part][:, np.isnan(own)].T for part, own in zip(parts, cells, strict=True)]
