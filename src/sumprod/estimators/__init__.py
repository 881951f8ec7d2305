"""Circuits as scikit-learn estimators, which take text columns and missing cells as they are."""

from sumprod.estimators.supervised import Classifier, Regressor
from sumprod.estimators.unsupervised import DensityEstimator, Imputer, OutlierDetector

__all__ = ["Classifier", "DensityEstimator", "Imputer", "OutlierDetector", "Regressor"]
