"""Marginal MAP on LearnSPN circuits, with 30% query, 30% evidence and 40% hidden variables.

    python benchmarks/marginal_map.py [nltcs plants ...] [--instances 10] [--time-limit 10]

Max-product, which other libraries return, takes the greatest term of every sum that is over a query variable.
"""

import argparse
import time

import numpy as np
from timing import DATA, print_row

import sumprod as sp
from sumprod.data.evidence import encode_evidence
from sumprod.engine.program.steps import ATOM


def max_product(circuit, query, given):
    evaluator, layout = circuit.evaluator, circuit.evaluator.layout
    summing = evaluator.machine(look_up=False)
    p = summing.program
    over_query = (p.kind == ATOM) & np.isin(layout.channel_variable[p.atom_channel[p.detail]], query)
    for step in np.flatnonzero(p.kind != ATOM):
        first, stop = p.operand_start[p.term_start[step : step + 2]]
        over_query[step] = over_query[p.operand[first:stop]].any()
    inputs = evaluator.prepare(encode_evidence(circuit.schema, given)).inputs
    machine = summing.with_maxima(over_query)
    states = machine.select(inputs, None, layout.channel_variable)[1][:, 0, 0] - layout.atom_start[:-1]
    return circuit.log_prob_of({column: states[column] for column in query}, given)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=sorted({f.name.split(".")[0] for f in DATA.glob("debd/*.gz")}))
    parser.add_argument("--instances", type=int, default=10)
    parser.add_argument("--time-limit", type=float, default=10)
    options = parser.parse_args()
    print_row("Set", "Variables", "Nodes", "Proved", "Median s", "Most s", "Max-product wrong", header=True)
    for name in options.names:
        train, test = (sp.read_table(DATA / "debd" / f"{name}.{part}.data.gz").to_numpy() for part in ("train", "test"))
        circuit, rng, results = sp.learn.learnspn(train), np.random.default_rng(0), []
        circuit.most_probable([0], k=2)  # loads the kernels
        for row in test[: options.instances]:
            query, observed, _ = np.split(rng.permutation(len(row)), [round(0.3 * len(row)), round(0.6 * len(row))])
            given, start = {column: row[column] for column in observed}, time.perf_counter()
            best = circuit.most_probable(query, given, time_limit=options.time_limit, approximate=True)
            seconds = time.perf_counter() - start
            results.append((best.exact, seconds, max_product(circuit, query, given) < best.log_prob - 1e-9))
        proved, seconds, wrong = np.transpose(results)
        counts = [f"{flags.sum():.0f} of {len(flags)}" for flags in (proved, wrong)]
        times = f"{np.median(seconds):.3f}", f"{seconds.max():.2f}"
        print_row(name, train.shape[1], f"{len(circuit.graph):,}", counts[0], *times, counts[1])


if __name__ == "__main__":
    main()
