"""Information measures against enumeration, quadrature and SciPy."""

import math
from itertools import pairwise

import numpy as np
import pytest
from algebra.cases import KINDS, VARIABLES, decision_tree, einsum, network, scalar, structured, topological, values
from numpy.testing import assert_allclose
from scipy import special, stats

import sumprod as sp
from sumprod import algebra, information, leaves
from sumprod.information import enumeration, flows

X, R, N = sp.Binary("x"), sp.Real("r"), sp.Count("n")


def table_of(circuit):
    table = values(circuit, VARIABLES)
    return table / table.sum()


def surprise(p, q):
    return -special.xlogy(p, q).sum()


@pytest.fixture
def without_listing(monkeypatch):
    monkeypatch.setattr(enumeration, "MAX_OUTCOMES", 24)  # enough for one table of a network


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_every_measure_of_small_circuits(kind, seed):
    p, q = kind(seed), algebra.mix([scalar(seed, VARIABLES[::-1]), einsum(seed)])
    ours, theirs = table_of(p), table_of(q)
    pairs = ours.sum(axis=1).reshape(8, 2)
    assert_allclose(information.entropy(p), stats.entropy(ours.ravel()))
    assert_allclose(information.entropy(p, ["2", "0"]), stats.entropy(pairs.sum(axis=1)))
    assert_allclose(information.cross_entropy(p, q), surprise(ours, theirs))
    assert_allclose(information.kl_divergence(p, q), stats.entropy(ours.ravel(), theirs.ravel()))
    assert_allclose(information.kl_divergence(q, p), stats.entropy(theirs.ravel(), ours.ravel()))
    assert information.kl_divergence(p, p) == 0
    expected = special.rel_entr(pairs, np.outer(pairs.sum(axis=1), pairs.sum(axis=0))).sum()
    assert_allclose(information.mutual_information(p, ["0", "2"], "3"), expected, atol=1e-13)
    assert_allclose(information.expectation(p, q), (values(p) * theirs).sum())
    assert_allclose(information.expectation(algebra.marginalize(p, "1"), q), (values(p).sum(1) * theirs.sum(1)).sum())


@pytest.mark.usefixtures("without_listing")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", [decision_tree, network, topological])
def test_deterministic_circuits_need_no_listing(kind, seed):
    p = kind(seed)
    q = algebra.condition(p, {"2": sp.Soft({0: 1, 1: 5, 2: 0.2, 3: 1})})
    for first, second in ((p, q), (q, p), (algebra.normalize(q), p), (p, algebra.square(p))):
        ours, theirs = table_of(first), table_of(second)
        assert_allclose(information.entropy(first), stats.entropy(ours.ravel()))
        assert_allclose(
            information.kl_divergence(first, second), stats.entropy(ours.ravel(), theirs.ravel()), atol=1e-13
        )


@pytest.mark.usefixtures("without_listing")
@pytest.mark.parametrize("zeros", [0, 0.2])
@pytest.mark.parametrize("kind", KINDS)
def test_any_circuit_against_a_network(kind, zeros):
    for q in (network(7, zeros=zeros), network(8, "topological", {"0": ["3"], "1": ["0"]}, zeros)):
        assert_allclose(information.cross_entropy(kind(1), q), surprise(table_of(kind(1)), table_of(q)))


@pytest.mark.parametrize("seed", range(8))
def test_cross_entropy_of_compatible_circuits(seed):
    rng = np.random.default_rng(seed)
    chances = [rng.dirichlet(np.ones(len(v.states))) for v in VARIABLES]
    q = sp.Circuit(sp.Product(list(map(sp.Categorical, VARIABLES, chances))))
    for p, other in ((scalar(seed), q), (einsum(seed), q), (structured(seed), algebra.condition(q, {"2": {0, 1, 2}}))):
        assert_allclose(flows.by_product(p, other), surprise(table_of(p), table_of(other)))


def test_a_row_that_the_second_circuit_lacks_counts_however_rare():
    bits = [sp.Binary(str(i)) for i in range(200)]
    fair = sp.Circuit(sp.Product([sp.Bernoulli(bit, 0.5) for bit in bits]))
    some, every = sp.Indicator(bits[0], 1), sp.Bernoulli(bits[0], 0.5)
    for bit in bits[1:]:
        some = 0.5 * sp.Indicator(bit, 1) * every + 0.5 * sp.Indicator(bit, 0) * some
        every = sp.Product([sp.Bernoulli(bit, 0.5), every])
    assert information.kl_divergence(fair, sp.Circuit(some)) == math.inf
    assert_allclose(information.cross_entropy(sp.Circuit(some), fair), 200 * math.log(2))


@pytest.mark.parametrize(
    ("make", "frozen", "first", "second"),
    [
        (lambda *p: sp.Normal(R, *p), stats.norm, (1, 2), (0, 3)),
        (lambda *p: sp.LogNormal(R, *p), lambda m, s: stats.lognorm(s, scale=math.exp(m)), (1, 0.5), (0, 1)),
        (lambda *p: sp.Gamma(R, *p), lambda a, r: stats.gamma(a, scale=1 / r), (3, 2), (1.5, 1)),
        (lambda *p: sp.Exponential(R, *p), lambda r: stats.expon(scale=1 / r), (3,), (1,)),
        (lambda *p: sp.Uniform(R, *p), lambda a, b: stats.uniform(a, b - a), (1, 4), (1, 4)),
        (lambda *p: sp.Uniform(N, *p), lambda a, b: stats.randint(a, b + 1), (1, 4), (1, 4)),
        (lambda *p: sp.Poisson(N, *p), stats.poisson, (30,), (20,)),
        (lambda *p: sp.Binomial(N, *p), stats.binom, (10, 0.8), (12, 0.3)),
        (lambda *p: sp.NegativeBinomial(N, *p), stats.nbinom, (0.3, 0.1), (2, 0.3)),
    ],
)
def test_each_family_of_leaves(make, frozen, first, second):
    p, q = (
        sp.Circuit(0.25 * sp.Indicator(X, 0) * make(*a) + 0.75 * sp.Indicator(X, 1) * make(*a)) for a in (first, second)
    )
    ours, theirs, coin = frozen(*first), frozen(*second), stats.entropy([0.25, 0.75])
    if hasattr(ours, "pmf"):
        counts = np.flatnonzero(ours.pmf(np.arange(2000)))
        entropy, cross = (-ours.pmf(counts) @ own.logpmf(counts) for own in (ours, theirs))
    else:
        entropy, cross = ours.entropy(), -ours.expect(theirs.logpdf)
    assert_allclose([information.entropy(p), information.cross_entropy(p, q)], [coin + entropy, coin + cross])


@pytest.mark.parametrize("variable", [R, sp.Integer("r")])
def test_mixtures_of_histograms_are_listed_by_bin(variable):
    def mixture(edges, slopes):
        family, rng = leaves.Histogram(edges, slopes, variable.whole), np.random.default_rng(0)
        parts = [sp.Leaf(variable, family, rng.dirichlet(np.ones(4))) * sp.Bernoulli(X, p) for p in (0.2, 0.9)]
        return sp.Circuit(sp.Sum(parts, [0.4, 0.6]))

    def mean(function):
        if variable.whole:
            points, weights = np.arange(-80.0, 80), np.ones(160)
        else:
            pieces = special.roots_legendre(60)
            spans = list(pairwise([-60, -1, 0, 2, 3, 5, 7, 60]))
            points = np.concatenate([a + (b - a) * (pieces[0] + 1) / 2 for a, b in spans])
            weights = np.concatenate([(b - a) / 2 * pieces[1] for a, b in spans])
        return sum(
            weights @ (np.exp(p.log_prob(rows)) * function(rows))
            for rows in (np.c_[points, points * 0 + x] for x in (0, 1))
        )

    p, q = mixture((-np.inf, 0, 2, 5, np.inf), (1, 0, 0.2, -2)), mixture((-np.inf, -1, 3, 7, np.inf), (2, 0, 0, -0.5))
    assert_allclose(information.entropy(p), -mean(p.log_prob))
    assert_allclose(information.kl_divergence(p, q), mean(lambda rows: p.log_prob(rows) - q.log_prob(rows)))
    expected = mean(lambda rows: p.log_prob(rows, given="r") - p.log_prob(rows * [np.nan, 1]))
    assert_allclose(information.mutual_information(p, "r", "x"), expected)
    assert_allclose(information.expectation(q, p), mean(lambda rows: np.exp(q.log_prob(rows))))
    single = sp.Circuit(sp.Leaf(variable, p.graph.families[0], [0.1, 0.2, 0.3, 0.4]))
    assert_allclose(information.entropy(single), enumeration.Grid(["r"], single).surprise(0))


@pytest.mark.usefixtures("without_listing")
def test_refusals_name_the_property_and_estimates_cover_the_truth():
    p, q = einsum(1), einsum(2)
    ours, theirs, halves = table_of(p), table_of(q), table_of(p).reshape(6, 8)
    shared = special.rel_entr(halves, np.outer(halves.sum(axis=1), halves.sum(axis=0))).sum()
    for measure, arguments, truth, missing in [
        (information.entropy, [p], surprise(ours, ours), "not deterministic"),
        (information.cross_entropy, [p, q], surprise(ours, theirs), "not deterministic"),
        (information.kl_divergence, [p, q], surprise(ours, theirs / ours), "not deterministic"),
        (information.mutual_information, [p, ["0", "1"], ["2", "3"]], shared, "not deterministic"),
        (information.expectation, [decision_tree(0), p], (values(decision_tree(0)) * ours).sum(), "not compatible"),
    ]:
        with pytest.raises(sp.StructureError, match=f"{missing}.*samples="):
            measure(*arguments)
        value, error = measure(*arguments, samples=20_000, seed=0)
        assert abs(value - truth) < 4 * error < 0.1 * max(truth, 0.3)
        assert measure(*arguments, samples=20_000, seed=0) == (value, error)


@pytest.mark.parametrize("kind", [network, topological, decision_tree])
def test_conditioning_leaves_determinism_plain_enough_for_any_size(kind):
    table, rest = table_of(kind(0)), algebra.condition(kind(0), {"1": 1})
    assert rest.properties["deterministic"].reason == "Each sum branches on the states of a variable."
    assert_allclose(information.entropy(rest), stats.entropy(table[:, 1].ravel()))


def test_a_point_mass_is_not_compared_with_a_density():
    spike, flat = (sp.Circuit(sp.Histogram(R, edges, [0.5, 0.5])) for edges in ([0, 0, 1], [0, 0.5, 1]))
    assert information.kl_divergence(spike, flat) == information.cross_entropy(spike, flat, samples=9).value == math.inf
    assert_allclose(information.kl_divergence(flat, spike, samples=9).value, math.log(2))


def test_expectations_beyond_floats_and_of_zero():
    bits = sp.Circuit(sp.Product([sp.Bernoulli(sp.Binary(str(i)), 0.5) for i in range(1100)]))
    assert_allclose(information.log_expectation(bits, bits), -1100 * math.log(2))
    with pytest.raises(sp.LimitError, match="log_expectation"):
        information.expectation(bits, bits)
    assert information.expectation(sp.Circuit(sp.Indicator(X, 0)), sp.Circuit(sp.Indicator(X, 1))) == 0


def test_a_circuit_without_variables():
    empty = algebra.condition(sp.Circuit(sp.Bernoulli(X, 0.3)), {"x": 1})
    found = [information.entropy(empty), information.kl_divergence(empty, algebra.normalize(empty))]
    assert_allclose([*found, *information.entropy(empty, samples=5)], 0, atol=1e-15)
    assert_allclose(information.expectation(empty, network(0)), 0.3)


def test_the_report_follows_the_properties():
    compiled, mixture = (
        information.tractability(circuit) for circuit in (network(0), algebra.mix([decision_tree(0), einsum(0)]))
    )
    assert all(compiled[question] for question in ("entropy", "most probable row", "square"))
    assert "not deterministic" in mixture["entropy"].reason
    assert "not structured decomposable" in mixture["square"].reason
    assert mixture["probabilities, marginals, moments and samples"]


def test_bad_input_is_named():
    p, coin = network(0), sp.Circuit(sp.Bernoulli(X, 0.5))
    for words, call in [
        ("both hold 1", lambda: information.mutual_information(p, ["0", "1"], "1")),
        ("same variables", lambda: information.kl_divergence(p, coin)),
        ("depends on x", lambda: information.expectation(coin, p)),
        ("from 2 up", lambda: information.entropy(p, samples=1)),
        ("no variable 'y'", lambda: information.entropy(coin, "y")),
    ]:
        with pytest.raises(sp.InputError, match=words):
            call()
