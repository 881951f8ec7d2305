"""Structural properties, against enumeration."""

import itertools

import numpy as np
import pytest
from oracles import random_root, random_weights, shared

import sumprod as sp
from sumprod import leaves
from sumprod.engine.reference import log_values
from sumprod.graph.assembler import Assembler, View
from sumprod.graph.branching import branches_on_a_variable
from sumprod.graph.properties import Verdict, structural_properties

A, B, C, X = sp.Binary("a"), sp.Binary("b"), sp.Discrete("c", 3), sp.Real("x")


def verdict(circuit, name="deterministic"):
    circuit = circuit if isinstance(circuit, sp.Circuit) else sp.Circuit(circuit)
    return structural_properties(circuit.graph, circuit.parameters)[name]


def is_deterministic(circuit):
    """With every positive parameter set to 1, the root counts the paths that explain a row."""
    cells = np.array(list(itertools.product(*map(range, circuit.schema.state_counts))), float).T
    return bool(log_values(circuit.graph, (circuit.parameters > 0) * 1.0, cells)[-1].max() < 0.1)


def sparse_leaf(rng, variable):
    if rng.random() < 0.7:
        return sp.Indicator(variable, rng.integers(len(variable.states)))
    return sp.Categorical(variable, random_weights(rng, len(variable.states), zeros=0.6))


def test_verdicts_on_random_circuits_are_right():
    variables, found = [sp.Discrete(name, 4) for name in "pqr"], []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        circuit = sp.Circuit(random_root(rng, variables, sparse_leaf), variables)
        sparser = circuit.parameters.copy()
        for start, length in zip(*circuit.evaluator.layout.weight_rows, strict=True):
            weights = sparser[start : start + length]
            weights[(rng.random(length) < 0.7) & (weights < weights.max())] = 0
        for case in (circuit, circuit.with_parameters(sparser)):
            found.append(verdict(case).holds)
            assert found[-1] in (None, is_deterministic(case)), seed
    assert found.count(True) > 100 and found.count(False) > 100 and found.count(None) < 30


def random_views(rng, assembler, node, count):
    """Return views of a node that have the same random axes, and offsets of their own."""
    while True:
        axes = tuple((int(rng.integers(1, 4)), int(rng.choice([0, 0, 1, 1, 2, 3, 6]))) for _ in range(3))
        if (room := assembler.width(node) - sum((size - 1) * stride for size, stride in axes)) >= min(count, 2):
            return [View(node, axes, int(offset)) for offset in rng.integers(room, size=count)]


def test_the_rule_for_strided_views_is_sound():
    proved = 0
    for seed in range(3000):
        rng, assembler = np.random.default_rng(seed), Assembler([C])
        node = assembler.product([View(assembler.indicators(0), ((2, 0), (3, 1), (seed % 3 + 1, 0)))])
        inner = assembler.product(random_views(rng, assembler, node, 1))
        node = assembler.sum(random_views(rng, assembler, inner if assembler.width(inner) > 1 else node, 2), None)
        graph, parameters = assembler.finish()
        if branches_on_a_variable(graph, node):
            proved += 1
            assert log_values(graph, parameters, np.arange(3.0)[None])[node].max() < 0.1, seed
    assert proved > 50


@pytest.mark.parametrize(("weights", "holds"), [([[1, 0], [0, 1]], True), ([[1, 0], [0.5, 0.5]], False)])
def test_vector_nodes(weights, holds):
    assembler = Assembler([A, B])
    left = assembler.dense(assembler.indicators(0), weights)
    right = assembler.input(1, leaves.Categorical(), [[0.3, 0.7], [0.6, 0.4]])
    assembler.dense(assembler.product([left, right]), [[0.5, 0.5]])
    circuit = sp.Circuit.from_graph(*assembler.finish())
    assert verdict(circuit).holds is holds is is_deterministic(circuit)


def test_children_that_no_single_variable_parts():
    def pair(a, b):
        return sp.Indicator(A, a) * sp.Indicator(B, b)

    same, different = 0.5 * pair(0, 0) + 0.5 * pair(1, 1), 0.5 * pair(0, 1) + 0.5 * pair(1, 0)
    coins = sp.Categorical(C, [0.2, 0.3, 0.5]), sp.Categorical(C, [0.6, 0.3, 0.1])
    assert verdict(sp.Sum([sp.Product([same, coins[0]]), sp.Product([different, coins[1]])], [0.5, 0.5]))


def test_parts_without_weight_do_not_count():
    mixture = sp.Sum([sp.Bernoulli(A, 0.1), sp.Bernoulli(A, 0.9)], [0.5, 0.5])
    assert verdict(sp.Sum([mixture, sp.Indicator(A, 0)], [0, 1]))
    assert verdict(sp.Sum([mixture, sp.Indicator(A, 0)], [1, 0])) == Verdict(
        False, "Two children of the sum node 2 (over a) can be positive at once."
    )


N = sp.Count("n")


@pytest.mark.parametrize(
    ("first", "second", "holds"),
    [
        (sp.Uniform(X, 0, 1), sp.Uniform(X, 2, 3), True),
        (sp.Uniform(X, 0, 1), sp.Uniform(X, 1, 3), False),  # both hold 1
        (sp.Uniform(X, -2, -1), sp.Exponential(X, 1), True),
        (sp.Uniform(X, -2, 0), sp.Gamma(X, 2, 1), True),
        (sp.Uniform(X, -2, 0.1), sp.LogNormal(X, 0, 1), False),
        (sp.Normal(X, 0, 1e-9), sp.Normal(X, 1e9, 1e-9), False),
        (sp.Histogram(X, [0, 1, 2, 3], [0.5, 0, 0.5]), sp.Histogram(X, [0, 1, 2, 3], [0, 1, 0]), True),
        (sp.Histogram(X, [0, 1, 2, 3], [0.5, 0, 0.5]), sp.Uniform(X, 1.2, 1.8), True),
        (sp.Histogram(X, [0, 1, 2, 3], [0.5, 0, 0.5]), sp.Histogram(X, [1.5, 2.5], [1]), False),
        (sp.Uniform(N, 0, 4), sp.Uniform(N, 5, 9), True),
        (sp.Uniform(N, 50, 60), sp.Poisson(N, 1), False),
        (sp.Binomial(N, 3, 0.5), sp.Uniform(N, 5, 9), None),
    ],
)
def test_numeric_supports(first, second, holds):
    found = verdict(0.5 * first + 0.5 * second)
    assert found.holds is holds and bool(found) is (holds is True)


@pytest.mark.parametrize(
    ("name", "order"), [("asia", "topological"), ("alarm", "topological"), ("alarm", "smallest"), ("pigs", "smallest")]
)
def test_compiled_networks_are_proved_from_their_maps(name, order):
    circuit = sp.bayesnet.read(shared(f"bn/{name}.bif.gz")).compile(order=order)
    assert verdict(circuit) == Verdict(True, "Each sum branches on the states of a variable.")


@pytest.mark.parametrize(("corner", "holds"), [(1.0, False), (0.0, None)])
def test_huge_graphs_are_not_examined_unit_by_unit(corner, holds):
    assembler, weights = Assembler([A]), np.ones((1000, 1000))
    weights[0, 0] = corner
    wide = assembler.dense(assembler.input(0, leaves.Categorical(), np.full((1000, 2), 0.5)), weights)
    assembler.dense(wide, np.ones((1, 1000)))
    assert verdict(sp.Circuit.from_graph(*assembler.finish())).holds is holds


def test_structured_decomposability_is_that_scopes_nest():
    variables, found = [sp.Binary(name) for name in "pqrs"], set()
    for seed in range(100):
        circuit = sp.Circuit(random_root(np.random.default_rng(seed), variables[: 2 + seed % 3], sparse_leaf))
        nest = all(one & two in (0, one, two) for one in circuit.graph.scopes for two in circuit.graph.scopes)
        structured = verdict(circuit, "structured decomposable")
        assert structured.holds is nest and (nest or " node " in structured.reason)
        assert verdict(circuit, "smooth") and verdict(circuit, "decomposable")
        found.add(nest)
    assert found == {True, False}
