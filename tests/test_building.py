"""Circuits built by hand, and what is refused."""

import numpy as np
import pytest

import sumprod as sp

a, b, age, n = sp.Binary("a"), sp.Discrete("b", ["low", "high"]), sp.Real("age"), sp.Count("n")
A, B = sp.Bernoulli(a, 0.2), sp.Categorical(b, {"high": 0.6, "low": 0.4})


def test_weights_and_products_chain():
    other = sp.Bernoulli(a, 0.9)
    mixtures = [
        0.3 * A * B + 0.7 * other * B,
        A * B * 0.3 + other * (np.float64(0.7) * B),
        (0.3 * A + 0.7 * other) * B,
        sp.Sum([sp.Product([A, B]), other * B], [0.3, 0.7]),
        0.5 * (0.6 * A * B + 0.4 * other * B) + 0.5 * other * B,
    ]
    for mixture in mixtures:
        assert sp.Circuit(mixture).prob({"a": 1, "b": "high"}) == pytest.approx(0.69 * 0.6)
    assert len(sp.Circuit(mixtures[0]).graph) == 6  # B is shared


def test_variables_follow_the_given_order_or_first_appearance():
    assert sp.Circuit(B * A).variables == (b, a)
    assert sp.Circuit(B * A, variables=[a, b]).log_prob([[1, "low"]]) == pytest.approx(np.log(0.08))


def test_tied_nodes_share_their_parameters():
    assert len(sp.Circuit(A * A.tied(sp.Binary("c"))).parameters) == 2


def test_rounded_probabilities_are_accepted():
    assert sp.Circuit(sp.Categorical(sp.Discrete("d", 7), [0.1428571] * 7)).prob({"d": 3}) == pytest.approx(
        1 / 7, 1e-12
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: sp.Circuit(0.5 * A * B + 0.5 * A),
            r"sum node 3 \(over a, b\) is not smooth: its child 1 is not over b",
        ),
        (lambda: sp.Circuit(A * B * sp.Bernoulli(a, 0.5)), "product node 3 .* not decomposable: .* over a"),
        (lambda: sp.Circuit(A * A), "not decomposable"),
        (lambda: sp.Circuit(A, variables=[a, b]), "no leaf for the variable b"),
        (lambda: sp.Circuit(A * B, variables=[a]), "no variable 'b'"),
        (lambda: sp.Circuit(A * sp.Normal(sp.Real("a"), 0, 1)), "Two variables are named 'a'"),
        (lambda: sp.Circuit(0.5 * A + 0.4 * A), "must sum to 1"),
        (lambda: sp.Circuit(sp.Sum([A], [0], normalized=False)).prob({}), "zero everywhere"),
        (lambda: sp.Circuit(sp.Uniform(n, -2, 3)), "within the values of n"),
        (lambda: A + A, "needs a weight"),
        (lambda: sp.Sum([A, A], [1.5, -0.5]), "negative"),
        (lambda: sp.Sum([A, A], [1]), "2 finite numbers"),
        (lambda: sp.Product([]), "one or more nodes"),
        (lambda: sp.Categorical(b, [0.5, 0.4]), "probabilities of b must sum to 1"),
        (lambda: sp.Bernoulli(a, 1.2), "from 0 to 1"),
        (lambda: sp.Indicator(b, "hihg"), "Did you mean 'high'"),
        (lambda: sp.Normal(age, 0, 0), "standard deviation above 0"),
        (lambda: sp.Normal(age, np.nan, 1), "finite"),
        (lambda: sp.Normal(n, 0, 1), "cannot model Count"),
        (lambda: sp.Normal("age", 0, 1), "needs a variable"),
        (lambda: sp.Histogram(age, [0, 2, 1], [0.5, 0.5]), "must rise"),
        (lambda: sp.Discrete("d", ["x", "x"]), "twice"),
    ],
)
def test_refusals_name_their_cause(build, message):
    with pytest.raises(sp.InputError, match=message):
        build()
