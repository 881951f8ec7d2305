"""The compiled engine against the reference evaluator, in every number system and on vector nodes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import all_rows, assert_fits

import sumprod as sp
from sumprod import leaves
from sumprod.data.evidence import Evidence
from sumprod.engine import reference
from sumprod.engine.counts import expected_counts
from sumprod.engine.simd.tallies import Pools
from sumprod.graph.assembler import Assembler, View

PRECISIONS = [("float64", 1e-9), ("float32", 2e-5)]


def random_rows(rng, rows, columns, spread=0.0):
    """Return rows of probabilities with zeros, whose other entries span about `spread` orders of magnitude."""
    matrix = rng.random((rows, columns)) * 10.0 ** -(spread * rng.random((rows, columns)))
    matrix *= rng.random((rows, columns)) > 0.15
    matrix[np.arange(rows), rng.integers(columns, size=rows)] += 0.05
    return matrix / matrix.sum(axis=1, keepdims=True)


def vector_circuit(seed, sizes, precision="float64", spread=0.0):
    """Return a circuit with every kind of vector node, over discrete variables of some sizes and real ones for 0."""
    rng = np.random.default_rng(seed)
    variables = [sp.Discrete(str(i), size) if size else sp.Real(str(i)) for i, size in enumerate(sizes)]
    assembler = Assembler(variables)

    def leaf(position):
        width = rng.choice([1, 2, 5, 9])
        if sizes[position]:
            return assembler.input(
                position, leaves.Categorical(), random_rows(rng, width, sizes[position], spread / 10)
            )
        return assembler.input(position, leaves.Normal(), rng.uniform([-3, 0.02], [3, 1], (width, 2)))

    def dense(child, width):
        return assembler.dense(child, random_rows(rng, width, assembler.width(child), spread))

    def join(left, right, width):
        m, n = assembler.width(left), assembler.width(right)
        tucker = dense(assembler.product([View(left, ((m, 1), (n, 0))), View(right, ((m, 0), (n, 1)))]), width)
        cp = assembler.product([dense(left, width), View(dense(right, width + 2), ((width, 1),), 1)])
        return assembler.sum([tucker, cp], random_rows(rng, width, 2))

    nodes = [leaf(position) for position in range(len(sizes))]
    while len(nodes) > 1:
        nodes = [*nodes[2:], join(nodes[0], nodes[1], rng.choice([2, 3, 7, 11]))]
    dense(nodes[0], 1)
    return sp.Circuit.from_graph(*assembler.finish(), precision=precision)


def hard_rows(circuit, seed, count):
    """Return cells with gaps, noise and outliers, as variables by rows."""
    rng = np.random.default_rng(seed)
    cells = circuit.sample(count, seed=seed).to_numpy(float).T.copy()
    for row, size in zip(cells, circuit.schema.state_counts, strict=True):
        noise = rng.integers(size, size=count) if size else rng.normal(0, 40, count)
        row[:] = np.where(rng.random(count) < 0.15, noise, row)
    cells[rng.random(cells.shape) < 0.2] = np.nan
    return cells


@pytest.mark.parametrize(("precision", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("spread", [0, 300])
@pytest.mark.parametrize("seed", range(4))
def test_likelihood_matches_the_reference(seed, spread, precision, tolerance):
    circuit = vector_circuit(seed, [2, 0, 14, 15, 0, 31, 256, 3, 700], precision, spread)
    assert circuit.evaluator.machine(look_up=True).bits == int(precision[-2:])
    cells = hard_rows(circuit, seed, 150)
    expected = reference.log_prob(circuit.graph, circuit.parameters, cells)
    assert expected[np.isfinite(expected)].min() < -700
    for count in (1, 3, 64, 150):
        assert_allclose(circuit.log_prob(cells.T[:count]), expected[:count], rtol=tolerance)


@pytest.mark.parametrize(("precision", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("spread", [0, 300])
@pytest.mark.parametrize("count", [2, 100])
def test_counts_are_derivatives_of_the_reference(count, spread, precision, tolerance):
    circuit = vector_circuit(5, [2, 0, 20, 3], precision, spread)
    graph, parameters = circuit.graph, circuit.parameters
    cells = hard_rows(circuit, 0, count)
    row_weights = np.random.default_rng(0).random(count)
    logs, counts = expected_counts(circuit.evaluator, cells, row_weights)
    cells, row_weights = cells[:, logs > -np.inf], row_weights[logs > -np.inf]
    base = reference.log_values(graph, parameters, cells)[-1][0]
    starts, lengths = circuit.evaluator.layout.weight_rows
    for entry in (starts + np.random.default_rng(1).integers(lengths)).tolist():
        doubled = parameters.copy()
        doubled[entry] *= 2  # the root is linear in each weight, so this adds exactly its flow
        flows = np.expm1(reference.log_values(graph, doubled, cells)[-1][0] - base)
        assert_allclose(counts.weights[entry], flows @ row_weights, rtol=tolerance, atol=1e-8)
    unfolded = np.zeros(len(circuit.evaluator.weights), precision)
    inputs = circuit.evaluator.prepare(Evidence(cells, {})).inputs
    circuit.evaluator.machine(look_up=False).flows(inputs, np.arange(0), row_weights, unfolded)
    assert_allclose(counts.weights, unfolded[: len(parameters)], rtol=tolerance, atol=1e-8)


@pytest.mark.parametrize(("precision", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("seed", range(3))
def test_posteriors_and_samples_of_vector_circuits(seed, precision, tolerance):
    circuit = vector_circuit(seed, [2, 5, 3, 13], precision)
    states = all_rows(circuit.variables).astype(float)
    joint = np.exp(reference.log_prob(circuit.graph, circuit.parameters, states.T)).reshape(2, 5, 3, 13)
    rows = np.column_stack([np.full((13, 3), np.nan), np.arange(13)])[joint.any(axis=(0, 1, 2))]
    pairs = joint.sum(axis=(0, 2)).T[rows[:, 3].astype(int)]
    assert_allclose(circuit.posteriors(rows)["1"], pairs / pairs.sum(axis=1, keepdims=True), rtol=tolerance)
    drawn = circuit.sample(30_000, {"2": sp.Not(0)}, seed=seed).to_numpy()
    joint[:, :, 0] = 0
    assert_fits(np.bincount(np.ravel_multi_index(drawn.T, joint.shape), minlength=joint.size), joint / joint.sum())


@pytest.mark.parametrize(("precision", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("count", [1, 100])
def test_tables_that_are_looked_up_pass_their_flows_to_their_atoms(count, precision, tolerance):
    circuit = vector_circuit(3, [2, 0, 20, 1, 170], precision, 30)
    evaluator, cells = circuit.evaluator, hard_rows(circuit, 1, count)
    cells[2, 0] = cells[4, 0] = np.nan
    base = reference.log_prob(circuit.graph, circuit.parameters, cells)
    cells, base = cells[:, base > -np.inf], base[base > -np.inf]
    expected = []
    for position, size in [(2, 20), (3, 1), (4, 170)]:
        for state in range(size):
            completed = cells.copy()
            completed[position] = state
            chances = np.exp(reference.log_prob(circuit.graph, circuit.parameters, completed) - base)
            expected.append(np.where(np.isnan(cells[position]), chances, cells[position] == state))
    inputs, (atoms, _) = evaluator.prepare(Evidence(cells, {})).inputs, evaluator.layout.atoms_of([2, 3, 4])
    machine, factors = evaluator.machine(look_up=True), np.random.default_rng(0).random(len(atoms))
    assert_allclose(machine.flows(inputs, atoms).atoms, expected, rtol=tolerance, atol=1e-12)
    assert_allclose(machine.flows(inputs, atoms[5::7]).atoms, expected[5::7], rtol=tolerance, atol=1e-12)
    pooled = machine.flows(inputs, atoms, pools=Pools(np.array([8, 13, 170]), factors)).atoms
    assert_allclose(pooled, np.add.reduceat(factors[:, None] * expected, [0, 8, 21]), rtol=tolerance, atol=1e-12)


def test_many_draws_from_a_wide_sum_are_those_that_one_at_a_time_gives():
    rng, x, y = np.random.default_rng(0), sp.Discrete("x", 37), sp.Discrete("y", 3)
    parts = [sp.Indicator(x, state) * sp.Categorical(y, random_rows(rng, 1, 3)[0]) for state in range(37)]
    evaluator = sp.Circuit(sp.Sum(parts, random_rows(rng, 1, 37)[0])).evaluator
    inputs = evaluator.prepare(Evidence(np.array([[np.nan] * 5, [0, 1, np.nan, 2, 0]]), {})).inputs
    seeds, machine = rng.integers(2**64, size=(200, 5), dtype=np.uint64), evaluator.machine(look_up=True)
    together = machine.select(inputs, seeds, evaluator.layout.channel_variable)[1]
    apart = [machine.select(inputs, own[None], evaluator.layout.channel_variable)[1] for own in seeds]
    assert np.array_equal(together, np.concatenate(apart, axis=1))


def test_small_weights_after_a_large_one_do_not_round_out_of_the_flows():
    transitions = 2.5e-8 + np.eye(128) * (1 - 128 * 2.5e-8)  # each is below half the last digit of the diagonal
    exact = sp.structures.HMM(np.full(128, 1 / 128), transitions, np.ones((1, 128))).to_circuit(12)
    fast = exact.with_parameters(exact.parameters, precision="float32")
    counts = [expected_counts(c.evaluator, np.zeros((12, 5)), np.ones(5))[1].weights for c in (fast, exact)]
    assert_allclose(*counts, rtol=1e-5)
