"""The most probable state of a compiled network in a batch of rows, against pyAgrum.

    python benchmarks/network_map.py alarm pigs munin

Each row is drawn from the network and observes its own random share of the variables. pyAgrum keeps one engine, answers
the first rows, and gets the better of its thread settings.
"""

import argparse
import time

import numpy as np
import pandas as pd
import pyagrum as gum
from posteriors import UP_TO_PIGS
from timing import DATA, best_time, print_row

import sumprod as sp


def peer_answers(peer, questions, threads, budget=0.2):
    """Return the mean seconds for a question, and the assignments for as many as fit in the budget."""
    engine, answers, start = gum.LazyPropagation(peer), [], time.perf_counter()
    engine.setNumberOfThreads(threads)
    while len(answers) < len(questions) and (len(answers) < 2 or time.perf_counter() - start < budget):
        engine.setEvidence(questions[len(answers)])
        answers.append(engine.mpe())
    return (time.perf_counter() - start) / len(answers), [answer.todict() for answer in answers]


def observed_cells(network, count, share):
    """Return which cells to observe. pyAgrum 3.3 fails if a variable and all its parents are, so none such is."""
    draws = np.random.default_rng(1).random((count, len(network.variables)))
    observed = pd.DataFrame(draws < share, columns=network.schema.names)
    for name in network.order:
        observed[name] &= ~observed[list(network.parents[name])].all(axis=1)
    return observed


def compare(name, share):
    network = sp.bayesnet.read(DATA / "bn" / f"{name}.bif.gz")
    circuit, peer = network.compile(), network.to_pyagrum()
    complete = network.sample(int(np.clip(3e9 // circuit.graph.size, 128, 4096)), seed=0)
    rows = complete.where(observed_cells(network, len(complete), share))
    observed = [row.dropna().to_dict() for _, row in rows.head(50).iterrows()]
    questions = [{n: network.variable(n).states.index(state) for n, state in own.items()} for own in observed]
    theirs, answers = min((peer_answers(peer, questions, threads) for threads in (1, 2)), key=lambda pair: pair[0])
    best = circuit.most_probable(given=rows)
    for answer, given, ours in zip(answers[:5], observed, best.log_prob, strict=False):
        assignment = {n: network.variable(n).states[state] for n, state in answer.items()}
        np.testing.assert_allclose(ours, circuit.log_prob_of(assignment, given), atol=1e-8)
    ours = best_time(lambda: circuit.most_probable(given=rows), 0.1) / len(rows)
    print_row(name, f"{rows.notna().mean(axis=None):.0%}", len(rows), f"{theirs * 1e3:.3g}", f"{ours * 1e3:.3g}", f"{theirs / ours:.3g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=UP_TO_PIGS)
    parser.add_argument("--evidence", type=float, nargs="+", default=[0.2, 0.5])
    options = parser.parse_args()
    print_row("Network", "Evidence", "Rows", "pyAgrum, ms a row", "sumprod", "Ratio", header=True)
    for name in options.networks:
        for share in options.evidence:
            compare(name, share)
