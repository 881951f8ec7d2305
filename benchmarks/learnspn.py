"""LearnSPN beside DeeProb-kit's G-test version, and its accuracy beside the published figures.

python benchmarks/learnspn.py speed [nltcs plants dna]
python benchmarks/learnspn.py accuracy [nltcs plants dna]
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from timing import DATA, best_time, print_row

import sumprod as sp

MIN_ROWS = 256  # DeeProb-kit's default
THRESHOLD = 10.0  # of G, for both: DeeProb-kit's default p=5 means 2 × 5


def splits(name):
    files = (DATA / "debd" / f"{name}.{split}.data.gz" for split in ("train", "valid", "test"))
    return [pd.read_csv(file, header=None).to_numpy(np.float32) for file in files]


def speed(name):
    from deeprob.spn.algorithms.inference import log_likelihood
    from deeprob.spn.learning.learnspn import learn_spn
    from deeprob.spn.structure.leaf import Bernoulli
    from scipy.stats import chi2

    train, _, test = splits(name)
    count, significance = train.shape[1], chi2.sf(THRESHOLD, 1)

    def ours():
        return sp.learn.learnspn(train, min_rows=MIN_ROWS, significance=significance)

    def theirs(rows):
        options = {"split_cols": "gvs", "split_cols_kwargs": {"p": THRESHOLD / 2}, "min_rows_slice": MIN_ROWS}
        return learn_spn(rows, [Bernoulli] * count, [[0, 1]] * count, random_state=0, verbose=False, **options)

    with warnings.catch_warnings(action="ignore"):
        theirs(train[:300])  # to warm up
        start = time.perf_counter()
        peer = theirs(train)
        peer_seconds = time.perf_counter() - start
    seconds = best_time(ours)
    scores = ours().log_prob(test).mean(), log_likelihood(peer, test).mean()
    print_row(
        name, f"{seconds:.3f}", f"{peer_seconds:.2f}", f"{peer_seconds / seconds:.0f}x", *map("{:.2f}".format, scores)
    )


def accuracy(name):
    train, valid, test = splits(name)
    published = pd.read_csv(DATA / "debd" / "published.csv", index_col=0).loc[name, "LearnSPN"]
    scores = [sp.fit(train, method=method, validation=valid).log_prob(test).mean() for method in ("learnspn", "auto")]
    print_row(name, published, f"{scores[0]:.2f}", f"{1 - scores[0] / published:+.1%}", f"{scores[1]:.2f}")


if __name__ == "__main__":
    mode, *names = sys.argv[1:] or ["speed"]
    if mode == "speed":
        print_row(
            "Data", "sumprod, s", "DeeProb-kit, s", "Ratio", "sumprod test LL", "DeeProb-kit test LL", header=True
        )
    else:
        print_row("Data", "Published LearnSPN", "One tuned run", "Gain", "Default fit", header=True)
    for name in names or ["nltcs", "plants", "dna"]:
        {"speed": speed, "accuracy": accuracy}[mode](name)
