"""Round trips of the standard networks, and decompiling against Algorithm 1 as printed.

    python benchmarks/decompile.py trips [NETWORK ...] [--order topological]
    python benchmarks/decompile.py growth

A round trip reads, compiles, saves, loads and decompiles, and checks the arcs and the tables. In topological order the
circuit is decompiled from its weights too, up to that method's limit. The peak memory is that of the whole run so far.
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import DATA, best_time, print_row

import sumprod as sp
from sumprod.bayesnet import BayesianNetwork, decompile
from sumprod.bayesnet.decompilation.weights import MAX_EDGES

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from bayesnet.printed_algorithm import printed_arcs
from bayesnet.random_networks import arcs_of, assert_recovered


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), f"{time.perf_counter() - start:.2f}"


def round_trips(names, order):
    columns = "Network", "Arcs", "Idle arcs", "Circuit size", "Compile, s", "Decompile, s", "From weights, s"
    print_row(*columns, "Peak, GB", header=True)
    for name in names or sorted(path.name.split(".")[0] for path in (DATA / "bn").iterdir()):
        network = sp.bayesnet.read(DATA / "bn" / f"{name}.bif.gz")
        try:
            circuit, compiling = timed(network.compile, order)
        except sp.LimitError as error:
            print_row(name, len(network.arcs), "", str(error).split(". ")[0], *[""] * 4)
            continue
        with tempfile.TemporaryDirectory() as folder:
            circuit.save(Path(folder) / "model.spc")
            circuit = sp.load(Path(folder) / "model.spc")
        times = []
        for method in (
            ("tables", "weights") if order == "topological" and circuit.graph.size <= MAX_EDGES else ("tables",)
        ):
            found, seconds = timed(decompile, circuit, method)
            assert_recovered(found, network)
            times.append(seconds)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        counts = len(found.arcs), len(network.arcs) - len(found.arcs), f"{circuit.graph.size:.2g}"
        print_row(name, *counts, compiling, *[*times, ""][:2], f"{peak:.1f}")


def growth(patience=2.0):
    """Time both on chains in which each binary variable depends on the two before it."""
    print_row("Variables", "Circuit size", "As printed, s", "Polynomial, s", header=True)
    rng, is_patient = np.random.default_rng(0), True
    for count in (4, 6, 8, 10, 12, 14, 16, 18, 100, 1000, 10_000):
        parents = {f"x{i}": [f"x{j}" for j in range(max(i - 2, 0), i)] for i in range(count)}
        tables = {name: rng.dirichlet([1, 1], [2] * len(own)) for name, own in parents.items()}
        network = BayesianNetwork(map(sp.Binary, parents), parents, tables)
        circuit, printed = network.compile("topological"), ""
        assert_recovered(decompile(circuit, "weights"), network)
        if is_patient and count < 100:
            start = time.perf_counter()
            assert printed_arcs(circuit) == arcs_of(network)
            seconds = time.perf_counter() - start
            printed, is_patient = f"{seconds:.2g}", seconds < patience
        ours = best_time(lambda circuit=circuit: decompile(circuit, "weights"), 0.05)
        print_row(count, circuit.graph.size, printed, f"{ours:.2g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["trips", "growth"])
    parser.add_argument("networks", nargs="*")
    parser.add_argument("--order", default="smallest", choices=["smallest", "topological"])
    arguments = parser.parse_args()
    if arguments.table == "trips":
        round_trips(arguments.networks, arguments.order)
    else:
        growth()
