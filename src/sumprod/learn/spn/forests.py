"""Even mixtures of runs of LearnSPN, with settings chosen on held-out rows."""

import math
from collections.abc import Sequence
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
from sumprod.learn.parameters.expectation_maximization import with_member_parameters
from sumprod.learn.parameters.loop import Schedule, run_epochs
from sumprod.learn.parameters.smoothing import LeafSmoothing, SmoothedSteps
from sumprod.learn.spn.learn_spn import Run, Settings, assemble, default_min_rows, grow
from sumprod.learn.spn.splitters import mixture_clusters, varied_clusters
from sumprod.learn.training import Sample, finite_logs
from sumprod.parallel import in_order


class _Budget(NamedTuple):
    """What an effort may spend. Budgets count work and never time, so that a seed always gives the same model."""

    runs: int  # in the mixture
    parameters: float  # of the mixture; there are fewer runs if they are large
    tuned: tuple[str, ...]  # the settings to choose, in turn
    trial_cells: float  # that one trial of some settings learns from, over all its runs
    em_work: float  # rows times nodes, over all runs


_TUNABLE = ("significance", "min_rows", "smoothing", "pseudocount")
# The budgets, the constants below them and the values that are tried were chosen by hand.
_BUDGETS = {
    "fast": _Budget(runs=4, parameters=3e5, tuned=("significance",), trial_cells=2e5, em_work=0),
    "normal": _Budget(runs=12, parameters=1e6, tuned=_TUNABLE, trial_cells=1e6, em_work=1e8),
    "best": _Budget(runs=40, parameters=6e6, tuned=(*_TUNABLE, "significance"), trial_cells=1e7, em_work=1e10),
}
_HELD_OUT_SHARE = 0.25
_LEAST_TRIAL_ROWS = 2000
_MOST_SCORED_ROWS = 5000
_EM = Schedule(epochs=3, pseudocount=0.1)
_TUNING_PROGRESS = 0.6
_GROWING_PROGRESS = 0.25


def forest(job: Job, runs: int | None = None, em: bool | None = None, **options: Any) -> Circuit:
    """Return an even mixture of runs of LearnSPN, each improved by EM if that helps on held-out rows."""
    budget = _BUDGETS[job.effort]
    if runs is not None:
        require_count("runs", runs)
        budget = budget._replace(runs=runs)
    return _tuned(job, budget, options, uses_em=em)


def single_run(job: Job, **options: Any) -> Circuit:
    """Return one run of LearnSPN, with settings chosen on held-out rows."""
    return _tuned(job, _BUDGETS[job.effort]._replace(runs=1, em_work=0), options)


def _tuned(job: Job, budget: _Budget, options: dict[str, Any], uses_em: bool | None = None) -> Circuit:
    """Return the mixture, after choosing the settings that `options` leave open, and whether to use EM if that is."""
    require_known(options, [*(field.name for field in fields(Settings)), "bins"])
    data = job.data
    defaults: dict[str, Any] = {
        "min_rows": default_min_rows(data, budget.parameters),
        "significance": 0.01,
        "split_rows": varied_clusters if budget.runs > 1 else mixture_clusters,
    }
    settings = Settings(**(defaults | options))
    open_settings = [name for name in budget.tuned if name not in options]
    trials = None
    if open_settings or uses_em is None:
        train, held_out = job.split(_HELD_OUT_SHARE)
        if held_out is not None:
            trials = _Trials(job, budget, train, held_out)
            settings = trials.best_settings(settings, open_settings)

    runs = _grow_runs(job, budget, settings)
    model = assemble(data, runs)
    if uses_em is None:
        can_smooth = settings.leaves == "product"
        is_affordable = len(model.graph) * len(data.codes) <= budget.em_work
        uses_em = can_smooth and is_affordable and trials is not None and trials.em_helps(settings)
    if uses_em:
        model = with_member_parameters(model, in_order(partial(_after_em, data, settings), runs))
    chosen = {name: float(getattr(settings, name)) for name in _TUNABLE}
    return model.with_parameters(model.parameters, {"settings": {**chosen, "runs": len(runs), "em": uses_em}})


def _grow_runs(job: Job, budget: _Budget, settings: Settings) -> list[Run]:
    """Return as many runs as the budget allows, judging by the size of the first."""
    first_seed, *later_seeds = job.rng.integers(2**31, size=budget.runs).tolist()
    runs = [grow(job.data, settings, first_seed)]
    parameters_per_run = sum(branch.size(job.data) for branch in runs[0])
    later_seeds = later_seeds[: int(budget.parameters / parameters_per_run)]
    # All runs test the same rows at first, so one chance dependence there would mislead them all alike.
    strict = replace(settings, significance=settings.significance / 1000)

    def later_run(number: int) -> Run:
        return grow(job.data, strict if number % 4 == 0 else settings, later_seeds[number])

    for run in in_order(later_run, range(len(later_seeds))):
        runs.append(run)
        job.report(_TUNING_PROGRESS + _GROWING_PROGRESS * len(runs) / (len(later_seeds) + 1))
    return runs


def _after_em(data: Binned, settings: Settings, run: Run) -> Circuit:
    """Return one run after a few epochs of EM, which smooths each leaf toward what it was at first."""
    start = assemble(data, [run])
    leaves = LeafSmoothing(data, range(len(data.schema)), settings.pseudocount, settings.smoothing, start.parameters)
    return run_epochs(start, _EM, partial(SmoothedSteps, train=data.sample, pseudocount=_EM.pseudocount, leaves=leaves))


class _Trials:
    """Small mixtures, learned from some of the rows and scored on others."""

    def __init__(self, job: Job, budget: _Budget, train: Binned, held_out: Sample) -> None:
        most_rows = max(int(budget.trial_cells / len(train.schema)), _LEAST_TRIAL_ROWS)
        self._train = train.some(most_rows, job.rng)
        scored_rows = job.rng.permutation(len(held_out.weights))[: min(most_rows, _MOST_SCORED_ROWS)]
        self._held_out = held_out.take(np.sort(scored_rows))
        self._train_share = self._train.sample.weights.sum() / train.sample.weights.sum()
        # A mixture wants deeper runs than one run alone does, so a trial has at least two if the model will.
        affordable_runs = max(int(budget.trial_cells / self._train.codes.size), 2)
        self._seeds = job.rng.integers(2**31, size=min(affordable_runs, math.ceil(budget.runs / 3))).tolist()
        self._is_mixture = budget.runs > 1
        self._report = job.report
        self._known_logs: dict[tuple[Settings, bool], Floats] = {}

    def best_settings(self, start: Settings, names: Sequence[str]) -> Settings:
        """Return the result of a coordinate search, which moves each named setting one way or else the other."""
        directions = self._directions(start)
        settings = start
        for done, name in enumerate(names, 1):
            for values in directions[name]:
                moved = self._climbed(settings, name, values)
                if moved is not settings:
                    settings = moved
                    break
            self._report(_TUNING_PROGRESS * done / len(names))
        return settings

    def em_helps(self, settings: Settings) -> bool:
        """Return whether EM raises the likelihood of the held-out rows."""
        return self._gains_clearly(self._logs(settings, uses_em=True), self._logs(settings))

    def _directions(self, start: Settings) -> dict[str, list[list[float]]]:
        """Return for each setting the values to try in each direction, nearest first."""
        significances = [[1e-5, 1e-8]]
        if self._is_mixture:  # one run is there to be read, so it gets no lax test
            significances.append([0.15])
        return {
            "significance": significances if start.split_columns == "g-test" else [],
            "min_rows": [[4 * start.min_rows, 16 * start.min_rows]],
            "smoothing": [[0.25], [1.0]] if self._train.is_ordered.any() else [],
            "pseudocount": [[0.3], [8.0, 32.0]],
        }

    def _climbed(self, settings: Settings, name: str, values: list[float]) -> Settings:
        """Return the settings after one of them has taken these values in turn, for as long as the gain is clear."""
        for value in values:
            change: dict[str, Any] = {name: value}
            candidate = replace(settings, **change)
            if not self._gains_clearly(self._logs(candidate), self._logs(settings)):
                break
            settings = candidate
        return settings

    def _logs(self, settings: Settings, uses_em: bool = False) -> Floats:
        """Return the log-likelihood of each held-out row, up to a constant, under the mixture of a trial."""
        if (settings, uses_em) not in self._known_logs:
            by_run = in_order(partial(self._logs_of_run, settings, uses_em), self._seeds)
            self._known_logs[settings, uses_em] = np.logaddexp.reduce(list(by_run))
        return self._known_logs[settings, uses_em]

    def _logs_of_run(self, settings: Settings, uses_em: bool, seed: int) -> Floats:
        if self._train_share < 1:  # as many slices as the whole table will have, unless they would be tiny
            min_rows = max(settings.min_rows * self._train_share, min(settings.min_rows, 10))
            settings = replace(settings, min_rows=min_rows)
        run = grow(self._train, settings, seed)
        circuit = _after_em(self._train, settings, run) if uses_em else assemble(self._train, [run])
        return circuit.evaluator.log_mass(Evidence(self._held_out.cells, {}))

    def _gains_clearly(self, new_logs: Floats, old_logs: Floats) -> bool:
        """Return whether the mean gain of the held-out rows exceeds its standard error."""
        weights = self._held_out.weights
        gains = finite_logs(new_logs) - finite_logs(old_logs)
        mean = np.average(gains, weights=weights)
        variance = np.average((gains - mean) ** 2, weights=weights)
        return bool(mean > np.sqrt(variance / weights.sum()))
