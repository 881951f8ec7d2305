"""The E-step over rows that come in parts: each part is counted alone, and the counts are added up."""

import zlib
from typing import NamedTuple

import numpy as np
import pandas as pd

from sumprod.arrays import Floats, Integers
from sumprod.circuit import Circuit
from sumprod.data.rows import Rows
from sumprod.data.schema import Schema
from sumprod.data.variables import Unknown
from sumprod.engine.counts import Counts, merged_counts
from sumprod.errors import ImpossibleEvidenceError
from sumprod.learn.training import Sample, column_weights, log_likelihoods, weighted_sum
from sumprod.tables.stream import Parts, lots

_KEPT_ROWS = 50_000  # from which the spread of each variable is judged


class Choice(NamedTuple):
    """Which rows of a table count: those whose lots under `key` lie from `low` to below `high`."""

    weights: str | None = None  # the column that holds them
    unknown: Unknown = "error"
    key: int = 0
    low: float = 0.0
    high: float = 1.0

    def take(self, frame: pd.DataFrame, start: int, schema: Schema) -> tuple[Sample, Integers]:
        """Return the chosen rows of a part, and their positions in it."""
        weights = np.ones(len(frame)) if self.weights is None else column_weights(frame, self.weights)
        if self.weights not in (None, *schema.names):
            schema = Schema(schema.variables, (*schema.left_out, str(self.weights)))
        sample = Sample(Rows(frame, schema, self.unknown).cells(), weights)
        if (self.low, self.high) == (0, 1):
            return sample, np.arange(len(frame))
        drawn = lots(self.key, start, len(frame))
        places = np.flatnonzero((drawn >= self.low) & (drawn < self.high))
        return sample.take(places), places


class Tally(NamedTuple):
    """Sums over weighted rows, under one circuit."""

    counts: Counts
    log_likelihood: float
    weight: float
    gaps: Integers  # the number of missing cells of each variable
    impossible: int  # the number of rows that have weight and probability zero
    first_impossible: int

    @staticmethod
    def of(circuit: Circuit, sample: Sample, numbers: Integers, counted: bool = True) -> "Tally":
        """Return the sums over some rows that have these numbers, with no counts unless `counted`."""
        scale, counts = sample.weights.max(initial=0.0) or 1.0, Counts(np.zeros(0), [])
        if counted:  # float32 counts need weights near 1
            logs, counts = merged_counts(circuit.evaluator, sample.cells, sample.weights / scale)
        else:
            logs = log_likelihoods(circuit, sample)
        impossible = numbers[(logs == -np.inf) & (sample.weights > 0)]
        sums = weighted_sum(logs, sample.weights), float(sample.weights.sum()), np.isnan(sample.cells).sum(axis=1)
        return Tally(combined([(scale, counts)]), *sums, len(impossible), int(impossible[:1].sum()))

    def plus(self, later: "Tally") -> "Tally":
        """Return the sums over these rows and later ones."""
        return Tally(
            combined([(1.0, self.counts), (1.0, later.counts)]),
            self.log_likelihood + later.log_likelihood,
            self.weight + later.weight,
            self.gaps + later.gaps,
            self.impossible + later.impossible,
            self.first_impossible if self.impossible else later.first_impossible,
        )


def combined(terms: list[tuple[float, Counts]]) -> Counts:
    """Return a weighted sum of counts."""
    by_term = [[factor * array for array in (counts.weights, *counts.leaves)] for factor, counts in terms]
    weights, *leaves = (sum(arrays[1:], arrays[0]) for arrays in zip(*by_term, strict=True))
    return Counts(weights, leaves)


class Tallier:
    """Passes over some parts, under circuits that have one graph. The graph travels once, and then only parameters."""

    def __init__(self, parts: Parts, circuit: Circuit) -> None:
        self.parts, self._circuit = parts, parts.share(circuit)

    def tally(self, parameters: Floats, choice: Choice, counted: bool = True) -> Tally:
        """Return the sums over the chosen rows. To be `counted`, all must be possible."""
        total = self.parts.fold(_tally, Tally.plus, self._circuit, parameters, choice, counted)
        if counted and total.impossible:
            raise impossible_rows(total.impossible, self.parts.place(total.first_impossible))
        return total


def _tally(
    frame: pd.DataFrame, start: int, circuit: Circuit, parameters: Floats, choice: Choice, counted: bool
) -> Tally:
    sample, places = choice.take(frame, start, circuit.schema)
    return Tally.of(circuit.with_parameters(parameters), sample, start + places, counted)


def impossible_rows(count: int, first: str) -> ImpossibleEvidenceError:
    """Return the error for rows that EM cannot learn from."""
    return ImpossibleEvidenceError(
        f"EM cannot learn from rows that have probability zero under the circuit, as {count} do; the first is at "
        f"{first}. Remove them, or start from a circuit that allows them."
    )


class Outline(NamedTuple):
    """What EM must know of some rows before its first step."""

    rows: int
    weight: float
    heaviest: float
    checksums: list[int]  # by which a checkpoint knows the rows
    kept: Floats  # of a uniform sample: each row's lot, and below it the cells of the variables that were asked for

    @staticmethod
    def of(parts: Parts, schema: Schema, choice: Choice, positions: list[int]) -> "Outline":
        """Return the outline of the chosen rows, with a sample of the variables at some positions."""
        return parts.fold(_outline, Outline.plus, schema, choice, positions)

    def plus(self, later: "Outline") -> "Outline":
        """Return the outline of these rows and later ones."""
        sums = self.rows + later.rows, self.weight + later.weight, max(self.heaviest, later.heaviest)
        return Outline(*sums, self.checksums + later.checksums, _least(np.hstack([self.kept, later.kept])))


def _outline(frame: pd.DataFrame, start: int, schema: Schema, choice: Choice, positions: list[int]) -> Outline:
    (cells, weights), places = choice.take(frame, start, schema)
    kept = np.vstack([lots(choice.key, start, len(frame))[places], cells[positions]])[:, weights > 0]
    checksum = zlib.crc32(cells.ravel().data, zlib.crc32(weights.ravel().data))
    return Outline(len(weights), float(weights.sum()), float(weights.max(initial=0.0)), [checksum], _least(kept))


def _least(kept: Floats) -> Floats:
    return kept if kept.shape[1] <= _KEPT_ROWS else kept[:, np.argpartition(kept[0], _KEPT_ROWS)[:_KEPT_ROWS]]
