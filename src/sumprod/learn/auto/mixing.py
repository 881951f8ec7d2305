"""Trying each learner on some of the rows, and mixing those that the other rows prefer."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from sumprod.algebra.mixtures import mix
from sumprod.circuit import Circuit
from sumprod.data.schema import Name
from sumprod.learn.auto.members import FOREST, KERNELS, Members
from sumprod.learn.auto.stacking import stacked
from sumprod.learn.job import Job
from sumprod.learn.spn.forests import forest
from sumprod.learn.training import Sample, log_likelihoods

_HELD_SHARE, _MOST_HELD = 0.25, 5000
_SPARED_SHARE = 0.05  # so few held-out rows are not worth learning everything again for
_LEAST_SHARE = 0.02  # of the held-out rows, that a member must answer for
_TRIAL_PROGRESS, _FINAL_PROGRESS = 0.6, 0.95


def best_mixture(job: Job, target: Name | None = None, **options: Any) -> Circuit:
    """Return a mixture of models of several kinds. Its first member is always an even mixture of runs of LearnSPN."""
    position = None if target is None else job.data.schema.find(target)
    fraction = min(_HELD_SHARE, _MOST_HELD / len(job.data.codes))
    has_choices = len(Members(job, position, options, {}).learners()) > 1
    train, held_out = job.split(fraction) if has_choices else (job.data, None)
    if held_out is None:
        model, weights = forest(job, **options), {FOREST: 1.0}
        return model.with_parameters(model.parameters, {**model.notes, "members": weights})

    learns_again = not isinstance(job.validation, Sample) and (job.validation or fraction) > _SPARED_SHARE
    members = Members(job._replace(data=train, validation=held_out), position, options, {})
    members = members.as_draft() if learns_again else members
    _learn(members, members.learners(), 0.0, _TRIAL_PROGRESS if learns_again else _FINAL_PROGRESS)
    weights = _weights(members.made, held_out, position)
    if learns_again:
        members = Members(job._replace(validation=None), position, options, members.made)
        weights = _normalised({name: weight for name, weight in weights.items() if name in members.learners()})
        _learn(members, weights.keys() - {KERNELS}, _TRIAL_PROGRESS, _FINAL_PROGRESS)
    models = [members.informed_kernels(weights) if name == KERNELS else members.made[name] for name in weights]
    model = mix(models, list(weights.values())) if len(models) > 1 else models[0]
    return model.with_parameters(model.parameters, {"settings": models[0].notes["settings"], "members": weights})


def _learn(members: Members, names: Collection[str], first: float, last: float) -> None:
    """Run some of the learners, while the progress goes from `first` to `last`."""

    def report(done: int, fraction: float) -> None:
        members.job.report(first + (last - first) * (done + fraction) / len(names))

    for done, (name, learn) in enumerate(item for item in members.learners().items() if item[0] in names):
        members.made[name] = learn(members.job._replace(report=partial(report, done)))


def _weights(models: dict[str, Circuit], held_out: Sample, target: int | None) -> dict[str, float]:
    """Return the weight of each member that is worth its size."""
    samples = [held_out]
    if target is not None:
        samples.append(Sample(held_out.cells.copy(), held_out.weights))
        samples[1].cells[target] = np.nan
    logs, *inputs = np.array([[log_likelihoods(model, sample) for model in models.values()] for sample in samples])
    is_kept = stacked(logs, held_out.weights, *inputs)[1] >= _LEAST_SHARE
    is_kept[0] = True
    weights = stacked(logs[is_kept], held_out.weights, *(own[is_kept] for own in inputs))[0]
    return dict(zip(np.array(list(models))[is_kept].tolist(), weights.tolist(), strict=True))


def _normalised(weights: dict[str, float]) -> dict[str, float]:
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}
