"""Circuits as scikit-learn estimators, which take text columns and missing cells as they are."""

from sumprod.estimators.density import DensityEstimator
from sumprod.estimators.imputation import Imputer
from sumprod.estimators.outliers import OutlierDetector
from sumprod.estimators.supervised import Classifier, Regressor

__all__ = ["Classifier", "DensityEstimator", "Imputer", "OutlierDetector", "Regressor"]
