"""Small cases with known answers, each of a kind that circuit libraries have got wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import assert_fits
from scipy import special, stats

import sumprod as sp

X, Y, Z = sp.Binary("X"), sp.Binary("Y"), sp.Binary("Z")
M = sp.Circuit(0.3 * sp.Bernoulli(X, 0.9) * sp.Bernoulli(Y, 0.2) + 0.7 * sp.Bernoulli(X, 0.1) * sp.Bernoulli(Y, 0.6))


def test_full_rows_and_events_agree_without_determinism():
    rows, joint = [(0, 0), (0, 1), (1, 0), (1, 1)], [0.276, 0.384, 0.244, 0.096]
    assert_allclose(np.exp(M.log_prob(np.array(rows))), joint)
    assert_allclose([np.exp(M.log_prob(np.array([row]))[0]) for row in rows], joint)
    assert_allclose([M.prob({"X": x, "Y": {y}}) for x, y in rows], joint)


def test_conditional_samples_use_posterior_weights():
    assert_fits(np.bincount(M.sample(50_000, {"X": 1}, seed=0)["Y"]), np.array([0.244, 0.096]) / 0.34)


def test_each_node_draws_its_own_numbers():
    drawn = sp.Circuit(sp.Bernoulli(X, 0.5) * sp.Bernoulli(Y, 0.5)).sample(10_000, seed=0)
    assert_fits(np.bincount(2 * drawn["X"] + drawn["Y"]), np.full(4, 0.25))


def test_small_mixture_weights_are_sampled_without_bias():
    variable, weights = sp.Discrete("v", 4), [0.7, 0.2, 0.07, 0.03]
    circuit = sp.Circuit(sp.Sum([sp.Indicator(variable, state) for state in range(4)], weights))
    assert_fits(np.bincount(circuit.sample(200_000, seed=0)["v"]), weights)


def test_a_histogram_serves_every_query():
    circuit = sp.Circuit(sp.Histogram(sp.Real("v"), [0, 1, 3], [0.25, 0.75]))
    assert_allclose([circuit.prob({"v": 2}), circuit.prob({"v": 3}), circuit.expectation("v")], [0.375, 0.375, 1.625])
    assert circuit.sample(1000, seed=0)["v"].between(0, 3).all()


def test_moments_by_row_agree_with_single_questions():
    dose, day, size = sp.Discrete("dose", [5, 1, 20]), sp.Date("day"), sp.Real("size")
    days = ["1970-01-01", "1970-01-11", "1970-01-31"]
    model = sp.Circuit(
        0.3 * sp.Categorical(dose, [0.5, 0.5, 0]) * sp.Histogram(day, days, [0.2, 0.8]) * sp.Normal(size, 1e9, 2)
        + 0.7 * sp.Indicator(dose, 1) * sp.Histogram(day, days, [0.9, 0.1]) * sp.Normal(size, 1e9 + 3, 1)
    )
    rows = pd.DataFrame({"dose": [None, 5, 1, None], "size": [1e9 + 2, None, None, None]})
    rows["day"] = pd.to_datetime([None, None, "1970-01-15", None])
    for name in ("dose", "day", "size"):
        means = [model.expectation(name, row) for _, row in rows.iterrows()]
        assert list(model.expectation(name, rows)) == (means if name == "day" else pytest.approx(means, abs=1e-6))
        assert_allclose(model.variance(name, rows), [model.variance(name, row) for _, row in rows.iterrows()])
    with pytest.warns(sp.ImpossibleEvidenceWarning, match="Row 1 has"):
        assert np.isnan(model.expectation("size", pd.DataFrame({"dose": [1, 20]}))).tolist() == [False, True]


@pytest.mark.parametrize("whole", [False, True])
def test_quantiles_of_a_histogram_invert_its_distribution_function(whole):
    x = sp.Integer("x") if whole else sp.Real("x")
    family = sp.leaves.Histogram((-np.inf, -3, 0, 40, 50, 90, np.inf), (0.2, 0, 0.05, 0, -0.1, -0.01), whole)
    model = sp.Circuit(sp.Leaf(x, family, [0.125, 0.125, 0.25, 0, 0.25, 0.25]))
    for levels in ([0.01, 0.125, 0.2, 0.4, 0.5, 0.6, 0.9], [1e-30, 1 - 1e-9]):
        found = model.quantile("x", levels)
        assert (model.cdf("x", found) >= np.multiply(levels, 1 - 1e-12)).all()
        assert (model.cdf("x", found - (1 if whole else 0.01)) < levels).all()


@pytest.mark.parametrize("count", [2, 300])
def test_regions_and_modes_of_a_batch_agree_with_single_questions(count):
    rng, (x, y), kind = np.random.default_rng(0), map(sp.Real, "xy"), sp.Discrete("kind", ["a", "b", "c"])
    edges = [0, 1, 2, 4, 8]
    parts = [
        sp.Product([sp.Histogram(v, edges, rng.dirichlet(np.ones(4))) for v in (x, y)])
        * sp.Categorical(kind, rng.dirichlet(np.ones(3)))
        for _ in range(4)
    ]
    model, given = sp.Circuit(sp.Sum(parts, [0.1, 0.2, 0.3, 0.4])), {"x": sp.Interval(1.5, 5)}
    rows = model.sample(count, seed=0).mask(rng.random((count, 3)) < 0.4)
    logs, modes = model.log_prob(rows, given), model.most_probable(["kind", "y"], rows)
    for place, row in rows[:25].iterrows():
        assert_allclose(logs[place], model.log_prob_of(row, given), atol=1e-12)
        assert_allclose(modes.log_prob[place], model.most_probable(["kind", "y"], row).log_prob, atol=1e-12)


def test_counts_that_no_float_could_hold_are_not_drawn():
    for leaf, parameters in [(sp.Poisson, [1e19]), (sp.Binomial, [1e200, 0.5]), (sp.NegativeBinomial, [1e200, 0.5])]:
        with pytest.raises(sp.LimitError, match=r"2\^53"):
            sp.Circuit(leaf(sp.Count("n"), *parameters)).sample(1)


def test_a_one_child_product_equals_its_child():
    assert_allclose(sp.Circuit(sp.Product([sp.Product([sp.Bernoulli(X, 0.3)])])).prob({"X": 1}), 0.3)


def test_impossible_evidence_is_an_error_alone_and_a_warning_in_a_batch():
    copy = sp.Circuit(
        sp.Sum([sp.Indicator(X, s) * sp.Indicator(Y, s) * sp.Bernoulli(Z, s) for s in (0, 1)], [0.5, 0.5])
    )
    evidence = {"X": 0, "Y": 1}
    assert copy.prob(evidence) == 0
    for query in (copy.marginals, lambda given: copy.prob({"Z": 1}, given), lambda given: copy.sample(1, given)):
        with pytest.raises(sp.ImpossibleEvidenceError, match="X, Y"):
            query(evidence)
    rows = pd.DataFrame({"X": [0, 0, 1], "Y": [0, 1, 1], "Z": np.nan}, index=["a", "b", "c"])
    for query in (
        lambda: copy.posteriors(rows)["Z"][1],
        lambda: copy.impute(rows)["Z"],
        lambda: copy.impute(rows, 1)[0]["Z"],
    ):
        with pytest.warns(sp.ImpossibleEvidenceWarning, match="Row b has"):
            assert_allclose(query(), [0, np.nan, 1])


def test_a_row_between_two_narrow_components_does_not_underflow():
    u, v = sp.Real("u"), sp.Real("v")
    circuit = sp.Circuit(sum(0.5 * sp.Normal(u, mean, 0.02) * sp.Normal(v, mean, 0.02) for mean in (0, 1)))
    assert circuit.log_prob([[0, 1]])[0] == pytest.approx(-1244.01, abs=0.01)


@pytest.mark.parametrize("std", [1e-30, 0.01, 1, 1e30])
def test_outliers_are_exact_beside_ordinary_rows(std):
    rng = np.random.default_rng(0)
    variables, means = [sp.Real(str(i)) for i in range(20)], rng.normal(0, 3 * std, (3, 20))
    components = [
        sp.Product([sp.Normal(v, mean, std) for v, mean in zip(variables, row, strict=True)]) for row in means
    ]
    tagged = [component * sp.Bernoulli(Z, p) for component, p in zip(components, [0.1, 0.5, 0.8], strict=True)]
    circuit = sp.Circuit(sp.Sum(tagged, [0.2, 0.3, 0.5]))
    points = means[0] + rng.normal(size=(300, 20)) * std * rng.permutation(np.geomspace(0.1, 60, 300))[:, None]
    logs = stats.norm(means, std).logpdf(points[:, None]).sum(axis=2) + np.log([0.2, 0.3, 0.5])
    rows = np.column_stack([points, np.full(300, np.nan)])
    assert logs.max(axis=1).min() < -10_000
    assert_allclose(circuit.log_prob(rows), special.logsumexp(logs, axis=1), rtol=1e-12, atol=1e-11)
    assert_allclose(circuit.posteriors(rows)["Z"][1], special.softmax(logs, axis=1) @ [0.1, 0.5, 0.8], rtol=1e-9)


def test_logarithms_are_never_clamped():
    leaf = sp.Categorical(sp.Discrete("first", 256), np.full(256, 1 / 256))
    circuit = sp.Circuit(sp.Product([leaf.tied(sp.Discrete(str(i), 256)) for i in range(784)]))
    rows = np.random.default_rng(0).integers(256, size=(9, 784))
    assert_allclose([*circuit.log_prob(rows), *circuit.log_prob(rows[:1])], -784 * np.log(256), rtol=1e-13)


@pytest.mark.parametrize("weight", [1e-300, 1e300, 1e-320])
def test_extreme_unnormalised_weights(weight):
    parts = [
        sp.Sum([sp.Indicator(v, 0), sp.Indicator(v, 1)], [weight, 3 * weight], normalized=False) for v in (X, Y, Z)
    ]
    circuit = sp.Circuit(sp.Product(parts))
    assert_allclose(circuit.log_partition, 3 * np.log(4 * weight))
    assert_allclose([circuit.prob({"X": 1, "Z": 0}), circuit.marginals({"X": 0})["Y"][1]], [3 / 16, 0.75])


def test_a_long_chain_overflows_no_stack():
    symbols = [sp.Discrete(f"x{step}", 4) for step in range(2000)]
    emission = sp.Categorical(symbols[0], [0.25] * 4)
    states = [emission, emission.tied(symbols[0])]
    for symbol in symbols[1:]:
        states = [emission.tied(symbol) * sp.Sum(states, weights) for weights in ([0.9, 0.1], [0.2, 0.8])]
    circuit = sp.Circuit(sp.Sum(states, [0.5, 0.5]))
    assert_allclose(circuit.log_prob(circuit.sample(5, seed=0)), -2772.5887, atol=1e-4)
