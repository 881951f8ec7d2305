"""The E-step over a table that is read in parts: each part is counted alone, and the counts are added up."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from sumprod.arrays import Floats, Integers
from sumprod.circuit import Circuit
from sumprod.data.rows import Rows
from sumprod.data.schema import Schema
from sumprod.data.variables import Unknown
from sumprod.engine.counts import Counts, merged_counts
from sumprod.learn.parameters.steps import impossible_rows
from sumprod.learn.training import Sample, column_weights, log_likelihoods, weighted_sum
from sumprod.tables.stream import Parts, lots


class RowChoice(NamedTuple):
    """Which rows of a table count, and how they are read.

    Each row has a *lot*, a uniform number that depends only on its position and on `key`. The rows whose lots lie from
    `low` to below `high` are chosen, so that every pass finds the same batch or the same held-out rows.
    """

    weights: str | None = None  # the column that holds them
    unknown: Unknown = "error"
    key: int = 0
    low: float = 0.0
    high: float = 1.0

    def take(self, frame: pd.DataFrame, start: int, schema: Schema) -> tuple[Sample, Integers]:
        """Return the chosen rows of the part that begins at row `start`, and their positions in that part."""
        weights = np.ones(len(frame)) if self.weights is None else column_weights(frame, self.weights)
        if self.weights is not None and self.weights not in schema.names:
            schema = Schema(schema.variables, (*schema.left_out, self.weights))
        sample = Sample(Rows(frame, schema, self.unknown).cells(), weights)
        if self.low == 0 and self.high == 1:
            return sample, np.arange(len(frame))
        row_lots = lots(self.key, start, len(frame))
        positions = np.flatnonzero((row_lots >= self.low) & (row_lots < self.high))
        return sample.take(positions), positions


class WeightTotals(NamedTuple):
    """Sums over the weights w of some rows."""

    total: float
    norm: float  # √Σw²
    heaviest: float

    @staticmethod
    def of(weights: Floats) -> "WeightTotals":
        """Return the sums over some weights."""
        heaviest = float(weights.max(initial=0.0))
        norm = heaviest * math.sqrt(np.square(weights / (heaviest or 1.0)).sum())
        return WeightTotals(float(weights.sum()), norm, heaviest)

    def plus(self, other: "WeightTotals") -> "WeightTotals":
        """Return the sums over these rows and others."""
        norm = math.hypot(self.norm, other.norm)
        return WeightTotals(self.total + other.total, norm, max(self.heaviest, other.heaviest))

    @property
    def survey_scale(self) -> float:
        """The factor that makes the weights add up to Kish's effective sample size, (Σw)² / Σw²."""
        return self.total / self.norm / self.norm


class RowTotals(NamedTuple):
    """Sums over weighted rows, under one circuit."""

    counts: Counts
    log_likelihood: float
    weights: WeightTotals
    gaps: Integers  # the number of missing cells of each variable
    impossible: int  # the number of rows that have weight and probability zero
    first_impossible: int

    @staticmethod
    def of(circuit: Circuit, sample: Sample, row_numbers: Integers, with_counts: bool = True) -> "RowTotals":
        """Return the sums over some rows, which have these numbers in their table."""
        weights = WeightTotals.of(sample.weights)
        if with_counts:
            scale = weights.heaviest or 1.0  # float32 counts need weights near 1
            logs, counts = merged_counts(circuit.evaluator, sample.cells, sample.weights / scale)
            counts = scaled_counts(counts, scale)
        else:
            logs = log_likelihoods(circuit, sample)
            counts = Counts(np.zeros(0), [])
        impossible = row_numbers[(logs == -np.inf) & (sample.weights > 0)]
        return RowTotals(
            counts=counts,
            log_likelihood=weighted_sum(logs, sample.weights),
            weights=weights,
            gaps=np.isnan(sample.cells).sum(axis=1),
            impossible=len(impossible),
            first_impossible=int(impossible[0]) if len(impossible) else 0,
        )

    def plus(self, later: "RowTotals") -> "RowTotals":
        """Return the sums over these rows and later ones."""
        return RowTotals(
            counts=added_counts(self.counts, later.counts),
            log_likelihood=self.log_likelihood + later.log_likelihood,
            weights=self.weights.plus(later.weights),
            gaps=self.gaps + later.gaps,
            impossible=self.impossible + later.impossible,
            first_impossible=self.first_impossible if self.impossible else later.first_impossible,
        )


def scaled_counts(counts: Counts, factor: float) -> Counts:
    """Return the counts of the same rows with their weights multiplied by a factor."""
    return Counts(factor * counts.weights, [factor * totals for totals in counts.leaves])


def added_counts(first: Counts, second: Counts) -> Counts:
    """Return the counts of two sets of rows together."""
    leaves = [one + other for one, other in zip(first.leaves, second.leaves, strict=True)]
    return Counts(first.weights + second.weights, leaves)


class TablePasses:
    """Passes over a table, under circuits that have one graph. Workers get the graph once, and then only parameters."""

    def __init__(self, parts: Parts, circuit: Circuit) -> None:
        self.parts = parts
        self._circuit = parts.share(circuit)

    def e_step(self, parameters: Floats, choice: RowChoice) -> RowTotals:
        """Return the sums over the chosen rows, which must all be possible."""
        totals = self.parts.fold(_totals_of_part, RowTotals.plus, self._circuit, parameters, choice, True)
        if totals.impossible:
            raise impossible_rows(totals.impossible, self.parts.place(totals.first_impossible))
        return totals

    def mean_log_likelihood(self, circuit: Circuit, choice: RowChoice) -> float:
        """Return the weighted mean log-likelihood of the chosen rows."""
        totals = self.parts.fold(_totals_of_part, RowTotals.plus, self._circuit, circuit.parameters, choice, False)
        return totals.log_likelihood / totals.weights.total


def _totals_of_part(
    frame: pd.DataFrame, start: int, circuit: Circuit, parameters: Floats, choice: RowChoice, with_counts: bool
) -> RowTotals:
    sample, positions = choice.take(frame, start, circuit.schema)
    return RowTotals.of(circuit.with_parameters(parameters), sample, start + positions, with_counts)
