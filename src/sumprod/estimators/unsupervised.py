"""Densities, imputation and outliers, from one model of the features."""

import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin, OneToOneFeatureMixin, OutlierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from sumprod.arrays import Floats, Seed
from sumprod.data.filling import filled
from sumprod.data.rows import Rows, Table, as_pandas, row_weights
from sumprod.errors import InputError, SumprodWarning
from sumprod.estimators.base import CircuitEstimator

_TYPICAL_ROWS = 64
_CHUNK_CELLS = 1 << 22


class _Unsupervised(CircuitEstimator):
    def fit(self, X: Table, y: None = None, sample_weight: Any = None) -> Self:
        """Learn a model of the features. `y` is ignored."""
        self._learn(self._frame(X, is_training=True), sample_weight)
        return self

    def _log_probs(self, cells: Floats) -> Floats:
        return self.circuit_.log_prob(self.circuit_.schema.to_frame(cells))


class DensityEstimator(DensityMixin, _Unsupervised):
    """Scores and samples rows."""

    def score_samples(self, X: Table) -> Floats:
        """Return each row's log-likelihood, with missing cells summed out. A state new to the model gives -inf."""
        cells, is_new = self._cells(frame := self._frame(X))
        self._report(frame, is_new, "did not occur in training, and have probability zero")
        return np.where(is_new.any(axis=0), -np.inf, self._log_probs(cells))

    def score(self, X: Table, y: None = None, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood of the rows, for comparing models that were trained on the same rows.

        All of those rule out a new state, and a negative number in a column that had none, so such cells are summed
        out. One of them would otherwise give every candidate of a search -inf.
        """
        cells, is_new = self._cells(frame := self._frame(X))
        is_new |= (cells < 0) & (self._lows >= 0)
        self._report(frame, is_new, "are unlike any in training, and are left out of the score")
        weights = row_weights(sample_weight, len(frame))
        logs = self._log_probs(np.where(is_new, np.nan, cells))
        return float(np.average(logs[weights > 0], weights=weights[weights > 0]))

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Table:
        """Return rows drawn from the model, as an array if it learned from one. A column left out is empty."""
        check_is_fitted(self)
        frame = self.circuit_.sample(n_samples, seed=random_state).reindex(columns=self._columns)
        return frame if hasattr(self, "feature_names_in_") else frame.to_numpy()


@dataclass(eq=False, repr=False, kw_only=True)
class Imputer(OneToOneFeatureMixin, TransformerMixin, _Unsupervised):
    """Fills each missing cell with its best guess given the rest of its row, or with `sample_posterior` a draw.

    A column that was empty in training is dropped, as by scikit-learn's own imputers.

    >>> X = pd.DataFrame({"legs": [2, 4] * 50, "kind": ["bird", "dog"] * 50})
    >>> Imputer(effort="fast").fit(X).transform(pd.DataFrame({"legs": [4], "kind": [None]})).kind.tolist()
    ['dog']
    """

    sample_posterior: bool = False

    def fit(self, X: Table, y: None = None, sample_weight: Any = None) -> Self:
        """Learn a model of the features. `y` is ignored."""
        self._learn(frame := self._frame(X, is_training=True), sample_weight)
        self._is_kept = frame.notna().any().to_numpy() | frame.columns.isin(self.circuit_.schema.names)
        return self

    def transform(self, X: Table) -> Table:
        """Return a data frame for a data frame and otherwise an array, in which every observed cell is as it was."""
        frame = self._frame(X).loc[:, self._is_kept]
        model, evidence = self.circuit_, self._evidence(frame)
        guesses = model.impute(evidence, 1, self._seed())[0] if self.sample_posterior else model.impute(evidence)
        result = filled(Rows(frame, model.schema, "missing"), Rows(guesses, model.schema).cells())
        if unfilled := [name for name in model.schema.left_out if name in result and result[name].hasnans]:
            message = f"The model leaves out {', '.join(unfilled)}, so the gaps there stay. To fill them, give a kind."
            warnings.warn(message, SumprodWarning, stacklevel=3)
        if (given := as_pandas(X)) is None:
            return result.to_numpy()
        return result.set_axis(given.columns[self._is_kept], axis=1)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns that `transform` returns."""
        return super().get_feature_names_out(input_features)[self._is_kept]


@dataclass(eq=False, repr=False, kw_only=True)
class OutlierDetector(OutlierMixin, _Unsupervised):
    """Flags the rows that are less likely than all but a share `contamination` of the training rows."""

    contamination: float = 0.05

    def fit(self, X: Table, y: None = None, sample_weight: Any = None) -> Self:
        """Learn a model of the features, and the threshold `offset_`. `y` is ignored."""
        if not (isinstance(self.contamination, Real) and 0 < self.contamination <= 0.5):
            raise InputError(f"contamination must be above 0 and at most 0.5, not {self.contamination!r}.")
        super().fit(X, sample_weight=sample_weight)
        self._typical = self._cells(self.circuit_.sample(_TYPICAL_ROWS, seed=self._seed()))[0]
        scores = self.score_samples(X)
        weights = row_weights(sample_weight, len(scores))
        order = np.argsort(scores)
        below = np.searchsorted(weights[order].cumsum(), self.contamination * weights.sum() * (1 + 1e-9), "right")
        self.offset_ = float(scores[order[below]])
        return self

    def score_samples(self, X: Table) -> Floats:
        """Return each row's log-likelihood, in which its missing cells count as they do in typical rows.

        Summing them out alone would make a row look odd or ordinary by the units of the columns that it lacks. A state
        that training did not have gives -inf.
        """
        cells, is_new = self._cells(self._frame(X))
        patterns, places = np.unique(np.packbits(np.isnan(cells), axis=0), axis=1, return_inverse=True)
        gaps = np.unpackbits(patterns, axis=0, count=len(cells)).astype(bool)
        step = max(_CHUNK_CELLS // self._typical.size, 1)
        shares = [self._typical_share(gaps[:, start : start + step]) for start in range(0, gaps.shape[1], step)]
        scores = self._log_probs(cells) + np.concatenate([[], *shares])[places.ravel()]
        return np.where(is_new.any(axis=0), -np.inf, scores)

    def decision_function(self, X: Table) -> Floats:
        """Return the scores less the threshold, which is negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Table) -> np.ndarray:
        """Return -1 for each outlier and 1 for every other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _typical_share(self, gaps: np.ndarray) -> Floats:
        """Return the mean of ln p(missing cells | the others) over typical rows, for each pattern of gaps."""
        masked = np.where(gaps[:, :, None], np.nan, self._typical[:, None]).reshape(len(gaps), -1)
        shares = self._log_probs(self._typical) - self._log_probs(masked).reshape(gaps.shape[1], -1)
        return np.where(gaps.any(axis=0), shares.mean(axis=1), 0.0)
