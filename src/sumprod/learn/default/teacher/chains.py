"""Chains of regressions, each of one column on those before it, and chained equations that first fill the gaps.

A regression has three parts: an additive model, a tree that also sees the additive prediction, and a draw from the rows
of the tree's leaf.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers
from sumprod.learn.default.columns import Column
from sumprod.learn.default.teacher import boosting, donors, trees
from sumprod.learn.default.teacher.additive import Design

_BYTE = 255  # values of a feature; scikit-learn's boosters take no more states
_PREDICTION_LEVELS = 128

# Chosen on the tuning tables of benchmarks/agreement.py. Many chains are averaged, so a lax test does best.
_GROWTH = trees.Growth(least_rows=5, least_z=2.0, share_tried=0.6)
_GROWTH_AFTER_BOOSTING = trees.Growth(least_rows=5, least_z=3.5, share_tried=1.0)


class _Rows(NamedTuple):
    """Complete rows, as columns by rows: their outcomes, and the same as bytes for the trees."""

    codes: Integers
    features: np.ndarray

    def take(self, rows: Integers) -> "_Rows":
        return _Rows(self.codes.take(rows, axis=1), self.features.take(rows, axis=1))


class _Predictions(NamedTuple):
    """What a tree and its draws get from the additive model."""

    predictors: Integers
    fitted: np.ndarray  # responses by the table's rows, as if each had been left out
    predicted: np.ndarray  # responses by new rows
    variances: Floats  # of the residuals


class Teacher:
    """A table, whose gaps hold draws that `refill` renews, and the chains that can be fitted to it."""

    def __init__(self, columns: Sequence[Column], codes: Integers, rng: np.random.Generator) -> None:
        """`codes` are columns by rows, and a gap has its column's size."""
        self._columns = columns
        self._rng = rng
        self._bytes = [_byte_of_each_outcome(column) for column in columns]
        self._is_ordered = np.array([column.is_ordered for column in columns])
        self._is_gap = codes == np.array([[column.size] for column in columns])
        self._table = _Rows(np.empty(codes.shape, np.int32), np.empty(codes.shape, np.uint8))
        for position, column in enumerate(columns):
            outcomes = codes[position].copy()
            outcomes[self._is_gap[position]] = rng.choice(column.size, self._is_gap[position].sum(), p=column.shares)
            self._write(self._table, position, slice(None), outcomes)
        self._design = Design(columns, self._table.codes)

    @property
    def codes(self) -> Integers:
        """The table with its gaps as they are now filled."""
        return self._table.codes

    def refill(self) -> None:
        """Draw each column's gaps anew from a regression on all other columns (van Buuren's chained equations).

        A regression learns from all rows that have its column, so it is unbiased if cells are missing at random.
        """
        everything = np.arange(len(self._columns))
        for position in self._rng.permutation(np.flatnonzero(self._is_gap.any(axis=1))).tolist():
            gaps = np.flatnonzero(self._is_gap[position])
            incomplete = self._table.take(gaps)
            is_used = ~self._is_gap[position]
            predictions = self._predictions(position, np.delete(everything, position), is_used, incomplete)
            outcomes = self._draw(position, predictions, is_used, incomplete, _GROWTH)
            self._write(self._table, position, gaps, outcomes)
            self._design.change(position, gaps, outcomes)

    def boosters_for(self, target: int) -> boosting.Boosters | None:
        """Return boosted trees for a column given all others, or None if it has too few cells or no others."""
        is_known = ~self._is_gap[target]
        column = self._columns[target]
        if (
            len(self._columns) < 2
            or is_known.sum() * (1 - column.shares.max()) < 10
            or is_known.sum() < boosting.LEAST_ROWS
        ):
            return None
        features = np.delete(self._table.features, target, axis=0)[:, is_known]
        is_ordered = np.delete(self._is_ordered, target)
        outcomes = self.codes[target, is_known]
        return boosting.Boosters(column, self._design.responses[target], features, is_ordered, outcomes, self._seed())

    def write_rows(self, count: int, target: int | None, boosters: boosting.Boosters | None) -> Integers:
        """Return new rows, as columns by rows, from a chain in a random order that ends with the target."""
        order = self._rng.permutation(len(self._columns))
        order = order[np.argsort(order == target, kind="stable")]
        new = _Rows(np.zeros((len(order), count), np.int32), np.zeros((len(order), count), np.uint8))
        for step, position in enumerate(order.tolist()):
            is_used = ~self._is_gap[position] | (position != target)
            predictions = self._predictions(position, order[:step], is_used, new)
            growth = _GROWTH
            if position == target and boosters is not None:
                predictions = self._with_boosting(position, predictions, is_used, new, boosters)
                growth = _GROWTH_AFTER_BOOSTING
            self._write(new, position, slice(None), self._draw(position, predictions, is_used, new, growth))
        return new.codes

    def _write(self, rows: _Rows, position: int, places: Integers | slice, outcomes: Integers) -> None:
        rows.codes[position, places] = outcomes
        rows.features[position, places] = self._bytes[position][outcomes]

    def _predictions(self, position: int, candidates: Integers, is_used: Flags, new: _Rows) -> _Predictions:
        regression = self._design.regress(position, candidates, left_out=np.flatnonzero(~is_used))
        fitted = regression.predict(self.codes)
        predicted = regression.predict(new.codes)

        # A tree would trust predictions that have seen their own row, so these are as if it had been left out.
        residuals = self._observed(position) - fitted
        residuals -= residuals[:, is_used].mean(axis=1, keepdims=True)
        fitted -= np.float32(regression.leverage / (1 - regression.leverage)) * residuals

        # With few predictors, that correction would betray the outcome. Noise below the predictions' error hides it.
        blur = np.sqrt(regression.leverage * regression.variances).astype(np.float32)[:, None]
        for table in (fitted, predicted):
            table += blur * (2 * self._rng.random(table.shape, np.float32) - 1)
        return _Predictions(regression.predictors, fitted, predicted, regression.variances)

    def _with_boosting(
        self, target: int, additive: _Predictions, is_used: Flags, new: _Rows, boosters: boosting.Boosters
    ) -> _Predictions:
        observed = self._observed(target)[:, is_used]
        weights = boosting.stacking_weights(additive.fitted[:, is_used], boosters.fitted, observed).astype(np.float32)
        fitted = weights[:, :1] * additive.fitted
        fitted[:, is_used] += weights[:, 1:] * boosters.fitted
        boosted = boosters.predict(np.delete(new.features, target, axis=0), self._seed())
        predicted = weights[:, :1] * additive.predicted + weights[:, 1:] * boosted
        variances = (observed - fitted[:, is_used]).var(axis=1, dtype=float) + 1e-9
        return _Predictions(additive.predictors, fitted, predicted, variances)

    def _observed(self, position: int) -> np.ndarray:
        return self._design.responses[position].table.T.astype(np.float32).take(self.codes[position], axis=1)

    def _draw(
        self, position: int, predictions: _Predictions, is_used: Flags, new: _Rows, growth: trees.Growth
    ) -> Integers:
        """Return a draw of one column for each new row."""
        column = self._columns[position]
        predictors, fitted, predicted, variances = predictions
        lows = fitted.min(axis=1, keepdims=True)
        steps = np.maximum(fitted.max(axis=1, keepdims=True) - lows, 1e-9) / _PREDICTION_LEVELS

        def features_of(rows: _Rows, values: np.ndarray) -> np.ndarray:
            levels = np.clip((values - lows) / steps, 0, _BYTE).astype(np.uint8)
            return np.concatenate([rows.features[predictors], levels])

        features = features_of(self._table, fitted)
        is_ordered = np.append(self._is_ordered[predictors], np.ones(len(fitted), bool))
        problem = trees.Problem(features, is_ordered, self.codes[position], column.size, column.is_ordered)
        tree = trees.grow(problem, np.flatnonzero(is_used), growth, self._seed())

        placed = donors.Placed(trees.leaves_of(tree, features), fitted).take(is_used)
        known = donors.Donors(placed, self.codes[position, is_used], variances)
        unknown = donors.Placed(trees.leaves_of(tree, features_of(new, predicted)), predicted)
        return donors.draw(column, self._design.responses[position], known, unknown, self._rng)

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))


def _byte_of_each_outcome(column: Column) -> np.ndarray:
    """Return a byte for each outcome. If there are too many, neighbouring bins or the rarest states share one."""
    if column.size <= _BYTE or column.is_ordered:
        return (np.arange(column.size) * min(_BYTE / column.size, 1.0)).astype(np.uint8)
    return np.minimum(column.ranks, _BYTE - 1).astype(np.uint8)
