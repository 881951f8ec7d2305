"""The learners that the default model draws on, and how much each may spend."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from sumprod.circuit import Circuit
from sumprod.learn.auto.factors import Draw, factor_draws, has_scores
from sumprod.learn.auto.flat import factor_points, kernels
from sumprod.learn.auto.supervised import cutter
from sumprod.learn.cutset.methods import ensemble
from sumprod.learn.deep import hidden_tree
from sumprod.learn.job import Job
from sumprod.learn.spn.forests import cut_forest, forest
from sumprod.learn.spn.learn_spn import default_min_rows
from sumprod.parallel import in_order

FOREST, KERNELS, _NETWORKS = "learnspn", "kernels", "cutset networks"
_LEAST_ROWS = 30  # besides those that are held out, for the other learners to be tried
_MANY_REPEATS = 20  # of a row, on average
_FEW_COLUMNS, _MOST_COLUMNS = 25, 400  # a few factors describe the former well, and little beyond the latter
_CHEAPEST_COLUMNS = 10
_LEAST_POINTS = 1500  # for each chain of factor models
_KERNEL_OUTCOMES = 100  # of a column, on average; with many more, the leaves of gaps would outweigh all else


class _Budget(NamedTuple):
    """What an effort may spend. Budgets count work and never time, so that a seed always gives the same model."""

    units: tuple[int, ...]  # of each hidden tree
    tree_cells: float  # that a hidden tree learns from
    networks: int  # in a cutset ensemble
    chains: int  # of factor models
    chain_cells: float  # that a chain learns from, and that kernels may cover
    point_edges: float  # of the mixture that stands for the factor models


_BUDGETS = {
    "fast": _Budget((), 0, 0, 0, 0, 0),
    "normal": _Budget((16,), 4e6, 20, 4, 2.5e5, 1.2e5),
    "best": _Budget((32, 12), 1e7, 40, 12, 6e5, 6e5),
}


class Members:
    """The learners that suit a job, and the models that they have made.

    `options` fix settings of LearnSPN. The models of a `trial` pass on the settings that they chose.
    """

    def __init__(self, job: Job, target: int | None, options: dict[str, Any], trial: Mapping[str, Circuit]) -> None:
        self.job, self.target, self.options, self.trial = job, target, options, trial
        self.budget, self.made = _BUDGETS[job.effort], dict[str, Circuit]()
        self._is_draft = False

    def as_draft(self) -> "Members":
        """Return the members with less to spend, for a trial whose models will be learned again."""
        self.budget, self._is_draft = self.budget._replace(chains=self.budget.chains // 2), True
        return self

    def learners(self) -> dict[str, Callable[[Job], Circuit]]:
        """Return the learners by name, in the order in which they must run."""
        data, budget = self.job.data, self.budget
        learners: dict[str, Callable[[Job], Circuit]] = {FOREST: self._forest}
        if self.target is not None and len(data.sizes) > 1:
            learners["deep decision trees"] = partial(self._decision_trees, self.target, 0.9, 0.2)
            learners["shallow decision trees"] = partial(self._decision_trees, self.target, 0.5, 3.0)
        if self.options or data.sample.weights.sum() < _LEAST_ROWS or len(data.sizes) < 2 or not budget.chains:
            return learners
        if self._has_factors:
            learners["factor models"] = self._factor_points
        if (len(data.sizes) > _FEW_COLUMNS or not self._has_factors) and not self._is_counted:
            for name, units in zip(("hidden tree", "small hidden tree"), budget.units, strict=False):
                learners[name] = partial(self._hidden_tree, units)
        if not (data.is_ordered.any() or (data.codes == data.sizes).any()):  # gaps would call for EM on each network
            learners[_NETWORKS] = self._cutset_networks
        if self._has_kernels:
            learners[KERNELS] = lambda job: kernels(job.data, self._draws)
        return learners

    def informed_kernels(self, weights: Mapping[str, float]) -> Circuit:
        """Return the kernels, with gaps that hold what the other members of a mixture say."""
        others = [(self.made[name], weight) for name, weight in weights.items() if name != KERNELS]
        return kernels(self.job.data, self._draws, others)

    def _forest(self, job: Job) -> Circuit:
        if self.trial:
            return forest(job, **{**self.trial[FOREST].notes["settings"], "runs": None, **self.options})
        # Alone, LearnSPN would tune itself toward single rows or toward smoothness, which these two do better.
        has_both = self._has_factors and self._has_kernels and not self.options
        fixed = {"significance": 0.01, "smoothing": 0.5, "runs": 3 * self.budget.chains if self._is_draft else None}
        return forest(job, **(fixed if has_both else self.options))

    def _decision_trees(self, target: int, share: float, smallest: float, job: Job) -> Circuit:
        chosen = self.made[FOREST].notes["settings"]
        settings = {name: value for name, value in chosen.items() if name not in ("runs", "em")}
        least = min(chosen["min_rows"], default_min_rows(job.data))
        return cut_forest(job, cutter(job.data, target, share, smallest * least), **settings)

    def _hidden_tree(self, units: int, job: Job) -> Circuit:
        data = job.data.some(int(self.budget.tree_cells / len(job.data.sizes)), job.rng)
        units = int(np.clip(math.sqrt(data.sample.weights.sum()) / 2, 4, units))
        return hidden_tree(job._replace(data=data), units=units)

    def _cutset_networks(self, job: Job) -> Circuit:
        if not self.trial:
            return ensemble(job, members=self.budget.networks)
        chosen = self.trial[_NETWORKS].notes["settings"]
        leaves = -(-chosen["leaves"] // chosen["members"])
        return ensemble(job, members=chosen["members"], pseudocount=chosen["pseudocount"], max_leaves=leaves)

    def _factor_points(self, job: Job) -> Circuit:
        wanted = _LEAST_POINTS * self.budget.chains + 8 * len(job.data.codes)
        count = int(np.clip(self.budget.point_edges / len(job.data.sizes), _LEAST_POINTS, wanted))
        return factor_points(job.data, self._draws, count, job.rng)

    @cached_property
    def _is_counted(self) -> bool:
        """Whether rows repeat so often that frequencies say it all. Learners that blur would lose the rare ones."""
        return bool(self.job.data.sample.weights.mean() > _MANY_REPEATS)

    @cached_property
    def _has_factors(self) -> bool:
        data = self.job.data
        is_narrow = len(data.sizes) <= _MOST_COLUMNS
        return bool(is_narrow and data.is_ordered.any() and has_scores(data).sum() > 1 and not self._is_counted)

    @cached_property
    def _chain_rows(self) -> int:
        """The most rows for a chain or for kernels. With few columns, the clusters and not the cells set the cost."""
        return int(self.budget.chain_cells / max(len(self.job.data.sizes), _CHEAPEST_COLUMNS))

    @cached_property
    def _has_kernels(self) -> bool:
        data = self.job.data
        is_small = len(data.codes) * max(data.sizes.mean() / _KERNEL_OUTCOMES, 1) <= self._chain_rows
        return bool(is_small and (self._has_factors or not data.is_ordered.any()) and not self._is_counted)

    @cached_property
    def _draws(self) -> list[Draw]:
        """The draws of several chains, of few clusters with more factors and the other way round."""
        data, rng, columns = self.job.data, self.job.rng, int(np.count_nonzero(has_scores(self.job.data)))
        most = self._chain_rows
        root = math.sqrt(min(len(data.codes), most, data.sample.weights.sum()))
        shapes = [(max(round(root / 4), 1), min(4, columns - 1)), (round(root / 1.7), min(3, columns - 1))]
        count = self.budget.chains if self._has_factors else 0
        chains = [(data.some(most, rng), *shapes[k % 2], int(rng.integers(2**31))) for k in range(count)]
        return [draw for draws in in_order(lambda chain: factor_draws(*chain), chains) for draw in draws]
