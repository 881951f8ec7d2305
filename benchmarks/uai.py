"""Partition functions (PR) and marginals (MAR) against the published solutions of the UAI 2014 competition.

    python benchmarks/uai.py [MODEL ...] [--memory BYTES]

With `--memory`, each model is answered by cutset conditioning within that limit.
"""

import argparse
import time

import numpy as np
from timing import DATA, print_row

import sumprod as sp

FOLDER = DATA / "bn-formats" / "uai" / "pr-mar"


def compare(name, memory):
    path = FOLDER / f"{name}.uai"
    network, given = sp.bayesnet.read_markov(path), sp.bayesnet.read_evidence(f"{path}.evid")
    start = time.perf_counter()
    model = sp.bayesnet.condition_on_cutset(network, memory) if memory else network.compile()
    compiled = time.perf_counter()
    log10 = (model.log_partition + model.log_prob_of(given)) / np.log(10)
    marginals = [number for row in model.marginals(given).values() for number in (len(row), *row)]
    times = f"{compiled - start:.2f}", f"{time.perf_counter() - compiled:.2f}"
    published = path.with_suffix(".uai.PR").read_text().split()[-1]
    error = np.abs(np.array(path.with_suffix(".uai.MAR").read_text().split()[2:], float) - marginals).max()
    size, cutset = (model.size, len(model.cutset)) if memory else (model.graph.size, 0)
    print_row(name, f"{size:.2g}", cutset, f"{log10:.6f}", published, f"{error:.1e}", *times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=sorted(path.stem for path in FOLDER.glob("*.uai")))
    parser.add_argument("--memory", type=float)
    arguments = parser.parse_args()
    columns = "Model", "Circuit size", "Cutset", "PR, log10", "Published", "Largest MAR error"
    print_row(*columns, "Compile, s", "Answer, s", header=True)
    for model in arguments.models:
        compare(model, arguments.memory)
