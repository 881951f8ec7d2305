"""All posteriors of a compiled network, against pyAgrum's LazyPropagation.

    python benchmarks/posteriors.py alarm pigs munin

Each row is drawn from the network and observes its own random share of the variables. Both sides fetch every variable's
answer, as the library's own labelled object: a Tensor, or a Series or DataFrame. Each gets its best of several runs.

pyAgrum keeps one engine, answers the first rows of the batch, and gets the best of its settings on each line. With no
evidence all rows are the same, and each side may reuse its answer within a batch; a single query is always computed. No
time includes reading, compiling, or building pyAgrum's first junction tree.
"""

import argparse
import itertools
import time
from functools import partial

import numpy as np
import pyagrum as gum
from timing import DATA, best_time, print_row

import sumprod as sp

UP_TO_PIGS = ["alarm", "insurance", "win95pts", "hepar2", "hailfinder", "pathfinder", "andes", "pigs"]
FIND_ALL, BAYES_BALL = 0, 2  # pyAgrum's ways to choose the tables of a message
TOO_SLOW_TO_TUNE = 3.0  # seconds


def peer_run(peer, settings, questions, budget=np.inf):
    """Return a fresh engine's seconds for each question, and its first answers. Past the budget it stops after four."""
    threads, finder = settings
    engine = gum.LazyPropagation(peer)
    engine.setNumberOfThreads(threads)
    engine.setRelevantTensorsFinderType(finder)
    engine.setEvidence(questions[0])
    engine.junctionTree()
    times = []
    for number, question in enumerate(questions):
        start = time.perf_counter()
        if number:  # setting the first evidence again would discard the junction tree
            engine.setEvidence(question)
        engine.makeInference()
        answers = [engine.posterior(name) for name in peer.nodes()]
        times.append(time.perf_counter() - start)
        if number == 0:
            first_answers = [answer.toarray() for answer in answers]
        if len(times) >= 4 and sum(times) > budget:
            break
    return times, first_answers


def peer_times(peer, questions, budget):
    """Return pyAgrum's seconds for each of the first questions, in its best run, and its first answers."""
    all_settings = list(itertools.product((sp.get_threads(), 1), (BAYES_BALL, FIND_ALL)))
    times, first_answers = peer_run(peer, all_settings[0], questions, budget)
    if sum(times) > TOO_SLOW_TO_TUNE:
        return times, first_answers
    questions = questions[: len(times)]
    runs = {all_settings[0]: times} | {other: peer_run(peer, other, questions)[0] for other in all_settings[1:]}
    best_settings = min(runs, key=lambda settings: sum(runs[settings]))
    best = runs[best_settings]
    deadline = time.perf_counter() + budget
    while time.perf_counter() < deadline:
        best = min(best, peer_run(peer, best_settings, questions)[0], key=sum)
    return best, first_answers


def fetch_batch(circuit, rows):
    """Return every answer. sumprod makes each one's DataFrame or Series only when it is looked up."""
    return list(circuit.posteriors(rows).values())


def fetch_singly(circuit, questions):
    return [list(circuit.marginals(question).values()) for question in questions]


def compare(name, shares, budget):
    """Print a line for each share of evidence, and return the ratios for batches and for single queries."""
    network = sp.bayesnet.read(DATA / "bn" / f"{name}.bif.gz")
    start = time.perf_counter()
    circuit = network.compile()
    circuit.marginals()
    ready = time.perf_counter() - start
    peer = network.to_pyagrum()
    ratios = []
    count = int(np.clip(2 ** round(np.log2(3e9 / circuit.graph.size)), 128, 4096))
    complete = network.sample(count, seed=0)
    for share in shares:
        rows = complete.mask(np.random.default_rng(1).random(complete.shape) >= share)
        questions = [row.dropna().to_dict() for _, row in rows.head(50).iterrows()]
        numbered = [{n: network.variable(n).states.index(state) for n, state in q.items()} for q in questions]
        times, expected = peer_times(peer, numbered, budget)
        asked = len(times) if share else 1
        their_single = np.mean(times[:asked])
        their_batch = their_single if share else (times[0] + np.mean(times[1:]) * (count - 1)) / count
        for ours, right in zip(circuit.marginals(questions[0]).values(), expected, strict=True):
            np.testing.assert_allclose(ours, right, atol=1e-8)
        batch = best_time(partial(fetch_batch, circuit, rows), budget) / count
        single = best_time(partial(fetch_singly, circuit, questions[:asked]), budget) / asked
        ratios.append((their_batch / batch, their_single / single))
        cells = [f"{seconds * 1e3:.3g}" for seconds in (their_batch, batch, their_single, single)]
        print_row(name, f"{ready:.2f}", f"{share:.0%}", count, *cells, *(f"{ratio:.3g}" for ratio in ratios[-1]))
    return ratios


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=UP_TO_PIGS)
    parser.add_argument("--evidence", type=float, nargs="+", default=[0, 0.2, 0.5])
    parser.add_argument("--budget", type=float, default=0.1, help="seconds for each timing")
    arguments = parser.parse_args()
    columns = "Network", "Compile, s", "Evidence", "Rows", "pyAgrum, ms a row", "Ours", "pyAgrum single, ms", "Ours"
    print_row(*columns, "Batch ratio", "Single ratio", header=True)
    results = [line for name in arguments.networks for line in compare(name, arguments.evidence, arguments.budget)]
    print("\nGeometric means: {:.3g} in batches, {:.3g} in single queries.".format(*np.exp(np.log(results).mean(0))))
