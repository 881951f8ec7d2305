"""Seeded random circuits of several kinds, and their values in every state."""

import numpy as np
from oracles import all_rows, discrete_leaf, random_root, random_weights
from test_engine import vector_circuit

import sumprod as sp
from sumprod.engine import reference

VARIABLES = [sp.Discrete(str(i), size) for i, size in enumerate([2, 3, 4, 2])]


def values(circuit, variables=None):
    """Return the unnormalised value in every state, from the reference evaluator, with one axis per variable."""
    variables = list(circuit.variables if variables is None else variables)
    shape = [len(variable.states) for variable in variables]
    cells = np.indices(shape, float).reshape(len(shape), -1) if shape else np.empty((0, 1))
    own = cells[[[v.name for v in variables].index(name) for name in circuit.schema.names]]
    return np.exp(reference.log_values(circuit.graph, circuit.parameters, own)[-1][0]).reshape(shape)


def engine_values(circuit):
    """Return the same from the compiled engine."""
    logs = circuit.log_prob(all_rows(circuit.variables)) + circuit.log_partition
    return np.exp(logs).reshape(circuit.schema.state_counts)


def scalar(seed, variables=VARIABLES):
    rng = np.random.default_rng(seed)
    return sp.Circuit(random_root(rng, variables, discrete_leaf, normalized=seed % 2 > 0), variables)


def structured_root(rng, variables, make_sum, make_leaf=discrete_leaf):
    """Return shared nodes that always split their variables in the middle."""

    def nodes(scope):
        if len(scope) == 1:
            return [make_leaf(rng, scope[0]) for _ in range(3)]
        left, right = nodes(scope[: len(scope) // 2]), nodes(scope[len(scope) // 2 :])
        products = [left[rng.integers(len(left))] * right[rng.integers(len(right))] for _ in range(4)]
        return [make_sum(products[: rng.integers(2, 5)]) for _ in range(2)]

    return nodes(list(variables))[0]


def structured(seed, variables=VARIABLES):
    rng = np.random.default_rng(seed)
    root = structured_root(rng, variables, lambda parts: sp.Sum(parts, random_weights(rng, len(parts))))
    return sp.Circuit(root, variables)


def decision_tree(seed, zeros=0.1):
    """Return a deterministic circuit whose branches test the variables in different orders."""
    rng = np.random.default_rng(seed)

    def node(scope):
        if len(scope) == 1:
            return sp.Categorical(scope[0], random_weights(rng, len(scope[0].states), zeros))
        first, *rest = [scope[i] for i in rng.permutation(len(scope))]
        branches = [sp.Indicator(first, state) * node(rest) for state in first.states]
        return sp.Sum(branches, random_weights(rng, len(branches), zeros))

    return sp.Circuit(node(VARIABLES), VARIABLES)


def vector(seed):
    return vector_circuit(seed, [2, 3, 4, 2])


def einsum(seed, layer="cp"):
    circuit, rng = sp.structures.einsum(VARIABLES, "random-tree", layer, 3, 0), np.random.default_rng(seed)
    lengths = circuit.evaluator.layout.probability_rows[1]
    parameters = np.concatenate([rng.dirichlet(np.ones(length)) for length in lengths])
    return circuit.with_parameters(parameters, precision="float64")


def network(seed, order="smallest", parents=None, zeros=0.1):
    rng = np.random.default_rng(seed)
    parents = parents or {"1": ["0"], "2": ["0"], "3": ["1", "2"]}
    tables = {}
    for variable in VARIABLES:
        shape = [len(VARIABLES[int(name)].states) for name in parents.get(variable.name, [])]
        rows = [random_weights(rng, len(variable.states), zeros) for _ in range(int(np.prod(shape)))]
        tables[variable.name] = np.reshape(rows, [*shape, -1])
    return sp.bayesnet.BayesianNetwork(VARIABLES, parents, tables).compile(order)


def topological(seed):
    return network(seed, "topological")


KINDS = [scalar, structured, decision_tree, vector, einsum, network, topological]
