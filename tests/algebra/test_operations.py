"""Each operation of the algebra against enumeration."""

import numpy as np
import pytest
from algebra.cases import (
    KINDS,
    VARIABLES,
    decision_tree,
    einsum,
    engine_values,
    network,
    scalar,
    structured,
    topological,
    values,
    vector,
)
from numpy.testing import assert_allclose
from oracles import discrete_leaf, joint_table, random_weights
from scipy import integrate

import sumprod as sp
from sumprod import algebra, leaves

X, Y, Z, R, N = sp.Binary("X"), sp.Binary("Y"), sp.Binary("Z"), sp.Real("r"), sp.Integer("n")
M = 0.3 * sp.Bernoulli(X, 0.9) * sp.Bernoulli(Y, 0.2) + 0.7 * sp.Bernoulli(X, 0.1) * sp.Bernoulli(Y, 0.6)
every_kind = pytest.mark.parametrize(("kind", "seed"), [(kind, seed) for kind in KINDS for seed in range(4)])


def assert_values(circuit, expected):
    assert_allclose(values(circuit), expected, rtol=1e-10)
    assert_allclose(engine_values(circuit), expected, rtol=1e-10)


@every_kind
def test_conditioning_and_marginalizing(kind, seed):
    circuit = kind(seed)
    table = values(circuit)
    a, b, c, d = map(int, np.unravel_index(table.argmax(), table.shape))
    assert_values(algebra.condition(circuit, {"1": b, "3": d}), table[:, b, :, d])
    assert_values(algebra.marginalize(circuit, ["0", "2"]), table.sum(axis=(0, 2)))
    soft, allowed = np.array([0.5, 3.0, 0.1]), np.isin(np.arange(4), [c, 1])
    given = {"0": a, "1": sp.Soft(dict(enumerate(soft))), "2": {c, 1}}
    weighted = table[a] * soft[:, None, None] * allowed[:, None]
    assert_values(algebra.condition(circuit, given), weighted)
    assert_values(algebra.marginalize(circuit, ["1", "3"], given), weighted.sum(axis=(0, 2)))
    assert_allclose(algebra.marginalize(circuit, circuit.variables).log_partition, np.log(table.sum()), atol=1e-12)


@every_kind
def test_normalizing_and_simplifying(kind, seed):
    for circuit in (kind(seed), algebra.condition(kind(seed), {"2": sp.Soft({0: 1, 1: 5, 2: 0.2, 3: 1})})):
        table, normalized, simplified = values(circuit), algebra.normalize(circuit), algebra.simplify(circuit)
        assert_values(normalized, table / table.sum())
        assert normalized.evaluator.is_normalised
        assert_values(simplified, table)
        assert simplified.graph.size <= circuit.graph.size


@every_kind
def test_mixing_weighs_distributions_whatever_their_mass_and_order(kind, seed):
    parts = [kind(seed), scalar(2, VARIABLES[::-1])]
    first, second = (values(part, VARIABLES) for part in parts)
    assert_values(algebra.mix(parts, [0.2, 0.8]), 0.2 * first / first.sum() + 0.8 * second / second.sum())


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "kind", [structured, vector, einsum, lambda seed: einsum(seed, "tucker"), network, topological]
)
def test_products_and_squares(kind, seed):
    first, second = kind(seed), algebra.mix([kind(seed), kind(seed + 1)])
    for other in (first, second, kind(seed + 1), algebra.marginalize(second, "1")):
        if (expected := values(first) * values(other, VARIABLES)).any():
            assert_values(algebra.multiply(first, other), expected)
            assert_allclose(values(algebra.multiply(other, first), VARIABLES), expected, rtol=1e-10)
    assert_values(algebra.square(first), values(first) ** 2)


@every_kind
def test_any_circuit_is_compatible_with_a_mixture_of_full_factorisations(kind, seed):
    rng, scope = np.random.default_rng(seed), [Z, VARIABLES[2], VARIABLES[0], VARIABLES[1]]
    flat = sp.Product([sp.Categorical(v, random_weights(rng, len(v.states), 0)) for v in scope])
    other = sp.Circuit(sp.Sum([flat, sp.Product([discrete_leaf(rng, v) for v in scope])], [0.4, 0.6]))
    expected = values(kind(seed))[..., None] * values(other, [*VARIABLES, Z])
    assert_values(algebra.multiply(kind(seed), other), expected)


def test_branches_that_never_meet_need_not_be_compatible():
    for seed in range(5):
        assert_values(algebra.square(tree := decision_tree(seed)), values(tree) ** 2)


def test_nested_products_are_compatible_with_each_other():
    x, y, z = (sp.Bernoulli(variable, 0.3) for variable in (X, Y, Z))
    first, second = sp.Circuit(sp.Product([sp.Product([x, y]), z])), sp.Circuit(sp.Product([x, sp.Product([y, z])]))
    assert_values(algebra.multiply(first, second), values(first) ** 2)


def test_incompatible_circuits_are_refused():
    first = sp.Circuit(sp.Product([M, sp.Bernoulli(Z, 0.5)]))
    pair = 0.5 * sp.Bernoulli(Y, 0.9) * sp.Bernoulli(Z, 0.2) + 0.5 * sp.Bernoulli(Y, 0.1) * sp.Bernoulli(Z, 0.6)
    with pytest.raises(sp.StructureError, match=r"not compatible.*\{X, Y\} \{Z\} where the other has \{X\} \{Y, Z\}"):
        algebra.multiply(first, sp.Circuit(sp.Product([sp.Bernoulli(X, 0.5), pair])))


def test_a_product_with_large_leaves():
    wide = sp.structures.einsum(VARIABLES, "random-tree", "cp", 40, 0, precision="float64")
    assert_allclose(engine_values(algebra.square(wide)), values(wide) ** 2)


def test_a_product_that_is_too_large_is_refused_with_its_size():
    wide = sp.structures.einsum([X, Y, Z], "random-tree", "cp", 1000, 0)
    with pytest.raises(sp.LimitError, match=r"would have a size of \d,\d{3},\d{3},\d{3}"):
        algebra.square(wide)


TAILS = leaves.Histogram((-np.inf, 0, 1, 1, 2.5, np.inf), (1.5, 0, 0, 0.3, -2))
OTHER_TAILS = leaves.Histogram((-np.inf, -0.5, 1, 1, 4, np.inf), (0.5, 0, 0, 0, -1))
LEAF_PAIRS = [
    (sp.Normal(R, 0, 1), sp.Normal(R, 2, 0.3)),
    (sp.LogNormal(R, 0, 1), sp.LogNormal(R, 1, 0.4)),
    (sp.Exponential(R, 2), sp.Exponential(R, 0.5)),
    (sp.Gamma(R, 3, 2), sp.Exponential(R, 0.5)),
    (sp.Gamma(R, 3, 2), sp.Gamma(R, 0.5, 1)),
    (sp.Uniform(R, 0, 2), sp.Uniform(R, 1, 5)),
    (sp.Uniform(N, 0, 3), sp.Uniform(N, 1, 5)),
    (sp.Histogram(R, [0, 1, 3], [0.25, 0.75]), sp.Histogram(R, [-1, 0.5, 2], [0.5, 0.5])),
    (sp.Histogram(N, [0, 1, 4], [0.25, 0.75]), sp.Histogram(N, [-1, 2, 3], [0.5, 0.5])),
    (sp.Leaf(R, TAILS, [0.1, 0.2, 0.3, 0.15, 0.25]), sp.Leaf(R, OTHER_TAILS, [0.3, 0.1, 0.2, 0.2, 0.2])),
]


@pytest.mark.parametrize("pair", LEAF_PAIRS)
def test_products_of_numeric_leaves(pair):
    first, second = map(sp.Circuit, pair)
    product, rows = algebra.multiply(first, second), np.append(np.arange(-3.0, 7), np.linspace(-2.03, 6, 40))[:, None]
    expected = first.log_prob(rows) + second.log_prob(rows)
    assert_allclose(product.log_prob(rows) + product.log_partition, expected, atol=1e-12)


def test_the_mass_of_a_product_of_densities_is_their_integral():
    first, second = sp.Circuit(0.4 * sp.Normal(R, 0, 1) + 0.6 * sp.Normal(R, 3, 2)), sp.Circuit(sp.Normal(R, 1, 0.5))
    area = integrate.quad(lambda x: first.prob({"r": x}) * second.prob({"r": x}), -9, 9)[0]
    assert_allclose(np.exp(algebra.multiply(first, second).log_partition), area)
    with pytest.raises(sp.StructureError, match="No leaf is the product of Normal and Gamma"):
        algebra.multiply(first, sp.Circuit(sp.Gamma(R, 2, 2)))


@pytest.mark.parametrize("pair", LEAF_PAIRS)
@pytest.mark.parametrize("condition", [2, sp.Interval(0.7, 2.2), sp.Not(sp.Interval(0.2, 1.5))])
def test_conditions_on_numeric_variables(pair, condition):
    if isinstance(family := pair[0].family, leaves.Histogram):
        pair = pair[0], sp.Leaf(pair[0].variable, family, pair[0].parameters[::-1])
    circuit = sp.Circuit(0.3 * pair[0] * sp.Bernoulli(X, 0.9) + 0.7 * pair[1] * sp.Bernoulli(X, 0.2))
    name = pair[0].variable.name
    given = {name: condition}
    results = [algebra.marginalize(circuit, name, given)]
    if isinstance(family, leaves.Histogram) and condition != 2:
        results.append(algebra.condition(circuit, given))
        assert_allclose(results[1].expectation(name), circuit.expectation(name, given))
    elif condition != 2:
        with pytest.raises(sp.StructureError, match="marginalize"):
            algebra.condition(circuit, given)
    for result in results:
        assert_allclose(result.prob({"X": 1}), circuit.prob({"X": 1}, given))
        assert_allclose(result.log_partition, circuit.log_prob_of(given), atol=1e-12)


@pytest.mark.parametrize("std", [0.02, 1e-5])
def test_conditioning_keeps_what_no_float_can_hold(std):
    s = sp.Real("s")
    circuit = sp.Circuit(sp.Sum([sp.Normal(R, at, std) * sp.Normal(s, at, std) for at in (0, 1)], [0.5, 0.5]))
    rest = algebra.condition(circuit, {"r": 0})
    for result in (rest, algebra.simplify(rest)):
        assert_allclose(result.log_prob([[0], [1]]), circuit.log_prob([[0, 0], [0, 1]], given="r"), rtol=1e-12)
    with pytest.raises(sp.LimitError, match="no float can hold"):
        algebra.normalize(rest)


def test_empty_scope_after_a_rewrite(tmp_path):
    circuit = sp.Circuit(sp.Product([M, sp.Bernoulli(Z, 0.25)]))
    rest = algebra.condition(circuit, {"X": 1, "Y": 1})
    assert_allclose([rest.prob({"Z": 1}), np.exp(rest.log_partition)], [0.25, 0.096])
    algebra.condition(rest, {"Z": 1}).save(tmp_path / "empty.spc")
    empty = sp.load(tmp_path / "empty.spc")
    assert (empty.variables, empty.prob({}), empty.sample(2).shape) == ((), 1, (2, 0))
    results = [empty, algebra.simplify(empty), algebra.normalize(empty), algebra.multiply(empty, rest)]
    assert_allclose([np.exp(result.log_partition) for result in results], [0.024, 0.024, 1, 0.024 * 0.096])
    assert_allclose(algebra.mix([empty, empty]).log_partition, 0, atol=1e-12)


def test_normalisation_is_not_assumed():
    product = algebra.multiply(sp.Circuit(sp.Categorical(X, [0.2, 0.8])), sp.Circuit(sp.Categorical(X, [0.6, 0.4])))
    assert_allclose([np.exp(product.log_partition), product.prob({"X": 0}), product.prob({})], [0.44, 0.12 / 0.44, 1])


@pytest.mark.parametrize("seed", range(10))
def test_smoothing_keeps_the_value_of_every_row(seed):
    rng = np.random.default_rng(seed)

    def node(scope, depth):
        if len(scope) == 1 or not depth:
            return discrete_leaf(rng, scope[rng.integers(len(scope))])
        if depth % 2:
            return sp.Sum([node(scope, depth - 1) for _ in range(3)], random_weights(rng, 3))
        return node(scope[:1], 0) * node(scope[1:], depth - 1)

    root, variables = node(VARIABLES, 5), [*VARIABLES, Z]
    expected = np.broadcast_to(joint_table(root, variables), (2, 3, 4, 2, 2))
    assert_values(algebra.smooth(root, variables), expected)
    assert algebra.smooth(root, variables, uniform=True).evaluator.is_normalised


def test_simplifying_merges_nested_nodes():
    x, y = sp.Bernoulli(X, 0.1), sp.Bernoulli(Y, 0.2)
    inner = sp.Sum([sp.Product([sp.Product([x]), y]), sp.Bernoulli(X, 0.5) * sp.Bernoulli(Y, 0.2)], [0.5, 0.5])
    assert len(algebra.simplify(sp.Circuit(sp.Sum([inner, x * y], [0.5, 0.5]))).graph) == 6


def test_deep_circuits_overflow_no_stack():
    root = sp.Bernoulli(X, 0.3)
    for _ in range(3000):
        root = sp.Sum([root], [1.0])
    assert_allclose(algebra.simplify(algebra.square(sp.Circuit(root))).prob({"X": 1}), 0.09 / 0.58)


def test_bad_input_is_named():
    coin, other = sp.Circuit(sp.Indicator(X, 0)), sp.Circuit(sp.Indicator(X, 1))
    for error, words, call in [
        (sp.ImpossibleEvidenceError, "probability zero", lambda: algebra.condition(coin, {"X": 1})),
        (sp.InputError, "Did you mean 'X'", lambda: algebra.marginalize(coin, "x")),
        (sp.InputError, "zero everywhere", lambda: algebra.multiply(coin, other)),
        (sp.InputError, "sum to 1", lambda: algebra.mix([coin, other], [0.5, 0.6])),
        (sp.InputError, "only some have Y", lambda: algebra.mix([coin, sp.Circuit(M)])),
        (sp.InputError, "one or more circuits", lambda: algebra.mix([])),
        (sp.InputError, "Expected a Circuit", lambda: algebra.multiply(coin, M)),
        (sp.InputError, "disagree", lambda: algebra.multiply(coin, sp.Circuit(sp.Normal(sp.Real("X"), 0, 1)))),
        (sp.StructureError, "r is not discrete", lambda: algebra.smooth(M, [X, Y, R])),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_conditions_are_not_taken_for_variables_to_sum_out():
    with pytest.raises(sp.InputError, match="given="):
        sp.algebra.marginalize(sp.Circuit(sp.Bernoulli(sp.Binary("coin"), 0.5)), {"coin": 1})
