"""`em` over a file or a Dask data frame, which is read in parts and never held in memory."""

import math
import tempfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.circuit import Circuit
from sumprod.data.rows import Table
from sumprod.data.schema import Schema
from sumprod.data.streamed import in_parts
from sumprod.errors import InputError
from sumprod.learn.parameters.loop import Checkpoint, Schedule, run_epochs
from sumprod.learn.parameters.m_step import BinPrior, Trainer, require_free_weights
from sumprod.learn.parameters.steps import (
    BatchSums,
    Steps,
    count_sample,
    floors_of_columns,
    parametric_variables,
    require_weight,
)
from sumprod.learn.parameters.streaming import RowChoice, TablePasses, WeightTotals, scaled_counts
from sumprod.learn.training import Sample, held_out_share, mean_log_likelihood
from sumprod.tables.stream import Parts, as_parts, lots

_SAMPLED_ROWS = 50_000  # from which the spread of each variable is judged
_PILE_CELLS = 1 << 22  # that are sorted in memory at a time


def em_in_parts(
    circuit: Circuit,
    table: Table,
    choice: RowChoice,
    schedule: Schedule,
    *,
    validation: Table | float | None,
    min_std: float | None,
    is_survey: bool,
) -> Circuit:
    """Run `em` on a table in parts. `is_survey` tells whether the column of weights holds survey weights."""
    parts = as_parts(table).read_by(circuit.variables)
    require_free_weights(circuit.graph)
    passes = TablePasses(parts, circuit)
    choice, score, validation_inputs = _validation(circuit, passes, choice, validation)

    positions = parametric_variables(circuit)
    outline = _Outline.of(parts, circuit.schema, choice, positions)
    if not outline.rows:
        raise InputError("The table has no rows to learn from.")
    require_weight([outline.weights.total])
    floors = floors_of_columns(circuit, dict(zip(positions, outline.sampled[1:], strict=True)), min_std)
    if is_survey:  # dividing the pseudocount does the same as multiplying every weight
        schedule = replace(schedule, pseudocount=schedule.pseudocount / outline.weights.survey_scale)

    batches = math.ceil(outline.rows / (schedule.batch_size or outline.rows))
    schedule = replace(schedule, batch_size=1)  # what the loop shuffles is here whole batches, not rows
    inputs = [*validation_inputs, *circuit.graph.arrays, floors, np.array([batches, *outline.checksums])]
    checkpoint = Checkpoint.of(schedule, circuit, inputs)
    with ExitStack() as stack:
        feed = _InPlace(passes, choice, outline, batches)
        if batches > 1 and parts.is_local:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sumprod-")))
            feed = _Shuffled(passes, choice, outline, batches, circuit.schema, folder)
        begin = partial(Steps, feed=feed, pseudocount=schedule.pseudocount, floors=floors, bins=BinPrior(circuit))
        return run_epochs(circuit, schedule, begin, count=batches, score=score, checkpoint=checkpoint)


def _validation(
    circuit: Circuit, passes: TablePasses, choice: RowChoice, validation: Table | float | None
) -> tuple[RowChoice, Callable[[Circuit], float] | None, list[np.ndarray]]:
    """Return the rows that are left to train on, the held-out score, and arrays by which a checkpoint knows that."""
    if validation is None:
        return choice, None, []
    if isinstance(validation, Real):
        share = held_out_share(validation)
        held_out = choice._replace(high=share)
        choice = choice._replace(low=share)
    elif in_parts(validation):
        held_out = choice._replace(weights=None)
        passes = TablePasses(as_parts(validation).read_by(circuit.variables), circuit)
    else:
        sample = Sample.of(validation, circuit.schema, unknown=choice.unknown)
        return choice, partial(mean_log_likelihood, sample=sample), list(sample)
    outline = _Outline.of(passes.parts, circuit.schema, held_out, positions=[])
    require_weight([outline.weights.total])
    return choice, partial(passes.mean_log_likelihood, choice=held_out), [np.array(outline.checksums)]


class _Outline(NamedTuple):
    """What EM must know of some rows before its first step."""

    rows: int
    weights: WeightTotals
    checksums: list[int]  # by which a checkpoint knows the rows
    sampled: Floats  # of a uniform sample: each row's lot, and below it the cells of the variables that were asked for

    @staticmethod
    def of(parts: Parts, schema: Schema, choice: RowChoice, positions: list[int]) -> "_Outline":
        """Return the outline of the chosen rows, with a sample of the variables at some positions."""
        return parts.fold(_outline_of_part, _Outline.plus, schema, choice, positions)

    def plus(self, later: "_Outline") -> "_Outline":
        """Return the outline of these rows and later ones."""
        return _Outline(
            rows=self.rows + later.rows,
            weights=self.weights.plus(later.weights),
            checksums=self.checksums + later.checksums,
            sampled=_with_least_lots(np.hstack([self.sampled, later.sampled])),
        )


def _outline_of_part(
    frame: pd.DataFrame, start: int, schema: Schema, choice: RowChoice, positions: list[int]
) -> _Outline:
    (cells, weights), chosen = choice.take(frame, start, schema)
    row_lots = lots(choice.key, start, len(frame))[chosen]
    sampled = np.vstack([row_lots, cells[positions]])[:, weights > 0]
    checksum = zlib.crc32(cells.ravel().data, zlib.crc32(weights.ravel().data))
    return _Outline(len(weights), WeightTotals.of(weights), [checksum], _with_least_lots(sampled))


def _with_least_lots(sampled: Floats) -> Floats:
    if sampled.shape[1] <= _SAMPLED_ROWS:
        return sampled
    return sampled[:, np.argpartition(sampled[0], _SAMPLED_ROWS)[:_SAMPLED_ROWS]]


class _InPlace:
    """The feed of rows that are counted where they are. A batch is one number, and stands for a range of lots."""

    def __init__(self, passes: TablePasses, choice: RowChoice, outline: _Outline, batches: int) -> None:
        self.weight = outline.weights.total
        self._scale = outline.weights.heaviest
        self._passes = passes
        self._choice = choice
        self._lot_bounds = np.linspace(choice.low, choice.high, batches + 1)

    def count(self, trainer: Trainer, batch: Integers | None) -> BatchSums:
        choice = self._choice
        if batch is not None:
            choice = choice._replace(low=self._lot_bounds[batch[0]], high=self._lot_bounds[batch[0] + 1])
        totals = self._passes.e_step(trainer.evaluator.parameters, choice)
        trainer.add(scaled_counts(totals.counts, 1 / self._scale))
        return BatchSums(totals.log_likelihood, totals.weights.total, self._scale)


class _Shuffled(_InPlace):
    """The same batches of a file, each stored in one piece, so that a step need not read all the file.

    Consecutive batches share a *pile*, a file in `folder` that is small enough to sort in memory. A record in a pile
    holds a row's batch, its weight and its cells, as floats.
    """

    def __init__(
        self, passes: TablePasses, choice: RowChoice, outline: _Outline, batches: int, schema: Schema, folder: Path
    ) -> None:
        super().__init__(passes, choice, outline, batches)
        self._schema = schema
        self._folder = folder
        self._record_size = 2 + len(schema)
        self._batches_per_pile = max(_PILE_CELLS * batches // (outline.rows * self._record_size), 1)
        passes.parts.fold(self._deal, lambda *_: None)
        piles = range(math.ceil(batches / self._batches_per_pile))
        self._batch_starts = [self._sort(pile) for pile in piles]

    def count(self, trainer: Trainer, batch: Integers | None) -> BatchSums:
        assert batch is not None
        pile, place = divmod(int(batch[0]), self._batches_per_pile)
        start, stop = self._batch_starts[pile][place : place + 2] * self._record_size
        floats = np.fromfile(self._folder / str(pile), count=stop - start, offset=8 * start)
        records = floats.reshape(-1, self._record_size)
        sums = count_sample(trainer, Sample(cells=records.T[2:], weights=records[:, 1]))
        if sums.log_likelihood == -np.inf:
            super().count(trainer, None)  # raises, with the row's place in the file
        return sums

    def _deal(self, frame: pd.DataFrame, start: int) -> None:
        """Append the chosen rows of a part to their piles."""
        (cells, weights), chosen = self._choice.take(frame, start, self._schema)
        row_lots = lots(self._choice.key, start, len(frame))[chosen]
        batches = np.searchsorted(self._lot_bounds, row_lots, "right") - 1
        records = np.column_stack([batches, weights, cells.T])
        for pile, rows in pd.Series(batches).groupby(batches // self._batches_per_pile).indices.items():
            with (self._folder / str(pile)).open("ab") as file:
                file.write(records[rows].tobytes())

    def _sort(self, pile: int) -> Integers:
        """Put the records of a pile in the order of their batches, and return where each batch starts."""
        path = self._folder / str(pile)
        path.touch()
        records = np.fromfile(path).reshape(-1, self._record_size)
        places = records[:, 0].astype(np.int64) % self._batches_per_pile
        records[np.argsort(places, kind="stable")].tofile(path)
        return starts_of(np.bincount(places, minlength=self._batches_per_pile))
