"""Rows that are unlike the training rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import OutlierMixin

from sumprod.arrays import Flags, Floats, generator
from sumprod.data.rows import Table, row_weights
from sumprod.errors import InputError
from sumprod.estimators.base import CircuitEstimator

_FOLDS = 3
_TYPICAL_ROWS = 64
_CHUNK_CELLS = 1 << 22


@dataclass(eq=False, repr=False, kw_only=True)
class OutlierDetector(OutlierMixin, CircuitEstimator):
    """Flags the rows that are less likely than all but a share `contamination` of the training rows.

    A flexible model finds its own training rows far likelier than new ones, outliers included. So each training row is
    scored by a model of the other folds, and keeps that score if it comes again.
    """

    contamination: float = 0.05

    def fit(self, X: Table, y: None = None, sample_weight: Any = None) -> Self:
        """Learn a model of the features, and the threshold `offset_`. `y` is ignored."""
        if not (isinstance(self.contamination, int | float | np.number) and 0 < self.contamination <= 0.5):
            raise InputError(f"contamination must be above 0 and at most 0.5, not {self.contamination!r}.")
        frame = self._frame(X, is_training=True)
        weights = row_weights(sample_weight, len(frame))
        frame = frame[weights > 0]
        weights = weights[weights > 0]
        if len(frame) < _FOLDS:
            raise InputError(f"Finding outliers takes at least {_FOLDS} rows, not n_samples = {len(frame)}.")
        given = None if sample_weight is None else weights
        self._learn(frame, given)
        cells = self._cells(frame)[0]
        self._typical = self._cells(self.circuit_.sample(_TYPICAL_ROWS, seed=self._seed()))[0]
        self._held_out = pd.Series(self._out_of_fold(frame, given)).groupby(_hashes(cells)).mean()
        scores = self._scores(cells)
        order = np.argsort(scores)
        below = np.searchsorted(weights[order].cumsum(), self.contamination * weights.sum() * (1 + 1e-9), "right")
        self.offset_ = float(np.nan_to_num(scores[order[below]]))
        return self

    def score_samples(self, X: Table) -> Floats:
        """Return each row's log-likelihood, in which its missing cells count as they do in typical rows.

        Summing them out alone would make a row look odd or ordinary by the units of the columns that it lacks. A state
        that training did not have gives -inf.
        """
        cells, is_new = self._cells(self._frame(X))
        return np.where(is_new.any(axis=0), -np.inf, self._scores(cells))

    def decision_function(self, X: Table) -> Floats:
        """Return the scores less the threshold, which is negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Table) -> np.ndarray:
        """Return -1 for each outlier and 1 for every other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _out_of_fold(self, frame: pd.DataFrame, weights: Floats | None) -> Floats:
        """Return the log-likelihood of each row under a model of other rows, with the variables of `circuit_`."""
        schema = self.circuit_.schema
        logs = self.circuit_.log_prob(frame)
        frame = frame[schema.names]
        kinds = dict(zip(schema.names, schema.variables, strict=True))
        folds = generator(self._seed()).permutation(len(frame)) % _FOLDS
        for is_held in folds == np.arange(_FOLDS)[:, None]:
            needed = frame.columns[frame[~is_held].isna().all()]  # rows with a column's only values cannot be spared
            is_held &= frame[needed].isna().all(axis=1).to_numpy()
            circuit = self._circuit_of(frame[~is_held], None if weights is None else weights[~is_held], kinds)
            logs[is_held] = circuit.log_prob(frame[is_held])
        return logs

    def _scores(self, cells: Floats) -> Floats:
        held_out = self._held_out.reindex(_hashes(cells)).to_numpy()
        logs = np.where(np.isnan(held_out), self._log_probs(cells), held_out)
        patterns, places = np.unique(np.packbits(np.isnan(cells), axis=0), axis=1, return_inverse=True)
        gaps = np.unpackbits(patterns, axis=0, count=len(cells)).astype(bool)
        step = max(_CHUNK_CELLS // self._typical.size, 1)
        shares = [self._typical_share(gaps[:, start : start + step]) for start in range(0, gaps.shape[1], step)]
        return logs + np.concatenate([[], *shares])[places.ravel()]

    def _typical_share(self, gaps: Flags) -> Floats:
        """Return the mean of ln p(missing cells | the others) over typical rows, for each pattern of gaps.

        Only the typical rows that have most of those cells count, since a column may not apply to the others.
        """
        masked = np.where(gaps[:, :, None], np.nan, self._typical[:, None]).reshape(len(gaps), -1)
        shares = self._log_probs(self._typical) - self._log_probs(masked).reshape(gaps.shape[1], -1)
        present = gaps.T.astype(float) @ ~np.isnan(self._typical)  # patterns by typical rows
        means = np.average(shares, axis=1, weights=present == present.max(axis=1, keepdims=True))
        return np.where(gaps.any(axis=0), means, 0.0)


def _hashes(cells: Floats) -> np.ndarray:
    plain = np.nan_to_num(cells.T + 0.0, nan=np.finfo(float).max)  # zero and NaN each have several bit patterns
    return pd.util.hash_pandas_object(pd.DataFrame(plain), index=False).to_numpy()
