"""How far float32 strays from the float64 log-space reference, on images unlike those that a model was trained on.

    python benchmarks/dense_exactness.py mnist/mnist.spc [--rows 8]

The model is one that examples/mnist.py saves. Flows are compared as expected counts by parameter, wherever those are
above 1e-12. "Guard" is the share of pairs of a dense unit and a row whose value is below 2^-80 of the node's largest
input, where float32 alone could not be trusted.
"""

import argparse

import numpy as np
from timing import DATA, print_row

import sumprod as sp
from sumprod.arrays import log
from sumprod.engine.counts import expected_counts
from sumprod.engine.reference import log_values
from sumprod.graph.graph import DENSE, INPUT, PRODUCT


def reference_counts(model, values, cells):
    """Return the flow through each parameter of a circuit of dense layers, products and categorical leaves."""
    graph, counts = model.graph, np.zeros(len(model.parameters))
    flows = [np.zeros_like(value) for value in values[:-1]] + [np.ones_like(values[-1])]
    for node, kind in reversed(list(enumerate(graph.arrays.kind))):
        if kind == PRODUCT:
            for edge, child in zip(graph.edges(node), graph.children(node), strict=True):
                np.add.at(flows[child], graph.child_units(edge), flows[node])
            continue
        weights, own = graph.block_of(node, model.parameters), graph.block_of(node, counts)
        if kind == INPUT:
            x = cells[graph.arrays.variable[node]]
            np.add.at(own.T, x[~np.isnan(x)].astype(int), flows[node].T[~np.isnan(x)])
            own += weights * flows[node][:, np.isnan(x)].sum(axis=1, keepdims=True)
        else:
            (child,) = graph.children(node)
            through = np.exp(log(weights)[:, :, None] + values[child] - values[node][:, None]) * flows[node][:, None]
            own += through.sum(axis=2)
            flows[child] += through.sum(axis=0)
    return counts


def cases(count):
    rng, images = np.random.default_rng(0), np.load(DATA / "images" / "mnist.npz")["x_test"].reshape(-1, 784)
    first, second, upper = images[:count].astype(float), images[count : 2 * count], np.arange(784) < 392
    return {
        "test images": first,
        "spliced halves": np.where(upper, first, second),
        "spliced with an inverted half": np.where(upper, first, 255 - second),
        "noise": rng.integers(256, size=first.shape).astype(float),
        "half missing": np.where(upper, first, np.nan),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--rows", type=int, default=8)
    options = parser.parse_args()
    model = sp.load(options.model)
    graph = model.graph
    print_row("Images", "Mean log-probability", "Its largest relative error", "That of flows", "Guard", header=True)
    for name, rows in cases(options.rows).items():
        cells = np.ascontiguousarray(rows.T)
        values = log_values(graph, model.parameters, cells)
        expected, exact = reference_counts(model, values, cells), values[-1][0]
        counts, wanted = expected_counts(model.evaluator, cells, np.ones(len(rows)))[1].weights, expected > 1e-12
        errors = [np.abs(model.log_prob(rows) / exact - 1).max(), np.abs(counts[wanted] / expected[wanted] - 1).max()]
        dense = np.flatnonzero(graph.arrays.kind == DENSE)
        gaps = np.concatenate([values[node] - values[graph.children(node)[0]].max(axis=0) for node in dense])
        guard = (gaps < -80 * np.log(2)).mean()
        print_row(name, f"{exact.mean():.0f}", *(f"{error:.1e}" for error in errors), f"{guard:.3%}")


if __name__ == "__main__":
    main()
