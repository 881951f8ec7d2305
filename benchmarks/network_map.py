"""The most probable state of a compiled network in a batch of rows, against pyAgrum.

    python benchmarks/network_map.py alarm pigs munin

Each row is drawn from the network and observes its own random share of the variables. pyAgrum keeps one engine, answers
the first rows, and gets the better of its thread settings. Version 3.3 raises "Empty tensor" on many rows; those are
left out of its time.
"""

import argparse
import contextlib
import time

import numpy as np
import pyagrum as gum
from posteriors import UP_TO_PIGS
from timing import DATA, best_time, print_row

import sumprod as sp


def peer_answers(peer, questions, threads, budget=0.2):
    """Return the mean seconds for a question, the assignments by row, and the number of rows tried."""
    engine, answers, times, start = gum.LazyPropagation(peer), {}, [], time.perf_counter()
    engine.setNumberOfThreads(threads)
    for row, question in enumerate(questions):
        before = time.perf_counter()
        with contextlib.suppress(gum.FatalError):
            engine.setEvidence(question)
            answers[row] = engine.mpe()
            times.append(time.perf_counter() - before)
        if time.perf_counter() - start > budget * (1 if len(times) > 1 else 5):
            break
    return np.mean(times) if times else np.nan, answers, row + 1


def compare(name, share):
    network = sp.bayesnet.read(DATA / "bn" / f"{name}.bif.gz")
    circuit, peer = network.compile(), network.to_pyagrum()
    complete = network.sample(int(np.clip(3e9 // circuit.graph.size, 128, 4096)), seed=0)
    rows = complete.mask(np.random.default_rng(1).random(complete.shape) >= share)
    observed = [row.dropna().to_dict() for _, row in rows.head(50).iterrows()]
    questions = [{n: network.variable(n).states.index(state) for n, state in own.items()} for own in observed]
    theirs, answers, tried = min((peer_answers(peer, questions, threads) for threads in (1, 2)), key=lambda run: run[0])
    best = circuit.most_probable(given=rows)
    for row, answer in list(answers.items())[:5]:
        assignment = {n: network.variable(n).states[state] for n, state in answer.todict().items()}
        np.testing.assert_allclose(best.log_prob[row], circuit.log_prob_of(assignment, observed[row]), atol=1e-8)
    ours = best_time(lambda: circuit.most_probable(given=rows), 0.1) / len(rows)
    figures = (f"{figure:.3g}" for figure in (theirs * 1e3, ours * 1e3, theirs / ours))
    print_row(name, f"{share:.0%}", len(rows), f"{len(answers)} of {tried}", *figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=UP_TO_PIGS)
    parser.add_argument("--evidence", type=float, nargs="+", default=[0.02, 0.2])
    options = parser.parse_args()
    print_row("Network", "Evidence", "Rows", "pyAgrum answered", "pyAgrum, ms a row", "sumprod", "Ratio", header=True)
    for name in options.networks:
        for share in options.evidence:
            compare(name, share)
