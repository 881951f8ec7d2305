"""Where the rows of an EM step come from: memory, the parts of a table, or a shuffled copy on disk."""

from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.circuit import Circuit
from sumprod.data.schema import Schema
from sumprod.learn.parameters.m_step import BinPrior, Trainer
from sumprod.learn.parameters.streaming import Choice, Outline, Tallier, combined, impossible_rows
from sumprod.learn.training import Sample, log_likelihoods, weighted_sum
from sumprod.tables.stream import lots

_PILE_CELLS = 1 << 22  # that are sorted in memory at a time


class Feed(Protocol):
    """Training rows, and their total weight."""

    weight: float

    def count(self, trainer: Trainer, batch: Integers | None) -> tuple[float, float, float]:
        """Add a batch, or all rows, to the next update.

        Return its log-likelihood, its weight, and what its counts were divided by, since float32 needs them near 1.
        """


class Steps:
    """The steps of plain EM, wherever the rows are."""

    def __init__(self, start: Circuit, feed: Feed, pseudocount: float, floors: Floats, bins: BinPrior) -> None:
        self.trainer, self.feed, self.pseudocount, self.bins = Trainer(start, floors), feed, pseudocount, bins

    def step(self, rows: Integers | None, size: float) -> float:
        log_likelihood, weight, scale = self.feed.count(self.trainer, rows)
        prior = self.pseudocount * weight / self.feed.weight  # one prior in an epoch
        self.trainer.update(prior / scale, size, self.bins)
        return float(log_likelihood / self.feed.weight)

    def model(self) -> Circuit:
        return self.trainer.circuit()


class InMemory:
    """Encoded rows. A batch lists some of them."""

    def __init__(self, start: Circuit, train: Sample) -> None:
        self._start, self._train, self.weight = start, train, float(train.weights.sum())

    def count(self, trainer: Trainer, batch: Integers | None) -> tuple[float, float, float]:
        sums = _count(trainer, self._train if batch is None else self._train.take(batch))
        if sums[0] == -np.inf:
            require_possible(self._start, self._train)
        return sums


def _count(trainer: Trainer, sample: Sample) -> tuple[float, float, float]:
    scale = sample.weights.max(initial=0.0) or 1.0
    return (
        weighted_sum(trainer.count(sample.cells, sample.weights / scale), sample.weights),
        sample.weights.sum(),
        scale,
    )


def require_possible(circuit: Circuit, sample: Sample) -> None:
    """Raise if a row that has weight has probability zero."""
    impossible = np.flatnonzero((log_likelihoods(circuit, sample) == -np.inf) & (sample.weights > 0))
    if len(impossible):
        raise impossible_rows(len(impossible), f"position {impossible[0]}") from None


class InParts:
    """Rows that are counted where they are. A batch is one number, which stands for a random share of every part."""

    def __init__(self, tallier: Tallier, choice: Choice, outline: Outline, batches: int) -> None:
        self._tallier, self._choice, self._scale, self.weight = tallier, choice, outline.heaviest, outline.weight
        self._bounds = np.linspace(choice.low, choice.high, batches + 1)  # of the lots of each batch

    def count(self, trainer: Trainer, batch: Integers | None) -> tuple[float, float, float]:
        low, high = self._bounds[[0, -1] if batch is None else [batch[0], batch[0] + 1]]
        total = self._tallier.tally(trainer.evaluator.parameters, self._choice._replace(low=low, high=high))
        trainer.add(combined([(1 / self._scale, total.counts)]))
        return total.log_likelihood, total.weight, self._scale


class Shuffled(InParts):
    """The same batches of a file, each stored in one piece in a folder, so that a step need not read all the file."""

    def __init__(
        self, tallier: Tallier, choice: Choice, outline: Outline, batches: int, schema: Schema, folder: Path
    ) -> None:
        super().__init__(tallier, choice, outline, batches)
        self._schema, self._folder, self._width = schema, folder, 2 + len(schema)  # a row's batch, weight and cells
        self._per_pile = max(_PILE_CELLS * batches // (outline.rows * self._width), 1)
        tallier.parts.fold(self._deal, lambda *_: None)
        self._starts = [self._sort(pile) for pile in range(-(-batches // self._per_pile))]

    def count(self, trainer: Trainer, batch: Integers | None) -> tuple[float, float, float]:
        assert batch is not None
        pile, place = divmod(int(batch[0]), self._per_pile)
        start, stop = self._starts[pile][place : place + 2] * self._width
        rows = np.fromfile(self._folder / str(pile), count=stop - start, offset=8 * start).reshape(-1, self._width)
        sums = _count(trainer, Sample(rows.T[2:], rows[:, 1]))
        if sums[0] == -np.inf:
            super().count(trainer, None)  # raises, with the row's place in the file
        return sums

    def _deal(self, frame: pd.DataFrame, start: int) -> None:
        (cells, weights), places = self._choice.take(frame, start, self._schema)
        batches = np.searchsorted(self._bounds, lots(self._choice.key, start, len(frame))[places], "right") - 1
        rows = np.column_stack([batches, weights, cells.T])
        for pile, own in pd.Series(batches).groupby(batches // self._per_pile).indices.items():
            with (self._folder / str(pile)).open("ab") as file:
                file.write(rows[own].tobytes())

    def _sort(self, pile: int) -> Integers:
        """Put the rows of a pile in the order of their batches, and return where each batch starts."""
        (path := self._folder / str(pile)).touch()
        rows = np.fromfile(path).reshape(-1, self._width)
        places = rows[:, 0].astype(np.int64) % self._per_pile
        rows[np.argsort(places, kind="stable")].tofile(path)
        return starts_of(np.bincount(places, minlength=self._per_pile))
