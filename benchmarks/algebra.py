"""The time of each operation and measure on a fitted table, an einsum network and a compiled network.

python benchmarks/algebra.py [TABLE [NETWORK]]
"""

import sys
import time

import numpy as np
from timing import DATA, print_row

import sumprod as sp
from sumprod import algebra, information
from sumprod.algebra.smoothing import smooth_graph


def blurred(circuit):
    """Return the circuit with other weights."""
    starts, lengths = circuit.evaluator.layout.weight_rows
    index, parameters = sp.arrays.ranges(starts, lengths), circuit.parameters.copy()
    parameters[index if len(index) else slice(None)] **= 0.9
    return circuit.with_parameters(parameters, {}, precision="float64")


def operations(circuit):
    names, other = circuit.schema.names, blurred(circuit)
    given = circuit.sample(1, seed=0).iloc[0][names[::3]].to_dict()
    conditioned = algebra.condition(circuit, given)
    states = [variable for variable in circuit.variables if isinstance(variable, sp.Discrete)]
    event = sp.Circuit(sp.Product([sp.Indicator(variable, variable.states[0]) for variable in states[:3]]))
    return {
        "condition on a third": lambda: algebra.condition(circuit, given),
        "marginalize half": lambda: algebra.marginalize(circuit, names[::2]),
        "mix two": lambda: algebra.mix([circuit, other]),
        "normalize": lambda: algebra.normalize(conditioned),
        "simplify": lambda: algebra.simplify(conditioned),
        "smooth": lambda: smooth_graph(circuit.graph, circuit.parameters),
        "multiply by an event": lambda: algebra.multiply(circuit, event),
        "square": lambda: algebra.square(circuit),
        "entropy": lambda: information.entropy(circuit),
        "entropy, 10,000 samples": lambda: information.entropy(circuit, samples=10_000, seed=0),
        "KL divergence": lambda: information.kl_divergence(circuit, other),
        "mutual information of two": lambda: information.mutual_information(circuit, names[0], names[-1]),
        "expectation of an event": lambda: information.expectation(event, circuit),
        "tractability": lambda: information.tractability(circuit.with_parameters(circuit.parameters)),
    }


def timed(function):
    """Return the lesser time of two calls, the first of which may load kernels."""
    times, outcome = [], ""
    for _ in range(2):
        start = time.perf_counter()
        try:
            function()
        except (sp.StructureError, sp.LimitError):
            outcome = "refused in "
        times.append(time.perf_counter() - start)
    return f"{outcome}{1e3 * np.min(times):,.1f}"


def models(table="california-housing.csv.gz", network="pigs"):
    pixels = [sp.Discrete(str(position), 16) for position in range(256)]
    return {
        f"fit({table})": sp.fit(sp.read_table(DATA / "tables" / table), seed=0),
        "einsum, 256 variables, K=16": sp.structures.einsum(pixels, "random-tree", "cp", 16, 0),
        network: sp.bayesnet.read(next((DATA / "bn").glob(f"{network}.bif*"))).compile(),
    }


if __name__ == "__main__":
    circuits = models(*sys.argv[1:])
    print_row("ms", *circuits, header=True)
    print_row("nodes, edges", *(f"{len(c.graph):,}, {c.graph.size:,}" for c in circuits.values()))
    columns = list(map(operations, circuits.values()))
    for name in columns[0]:
        print_row(name, *(timed(column[name]) for column in columns))
