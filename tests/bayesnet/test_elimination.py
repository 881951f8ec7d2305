"""Elimination under a row's evidence agrees with enumeration, and with the plan that it stands in for."""

import numpy as np
import pytest
from bayesnet.random_networks import confounded, joint, product_of, random_network
from oracles import shared

import sumprod as sp
from sumprod.bayesnet import BayesianNetwork
from sumprod.bayesnet.compilation.sites import find_tables
from sumprod.data.rows import Rows
from sumprod.engine import costs, routing
from sumprod.engine.elimination.buckets import POSTERIORS, Task, eliminate
from sumprod.engine.elimination.factors import factors_of


def eliminated(circuit, cells, budget=np.inf):
    posteriors = np.zeros((cells.shape[1], circuit.schema.state_counts.sum()))
    inputs = circuit.evaluator.features.of_states(cells)
    task = Task(POSTERIORS, budget, posteriors)
    return *eliminate(factors_of(circuit.graph), circuit.evaluator.weights, inputs, task), posteriors


@pytest.mark.parametrize("order", ["smallest", "topological", "shuffled"])
@pytest.mark.parametrize("seed", range(15))
def test_against_enumeration(seed, order):
    network, rng = random_network(seed, count=10), np.random.default_rng(seed)
    circuit = network.compile(rng.permutation(network.order).tolist() if order == "shuffled" else order)
    table, states = joint(network), rng.integers(circuit.schema.state_counts, size=(12, 10)).T
    cells = np.where(rng.random(states.shape) < np.linspace(0, 1, 12), states, np.nan).copy()
    logs, _, posteriors = eliminated(circuit, cells)
    for row, log, found in zip(cells.T, logs, posteriors, strict=True):
        agreeing = table
        for grid, cell in zip(np.indices(table.shape, sparse=True), row, strict=True):
            agreeing = agreeing * ((grid == cell) | np.isnan(cell))
        masses = [np.moveaxis(agreeing, axis, 0).reshape(size, -1).sum(1) for axis, size in enumerate(table.shape)]
        assert np.exp(log) == pytest.approx(agreeing.sum(), rel=1e-12, abs=0)
        np.testing.assert_allclose(found * agreeing.sum(), np.concatenate(masses), rtol=1e-12)


def test_rows_that_are_too_large_or_could_underflow_are_declined():
    names = ["cause", "a", "b", "c", "d"]
    rare, flipped = [[1.0, 1e-200], [1e-200, 1.0]], [[1e-200, 1.0], [1.0, 1e-200]]
    tables = dict(zip(names, [[0.25, 0.75], rare, rare, flipped, flipped], strict=True))
    circuit = BayesianNetwork(map(sp.Binary, names), {name: ["cause"] for name in "abcd"}, tables).compile()
    cells = np.array([[np.nan, 1, 1, 1, 1], [0, 1, 1, 1, 1], [0, 1, 1, 1, np.nan]]).T.copy()
    logs, entries, _ = eliminated(circuit, cells, budget=2)
    assert np.isnan(logs[0]) and entries[0] == np.inf
    assert logs[1:] == pytest.approx(np.log(0.25) + 2 * np.log(1e-200))
    assert np.isnan(eliminated(circuit, cells, budget=1)[0]).tolist() == [True, False, True]


@pytest.mark.parametrize("name", ["pathfinder", "andes", "pigs"])
def test_routed_queries_equal_the_plan(name, monkeypatch):
    network, rng = sp.bayesnet.read(shared(f"bn/{name}.bif.gz")), np.random.default_rng(0)
    circuit, rows = network.compile(), network.sample(70, seed=0)
    rows = rows.mask(rng.random(rows.shape) > np.linspace(-0.1, 0.6, 70)[:, None])  # the first rows are equal
    first, last = network.variables[0], network.variables[-1]
    given = rows.iloc[50].dropna().to_dict() | {last.name: sp.Soft(dict(zip(last.states, [3.0, 0.5], strict=False)))}

    def answers():
        return [
            circuit.log_prob(rows),
            circuit.log_prob(rows[:5], given=first.name),
            circuit.log_prob(rows[:0]),
            circuit.log_partition,
            (best := circuit.most_probable(given=rows)).log_prob,
            circuit.log_prob(best.assignment),
            circuit.most_probable(given=given).log_prob,
            circuit.prob({first: set(first.states[:2])}, given),
            *circuit.marginals(given).values(),
            *circuit.posteriors(rows, network.order[::-7]).values(),
        ]

    routed = answers()
    monkeypatch.setattr(routing, "_LEAST_SIZE", np.inf)
    for found, expected in zip(routed, answers(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_impossible_and_underflowing_rows_in_a_routed_batch(always_eliminating):
    names = ["cause", "copy", "a", "b"]
    tables = {"cause": [0.25, 0.75], "copy": np.eye(2), "a": [[1, 1e-200], [0, 1]], "b": [[0, 1], [1, 1e-200]]}
    circuit = BayesianNetwork(map(sp.Binary, names), {name: ["cause"] for name in names[1:]}, tables).compile()
    rows = np.array([[0, 1, np.nan, np.nan], [np.nan, np.nan, 1, 1], [np.nan, 1, 1, np.nan]])
    with pytest.warns(sp.ImpossibleEvidenceWarning, match="Row 0 has"):
        np.testing.assert_allclose(circuit.posteriors(rows)["cause"][1], [np.nan, 0.75, 1])
    np.testing.assert_allclose(circuit.log_prob(rows), [-np.inf, np.log(1e-200), np.log(0.75)])


@pytest.fixture
def always_eliminating(monkeypatch):
    monkeypatch.setattr(routing, "_LEAST_SIZE", 0)
    for name in ("_PER_VARIABLE", "_PER_PARAMETER"):
        monkeypatch.setattr(costs, name, 0)
    monkeypatch.setattr(costs, "_PER_ENTRY", 1e-9)


@pytest.mark.parametrize("order", ["smallest", "topological"])
@pytest.mark.parametrize("seed", range(10))
def test_expected_counts_against_enumeration(seed, order, always_eliminating):
    network, rng = random_network(seed, count=8), np.random.default_rng(seed)
    circuit, table, names = network.compile(order), joint(network), network.schema.names
    states = Rows(network.sample(12, seed=0), network.schema).cells()
    cells, weights = np.where(rng.random(states.shape) < np.linspace(0, 1, 12), states, np.nan), rng.random(12)
    logs, counts = routing.table_counts(circuit.evaluator, cells, weights)
    expected = np.zeros_like(table)
    for row, weight, log in zip(cells.T, weights, logs, strict=True):
        agreeing = table
        for grid, cell in zip(np.indices(table.shape, sparse=True), row, strict=True):
            agreeing = agreeing * ((grid == cell) | np.isnan(cell))
        assert np.exp(log) == pytest.approx(agreeing.sum())
        expected += weight * agreeing / agreeing.sum()
    for name, site in find_tables(circuit).items():
        family = np.einsum(expected, range(len(names)), [names.index(own) for own in (*site.parents, name)])
        np.testing.assert_allclose(counts[site.index], family, atol=1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_sets_soft_evidence_and_interventions_against_enumeration(seed, always_eliminating):
    network, rng = random_network(seed, count=8), np.random.default_rng(seed)
    done, soft, among, *_ = sorted(network.variables, key=lambda variable: -len(variable.states))
    likelihoods = rng.random(len(soft.states)) * 10.0 ** rng.integers(-200, 200)
    factors = [factor for factor in network.factors if factor[0][-1] != done.name]
    factors += [((done.name,), np.eye(len(done.states))[-1]), ((soft.name,), likelihoods)]
    table = product_of(network.schema.names, factors)
    axis = network.variables.index(among)
    dropped = np.moveaxis(table, axis, 0).reshape(len(among.states), -1).sum(1).argmin()
    np.moveaxis(table, axis, 0)[dropped] = 0
    given = {soft: sp.Soft(dict(zip(soft.states, likelihoods, strict=True))), among: sp.Not(among.states[dropped])}
    found = sp.bayesnet.intervene(network.compile(), {done: done.states[-1]}).marginals(given)
    for axis, name in enumerate(network.schema.names):
        np.testing.assert_allclose(found[name], np.einsum(table, range(8), [axis]) / table.sum(), rtol=1e-10)


@pytest.mark.parametrize("seed", range(6))
def test_drawn_and_best_states_against_enumeration(seed, always_eliminating):
    network, draws = random_network(seed, count=6), 20_000
    circuit, table = network.compile(), joint(network)
    evaluator, seen = circuit.evaluator, np.unravel_index(table.argmax(), table.shape)[0]
    cells = np.full((6, 2), np.nan)
    cells[0, 1] = seen
    _, atoms = routing.drawn_atoms(evaluator, evaluator.features.of_states(cells), draws, np.random.default_rng(0))
    states = atoms - evaluator.layout.atom_start[:-1, None, None]
    for row, own in enumerate([table, table * (np.indices(table.shape)[0] == seen)]):
        expected = draws * own.ravel() / own.sum()
        found = np.bincount(np.ravel_multi_index(tuple(states[:, :, row]), table.shape), minlength=table.size)
        assert (np.abs(found - expected) <= 5 * np.sqrt(expected) + 3 * (expected > 0)).all()
    assert circuit.prob(circuit.most_probable().assignment) == pytest.approx(table.max())


def test_sampling_and_imputing_make_no_plan(always_eliminating, monkeypatch):
    circuit = confounded().compile()
    monkeypatch.setattr(costs, "_QUICK_TO_PLAN", 0)
    monkeypatch.setattr(type(circuit.evaluator), "machine", None)
    assert circuit.sample(20_000, {"T": 1}, seed=0)["Y"].mean() == pytest.approx(0.72, abs=0.02)
    rows = np.array([[np.nan, 1, np.nan, 1], [np.nan, 0, np.nan, 0]])
    assert circuit.impute(rows).tolist() == [[1, 1, 1, 1], [0, 0, 0, 0]]
    assert np.mean(circuit.impute(rows, draws=2000, seed=0), axis=0)[0, 2] == pytest.approx(0.576 / 0.604, abs=0.02)
