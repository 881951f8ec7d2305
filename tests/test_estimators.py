"""The estimators follow scikit-learn's rules, agree with their circuits, and cope with what prediction brings."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_checks

import sumprod as sp
from sumprod.estimators import Classifier, DensityEstimator, Imputer, OutlierDetector, Regressor

KINDS = [DensityEstimator, Classifier, Regressor, Imputer, OutlierDetector]
PENGUINS = sp.read_table(Path(__file__).parents[1] / "examples" / "penguins.csv").sample(frac=1, random_state=0)
TRAIN, TEST = PENGUINS[:250], PENGUINS[250:]
X, NEW = TRAIN.drop(columns="species"), TEST.drop(columns="species")
RANDOM_BY_ROW = {"check_sample_weight_equivalence_on_dense_data": "The learner draws row by row, as a forest does."}


@pytest.fixture(scope="module")
def classifier():
    return Classifier(effort="fast").fit(X, TRAIN.species)


@estimator_checks.parametrize_with_checks(
    [kind(effort="fast") for kind in KINDS],
    expected_failed_checks=lambda estimator: RANDOM_BY_ROW if hasattr(estimator, "predict") else {},
)
@pytest.mark.filterwarnings("ignore::sumprod.SumprodWarning")
def test_the_rules_of_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_the_rules_for_column_names(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind(effort="fast"))


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
    ],
)
@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_the_rules_for_output(check):
    check("Imputer", Imputer(effort="fast"))


def test_class_probabilities_follow_bayes_rule(classifier):
    joint = np.exp([classifier.circuit_.log_prob(X.assign(species=name)) for name in classifier.classes_]).T
    np.testing.assert_allclose(classifier.predict_proba(X), joint / joint.sum(axis=1, keepdims=True), rtol=1e-5)
    assert classifier.score(NEW, TEST.species) > 0.93
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(classifier)).predict(NEW), classifier.predict(NEW))


def test_other_kinds_of_table_give_the_same_model(classifier):
    for convert in (pl.from_pandas, pd.DataFrame.to_numpy, lambda frame: frame.to_numpy().tolist()):
        other = clone(classifier).fit(convert(X), TRAIN.species.tolist())
        assert np.mean(other.predict(convert(NEW)) == classifier.predict(NEW)) > 0.95


def test_a_new_state_and_an_empty_column_are_summed_out(classifier):
    expected = classifier.circuit_.posteriors(X.drop(columns="island"), "species")["species"]
    with pytest.warns(sp.SumprodWarning, match=r"count as missing: Atlantis in island \(250 in all\)"):
        np.testing.assert_allclose(classifier.predict_proba(X.assign(island="Atlantis")), expected)
    for gap in (None, np.nan, pd.NA):
        np.testing.assert_allclose(classifier.predict_proba(X.assign(island=gap)), expected)
    with pytest.raises(sp.CellError, match="needs a finite number, not 'heavy'"):
        classifier.predict(X.assign(body_mass_g="heavy"))


def test_a_new_number_among_a_few_whole_ones_counts_as_the_nearest():
    rooms = np.arange(120) % 4 + 1
    model = Regressor(effort="fast").fit(rooms[:, None], 100.0 * rooms + np.arange(120) / 100)
    with pytest.warns(sp.SumprodWarning, match="nearest number that did"):
        np.testing.assert_array_equal(model.predict([[5], [0], [2.2]]), model.predict([[4], [1], [2]]))


def test_a_trend_is_followed_only_a_little_beyond_the_training_range():
    x = np.random.default_rng(0).uniform(0.1, 10, (400, 1))
    model = Regressor(effort="fast").fit(x, 3 * x[:, 0])
    np.testing.assert_allclose(model.predict([[x.min()], [x.max()], [11]]), [0.3, 30, 33], atol=1)
    with pytest.warns(sp.SumprodWarning, match="far outside .* -999"):
        np.testing.assert_allclose(model.predict([[-999], [1e300]]), [0, 37.5], atol=1)


def test_a_regressor_does_not_round_and_knows_when_it_knows_less():
    x = np.arange(300)[:, None]  # neither this nor the target is taken for a row number
    model = Regressor(effort="fast").fit(x, x[:, 0])
    means, deviations = model.predict([[50], [np.nan]], return_std=True)
    assert abs(means[0] - 50) < 20 and deviations[0] < deviations[1] / 2
    assert means[1] == pytest.approx(model.circuit_.expectation("target"))
    coin = Regressor(effort="fast").fit(np.ones((200, 1)), [0, 1] * 100)
    assert coin.predict([[1]]) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("labels", [[True, False], [7, -1], [2.0, 5.0], ["Yes", "yes"], ["1", "01"]], ids=str)
def test_labels_come_back_as_they_were(labels):
    features, y = pd.DataFrame({"target": ["a", "b"] * 30}), pd.Series(labels * 30, range(60, 0, -1), name="target")
    found = Classifier(effort="fast").fit(features, y).predict(features[:2]).tolist()
    assert list(map(repr, found)) == list(map(repr, labels))


def test_weights_count_rows():
    model = Classifier(effort="fast").fit(np.zeros((200, 1)), ["a", "b"] * 100, sample_weight=[3, 1] * 100)
    np.testing.assert_allclose(model.predict_proba([[0]]), [[0.75, 0.25]], atol=0.02)


@pytest.mark.filterwarnings("ignore::sumprod.ImpossibleEvidenceWarning")
def test_a_row_that_the_model_rules_out_gets_no_class():
    features = pd.DataFrame({"a": [0, 1] * 20, "b": [0, 1] * 20})
    model = Classifier(method="chow-liu", options={"pseudocount": 0}).fit(features, features.a)
    with pytest.raises(sp.ImpossibleEvidenceError, match="Row 1 "):
        model.predict(pd.DataFrame({"a": [0, 0], "b": [0, 1]}))


def test_a_failed_fit_leaves_no_old_model():
    model = Classifier(effort="fast").fit([[0], [1]], [0, 1])
    with pytest.raises(sp.CellError, match="y contains NaN"):
        model.fit(X, TRAIN.sex)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_an_imputer_changes_only_gaps():
    imputer = Imputer(effort="fast").fit(X)
    rows = NEW.mask(np.random.default_rng(0).random(NEW.shape) < 0.2)
    rows.iloc[0, :2] = ["Atlantis", -1e6]
    before = rows.copy()
    with pytest.warns(sp.SumprodWarning):
        result = imputer.transform(rows)
    pd.testing.assert_frame_equal(rows, before)
    pd.testing.assert_frame_equal(result.mask(rows.isna()), rows)
    assert result.notna().all(axis=None)
    pd.testing.assert_frame_equal(imputer.transform(X), imputer.circuit_.impute(X))
    draws = [imputer.set_params(sample_posterior=True, random_state=seed).transform(X) for seed in (0, 0, 1)]
    assert draws[0].equals(draws[1]) and not draws[0].equals(draws[2])


def test_an_imputer_drops_empty_columns_and_tells_of_gaps_that_stay():
    rows = X.assign(empty=np.nan, patient_id=[None, *range(249)])
    with pytest.warns(sp.SumprodWarning, match="Left out"):
        imputer = Imputer(effort="fast").fit(rows)
    with pytest.warns(sp.SumprodWarning, match="leaves out patient_id, so the gaps there stay"):
        result = imputer.transform(rows.assign(empty=1.5))
    assert list(result) == list(imputer.get_feature_names_out()) == [*X, "patient_id"]


def test_a_search_over_a_pipeline():
    text = make_column_selector(dtype_exclude="number")
    encoder = make_column_transformer((OneHotEncoder(sparse_output=False), text), remainder=StandardScaler())
    pipeline = make_pipeline(Imputer(effort="fast"), encoder, LogisticRegression()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"imputer__method": ["auto", "independent"]}, cv=2, error_score="raise")
    assert search.fit(X, TRAIN.species).score(NEW, TEST.species) > 0.95


@pytest.mark.filterwarnings("ignore:Some values:sumprod.SumprodWarning")
def test_a_search_over_densities_survives_a_state_that_one_fold_lacks():
    rows = TRAIN.copy()
    rows.iloc[0, 1:3] = ["Atlantis", -1.0]
    search = GridSearchCV(DensityEstimator(effort="fast"), {"method": ["independent", "auto"]}, cv=2).fit(rows)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all() and search.best_params_ == {"method": "auto"}
    density = search.best_estimator_
    np.testing.assert_allclose(density.score_samples(TEST), density.circuit_.log_prob(TEST))
    assert density.score(TEST) == pytest.approx(density.score_samples(TEST).mean())
    assert (density.score_samples(TEST.assign(island="Lilliput")) == -np.inf).all()
    assert list(density.sample(3)) == list(rows)


def test_outliers_are_odd_combinations_and_new_states_but_not_gaps():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    rows = pd.DataFrame({"tiny": x / 1e6, "huge": 1e6 * (x + rng.normal(0, 0.2, 3000)), "kind": ["a", "b"] * 1500})
    detector, new = OutlierDetector(effort="fast").fit(rows[:2000]), rows[2000:]
    assert 95 <= (detector.predict(rows[:2000]) == -1).sum() <= 100  # rows that tie at the threshold pass
    assert 0.02 < np.mean(detector.predict(new) == -1) < 0.1
    assert np.mean(detector.predict(new.assign(huge=-new.huge)) == -1) > 0.5
    assert (detector.predict(new.assign(kind="c")) == -1).all()
    for column in ("tiny", "huge"):
        assert np.mean(detector.predict(new.assign(**{column: np.nan})) == -1) < 0.1
    assert detector.predict(new[:1].assign(huge=np.nan, tiny=1e-5)) == -1


def test_new_rows_are_flagged_about_as_often_as_training_rows():
    rows = PENGUINS.assign(rare=[2.5] + [np.nan] * (len(PENGUINS) - 1))  # two folds have a value, and one has none
    detector = OutlierDetector(effort="fast", contamination=0.1).fit(rows[:200])
    assert np.mean(detector.predict(rows[:200]) == -1) == pytest.approx(0.1, abs=0.01)
    assert 0.03 < np.mean(detector.predict(rows[200:]) == -1) < 0.17


@pytest.fixture(scope="module")
def orders():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"price": rng.choice([4.99, 9.99, 49.99], 400), "is_posted": rng.integers(0, 2, 400)})
    table["kg"] = rng.normal(50, 5, 400)
    table["km"] = np.where(table.is_posted, rng.normal(5000, 500, 400), np.nan)
    return table


def test_a_price_beyond_the_list_is_left_out_of_the_score(orders):
    estimator = DensityEstimator(effort="fast").fit(orders)
    with pytest.warns(sp.SumprodWarning, match="500.0 in price"):
        assert estimator.score(orders.assign(price=500.0)) == pytest.approx(estimator.score(orders.assign(price=None)))


def test_a_column_that_does_not_apply_makes_no_row_look_ordinary(orders):
    scores = pd.Series(OutlierDetector(effort="fast").fit(orders).score_samples(orders))
    assert np.ptp(scores.groupby(orders.is_posted).mean().to_numpy()) < 1
