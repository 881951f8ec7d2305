"""How right the explanations are, on samples from known networks.

python benchmarks/explanations.py contexts   # the share of ExSPN's statements that hold in the network
python benchmarks/explanations.py arcs       # the decompilable learner beside pyAgrum, both given the order
python benchmarks/explanations.py search     # the same with no order
"""

import itertools
import math
import sys
import time

import numpy as np
import pandas as pd
from timing import DATA, print_row

import sumprod as sp

SEEDS = range(3)
PUBLISHED = {"earthquake": 0.83, "cancer": 0.83, "asia": 0.88}


def read(name):
    return sp.bayesnet.read(DATA / "bn" / f"{name}.bif.gz")


def distance(statement, model, cells, masses):
    """Return the total variation between the true distribution in a context and the product of its blocks."""
    inside = masses * np.logical_and.reduce([rule.holds(cells) for rule in statement.context])
    joint = (inside / inside.sum()).reshape(model.schema.state_counts)

    def marginal(names):
        return joint.sum(tuple(v for v, name in enumerate(model.schema.names) if name not in names), keepdims=True)

    return np.abs(math.prod(map(marginal, statement.blocks)) - marginal(sum(statement.blocks, ()))).sum() / 2


def contexts():
    """Print how many statements there are over ten samples of 100,000 rows, and the share that are right."""
    figures = ["exact", "within 0.001"]
    print_row("network", "method", "sentences", *figures, "with the refuted", *figures, "published", header=True)
    for (name, published), method in itertools.product(PUBLISHED.items(), ("learnspn", "auto", "decompilable")):
        network, verdicts = read(name), []
        for seed in range(10, 20):
            table = network.sample(100_000, seed=seed)
            model = sp.fit(table, method=method, seed=seed)
            cells = np.indices(model.schema.state_counts, float).reshape(len(model.variables), -1)
            masses = np.exp(network.compile().log_prob(model.schema.to_frame(cells)))
            said = [own for own in sp.explain.context_tree(model, table).statements if own.says_something]
            verdicts += [(distance(own, model, cells, masses), own.refuted) for own in said]
        distances, refuted = np.array(verdicts).T
        groups = distances[refuted == 0], distances
        shares = [(len(own), *(f"{(own < most).mean():.2f}" for most in (1e-12, 1e-3))) for own in groups]
        print_row(name, method, *shares[0], *shares[1], published)


def ours(table, order):
    return sp.bayesnet.decompile(sp.fit(table, method="decompilable", order=order)).arcs


def pyagrum_learner(search):
    def learn(table, order):
        import pyagrum

        learner = pyagrum.BNLearner(table)
        if search == "k2":
            learner.useK2(list(map(learner.idFromName, order)))
        else:
            learner.useGreedyHillClimbing()
            if order:
                learner.setSliceOrder([[name] for name in order])
        graph = learner.learnDAG()
        return [(learner.nameFromId(parent), learner.nameFromId(child)) for parent, child in graph.arcs()]

    return learn


def table_for(learn, table):
    """Return a table as a learner wants it, which is not timed. pyAgrum would take some states for numbers."""
    return table if learn is ours else table.astype(str).radd("s")


def arcs(is_given=True):
    """Print mean missing and extra arcs, and seconds. With no order, an arc counts whichever way it points."""
    learners = {"sumprod": ours, "pyAgrum hill climbing": pyagrum_learner("climb")}
    learners |= {"pyAgrum K2": pyagrum_learner("k2")} if is_given else {}
    print_row("network", "rows", *(f"{name}: missing / extra (s)" for name in learners), header=True)
    key = tuple if is_given else frozenset
    for name in ("asia", "sachs", "child", "alarm"):
        network = read(name)
        order, truth = list(network.order) if is_given else None, set(map(key, network.arcs))
        for learn in learners.values():  # so that no time includes imports
            learn(table_for(learn, network.sample(50, seed=0)), order)
        for rows in (100, 1000, 10_000) if is_given else (10_000,):
            records = []
            for seed, (label, learn) in itertools.product(SEEDS, learners.items()):
                table = table_for(learn, network.sample(rows, seed=seed))
                start = time.perf_counter()
                found = set(map(key, learn(table, order)))
                records.append((label, len(truth - found), len(found - truth), time.perf_counter() - start))
            means = pd.DataFrame(records).groupby(0, sort=False).mean().to_numpy()
            print_row(
                f"{name} ({len(truth)} arcs)", f"{rows:,}", *(f"{m:.1f} / {e:.1f} ({s:.3f})" for m, e, s in means)
            )


if __name__ == "__main__":
    {"contexts": contexts, "arcs": arcs, "search": lambda: arcs(False)}[sys.argv[1]]()
