"""Likelihood through the public API, beside sparc."""

import json

import numpy as np
import pandas as pd
import sparc
from timing import DATA, best_time, print_row

import sumprod as sp

ROWS = 100_000
PEER_ROWS = 4_000  # sparc's rate is flat from about a thousand rows


def random_spn(columns, states, depth, rng):
    """Return a tree in the nested form of the learned circuits' files."""
    if len(columns) == 1:
        return ["categorical", int(columns[0]), rng.dirichlet(np.ones(states)).tolist()]
    if depth == 0:
        return ["product", [random_spn([column], states, 0, rng) for column in columns]]
    halves = [np.array_split(rng.permutation(columns), 2) for _ in range(3)]
    children = [["product", [random_spn(half, states, depth - 1, rng) for half in pair]] for pair in halves]
    return ["sum", children, rng.dirichlet(np.ones(3)).tolist()]


def both(tree, variables):
    """Return the same tree as our node and as sparc's."""
    if tree[0] in ("bernoulli", "categorical"):
        kind, column, p = tree
        if kind == "bernoulli":
            return sp.Bernoulli(variables[column], p), sparc.BernoulliInputNode(column, p)
        return sp.Categorical(variables[column], p), sparc.CategoricalInputNode(column, p)
    ours, theirs = map(list, zip(*(both(child, variables) for child in tree[1]), strict=True))
    if tree[0] == "product":
        return sp.Product(ours), sparc.ProductNode(theirs)
    weights = np.divide(tree[2], sum(tree[2]))
    return sp.Sum(ours, weights), sparc.SumNode(theirs, weights.tolist())


def compare(name, tree, columns, states):
    variables = [sp.Discrete(str(column), states) for column in range(columns)]
    root, peer_root = both(tree, variables)
    model, peer = sp.Circuit(root, variables), peer_root.compile()
    full = np.ascontiguousarray(model.sample(ROWS, seed=0), np.int32)
    gaps = np.where(np.random.default_rng(0).random(full.shape) < 0.5, np.nan, full)
    cells = []
    for ours, theirs in [
        (full, full[:PEER_ROWS]),
        (pd.DataFrame(full), full[:PEER_ROWS]),
        (gaps, gaps[: PEER_ROWS // 4]),
        (full[:1], full[0]),
    ]:
        expected = np.atleast_1d(peer.log_likelihood(theirs))
        np.testing.assert_allclose(model.log_prob(ours)[: len(expected)], expected, rtol=1e-6)
        rate = len(ours) / best_time(lambda: model.log_prob(ours), 0.2)  # noqa: B023
        peer_rate = len(expected) / best_time(lambda: peer.log_likelihood(theirs), 0.2)  # noqa: B023
        cells.append(f"{rate:,.0f} / {peer_rate:,.0f} = {rate / peer_rate:.1f}x")
    print_row(name, f"{len(model.graph):,}", *cells)


if __name__ == "__main__":
    sparc.set_num_threads(sp.get_threads())
    print("Rows per second, sumprod / sparc")
    print_row("Circuit", "Nodes", "Full rows", "As a DataFrame", "Half missing", "One row", header=True)
    for name, columns in [("nltcs", 16), ("plants", 69)]:
        compare(name, json.loads((DATA / "circuits" / "learned" / f"spn_{name}.json").read_text()), columns, 2)
    for columns, states, depth in [(100, 2, 4), (30, 5, 3), (40, 20, 3)]:
        tree = random_spn(np.arange(columns), states, depth, np.random.default_rng(0))
        compare(f"random, {columns} variables of {states} states", tree, columns, states)
