"""Squares of circuits with negative weights against enumeration."""

import math
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from algebra.cases import VARIABLES, einsum, network, structured, structured_root, values, vector
from numpy.testing import assert_allclose
from oracles import all_rows, assert_fits, joint_table
from scipy import integrate, stats

import sumprod as sp
from sumprod.algebra import SignedSum, SquaredCircuit, square
from sumprod.algebra.products import multiply_graphs
from sumprod.algebra.signs import is_weight
from sumprod.graph.assembler import Assembler

X, Y, R = sp.Binary("x"), sp.Binary("y"), sp.Real("r")


def by_hand(seed):
    rng = np.random.default_rng(seed)
    root = structured_root(rng, VARIABLES, lambda parts: SignedSum(parts, rng.normal(size=len(parts))))
    return square(root), joint_table(root, VARIABLES)


def as_mixture(seed):
    parts, weights = [structured(seed), structured(seed + 1)], [1.5, -0.7]
    return square(parts, weights=weights), weights[0] * values(parts[0]) + weights[1] * values(parts[1])


def with_signs(kind):
    def make(seed):
        circuit = kind(seed)
        is_negative = is_weight(circuit.graph) & (np.random.default_rng(seed).random(len(circuit.parameters)) < 0.3)
        parameters = np.where(is_negative, -circuit.parameters, circuit.parameters)
        return square(circuit, parameters=parameters), signed_values(circuit.graph, parameters)

    return make


def signed_values(graph, parameters):
    cells, nodes = np.indices((2, 3, 4, 2)).reshape(4, -1), []
    for node, (kind, width, variable, family) in enumerate(zip(*graph.arrays[:4], strict=True)):
        if kind == 0 and graph.arrays.block[node] < 0:
            nodes.append(1.0 * (graph.families[family].first + np.arange(width)[:, None] == cells[variable]))
        elif kind == 0:
            nodes.append(graph.block_of(node, parameters)[:, cells[variable] * (variable >= 0)])
        elif kind == 3:
            nodes.append(graph.block_of(node, parameters) @ nodes[graph.children(node)[0]])
        else:
            read = np.array([nodes[graph.arrays.edge_child[e]][graph.child_units(e)] for e in graph.edges(node)])
            nodes.append(
                read.prod(0) if kind == 1 else np.einsum("eur,ue->ur", read, graph.sum_weights(node, parameters))
            )
    return nodes[-1].reshape(2, 3, 4, 2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", [by_hand, as_mixture, with_signs(vector), with_signs(einsum), with_signs(network)])
def test_every_query_matches_enumeration(make, seed, tmp_path):
    made, root = make(seed)
    made.save(tmp_path / "square.spc")
    model, table = SquaredCircuit.load(tmp_path / "square.spc"), root**2 / (root**2).sum()
    assert_allclose(model.log_partition, np.log((root**2).sum()))
    rows = all_rows(VARIABLES).astype(float)
    assert_allclose(np.exp(model.log_prob(rows)), table.ravel(), rtol=1e-8)
    rows[::2, 2] = np.nan
    summed = np.broadcast_to(table.sum(axis=2, keepdims=True), table.shape).ravel()
    assert_allclose(np.exp(model.log_prob(rows)), np.where(np.isnan(rows[:, 2]), summed, table.ravel()), rtol=1e-8)
    state = int(table.sum(axis=(0, 2, 3)).argmax())
    given, rest = {"1": state}, table[:, state] / table[:, state].sum()
    assert_allclose(model.prob({"2": {0, 3}, "0": 1}, given), rest[1, [0, 3]].sum())
    assert_allclose(model.marginals(given)["2"], rest.sum(axis=(0, 2)))
    assert (model.prob({}), model.prob(given, given), model.marginals(given)["1"][state]) == (1, 1, 1)
    drawn = model.sample(5000, given, seed=0).to_numpy()
    assert_fits(np.bincount(np.ravel_multi_index(drawn[:, [0, 2, 3]].T, rest.shape), minlength=rest.size), rest)


def test_a_difference_of_normals():
    model = square(SignedSum([sp.Normal(R, 0, 2), sp.Normal(R, 0.3, 1)], [1, -0.6]))

    def area(low, high):
        return integrate.quad(lambda x: (stats.norm.pdf(x, 0, 2) - 0.6 * stats.norm.pdf(x, 0.3)) ** 2, low, high)[0]

    edges = [-20, -3, -1, 0, 1, 3, 20]
    masses = np.array(list(map(area, edges, edges[1:]))) / area(-20, 20)
    assert_allclose([model.prob({"r": sp.Interval(*ends)}) for ends in pairwise(edges)], masses)
    assert_fits(np.histogram(model.sample(20_000, seed=0)["r"], edges)[0], masses)
    assert_allclose(model.log_prob([[200]]), 2 * stats.norm.logpdf(200, 0, 2) - np.log(area(-20, 20)))


@pytest.mark.parametrize("gap", [0, 1e-15, 1e-11, 1e-7, 1e-3])
def test_discrete_answers_that_cancel_are_redone_exactly(gap):
    first, second, weight = sp.Bernoulli(X, 0.3), sp.Indicator(X, 1), 0.3 + gap
    model = square(SignedSum([first, second], [1, -weight]) * sp.Bernoulli(Y, 0.5))
    zero, one = Fraction(first.parameters[0]) ** 2, (Fraction(first.parameters[1]) - Fraction(weight)) ** 2
    expected = float(one / (zero + one))
    found = [model.prob({"x": 1}), model.marginals()["x"][1], 2 * math.exp(model.log_prob([[1, 0]])[0])]
    assert_allclose(found, expected, rtol=1e-6)


def test_other_answers_that_cancel_are_refused():
    with pytest.raises(sp.LimitError, match="cancel"):
        square(SignedSum([sp.Normal(R, 0, 1), sp.Normal(R, 1e-9, 1)], [1, -1]))
    with pytest.raises(sp.LimitError, match="cancel"):
        square(SignedSum([sp.Normal(R, -1, 1), sp.Normal(R, 1, 1)], [1, -1])).log_prob([[1e-13]])
    with pytest.raises(sp.LimitError, match="tries"):
        square(SignedSum([sp.Normal(R, 0, 1), sp.Normal(R, 1e-3, 1)], [1, -1])).sample(10_000)


def test_bad_input_is_named(tmp_path):
    coin = sp.Circuit(sp.Bernoulli(X, 0.5))
    coin.save(tmp_path / "coin.spc")
    square([coin, sp.Circuit(sp.Indicator(X, 0))], weights=[1, -1]).save(tmp_path / "square.spc")
    for words, call in [
        ("zero everywhere", lambda: square([coin, coin], weights=[1, -1])),
        ("needs `weights`", lambda: square([coin, coin])),
        ("2 finite numbers", lambda: square(coin, parameters=[1])),
        ("sum to 1", lambda: square(coin, parameters=[1.5, -0.5])),
        ("negative", lambda: sp.Circuit(SignedSum([sp.Bernoulli(X, 0.5)], [-1]))),
        ("square.spc .* with sumprod.load", lambda: sp.Circuit.load(tmp_path / "square.spc")),
        ("coin.spc .* with sumprod.load", lambda: SquaredCircuit.load(tmp_path / "coin.spc")),
    ]:
        with pytest.raises(sp.InputError, match=words):
            call()


def test_the_square_of_tables_over_many_states_grows_linearly():
    rng, assembler = np.random.default_rng(0), Assembler([sp.Discrete("a", 500), sp.Discrete("b", 500)])
    tables = rng.normal(size=(2, 3, 500))
    assembler.dense(assembler.product([assembler.dense(assembler.indicators(v), tables[v]) for v in (0, 1)]), [1, 1, 1])
    graph, parameters = assembler.finish()
    assert multiply_graphs(graph, parameters, graph, parameters)[0].size < 10_000
    model, joint = (
        sp.algebra.square(sp.Circuit.from_graph(graph, np.abs(parameters)), parameters=parameters),
        (tables[0].T @ tables[1]) ** 2,
    )
    np.testing.assert_allclose(model.prob({"a": 7}), joint[7].sum() / joint.sum())
