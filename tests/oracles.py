"""Random circuits, and answers about them that share no code with the library's evaluators."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import sumprod as sp

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def shared(name):
    """Return the path of a real data file, or skip the test where there is none."""
    if not (path := SHARED_DATA / name).exists():
        pytest.skip(f"{name} is not available")
    return path


def random_weights(rng, count, zeros=0.25):
    weights = rng.random(count) * (rng.random(count) >= zeros)
    weights[rng.integers(count)] += 0.1
    return weights / weights.sum()


def random_root(rng, variables, make_leaf, normalized=True):
    """Return an asymmetric circuit with shared nodes, exact zeros and one-child nodes."""
    made = {}

    def node(scope, depth):
        earlier = made.setdefault(frozenset(scope), [])
        if earlier and rng.random() < 0.35:
            return earlier[rng.integers(len(earlier))]
        if depth > 0 and rng.random() < (0.7 if len(scope) > 1 else 0.3):
            children = [node(scope, depth - 1) for _ in range(rng.integers(1, 4))]
            weights = random_weights(rng, len(children)) * (1 if normalized else rng.uniform(0.1, 9))
            result = sp.Sum(children, weights, normalized=normalized)
        elif len(scope) == 1:
            result = make_leaf(rng, scope[0])
        else:
            labels = rng.permutation(len(scope)) % rng.integers(2, len(scope) + 1)
            parts = [[v for v, label in zip(scope, labels, strict=True) if label == part] for part in set(labels)]
            result = sp.Product([node(part, depth) for part in parts])
        earlier.append(result)
        return result

    children = [node(list(variables), 2) for _ in range(3)]
    return sp.Sum(children, random_weights(rng, 3, zeros=0))


def discrete_leaf(rng, variable):
    if rng.random() < 0.25:
        return sp.Indicator(variable, variable.states[rng.integers(len(variable.states))])
    return sp.Categorical(variable, random_weights(rng, len(variable.states)))


def joint_table(node, variables):
    """Return the value of a hand-built discrete circuit in every state, with one axis per variable."""
    if isinstance(node, sp.Leaf):
        states = np.arange(len(node.variable.states))
        values = (states == node.family.first) * 1.0 if isinstance(node, sp.Indicator) else node.parameters
        return values.reshape([-1 if variable == node.variable else 1 for variable in variables])
    tables = np.broadcast_arrays(*(joint_table(child, variables) for child in node.children))
    return np.prod(tables, axis=0) if isinstance(node, sp.Product) else np.tensordot(node.parameters, tables, 1)


def random_discrete_case(seed):
    """Return a circuit and its normalised joint table. Every third one has weights that do not sum to one."""
    rng = np.random.default_rng(seed)
    variables = [
        sp.Binary("a"),
        sp.Discrete("b", [5, -1, 2.5]),
        sp.Discrete("c", ["x", "y", "z", "w"]),
        sp.Discrete("d", 13),
        sp.Discrete("e", ["only"]),
    ]
    root = random_root(rng, variables, discrete_leaf, normalized=seed % 3 > 0)
    table = joint_table(root, variables)
    return sp.Circuit(root, variables), table / table.sum()


def all_rows(variables):
    """Return every combination of states, in the order of a flattened joint table."""
    return np.array(list(itertools.product(*(variable.states for variable in variables))), object)


def assert_fits(observed, probabilities):
    """Assert that counts pass a chi-squared test, and that nothing impossible was seen."""
    observed, expected = np.ravel(observed), np.ravel(probabilities) * np.sum(observed)
    assert not observed[expected == 0].any()
    rare = expected < 5
    observed, expected = (np.append(counts[~rare], counts[rare].sum()) for counts in (observed, expected))
    if (expected > 0).sum() > 1:
        assert stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue > 1e-4
