"""Even mixtures of runs of LearnSPN, with settings chosen on held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.data.evidence import Evidence
from sumprod.errors import require_count, require_known
from sumprod.learn.binned import Binned
from sumprod.learn.job import Job
from sumprod.learn.parameters.loop import Schedule, run_epochs
from sumprod.learn.parameters.smoothing import LeafSmoothing, SmoothedSteps
from sumprod.learn.spn.learn_spn import Branch, Cutter, Settings, assemble, default_min_rows, grow
from sumprod.learn.spn.splitters import mixture_clusters, varied_clusters
from sumprod.learn.training import Sample
from sumprod.parallel import in_order


class _Budget(NamedTuple):
    """What an effort may spend. Budgets count work and never time, so that a seed always gives the same model."""

    runs: int  # in the mixture
    parameters: float  # of the mixture; there are fewer runs if they are large
    tuned: tuple[str, ...]  # the settings to choose, in turn
    trial_cells: float  # that one trial of some settings learns from, over all its runs
    em_work: float  # rows times nodes, over all runs


_BUDGETS = {
    "fast": _Budget(4, 3e5, ("significance",), 2e5, 0),
    "normal": _Budget(12, 1e6, ("significance", "min_rows", "smoothing", "pseudocount"), 1e6, 1e8),
    "best": _Budget(40, 6e6, ("significance", "min_rows", "smoothing", "pseudocount", "significance"), 1e7, 1e10),
}
_EM_EPOCHS = 3
_SEARCH_SHARE = 0.6  # of the progress


def forest(job: Job, runs: int | None = None, em: bool | None = None, **options: Any) -> Circuit:
    """Return an even mixture of runs of LearnSPN, each improved by EM if that helps on held-out rows."""
    budget = _BUDGETS[job.effort]
    require_count("runs", runs := budget.runs if runs is None else runs)
    return _tuned(job, budget._replace(runs=runs), options, em)


def cut_forest(job: Job, cut: Cutter, **options: Any) -> Circuit:
    """Return an even mixture of runs with given settings, which begin as decision trees."""
    settings = Settings(**options, split_rows=varied_clusters)
    return assemble(job.data, _runs(job, _BUDGETS[job.effort], settings, cut))


def single_run(job: Job, **options: Any) -> Circuit:
    """Return one run of LearnSPN, with settings chosen on held-out rows."""
    return _tuned(job, _BUDGETS[job.effort]._replace(runs=1, em_work=0), options)


def _tuned(job: Job, budget: _Budget, options: dict[str, Any], uses_em: bool | None = None) -> Circuit:
    require_known(options, [*(field.name for field in fields(Settings)), "bins"])
    data = job.data
    defaults = {"min_rows": default_min_rows(data, budget.parameters), "significance": 0.01}
    settings = Settings(
        **{**defaults, "split_rows": varied_clusters if budget.runs > 1 else mixture_clusters, **options}
    )
    if settings.leaves == "tree":  # polishing smooths the leaves of products only
        budget = budget._replace(em_work=0)
    tuned = [name for name in budget.tuned if name not in options]
    train, held_out = job.split(0.25) if tuned or uses_em is None else (data, None)
    trials = None if held_out is None else _Trials(job, budget, train, held_out)
    if trials is not None:
        settings = trials.best_settings(settings, tuned)

    runs = _runs(job, budget, settings)
    model = assemble(data, runs)
    if uses_em is None:
        is_affordable = len(model.graph) * len(data.codes) <= budget.em_work
        uses_em = trials is not None and is_affordable and trials.em_helps(settings)
    parameters = _polished_runs(model, data, runs, settings) if uses_em else model.parameters
    chosen = {name: float(getattr(settings, name)) for name in _BUDGETS["normal"].tuned}
    return model.with_parameters(parameters, {"settings": {**chosen, "runs": len(runs), "em": uses_em}})


def _runs(job: Job, budget: _Budget, settings: Settings, cut: Cutter | None = None) -> list[list[Branch]]:
    first, *seeds = job.rng.integers(2**31, size=budget.runs).tolist()
    runs = [grow(job.data, settings, first, cut)]
    seeds = seeds[: int(budget.parameters / sum(len(branch.masses) for branch in runs[0]))]
    # All runs test the same rows at first, so one chance dependence there would mislead them all alike.
    strict = replace(settings, significance=settings.significance / 1000)
    levels = [strict if number % 4 == 0 else settings for number in range(len(seeds))]
    for run in in_order(lambda k: grow(job.data, levels[k], seeds[k], cut), range(len(seeds))):
        runs.append(run)
        job.report(_SEARCH_SHARE + 0.25 * len(runs) / (len(seeds) + 1))
    return runs


def _polished_runs(model: Circuit, data: Binned, runs: list[list[Branch]], settings: Settings) -> Floats:
    """Return the parameters after EM on each run alone. EM on the mixture would share out the rows, and overfit."""
    parts = in_order(lambda run: polished(assemble(data, [run]), data, settings).parameters, runs)
    own = np.concatenate(list(parts))
    return np.concatenate([own, model.parameters[len(own) :]])


def polished(circuit: Circuit, data: Binned, settings: Settings) -> Circuit:
    """Return one run after a few epochs of EM, which smooths each leaf toward what it was at first."""
    leaves = LeafSmoothing(data, range(len(data.schema)), settings.pseudocount, settings.smoothing, circuit.parameters)
    begin = partial(SmoothedSteps, train=data.sample, pseudocount=0.1, leaves=leaves)
    return run_epochs(circuit, Schedule(epochs=_EM_EPOCHS), begin)


class _Trials:
    """Small mixtures, learned from some of the rows and scored on others."""

    def __init__(self, job: Job, budget: _Budget, train: Binned, held_out: Sample) -> None:
        most = max(int(budget.trial_cells / len(train.schema)), 2000)
        self.train = train.some(most, job.rng)
        self.held_out = held_out.take(np.sort(job.rng.permutation(len(held_out.weights))[: min(most, 5000)]))
        self.scale = self.train.sample.weights.sum() / train.sample.weights.sum()
        # A mixture wants deeper runs than one run alone does, so a trial has at least two if the model will.
        runs = min(max(int(budget.trial_cells / self.train.codes.size), 2), -(-budget.runs // 3))
        self.seeds, self.report = job.rng.integers(2**31, size=runs).tolist(), job.report
        self.is_mixture = budget.runs > 1  # one run is there to be read, so it gets no lax test
        self._tried: dict[Settings, Floats] = {}

    def best_settings(self, settings: Settings, names: Sequence[str]) -> Settings:
        """Return the settings after moving each of some in turn, one way or else the other, while the gain is clear."""
        least = settings.min_rows
        ways: dict[str, list[tuple[float, ...]]] = {
            "significance": [(1e-5, 1e-8), (0.15,) * self.is_mixture] if settings.split_columns == "g-test" else [],
            "min_rows": [(4 * least, 16 * least)],
            "smoothing": [(0.25,), (1.0,)] if self.train.is_ordered.any() else [],
            "pseudocount": [(0.3,), (8.0, 32.0)],
        }
        for done, name in enumerate(names, 1):
            start = settings
            for way in ways[name]:
                for value in way if settings is start else ():
                    changes: dict[str, Any] = {name: value}
                    if not self._is_clear(
                        self._plain(candidate := replace(settings, **changes)), self._plain(settings)
                    ):
                        break
                    settings = candidate
            self.report(_SEARCH_SHARE * done / len(names))
        return settings

    def em_helps(self, settings: Settings) -> bool:
        """Return whether EM raises the likelihood of the held-out rows."""
        after = self._log_likelihoods(settings, lambda run: polished(run, self.train, settings))
        return self._is_clear(after, self._plain(settings))

    def _plain(self, settings: Settings) -> Floats:
        if settings not in self._tried:
            self._tried[settings] = self._log_likelihoods(settings)
        return self._tried[settings]

    def _log_likelihoods(self, settings: Settings, improve: Callable[[Circuit], Circuit] = lambda run: run) -> Floats:
        if self.scale < 1:  # as many slices as the whole table will have, unless they would be tiny
            settings = replace(settings, min_rows=max(settings.min_rows * self.scale, min(settings.min_rows, 10)))

        def score(seed: int) -> Floats:
            run = improve(assemble(self.train, [grow(self.train, settings, seed)]))
            return run.evaluator.log_mass(Evidence(self.held_out.cells, {}))

        return np.logaddexp.reduce(list(in_order(score, self.seeds)))

    def _is_clear(self, new: Floats, old: Floats) -> bool:
        """Return whether the rows gain more than one standard error. With no pseudocount, some may be impossible."""
        gains, weights = np.maximum(new, -1e9) - np.maximum(old, -1e9), self.held_out.weights
        mean = np.average(gains, weights=weights)
        return bool(mean > np.sqrt(np.average((gains - mean) ** 2, weights=weights) / weights.sum()))
