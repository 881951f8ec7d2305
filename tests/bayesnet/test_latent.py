"""The decompilations of Zhao, Peharz and Butz, and the figures and Theorem 1 of Papantonis and Belle."""

import numpy as np
import pytest
from bayesnet.random_networks import arcs_of, built_by_hand, joint_of, random_network
from oracles import discrete_leaf, joint_table, random_root

import sumprod as sp
from sumprod.bayesnet import BayesianNetwork, assume_causal
from sumprod.bayesnet.causal.interventions import intervene
from sumprod.bayesnet.decompilation.methods import decompile

METHODS = ["zhao", "peharz", "butz"]


def binary_network(parents):
    rng = np.random.default_rng(0)
    tables = {name: rng.dirichlet([1, 1], [2] * len(own)) for name, own in parents.items()}
    return BayesianNetwork(map(sp.Binary, parents), parents, tables)


def arcs(text):
    return {tuple(arc.split(">")) for arc in text.split()}


def observed_joint(latent, circuit):
    """Return the joint distribution of the observed variables by enumerating them in the latent network."""
    states = np.meshgrid(*(np.array(v.states, object) for v in circuit.variables), indexing="ij")
    rows = np.stack([np.full(states[0].shape, np.nan)] * len(latent.latents) + list(states), axis=-1)
    return np.exp(latent.to_network().compile().log_prob(rows.reshape(-1, rows.shape[-1]))).reshape(states[0].shape)


CHAIN = binary_network({"X1": [], "X2": ["X1"], "X3": ["X2"]})
FIGURE_1B = arcs("Z1>X1 Z1>X2 Z1>X3 Z2>X2 Z2>X3 Z3>X2 Z3>X3 Z4>X3 Z5>X3")


@pytest.mark.parametrize("circuit", [CHAIN.compile("topological"), built_by_hand(CHAIN)])
def test_figures_1b_and_1c(circuit):
    assert arcs_of(decompile(circuit, "zhao")) == FIGURE_1B
    assert arcs_of(decompile(circuit, "peharz")) == FIGURE_1B | arcs("Z1>Z2 Z1>Z3 Z1>Z4 Z1>Z5 Z2>Z4 Z2>Z5 Z3>Z4 Z3>Z5")
    assert arcs_of(decompile(circuit)) == arcs("X1>X2 X2>X3")


def test_figure_1d():
    x3 = [sp.Sum([sp.Indicator(sp.Binary("X3"), state) for state in (0, 1)], row) for row in CHAIN.table("X3")]
    found = decompile(sp.Circuit(sp.Sum([sp.Sum(x3, row) for row in CHAIN.table("X2")], CHAIN.table("X1"))), "butz")
    assert arcs_of(found) == arcs("Z1>Z2 Z2>X3")
    for name, original in zip(found.parents, CHAIN.parents, strict=True):
        np.testing.assert_allclose(found.table(name), CHAIN.table(original))


def butz_arcs(network):
    """Return the arcs of Butz's network, with each latent named after the variable that copies it."""
    found = decompile(network.compile(list(network.parents)[::-1]), "butz")
    copies = {own[0]: name for name, own in found.parents.items() if any(name in p for p in network.parents.values())}
    return {(copies[parent], copies.get(child, child)) for parent, child in arcs_of(found) if copies[parent] != child}


def test_butz_gives_the_moral_closure():
    network = binary_network({"A": [], "B": ["A"], "C": [], "D": ["C"], "E": ["B", "D"]})
    assert butz_arcs(network) == arcs_of(network) | arcs("B>D B>C")
    closed = binary_network({"A": [], "B": ["A"], "C": ["B"], "D": ["B", "C"], "E": ["B", "D"]})
    hmm = binary_network({"H1": [], "O1": ["H1"], "H2": ["H1"], "O2": ["H2"], "H3": ["H2"], "O3": ["H3"]})
    assert butz_arcs(closed) == arcs_of(closed)
    assert butz_arcs(hmm) == arcs_of(hmm)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(12))
def test_summing_out_the_latents_gives_the_circuit(method, seed):
    variables = [sp.Binary("a"), sp.Discrete("Z1", 3)]
    root = random_root(np.random.default_rng(seed), variables, discrete_leaf, normalized=seed % 2 == 0)
    circuit, table = sp.Circuit(root, variables), joint_table(root, variables)
    np.testing.assert_allclose(observed_joint(decompile(circuit, method), circuit), table / table.sum(), atol=1e-14)


@pytest.mark.parametrize("seed", range(5))
def test_vector_nodes_and_constants(seed):
    circuit = random_network(seed, count=6).compile()
    np.testing.assert_allclose(observed_joint(decompile(circuit, "butz"), circuit), joint_of(circuit), atol=1e-14)


@pytest.mark.parametrize("method", METHODS)
def test_theorem_1_interventions_change_nothing(method):
    circuit = CHAIN.compile("topological")
    latent = assume_causal(decompile(circuit, method).to_network().compile())
    for actions, event in [({"X1": 1}, {"X2": 0, "X3": 1}), ({"X2": 0}, {"X3": 1}), ({"X1": 0, "X2": 1}, {"X3": 0})]:
        assert intervene(latent, actions).prob(event) == pytest.approx(circuit.prob(event))
        assert intervene(circuit, actions).prob(event) != pytest.approx(circuit.prob(event))


def test_the_graph_is_there_when_the_tables_are_not():
    chain = binary_network({f"X{i}": [f"X{i - 1}"] if i else [] for i in range(30)})
    found = decompile(chain.compile("topological"), "zhao")
    assert len(found.parents["X29"]) == 59
    with pytest.raises(sp.LimitError, match="would have"):
        found.to_network()
    x = sp.Real("x")
    found = decompile(sp.Circuit(0.3 * sp.Normal(x, 0, 1) + 0.7 * sp.Normal(x, 5, 1)), "peharz")
    assert found.parents["x"] == ("Z1",)
    np.testing.assert_allclose(found.table("Z1"), [0.3, 0.7])
    with pytest.raises(sp.StructureError, match="x is not discrete"):
        found.table("x")


@pytest.mark.parametrize("layer", ["cp", "tucker"])
def test_dense_sums(layer):
    variables = [sp.Binary("a"), sp.Discrete("b", 3), sp.Binary("c")]
    circuit = sp.structures.einsum(variables, regions="random-tree", layer=layer, units=2, seed=0)
    for method in METHODS:
        np.testing.assert_allclose(observed_joint(decompile(circuit, method), circuit), joint_of(circuit), rtol=1e-5)


def test_a_wide_dense_circuit_has_a_graph():
    variables = [sp.Binary(f"x{i}") for i in range(16)]
    circuit = sp.structures.einsum(variables, regions="random-tree", layer="cp", units=450, seed=0)
    assert circuit.graph.size > 5e6
    found = decompile(circuit, "zhao")
    assert all(len(found.parents[variable.name]) > 3 * 450 for variable in variables)
