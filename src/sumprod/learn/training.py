"""The weighted rows that a learner trains on, and those it holds out."""

from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sumprod.arrays import Floats, Integers
from sumprod.circuit import Circuit
from sumprod.data.evidence import Evidence
from sumprod.data.rows import Rows, Table, row_weights
from sumprod.data.schema import Schema
from sumprod.data.variables import Unknown, Variable
from sumprod.errors import CellError, InputError, require_type, suggestion, warn
from sumprod.queries.devices import device_support

Weights = ArrayLike | None  # a number for each row, or for a table in parts the name of a column

_CHUNK_CELLS = 1 << 19  # that are held as floats at a time on their way to bytes
_MOST_REPEATS = 2.0**53  # up to which floats count exactly


class Sample(NamedTuple):
    """Encoded rows, as variables by rows, and how many times each counts. Only `compact` cells are not floats."""

    cells: Floats
    weights: Floats

    @staticmethod
    def of(table: Table, schema: Schema, weights: Weights = None, unknown: Unknown = "error") -> "Sample":
        """Return the rows of a table."""
        rows = _nonempty_rows(table, schema, unknown)
        return Sample(rows.cells(), row_weights(weights, rows.count))

    @staticmethod
    def compact(table: Table, schema: Schema, weights: Weights = None, unknown: Unknown = "error") -> "Sample":
        """Return the rows of a table with one byte for each cell if all fit, as those of images do."""
        rows = _nonempty_rows(table, schema, unknown)
        repeats = row_weights(weights, rows.count)
        step = max(_CHUNK_CELLS // len(schema), 64)
        by_row: np.ndarray = np.empty((rows.count, len(schema)), np.uint8)  # so that a row is quick to pick
        for start in range(0, rows.count, step):
            cells = rows.cells(start, start + step).T
            with np.errstate(invalid="ignore"):
                by_row[start : start + step] = cells
            if (by_row[start : start + step] != cells).any():
                return Sample(rows.cells(), repeats)
        return Sample(by_row.T, repeats)

    def weighted(self, weights: Weights, survey_weights: Weights) -> "Sample":
        """Return the rows with the weights that a user gave, of either kind."""
        return Sample(self.cells, as_repeats(weights, survey_weights, len(self.weights)))

    def evened(self, batch_size: int | None) -> "Sample":
        """Return the rows with the heavy ones split into copies, at most doubling their number, for use in batches.

        Every batch takes a step of the same size, so a heavy row would count for too little if only one held it.
        """
        if batch_size is None or batch_size >= len(self.weights) or self.weights.min() == self.weights.max():
            return self
        copies = np.ceil(self.weights / self.weights.mean()).astype(np.int64)
        lighter = Sample(self.cells, self.weights / np.maximum(copies, 1))
        return lighter.take(np.repeat(np.arange(len(copies)), copies))

    def take(self, rows: Integers) -> "Sample":
        """Return some of the rows."""
        cells = self.cells.take(rows, axis=1) if self.cells.flags.c_contiguous else self.cells[:, rows]
        return Sample(cells, self.weights[rows])


def _nonempty_rows(table: Table, schema: Schema, unknown: Unknown) -> Rows:
    rows = Rows(table, schema, unknown)
    if not rows.count:
        raise InputError("The table has no rows to learn from.")
    return rows


def as_repeats(weights: Weights, survey_weights: Weights, count: int) -> Floats:
    """Return how many times each of `count` rows counts.

    `weights` are frequency weights, and are taken as they are. `survey_weights` are sampling weights, of which only the
    ratios matter. They are scaled to add up to Kish's effective sample size, (Σw)² / Σw².

    >>> as_repeats(None, [1000, 1000, 2000], 3).round(2)
    array([0.67, 0.67, 1.33])
    """
    _require_one_kind(weights, survey_weights)
    if survey_weights is None:
        return row_weights(weights, count)
    relative = row_weights(survey_weights, count)
    relative /= relative.max()  # so that their squares stay within the range of floats
    return relative * relative.sum() / (relative @ relative)


def warn_if_normalised(repeats: Floats) -> None:
    """Warn if rows count for under a tenth of a row on average, as when weights were made to sum to 1."""
    if repeats.sum() < len(repeats) / 10:
        warn(
            f"Weights are repeats, so these {len(repeats):,} rows count as {repeats.sum():.3g} in all, and little can "
            "be learned from them. If only the ratios of the weights matter, give them as survey weights."
        )


def weight_column(weights: Weights, survey_weights: Weights) -> str | None:
    """Return the name of the column that weights a table in parts, of either kind."""
    _require_one_kind(weights, survey_weights)
    argument, name = ("weights", weights) if survey_weights is None else ("survey_weights", survey_weights)
    require_type(f"For a file or a Dask frame, {argument}", name, str | None, "the name of a column")
    return None if name is None else str(name)


def _require_one_kind(weights: Weights, survey_weights: Weights) -> None:
    if weights is not None and survey_weights is not None:
        raise InputError(
            "Give weights or survey weights, not both. Weights say how often each row was seen, and survey weights "
            "how much of a population it stands for."
        )


def column_weights(frame: pd.DataFrame, name: str) -> Floats:
    """Return the row weights that a column holds."""
    names = list(map(str, frame.columns))
    if name not in names:
        raise InputError(f"The table has no column {name!r}. {suggestion(name, names)}")
    weights = Variable(name).encode(frame.iloc[:, names.index(name)].to_numpy())
    is_wrong = ~(weights >= 0)
    if is_wrong.any():
        raise CellError(f"{name} needs a weight from 0 up in every row.", int(is_wrong.argmax()))
    return weights


def held_out_share(fraction: Real | float) -> float:
    """Return a checked fraction of the rows to hold out."""
    if not 0 < float(fraction) < 1:
        raise InputError(f"Cannot hold out {fraction!r} of the rows: give rows, or a fraction between 0 and 1.")
    return float(fraction)


def held_out_repeats(repeats: Floats, fraction: float, rng: np.random.Generator) -> Floats:
    """Return how much of each row is held out, when each of its repeats is held out with some probability.

    A row that was seen several times can thus fall on both sides, as its copies would.
    """
    if repeats.max() >= _MOST_REPEATS:
        raise InputError(f"A row cannot have been seen {repeats.max():.3g} times. Are these survey weights?")
    remainders, whole = np.modf(repeats)
    held = rng.binomial(whole.astype(np.int64), fraction).astype(float)
    if remainders.any():
        held += remainders * (rng.random(len(repeats)) < fraction)
    return held


def held_out_rows(count: int, fraction: Real, rng: np.random.Generator) -> tuple[Integers, Integers]:
    """Return the rows to keep and a random fraction to hold out, with at least one on each side."""
    if not 0 < float(fraction) < 1 or count < 2:
        raise InputError(f"Cannot hold out {fraction!r} of {count} rows: give rows, or a fraction between 0 and 1.")
    held_count = min(max(round(float(fraction) * count), 1), count - 1)
    shuffled = rng.permutation(count)
    return np.sort(shuffled[held_count:]), np.sort(shuffled[:held_count])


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


def mean_log_likelihood(circuit: Circuit, sample: Sample, device: str = "cpu") -> float:
    """Return the weighted mean log-likelihood of encoded rows."""
    return weighted_sum(log_likelihoods(circuit, sample, device), sample.weights) / sample.weights.sum()


def weighted_sum(logs: Floats, weights: Floats) -> float:
    """Return the weighted sum of log-likelihoods, in which a row with no weight may be impossible."""
    return float((logs[weights > 0] * weights[weights > 0]).sum())


def finite_logs(logs: Floats) -> Floats:
    """Return log-likelihoods that can be subtracted. With no pseudocount, a held-out row may be impossible."""
    return np.maximum(logs, -1e9)
