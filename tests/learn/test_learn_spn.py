"""LearnSPN, its splitters, and estimates in closed form."""

import itertools

import numpy as np
import pandas as pd
import pytest
from oracles import shared
from scipy import stats

import sumprod as sp
from sumprod.graph.graph import PRODUCT
from sumprod.learn.job import Reading, read_training
from sumprod.learn.spn.splitters import dependence_coefficients


def whole_slice(table, weights=None, kinds=None):
    data, _ = read_training(table, Reading(kinds))
    data = data if weights is None else data.reweighted(np.asarray(weights, float))
    return sp.learn.Slice(data, np.arange(len(data.codes)), np.arange(len(data.schema)), 0)


@pytest.mark.parametrize("states", [(2, 2), (2, 5), (4, 3)])
@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_g_test_agrees_with_scipy(states, gaps, weighted):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(states, size=(333, 2))).mask(rng.random((333, 2)) < gaps)
    weights = rng.integers(1, 30 if states == (2, 2) else 4, 333) if weighted else np.ones(333)
    counts = pd.crosstab(table[0], table[1], weights, aggfunc="sum")
    p = stats.chi2_contingency(counts, correction=False, lambda_="log-likelihood").pvalue
    part = whole_slice(table, weights)
    assert sp.learn.g_test(p * 1.0001)(part).tolist() == [0, 0]
    assert sp.learn.g_test(p * 0.9999)(part).tolist() == [0, 1]


def test_a_constant_column_depends_on_nothing():
    part = whole_slice([[1, 0], [1, 1], [1, 2], [1, 3]])
    assert dependence_coefficients(part)[0, 1] == 0
    assert sp.learn.g_test(0.999)(part).tolist() == [0, 1]


@pytest.mark.parametrize("split_columns", ["g-test", "rdc"])
def test_independent_blocks_give_a_root_product(split_columns):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=1000), rng.integers(3, size=1000)
    table = pd.DataFrame({"x": x, "z": np.array(list("abc"))[z], "square": x**2, "count": rng.poisson(1 + 5 * z)})
    graph = sp.learn.learnspn(table.mask(rng.random(table.shape) < 0.1), split_columns=split_columns).graph
    assert graph.arrays.kind[graph.root] == PRODUCT
    blocks = sorted(graph.names_in(graph.scopes[child]) for child in graph.children(graph.root))
    assert blocks == [["x", "square"], ["z", "count"]]


def test_independent_bits_stay_in_the_model():
    rows = np.array(list(itertools.product([0, 1], repeat=3)))
    assert np.exp(sp.learn.learnspn(rows, min_rows=1).log_prob(rows)) == pytest.approx(1 / 8)


def test_splitters_can_be_replaced():
    def by_first_varying_column(part):
        codes = part.data.codes[np.ix_(part.rows, part.variables)]
        return codes[:, np.argmax(np.ptp(codes, axis=0) > 0)]

    rows = np.random.default_rng(0).integers(3, size=(500, 3)) ** 2 % 5
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    together = {"split_columns": lambda part: np.zeros(len(part.variables), int), "split_rows": by_first_varying_column}
    model = sp.learn.learnspn(rows, min_rows=0, pseudocount=0, **together)
    assert np.exp(model.log_prob(distinct)) == pytest.approx(counts / 500)
    with pytest.raises(sp.InputError, match="A splitter must return"):
        sp.learn.learnspn(rows, split_columns=lambda part: [0])


def test_whole_weights_equal_repeated_rows():
    rows, weights = np.array([[0, 0, 1], [1, 1, 0], [1, 0, 0]]), [300, 200, 100]
    weighted, repeated = sp.learn.learnspn(rows, weights=weights), sp.learn.learnspn(rows.repeat(weights, axis=0))
    assert np.exp(weighted.log_prob(rows)) == pytest.approx(np.exp(repeated.log_prob(rows)), abs=0.005)


def test_a_column_with_many_states_is_linked():
    rng = np.random.default_rng(0)
    town = rng.integers(300, size=20_000)
    table = pd.DataFrame({"town": [f"T{k}" for k in town], "coastal": rng.integers(2, size=300)[town]})
    model = sp.learn.learnspn(table)
    assert model.log_prob(table, given="town").mean() > -0.1


@pytest.mark.parametrize(("name", "published"), [("nltcs", -6.11), ("dna", -82.52)])
def test_a_tuned_run_reaches_the_published_likelihood(name, published):
    files = (shared(f"debd/{name}.{split}.data.gz") for split in ("train", "valid", "test"))
    train, valid, test = (pd.read_csv(file, header=None) for file in files)
    assert sp.fit(train, method="learnspn", validation=valid).log_prob(test).mean() > 1.01 * published


A, B, X = sp.Binary("a"), sp.Discrete("b", ["u", "v", "w"]), sp.Real("x")


def branching():
    first = sp.Indicator(A, 0) * sp.Categorical(B, [0.5, 0.5, 0]) * sp.Normal(X, 0, 1)
    second = sp.Indicator(A, 1) * sp.Categorical(B, [0.2, 0.2, 0.6]) * sp.Normal(X, 9, 1)
    return sp.Circuit(0.5 * first + 0.5 * second)


def test_closed_form_estimates_are_smoothed_frequencies():
    rows = [[0, "u", 1.0], [0, "v", 4.0], [1, "w", 5.0], [1, "w", 7.0]]
    model = sp.learn.closed_form(branching(), rows, pseudocount=1, weights=[2, 1, 4, 4])
    assert model.prob({"a": 0}) == pytest.approx(4 / 13)
    assert model.marginals({"a": 0})["b"].tolist() == pytest.approx([3 / 5, 2 / 5, 0])
    assert model.marginals({"a": 1})["b"].tolist() == pytest.approx([1 / 11, 1 / 11, 9 / 11])
    assert (model.expectation("x", {"a": 0}), model.variance("x", {"a": 0})) == pytest.approx((2, 2))


def test_closed_form_refuses_what_it_cannot_count():
    mixture = sp.Circuit(0.3 * sp.Bernoulli(A, 0.9) + 0.7 * sp.Bernoulli(A, 0.1))
    with pytest.raises(sp.StructureError, match="sum node 2"):
        sp.learn.closed_form(mixture, [[0]])
    with pytest.raises(sp.InputError, match="position 1 lacks b"):
        sp.learn.closed_form(branching(), [[0, "u", 1.0], [0, None, 1.0]])
    with pytest.raises(sp.ImpossibleEvidenceError):
        sp.learn.closed_form(branching(), [[0, "w", 1.0]])
