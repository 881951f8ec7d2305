"""Gradient-boosted trees for the target, whose predictions join those of its additive regression."""

from typing import Any

import numpy as np
import scipy
from threadpoolctl import threadpool_limits

from sumprod.arrays import Flags, Floats, Integers
from sumprod.learn.default.columns import Column
from sumprod.learn.default.teacher.additive import Responses
from sumprod.parallel import in_order

LEAST_ROWS = 100  # with a known target; fewer tell a booster nothing that the regression misses
_FOLDS = 6
_ROUNDS_PER_LOOK = 10


class Boosters:
    """One booster for each fold of the rows. Each predicts its own fold, which it has not learned from."""

    def __init__(
        self,
        column: Column,
        responses: Responses,
        features: np.ndarray,
        is_ordered: Flags,
        outcomes: Integers,
        seed: int,
    ) -> None:
        """`features` are bytes, as features by rows."""
        self._column = column
        self._responses = responses
        self._is_ordered = is_ordered
        inputs = features.T.astype(np.float32)
        if column.is_ordered:
            labels = column.values[outcomes]
        else:  # the states without a response are one class, the last
            labels = np.full(column.size, len(responses.outcomes))
            labels[responses.outcomes] = np.arange(len(responses.outcomes))
            labels = labels[outcomes]
        folds = np.empty(len(labels), np.int64)
        folds[np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))] = np.arange(len(labels)) % _FOLDS
        self._boosters = list(in_order(lambda fold: self._fit(inputs, labels, folds == fold, seed), range(_FOLDS)))
        self.fitted = np.empty((responses.table.shape[1], len(labels)), np.float32)
        for fold in range(_FOLDS):
            self.fitted[:, folds == fold] = self.predict(features[:, folds == fold], fold)

    def predict(self, features: np.ndarray, number: int) -> np.ndarray:
        """Return the predictions of one of the boosters, as responses by rows."""
        booster = self._boosters[number % _FOLDS]
        predictions = np.zeros((self._responses.table.shape[1] + 1, features.shape[1]), np.float32)
        with threadpool_limits(1, "openmp"):
            if self._column.is_ordered:
                predictions[:2] = booster.predict(features.T.astype(np.float32))
            else:
                predictions[booster.classes_] = booster.predict_proba(features.T.astype(np.float32)).T[
                    : len(booster.classes_)
                ]
        return predictions[:-1]

    def _fit(self, inputs: np.ndarray, labels: np.ndarray, is_held: Flags, seed: int) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        kind = HistGradientBoostingRegressor if self._column.is_ordered else HistGradientBoostingClassifier
        booster = kind(
            learning_rate=0.1,
            max_iter=400,
            max_leaf_nodes=int(np.clip(np.sqrt(len(labels)) / 3, 6, 48)),
            min_samples_leaf=int(np.clip(len(labels) / 100, 5, 20)),
            l2_regularization=1.0,
            max_features=0.5,
            categorical_features=~self._is_ordered,
            early_stopping=True,
            n_iter_no_change=_ROUNDS_PER_LOOK,
            random_state=seed,
        )
        is_judged = is_held & (self._column.is_ordered | np.isin(labels, labels[~is_held]))
        with threadpool_limits(1, "openmp"):  # the folds use the cores, and sums must not depend on their number
            return booster.fit(inputs[~is_held], labels[~is_held], X_val=inputs[is_judged], y_val=labels[is_judged])


def stacking_weights(first: np.ndarray, second: np.ndarray, observed: np.ndarray) -> Floats:
    """Return for each response the non-negative weights of two predictions that fit it best (Breiman 1996)."""
    weights = []
    for rows in zip(first, second, observed, strict=True):
        centred = np.array(rows, float).T - np.mean(rows, axis=1)
        weights.append(scipy.optimize.nnls(centred[:, :2], centred[:, 2])[0])
    return np.array(weights)
