"""The default mixture: its members against known truths, and what it is for."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sumprod as sp
from sumprod.learn.auto.factors import factor_draws
from sumprod.learn.auto.flat import factor_points, kernels
from sumprod.learn.auto.stacking import stacked
from sumprod.learn.job import Job, read_training

LOADINGS = np.array([[1.0, 0.9, -0.8, 0.2, 0.5], [0.0, 0.5, 0.6, 1.0, -0.7]])
COVARIANCE = LOADINGS.T @ LOADINGS + 0.04 * np.eye(5)


def normal_table(count, seed):
    return pd.DataFrame(np.random.default_rng(seed).multivariate_normal(np.zeros(5), COVARIANCE, count))


def with_gaps(table, share=0.2):
    return table.mask(np.random.default_rng(1).random(table.shape) < share)


def best_guesses(holes):
    """Return the conditional means under the true normal distribution."""
    rows = holes.to_numpy(copy=True)
    for row, gap in zip(rows, np.isnan(rows), strict=True):
        row[gap] = COVARIANCE[gap][:, ~gap] @ np.linalg.solve(COVARIANCE[~gap][:, ~gap], row[~gap])
    return rows


def test_factor_models_recover_a_skewed_distribution_from_rows_with_gaps():
    data, _ = read_training(np.exp(with_gaps(normal_table(1500, 0))), None, None, None)
    model = factor_points(data, factor_draws(data, 1, 2, seed=0), 4000, np.random.default_rng(0))
    fresh = normal_table(3000, 2)
    true_logs = stats.multivariate_normal(cov=COVARIANCE).logpdf(fresh) - fresh.sum(axis=1)
    assert 0 < np.mean(true_logs - model.log_prob(np.exp(fresh))) < 0.5  # independent columns would lose 3.9


def test_imputation_comes_close_to_the_true_conditional_means():
    table = normal_table(1000, 0)
    holes = with_gaps(table)
    model = sp.fit(holes)
    ours, ideal = (
        np.sqrt(np.mean((own - table.to_numpy()) ** 2)) for own in (model.impute(holes), best_guesses(holes))
    )
    assert ideal < ours < 1.1 * ideal
    assert model.notes["members"]["factor models"] > 0.5
    assert sum(model.notes["members"].values()) == pytest.approx(1)
    assert sp.explain.context_tree(model, holes).components == model.notes["settings"]["runs"]


def chain_of_bits(count, seed):
    flips = np.random.default_rng(seed).random((count, 8)) < [0.5] + [0.15] * 7
    return np.cumsum(flips, axis=1) % 2


def test_a_discrete_mixture_is_normalised_and_indifferent_to_order_and_coding():
    rows, states = chain_of_bits(1500, 0), np.array(list(itertools.product([0, 1], repeat=8)))
    truth = 0.5 * np.where(np.diff(states) != 0, 0.15, 0.85).prod(axis=1)
    order, flipped = np.random.default_rng(0).permutation(8), np.arange(8) % 3 == 0
    for recode in (lambda x: x, lambda x: (x ^ flipped)[:, order]):
        logs = sp.fit(recode(rows)).log_prob(recode(states))
        assert np.exp(logs).sum() == pytest.approx(1, abs=1e-9)
        assert truth @ (np.log(truth) - logs) < 0.02


def test_stacking_finds_the_weights_of_a_known_mixture():
    rng = np.random.default_rng(0)
    x = rng.normal(rng.choice([0, 2], 5000, p=[0.7, 0.3]))
    weights, shares = stacked(stats.norm.logpdf(x, np.array([[0], [2], [9]])), np.ones(5000))
    assert weights == pytest.approx([0.7, 0.3, 0], abs=0.02) and shares[2] < 1e-3


def test_stacking_for_a_target_prefers_the_better_predictor_to_the_better_density():
    inputs = np.array([[-3.0], [-4.0]]) * np.ones(500)
    logs = inputs + np.log([[0.5], [0.9]])
    assert stacked(logs, np.ones(500))[0][0] > 0.95
    assert stacked(logs, np.ones(500), inputs)[0][1] > 0.95


@pytest.mark.parametrize("effort", ["fast", "normal"])
def test_a_target_is_predicted_better_and_the_joint_model_is_kept(effort):
    def table(seed):
        rows = normal_table(800, seed)
        return rows.assign(label=np.where((rows[1] > 0) & (rows[3].abs() < 1), "yes", "no"))

    fresh = table(1)
    plain, tuned = (sp.fit(table(0), effort=effort, target=target) for target in (None, "label"))
    wrong = [(own.impute(fresh.assign(label=None)).label != fresh.label).mean() for own in (plain, tuned)]
    assert wrong[1] < min(0.03, wrong[0] / 2)
    assert tuned.covariance("0", "1") == pytest.approx(COVARIANCE[0, 1], abs=0.2)


def test_a_numeric_target_with_gaps_is_predicted():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"ward": rng.choice(list("abcdef"), 600), "age": rng.uniform(20, 80, 600)})
    table["dose"] = np.where(table.ward.isin(["b", "e"]), 50, 10) + table.age / 10 + rng.normal(size=600)
    model = sp.fit(with_gaps(table, 0.1), target="dose", effort="fast")
    assert model.expectation("dose", given={"ward": "e", "age": 50}) == pytest.approx(55, abs=1.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "lable"}, "Did you mean 'label'"),
        ({"target": "label", "kinds": {"label": "ignore"}}, "target label is left out"),
        ({"target": "label", "method": "cutset"}, "no option 'target'"),
        ({"runs": 0}, "runs must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(sp.InputError, match=message):
        sp.fit(pd.DataFrame({"label": list("ab") * 10, "x": [0, 1] * 10}), **options)


@pytest.mark.parametrize("count", [1, 2, 39, 45, 60])
def test_small_and_degenerate_tables_give_sound_models(count):
    rng = np.random.default_rng(count)
    x = rng.normal(size=count)
    table = pd.DataFrame({"x": x, "twin": x, "same": 2.5, "text": "a", "rare": np.where(np.arange(count), np.nan, 1.5)})
    model = sp.fit(table.assign(label=x > 0), target="label", weights=rng.integers(1, 3, count))
    assert np.isfinite(model.log_prob(table)).all() and model.log_partition == pytest.approx(0, abs=1e-9)


def test_stacking_sees_a_difference_in_rare_rows():
    logs = np.log([[1 - 1e-4, 1e-4], [1 - 2e-4, 2e-4]])
    assert stacked(logs, np.array([1e8, 1e4]))[0][0] > 0.95


@pytest.mark.parametrize("target", [None, "died"])
def test_a_table_of_counts_is_followed_in_its_rare_rows(target):
    table = pd.DataFrame(itertools.product("abc", [False, True], [False, True]), columns=["ward", "exposed", "died"])
    counts = np.where(table.exposed, 2000, np.where(table.died, 10**5, 10**7)) * table.ward.map(ord)
    model = sp.fit(table, weights=counts, target=target)
    assert model.prob({"died": True}, given={"exposed": True}) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_huge_and_uneven_counts_keep_their_frequencies(seed):
    table = pd.DataFrame({"a": list("xxyy"), "b": list("pqpq")})
    model = sp.fit(table, weights=[10**9, 10**6, 5, 10**12], target="b", seed=seed)
    assert model.prob({"b": "q"}, given={"a": "x"}) == pytest.approx(1 / 1001, rel=0.01)


def test_survey_weights_on_measurements_do_not_make_the_model_learn_them_by_heart():
    table, fresh = normal_table(300, 0), normal_table(1000, 1)
    weighted = sp.fit(table, survey_weights=np.random.default_rng(0).integers(1, 10, 300))
    assert weighted.log_prob(fresh).mean() > sp.fit(table).log_prob(fresh).mean() - 0.3


def test_a_heavy_row_of_a_survey_is_held_out_whole():
    data, notes = read_training(
        normal_table(300, 0), None, None, None, survey_weights=np.where(np.arange(300) < 15, 40, 1)
    )
    train, held_out = Job(data, None, "normal", np.random.default_rng(0), print, is_survey=True).split(0.25)
    assert notes["weights"] == "survey" and len(train.codes) + len(held_out.weights) == 300


def test_a_table_of_fifty_rows_gets_the_other_learners():
    assert "factor models" in sp.fit(normal_table(50, 0)).notes["members"]


def test_unused_categories_take_no_square_of_memory():
    table = pd.DataFrame({"code": pd.Categorical(np.arange(60) % 6, range(5000)), "x": np.arange(60) / 7})
    data, _ = read_training(table, {"code": "discrete"}, None, None)
    tracemalloc.start()
    kernels(data, [])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000**2


def test_samples_have_the_precision_of_their_columns():
    rng = np.random.default_rng(0)
    grams = np.minimum(25 * rng.integers(100, 200, 500), 4501)
    table = pd.DataFrame({"mm": rng.normal(40, 3, 500).round(1), "grams": grams, "exact": rng.normal(size=500)})
    model = sp.fit(table, effort="fast")
    made = model.sample(4000, seed=0)
    assert (made.mm == made.mm.round(1)).all() and (made.exact != made.exact.round(5)).mean() > 0.99
    assert ((made.grams % 25 == 0) | (made.grams == 4501)).mean() > 0.99
    assert (made.grams == 4501).mean() == pytest.approx(model.prob({"grams": 4501}), abs=0.02)
    for low, high in [(40.03, 40.27), (40.01, 40.04)]:
        assert model.sample(200, given={"mm": sp.Interval(low, high)}, seed=0).mm.between(low, high).all()
    assert 4000 not in set(model.sample(500, given={"grams": {3975, 3990, 4010}}, seed=0).grams)
