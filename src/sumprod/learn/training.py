"""The rows that a learner trains on, and those it holds out."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sumprod.arrays import Floats, Integers
from sumprod.circuit import Circuit
from sumprod.data.evidence import Evidence
from sumprod.data.rows import Rows, Table, row_weights
from sumprod.data.schema import Schema
from sumprod.data.variables import Unknown, Variable
from sumprod.errors import CellError, InputError, suggestion
from sumprod.queries.devices import device_support

_CHUNK_CELLS = 1 << 19


class Sample(NamedTuple):
    """Encoded rows, as variables by rows, with a weight each. Only a `compact` sample has cells that are not floats."""

    cells: Floats
    weights: Floats

    @staticmethod
    def of(table: Table, schema: Schema, weights: Any = None, unknown: Unknown = "error") -> "Sample":
        """Return the rows of a table."""
        rows = _some_rows(table, schema, unknown)
        return Sample(rows.cells(), row_weights(weights, rows.count))

    @staticmethod
    def compact(table: Table, schema: Schema, weights: Any = None, unknown: Unknown = "error") -> "Sample":
        """Return the rows of a table with one byte for each cell if all fit, as those of images do."""
        rows, step = _some_rows(table, schema, unknown), max(_CHUNK_CELLS // len(schema), 64)
        matrix: np.ndarray = np.empty((rows.count, len(schema)), np.uint8)  # so that a row is quick to pick
        for start in range(0, rows.count, step):
            cells = rows.cells(start, start + step).T
            with np.errstate(invalid="ignore"):
                matrix[start : start + step] = cells
            if (matrix[start : start + step] != cells).any():
                return Sample(rows.cells(), row_weights(weights, rows.count))
        return Sample(matrix.T, row_weights(weights, rows.count))

    def evened(self, batch_size: int | None) -> "Sample":
        """Return the rows with the heavy ones split into copies, at most doubling their number, for use in batches.

        Every batch takes a step of the same size, so a heavy row would count for too little if only one held it.
        """
        if batch_size is None or batch_size >= len(self.weights) or self.weights.min() == self.weights.max():
            return self
        copies = np.ceil(self.weights / self.weights.mean()).astype(np.int64)
        return Sample(self.cells, self.weights / np.maximum(copies, 1)).take(np.repeat(np.arange(len(copies)), copies))

    def take(self, rows: Integers) -> "Sample":
        """Return some of the rows."""
        cells = self.cells.take(rows, axis=1) if self.cells.flags.c_contiguous else self.cells[:, rows]
        return Sample(cells, self.weights[rows])


def _some_rows(table: Table, schema: Schema, unknown: Unknown) -> Rows:
    rows = Rows(table, schema, unknown)
    if not rows.count:
        raise InputError("The table has no rows to learn from.")
    return rows


def column_weights(frame: pd.DataFrame, name: str) -> Floats:
    """Return the row weights that a column holds."""
    names = list(map(str, frame.columns))
    if name not in names:
        raise InputError(f"The table has no column {name!r}. {suggestion(name, names)}")
    weights = Variable(name).encode(frame.iloc[:, names.index(name)].to_numpy())
    if (wrong := ~(weights >= 0)).any():
        raise CellError(f"{name} needs a weight from 0 up in every row.", int(wrong.argmax()))
    return weights


def split_validation(
    sample: Sample,
    validation: Table | float | None,
    schema: Schema,
    rng: np.random.Generator,
    unknown: Unknown = "error",
) -> tuple[Sample, Sample | None]:
    """Return the training and validation rows. `validation` is rows of its own, a fraction to hold out, or None."""
    if validation is None:
        return sample, None
    if not isinstance(validation, Real):
        return sample, Sample.of(validation, schema, unknown=unknown)
    kept, held = held_out_rows(len(sample.weights), validation, rng)
    return sample.take(kept), sample.take(held)


def held_out_rows(count: int, fraction: Real, rng: np.random.Generator) -> tuple[Integers, Integers]:
    """Return the rows to keep and a random fraction to hold out, with at least one on each side."""
    if not 0 < float(fraction) < 1 or count < 2:
        raise InputError(f"Cannot hold out {fraction!r} of {count} rows: give rows, or a fraction between 0 and 1.")
    held, kept = np.split(rng.permutation(count), [min(max(round(float(fraction) * count), 1), count - 1)])
    return np.sort(kept), np.sort(held)


def log_likelihoods(circuit: Circuit, sample: Sample, device: str = "cpu") -> Floats:
    """Return the log-likelihood of each of some encoded rows."""
    evaluator = circuit.evaluator
    if device != "cpu":  # a copy that is not kept, since each epoch's circuit is scored once
        resident = device_support().Resident(evaluator, device)
        return resident.log_likelihoods(lambda start, stop: sample.cells[:, start:stop], len(sample.weights))

    def chunk(start: int, stop: int) -> Floats:
        cells = sample.cells[:, start:stop].astype(float, order="C")
        return evaluator.log_mass(Evidence(cells, {})) - evaluator.log_partition

    return np.concatenate([[], *evaluator.in_chunks(len(sample.weights), chunk, evaluator.machine(look_up=True))])


def weighted_sum(logs: Floats, weights: Floats) -> float:
    """Return the weighted sum of log-likelihoods, in which a row with no weight may be impossible."""
    return float((logs[weights > 0] * weights[weights > 0]).sum())
