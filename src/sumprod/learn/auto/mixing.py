"""Trying each learner on some of the rows, and mixing those that the other rows prefer."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sumprod.algebra.mixtures import mix
from sumprod.circuit import Circuit
from sumprod.data.schema import Name
from sumprod.errors import InputError
from sumprod.learn.auto.members import FOREST, Members
from sumprod.learn.auto.stacking import stacked
from sumprod.learn.forests import forest
from sumprod.learn.job import Job
from sumprod.learn.training import Sample, log_likelihoods

_HELD_SHARE, _MOST_HELD = 0.25, 5000
_SPARED_SHARE = 0.05  # so few held-out rows are not worth learning everything again for
_LEAST_SHARE = 0.02  # of the held-out rows, that a member must answer for


def best_mixture(job: Job, target: Name | None = None, **options: Any) -> Circuit:
    """Return a mixture of models of several kinds. Its first member is always an even mixture of runs of LearnSPN."""
    if target in job.data.schema.left_out:
        raise InputError(f"The target {target} is left out of the model. To keep it, give its kind.")
    position = None if target is None else job.data.schema.find(target)
    if len(Members(job, position).learners()) == 1 or (options and target is None):
        return forest(job, **options)
    fraction = min(_HELD_SHARE, _MOST_HELD / len(job.data.codes))
    train, held_out = job.split(fraction)
    if held_out is None:
        return forest(job, **options)
    again = not isinstance(job.validation, Sample) and (job.validation or fraction) > _SPARED_SHARE
    last = 0.6 if again else 0.95
    trial = Members(job._replace(data=train, validation=held_out), position)
    members = _learned(
        trial, {name: {} for name in trial.learners()} | {FOREST: options}, lambda done: job.report(last * done)
    )
    weights = _weights(members, held_out, position)
    if again:
        settings = {name: dict(members[name].notes.get("settings", {})) for name in weights}
        settings = {name: own if name in (FOREST, "cutset networks") else {} for name, own in settings.items()}
        settings[FOREST] |= options
        final = Members(job._replace(validation=None), position)
        members = _learned(final, settings, lambda done: job.report(last + 0.35 * done))
    weights = {name: weight for name, weight in weights.items() if name in members}
    shares = np.array(list(weights.values())) / sum(weights.values())
    model = members[FOREST] if len(weights) == 1 else mix([members[name] for name in weights], shares)
    notes = {"settings": members[FOREST].notes["settings"], "members": dict(zip(weights, shares.tolist(), strict=True))}
    return model.with_parameters(model.parameters, notes if target is None else {**notes, "target": str(target)})


def _learned(members: Members, settings: Mapping[str, Any], report: Callable[[float], None]) -> dict[str, Circuit]:
    """Return the models of the learners that have settings."""
    learners = {name: learn for name, learn in members.learners().items() if name in settings}
    for done, (name, learn) in enumerate(learners.items()):
        job = members.job._replace(report=lambda own, done=done: report((done + own) / len(learners)))
        members.made[name] = learn(job, **settings[name])
    return members.made


def _weights(members: dict[str, Circuit], held_out: Sample, target: int | None) -> dict[str, float]:
    """Return the weight of each member that is worth its size."""
    samples = [held_out]
    if target is not None:
        samples.append(Sample(held_out.cells.copy(), held_out.weights))
        samples[1].cells[target] = np.nan
    logs, *inputs = np.array([[log_likelihoods(model, sample) for model in members.values()] for sample in samples])
    is_kept = stacked(logs, held_out.weights, *inputs)[1] >= _LEAST_SHARE
    is_kept[0] = True
    weights = stacked(logs[is_kept], held_out.weights, *(own[is_kept] for own in inputs))[0]
    return dict(zip(np.array(list(members))[is_kept].tolist(), weights.tolist(), strict=True))
