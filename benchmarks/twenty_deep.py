"""Hidden Chow-Liu trees and RAT-SPNs on the Twenty Datasets, beside their published test log-likelihoods.

    python benchmarks/twenty_deep.py [DATASET ...] [--method hclt]

Each method is fitted with a few settings; the best on the validation split is then scored once on the test split.
"""

import argparse
import time

import pandas as pd
from timing import DATA, print_row

import sumprod as sp

SMALLEST = ["nltcs", "dna", "jester", "plants", "accidents", "baudio"]
CANDIDATES = {
    "hclt": [{}, {"units": 12, "repetitions": 4}, {"units": 32}],
    "rat-spn": [{}, {"depth": 4, "repetitions": 8, "units": 10}],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="*", default=SMALLEST)
    parser.add_argument("--method", choices=CANDIDATES)
    options = parser.parse_args()
    published = pd.read_csv(DATA / "debd" / "published.csv", index_col=0)
    print_row("Data", "Method", "Chosen", "Test", "Published", "Gain", "Default's gain", "CPU seconds", header=True)
    for name in options.datasets:
        train, valid, test = (
            pd.read_csv(DATA / "debd" / f"{name}.{split}.data.gz", header=None) for split in ("train", "valid", "test")
        )
        kinds = {column: sp.Binary(str(column)) for column in train}
        for method in [options.method] if options.method else CANDIDATES:
            started, candidates = time.process_time(), CANDIDATES[method]
            models = [sp.fit(train, method=method, kinds=kinds, validation=valid, **own) for own in candidates]
            best = max(range(len(models)), key=lambda number: models[number].log_prob(valid).mean())
            score, default = (models[number].log_prob(test).mean() for number in (best, 0))
            theirs = published.loc[name, method.upper()]
            chosen = ", ".join(f"{key} {value}" for key, value in candidates[best].items()) or "default"
            gains = (f"{1 - own / theirs:+.1%}" for own in (score, default))
            print_row(name, method, chosen, f"{score:.2f}", theirs, *gains, f"{time.process_time() - started:.0f}")


if __name__ == "__main__":
    main()
