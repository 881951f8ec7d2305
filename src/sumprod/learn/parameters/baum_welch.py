"""Fitting hidden Markov models."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from sumprod.arrays import Floats, Integers, Seed, generator
from sumprod.errors import InputError
from sumprod.files import PathLike
from sumprod.learn.parameters.loop import Schedule, run_epochs
from sumprod.learn.training import held_out_rows
from sumprod.sequences import hmm_passes
from sumprod.sequences.batches import Sequences
from sumprod.sequences.hmm import HMM, require_possible


def baum_welch(
    model: HMM,
    sequences: Any,
    epochs: int = 10,
    batch_size: int | None = None,
    pseudocount: float = 0.001,
    *,
    validation: Any = None,
    patience: int = 3,
    step_size: float | Sequence[float] = 0.1,
    seed: Seed = 0,
    checkpoint: PathLike | None = None,
    on_epoch: Callable[[int, float], None] | None = None,
) -> HMM:
    """Return a hidden Markov model that fits the sequences better, by EM. The options are those of `em`.

    The pseudocount goes only to probabilities above zero, so a model that starts left-to-right stays so.

    >>> fitted = baum_welch(HMM.random(states=1, vocabulary=2), [[1, 1, 0], [1]], pseudocount=0)
    >>> fitted.emissions.round(6).tolist()
    [[0.25], [0.75]]
    """
    if not isinstance(model, HMM):
        raise InputError(f"baum_welch fits an HMM, not this {type(model).__name__}. For a Circuit, use em.")
    schedule = Schedule(epochs, batch_size, step_size, pseudocount, patience, seed, checkpoint, on_epoch)
    everything = train = training_sequences(sequences, model.vocabulary)
    held_out = None
    if isinstance(validation, Real):
        train, held_out = map(train.take, held_out_rows(len(train.lengths), validation, generator(seed)))
    elif validation is not None:
        held_out = training_sequences(validation, model.vocabulary)
    score = None if held_out is None else lambda current: float(current.log_prob(held_out).mean())
    begin = partial(_BaumWelch, train=train, everything=everything, pseudocount=pseudocount)
    return run_epochs(model, len(train.lengths), schedule, begin, score, [*train, *(held_out or ())])


class _BaumWelch:
    """The steps of EM on the training sequences. An impossible one is named by its place among `everything`."""

    def __init__(self, start: HMM, train: Sequences, everything: Sequences, pseudocount: float) -> None:
        self.start = self.current = start
        self.train, self.everything, self.pseudocount, self.count = train, everything, pseudocount, len(train.lengths)

    def step(self, rows: Integers | None, size: float) -> float:
        batch = self.train if rows is None else self.train.take(rows)
        log_likelihood, counts = _expected_counts(self.current, batch)
        if log_likelihood == -np.inf:
            require_possible(self.start.log_prob(self.everything))
        self.current = updated(self.current, counts, self.pseudocount * len(batch.lengths) / self.count, size)
        return log_likelihood / self.count

    def model(self) -> HMM:
        return self.current


def training_sequences(sequences: Any, vocabulary: int) -> Sequences:
    """Return checked sequences, of which some must have tokens."""
    checked = Sequences.of(sequences, vocabulary)
    if not len(checked.tokens):
        raise InputError("The sequences hold no tokens to learn from.")
    return checked


def updated(model: HMM, counts: Floats, pseudocount: float, step: float) -> HMM:
    """Return the model moved a fraction `step` of the way to the frequencies of `counts`, which are overwritten.

    A state that got no flow keeps its probabilities.
    """
    for old, new, axis in zip(model.tables, model.tables_of(counts), (0, 1, 0), strict=True):
        reached = new.sum(axis, keepdims=True) > 1e-200
        np.add(new, pseudocount, out=new, where=old > 0)
        new *= step * reached / np.where(reached, new.sum(axis, keepdims=True), 1.0)
        new += (1 - step * reached) * old
    return model.with_parameters(counts)


def _expected_counts(model: HMM, sequences: Sequences) -> tuple[float, Floats]:
    log_likelihood, counts = 0.0, np.zeros(len(model.parameters))
    start, transitions, emissions = model.tables_of(counts)
    for batch in sequences.batches(model.states):
        found = hmm_passes.smooth(model.tables, batch)
        log_likelihood += float(found.logs.sum())
        start += found.posteriors[: len(batch.rows)].sum(axis=0)
        transitions += found.transitions
        hmm_passes.add_by_token(batch.tokens, found.posteriors, emissions)
    return log_likelihood, counts
