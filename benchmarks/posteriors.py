"""All posteriors of a compiled network, against pyAgrum's LazyPropagation.

    python benchmarks/posteriors.py alarm pigs munin

Each row is drawn from the network and observes its own random share of the variables. pyAgrum keeps one engine, and
gets the best of its settings on each line. Neither side's time includes reading, compiling or wrapping the results.
"""

import argparse
import itertools
import time
import warnings

import numpy as np
import pyagrum as gum
from timing import DATA, best_time, print_row

import sumprod as sp

UP_TO_PIGS = ["alarm", "insurance", "win95pts", "hepar2", "hailfinder", "pathfinder", "andes", "pigs"]


def peer_network(network):
    """Build the network in memory, since pyAgrum reads BIF numbers as float32."""
    peer = gum.BayesNet()
    for variable in network.variables:
        peer.add(gum.LabelizedVariable(variable.name, "", len(variable.states)))
    for name, parents in network.parents.items():
        for parent in reversed(parents):
            peer.addArc(parent, name)
        peer.cpt(name).fillWith(network.table(name).ravel().tolist())
    return peer


def peer_posteriors(engine, evidence):
    engine.setEvidence(evidence)
    engine.makeInference()
    return [engine.posterior(node) for node in range(engine.BN().size())]


def peer_time(peer, questions, budget):
    """Return pyAgrum's mean time for the first few questions at its best settings, and its answers to the first."""
    best, count = np.inf, len(questions)
    finders = (gum.FindAll, gum.DSepBayesBallTensors) if hasattr(gum, "FindAll") else (None,)
    for threads, finder in itertools.product((1, sp.get_threads()), finders):
        engine = gum.LazyPropagation(peer)
        engine.setNumberOfThreads(threads)
        if finder is not None:
            engine.setRelevantTensorsFinderType(finder)
        times = []
        while len(times) < count and (best < np.inf or not times or sum(times) < budget):
            engine.eraseAllEvidence()
            start = time.perf_counter()
            answers = peer_posteriors(engine, questions[len(times)])
            times.append(time.perf_counter() - start)
            if len(times) == 1:
                first = [answer.toarray() for answer in answers]
        best, count = min(best, np.mean(times)), len(times)  # every setting gets the same questions
    return best, count, first


def compare(name, shares, budget):
    """Print a line for each share of evidence, and return the ratios for batches and for single queries."""
    network = sp.bayesnet.read(DATA / "bn" / f"{name}.bif.gz")
    start = time.perf_counter()
    circuit = network.compile()
    circuit.marginals()
    ready = time.perf_counter() - start
    peer, ratios = peer_network(network), []
    count = int(np.clip(2 ** round(np.log2(3e9 / circuit.graph.size)), 64, 8192))
    complete = network.sample(count, seed=0)
    for share in shares:
        rows = complete.mask(np.random.default_rng(1).random(complete.shape) >= share)
        questions = [row.dropna().to_dict() for _, row in rows.head(50).iterrows()]
        numbered = [{n: network.variable(n).states.index(state) for n, state in q.items()} for q in questions]
        theirs, asked, expected = peer_time(peer, numbered, budget)
        for ours, right in zip(circuit.marginals(questions[0]).values(), expected, strict=True):
            np.testing.assert_allclose(ours, right, atol=1e-8)
        batch = best_time(lambda rows=rows: circuit.posteriors(rows), budget) / count
        single = best_time(lambda some=questions[:asked]: list(map(circuit.marginals, some)), budget) / asked
        ratios.append((theirs / batch, theirs / single))
        times = (f"{seconds * 1e3:.3g}" for seconds in (theirs, batch, single))
        print_row(name, f"{ready:.2f}", f"{share:.0%}", count, *times, *(f"{ratio:.3g}" for ratio in ratios[-1]))
    return ratios


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=UP_TO_PIGS)
    parser.add_argument("--evidence", type=float, nargs="+", default=[0, 0.2, 0.5])
    parser.add_argument("--budget", type=float, default=0.1, help="seconds for each timing")
    arguments = parser.parse_args()
    warnings.simplefilter("error", sp.SumprodWarning)
    columns = "Network", "Compile, s", "Evidence", "Rows", "pyAgrum, ms", "Batch, ms a row", "Single, ms"
    print_row(*columns, "Batch ratio", "Single ratio", header=True)
    results = [line for name in arguments.networks for line in compare(name, arguments.evidence, arguments.budget)]
    print("\nGeometric means: {:.3g} in batches, {:.3g} in single queries.".format(*np.exp(np.log(results).mean(0))))
