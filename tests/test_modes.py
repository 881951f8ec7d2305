"""The most probable assignments, against enumeration."""

import json

import numpy as np
import pandas as pd
import pytest
from bayesnet.random_networks import joint, random_network
from numpy.testing import assert_allclose
from oracles import all_rows, random_discrete_case, random_root, random_weights
from scipy import stats
from test_discrete_queries import conditioned_case, rows_with_gaps
from test_engine import vector_circuit

import sumprod as sp
from sumprod.cli import main
from sumprod.engine import costs, routing
from sumprod.queries.map import search


@pytest.fixture(params=["whole circuit", "tables"])
def each_bound(request, monkeypatch):
    if request.param == "tables":
        monkeypatch.setattr(search, "_PATIENCE", -1)


def some_axes(seed, count):
    rng = np.random.default_rng(seed)
    return sorted(rng.choice(count, rng.integers(1, count + 1), replace=False).tolist())


def summed_to(table, axes):
    return table.sum(axis=tuple(axis for axis in range(table.ndim) if axis not in axes))


def probability_of(assignment, table, variables):
    return table[tuple(variable.states.index(assignment[variable.name]) for variable in variables)]


@pytest.mark.parametrize("seed", range(30))
def test_the_k_best_of_any_variables_under_any_conditions(seed, each_bound):
    circuit, conditions, posterior = conditioned_case(seed)
    axes = some_axes(seed, 5)
    table, variables = summed_to(posterior, axes), [circuit.variables[axis] for axis in axes]
    ranked = np.sort(table[table > 0])[::-1]
    best = circuit.most_probable(variables, conditions)
    assert best.exact
    assert_allclose([np.exp(best.log_prob), probability_of(best.assignment, table, variables)], ranked[0], rtol=1e-9)
    modes = circuit.most_probable(variables, conditions, k=7)
    assert_allclose([np.exp(mode.log_prob) for mode in modes], ranked[:7], rtol=1e-9)
    assert_allclose([probability_of(mode.assignment, table, variables) for mode in modes], ranked[:7], rtol=1e-9)
    assert len({tuple(mode.assignment.values()) for mode in modes}) == len(modes)


@pytest.mark.parametrize("seed", range(10))
def test_each_row_gets_its_own_answer(seed, each_bound):
    circuit, joint = random_discrete_case(seed)
    rows, tables = rows_with_gaps(circuit, joint, seed, count=20)
    axes = some_axes(seed, 5)
    variables = [circuit.variables[axis] for axis in axes]
    best = circuit.most_probable(variables, rows)
    for row, table in enumerate(tables):
        own = summed_to(table, axes) / table.sum()
        found = probability_of(best.assignment.astype(object).iloc[row], own, variables)
        assert_allclose([np.exp(best.log_prob[row]), found], own.max(), rtol=1e-9)


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("seed", range(3))
def test_dense_circuits(seed, precision):
    sizes = [2, 5, 3, 13, 4]
    circuit, exact = vector_circuit(seed, sizes, precision), vector_circuit(seed, sizes)
    joint = np.exp(exact.log_prob(all_rows(circuit.variables))).reshape(sizes)
    assert_allclose(np.exp(circuit.most_probable().log_prob), joint.max(), rtol=1e-9)
    assert_allclose(np.exp(circuit.most_probable(["1", "3"]).log_prob), summed_to(joint, [1, 3]).max(), rtol=1e-9)


def test_the_heaviest_component_need_not_hold_the_mode():
    x, y = sp.Binary("X"), sp.Discrete("Y", 3)
    flat, peaked = sp.Categorical(y, [1 / 3] * 3), sp.Categorical(y, [0.9, 0.05, 0.05])
    best = sp.Circuit(0.6 * sp.Indicator(x, 0) * flat + 0.4 * sp.Indicator(x, 1) * peaked).most_probable(time_limit=0)
    assert (best.assignment, np.exp(best.log_prob)) == ({"X": 1, "Y": 0}, pytest.approx(0.36))


def test_running_out_of_time_raises_with_the_best_so_far():
    rng, variables = np.random.default_rng(0), [sp.Binary(str(i)) for i in range(12)]
    parts = [sp.Product([sp.Bernoulli(v, rng.uniform(0.1, 0.9)) for v in variables]) for _ in range(40)]
    circuit = sp.Circuit(sp.Sum(parts, np.full(40, 1 / 40)))
    with pytest.raises(sp.NotProvedError, match="time limit of 0 s") as refusal:
        circuit.most_probable(time_limit=0)
    rough, truth = refusal.value.best, circuit.log_prob(all_rows(variables)).max()
    assert rough == circuit.most_probable(time_limit=0, approximate=True)
    assert not rough.exact and rough.log_prob <= truth + 1e-12 < rough.upper_bound
    assert_allclose([circuit.log_prob_of(rough.assignment), circuit.most_probable().log_prob], [rough.log_prob, truth])


x, n, side = sp.Real("x"), sp.Count("n"), sp.Binary("side")


def whole_leaf(rng, variable):
    if variable.name == "n":
        return sp.Binomial(n, 5, rng.uniform(0.05, 0.95))
    if variable.name == "m":
        return sp.Histogram(variable, [0, 1, 3, 4], random_weights(rng, 3))
    return sp.Categorical(variable, random_weights(rng, 2, zeros=0.1))


@pytest.mark.parametrize("seed", range(20))
def test_counts_and_histograms_among_many_variables(seed, each_bound):
    rng, variables = np.random.default_rng(seed), [n, sp.Count("m"), *(sp.Binary(str(i)) for i in range(6))]
    circuit = sp.Circuit(random_root(rng, variables, whole_leaf, normalized=seed % 2 > 0), variables)
    grid = np.indices(shape := (6, 4, *[2] * 6)).reshape(8, -1).T
    masses, axes = np.exp(circuit.log_prob(grid)), some_axes(seed, 8)
    names = [variables[axis].name for axis in axes]

    def check(weights, assignment, log_prob):
        table = summed_to((masses * weights).reshape(shape), axes) / (masses @ weights)
        assert_allclose([np.exp(log_prob), table[tuple(int(assignment[name]) for name in names)]], table.max())

    likelihoods = rng.uniform(0.1, 5, 6)
    for condition, weights in [
        (sp.Not(2), grid[:, 0] != 2),
        ({0, 1, 4}, np.isin(grid[:, 0], [0, 1, 4])),
        (sp.Soft(dict(enumerate(likelihoods))), likelihoods[grid[:, 0]]),
    ]:
        best = circuit.most_probable(names, {"n": condition})
        check(weights, best.assignment, best.log_prob)
    rows = np.where(rng.random((12, 8)) < 0.7, np.nan, circuit.sample(12, seed=seed).to_numpy(float))
    best = circuit.most_probable(names, rows)
    for place, row in enumerate(rows):
        check(((grid == row) | np.isnan(row)).all(axis=1), best.assignment.iloc[place], best.log_prob[place])


def test_weights_too_small_for_tables_keep_their_part(each_bound):
    bits = [sp.Binary(str(i)) for i in range(5)]
    near, far = (sp.Normal(x, mean, 1) for mean in (0, -50))
    zeros, rest = (sp.Product([sp.Bernoulli(bit, p) for bit in bits]) for p in (0, 0.9))
    modes = sp.Circuit(0.5 * near * zeros + 0.5 * far * rest).most_probable(bits, {"x": 0}, k=2)
    assert_allclose([mode.log_prob for mode in modes], [0, 5 * np.log(0.9) - 1250], atol=1e-9)


def test_a_list_that_time_cut_short_is_not_passed_off_as_complete():
    circuit = sp.Circuit(sp.Product([sp.Bernoulli(sp.Binary(str(i)), 0.1 + i / 100) for i in range(30)]))
    with pytest.raises(sp.NotProvedError, match="time limit"):
        circuit.most_probable(k=100, time_limit=0)


def test_tied_assignments_among_many_impossible_ones(each_bound):
    bits = [sp.Binary(str(i)) for i in range(120)]
    a, b = ([[sp.Indicator(bit, state) for state in (0, 1)] for bit in half] for half in (bits[:60], bits[60:]))
    circuit = sp.Circuit(sp.Product([0.5 * p[0] * q[1] + 0.5 * p[1] * q[0] for p, q in zip(a, b, strict=True)]))
    assert len(circuit.most_probable(k=3, time_limit=0, approximate=True)) >= 1
    modes = circuit.most_probable(k=3)
    assert_allclose([circuit.log_prob_of(mode.assignment) for mode in modes], [-60 * np.log(2)] * 3)


def test_a_bin_that_an_interval_only_touches_holds_no_mode():
    circuit = sp.Circuit(sp.Histogram(x, [0, 1, 2], [0.1, 0.9]) * sp.Bernoulli(side, 0.2))
    best = circuit.most_probable(given={"x": sp.Interval(high=1)})
    assert (best.assignment["x"], np.exp(best.log_prob)) == pytest.approx((0.5, 0.8))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({"time_limit": None}, "number of seconds"), ({"k": 0}, "from 1 up"), ({"variables": {"side": 1}}, "given=")],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(sp.InputError, match=words):
        sp.Circuit(sp.Bernoulli(side, 0.2)).most_probable(**arguments)


def test_numeric_modes_where_they_are_exact():
    tagged = sp.Circuit(
        0.7 * sp.Normal(x, 0, 3) * sp.Indicator(side, 0) + 0.3 * sp.Normal(x, 2, 0.1) * sp.Indicator(side, 1)
    )
    assert tagged.most_probable().assignment == {"x": 2, "side": 1}
    assert tagged.most_probable(given={"x": sp.Interval(high=-1)}).assignment == {"x": -1, "side": 0}
    assert list(tagged.most_probable("x", pd.DataFrame({"side": [0, 1]})).assignment["x"]) == [0, 2]
    counts = sp.Circuit(0.5 * sp.Poisson(n, 20.5) + 0.5 * sp.Binomial(n, 90, 0.3))
    masses = stats.poisson(20.5).pmf(range(99)) + stats.binom(90, 0.3).pmf(range(99))
    assert counts.most_probable().assignment == {"n": masses.argmax()}
    bins = sp.Circuit(sum(0.5 * sp.Histogram(x, [0, 1, 2, 4], masses) for masses in ([0.6, 0.4, 0], [0, 0.3, 0.7])))
    assert (bins.most_probable().assignment, np.exp(bins.most_probable().log_prob)) == ({"x": 1.5}, pytest.approx(0.35))


def test_overlapping_densities_need_an_approximation_to_be_asked_for():
    circuit = sp.Circuit(0.4 * sp.Normal(x, 0, 1) + 0.6 * sp.Normal(x, 1, 1))
    with pytest.raises(sp.NotProvedError, match="no exact form"):
        circuit.most_probable()
    rough = circuit.most_probable(approximate=True)
    assert (
        not rough.exact and rough.log_prob < circuit.log_prob(np.linspace(0, 1, 99)[:, None]).max() < rough.upper_bound
    )


def test_impossible_evidence():
    circuit = sp.Circuit(sp.Indicator(side, 0) * sp.Poisson(n, 2.5))
    with pytest.raises(sp.ImpossibleEvidenceError):
        circuit.most_probable(given={"side": 1})
    with pytest.warns(sp.ImpossibleEvidenceWarning, match="Row 0 has"):
        assert_allclose(circuit.most_probable("n", pd.DataFrame({"side": [1, 0]})).assignment["n"], [np.nan, 2])


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_compiled_networks_need_no_search(seed, is_routed, monkeypatch):
    if is_routed:
        monkeypatch.setattr(routing, "_LEAST_SIZE", 0)
        monkeypatch.setattr(costs, "_PER_OPERATION_IN_TILE", 1e3)
    network = random_network(seed, count=7)
    circuit = network.compile()
    rows, tables = rows_with_gaps(circuit, joint(network), seed, count=20)
    best, flat = circuit.most_probable(given=rows, time_limit=0), tables.reshape(20, -1)
    assert_allclose(np.exp(best.log_prob), flat.max(axis=1) / flat.sum(axis=1), rtol=1e-9)
    assert_allclose(np.exp(circuit.log_prob(best.assignment)), flat.max(axis=1), rtol=1e-9)


def test_any_deterministic_circuit_needs_no_search(monkeypatch):
    rng, states = np.random.default_rng(0), [sp.Discrete(str(i), 4) for i in range(5)]
    below = [sp.Bernoulli(side, 0.3), sp.Bernoulli(side, 0.9)]
    for variable in states:  # no branch has an indicator, but their leaves share no state
        low, high = (sp.Categorical(variable, masses) for masses in ([0.4, 0.6, 0, 0], [0, 0, 0.9, 0.1]))
        below = [sp.Sum([low * below[0], high * below[1]], rng.dirichlet([5, 5])) for _ in range(2)]
    circuit = sp.Circuit(below[0])
    assert sp.information.tractability(circuit)["most probable row"]
    ranked = np.sort(circuit.log_prob(all_rows(circuit.variables)))[::-1]
    assert_allclose([mode.log_prob for mode in circuit.most_probable(k=9)], ranked[:9])
    monkeypatch.setattr(search.Search, "run", None)
    assert_allclose(circuit.most_probable().log_prob, ranked[0])


def test_the_command(tmp_path, capsys):
    sp.Circuit(sp.Bernoulli(side, 0.2) * sp.Poisson(n, 2.5)).save(path := str(tmp_path / "model.spc"))
    assert main(["map", path, "side", "-k", "2", "--json"]) == 0
    modes = json.loads(capsys.readouterr().out)
    assert [mode["assignment"] for mode in modes] == [{"side": 0}, {"side": 1}]
    assert_allclose([mode["log_prob"] for mode in modes], np.log([0.8, 0.2]))
    assert main(["map", path, "--given", "n>4"]) == 0
    assert capsys.readouterr().out.split()[:4] == ["side", "0", "n", "5"]
    sp.Circuit(sp.Histogram(x, [0.1, 0.2], [1])).save(path)
    assert main(["map", path]) == 0
    assert capsys.readouterr().out.split()[:2] == ["x", "0.15"]
