"""Tree and cutset networks beside DeeProb-kit and SPFlow, and their accuracy beside the published figures.

python benchmarks/cutset.py trees [ad bbc c20ng cr52]
python benchmarks/cutset.py networks [nltcs]
python benchmarks/cutset.py accuracy [nltcs plants ...]
"""

import sys
import time

import pandas as pd
from learnspn import splits
from timing import DATA, best_time, print_row

import sumprod as sp

PUBLISHED = pd.read_csv(DATA / "debd" / "published.csv", index_col=0)
MIN_ROWS = 300  # the least of the published grid


def print_race(name, seconds, peer_seconds, *scores):
    times = f"{seconds:.3f}", f"{peer_seconds:.2f}", f"{peer_seconds / seconds:.1f}x"
    print_row(name, *times, *map("{:.2f}".format, scores))


def trees(name):
    from deeprob.spn.structure.cltree import BinaryCLT

    train, _, test = splits(name)
    count = train.shape[1]

    def ours():
        return sp.fit(train, method="chow-liu", pseudocount=1)

    def theirs():
        tree = BinaryCLT(list(range(count)), root=0)
        tree.fit(train, [[0, 1]] * count, alpha=0.1)
        return tree

    times = best_time(ours, 0.3), best_time(theirs, 0.3)
    print_race(name, *times, ours().log_prob(test).mean(), theirs().log_likelihood(test).mean())


def networks(name):
    """Both grow to the same smallest slice, unpruned. The peer is timed once, and only learns."""
    import torch
    from spflow.learn.cnet import learn_cnet

    train = splits(name)[0]

    def ours():
        return sp.fit(train, method="cutset", min_rows=MIN_ROWS, max_leaves=10**6, prune=False, pseudocount=1)

    learn_cnet(torch.from_numpy(train[:50]), cardinalities=2, min_instances_slice=MIN_ROWS)  # to warm up
    start = time.perf_counter()
    learn_cnet(torch.from_numpy(train), cardinalities=2, min_instances_slice=MIN_ROWS, alpha=0.1)
    peer_seconds = time.perf_counter() - start
    print_race(name, best_time(ours), peer_seconds)


def accuracy(name):
    train, valid, test = splits(name)
    cells = []
    for method, columns in (("cutset", ["CNet", "XCNet"]), ("cutset-ensemble", ["XCNet40"])):
        score = sp.fit(train, method=method, validation=valid).log_prob(test).mean()
        published = PUBLISHED.loc[name, columns].max()
        cells += [f"{published:.2f}", f"{score:.2f}", f"{1 - score / published:+.1%}"]
    print_row(name, *cells)


if __name__ == "__main__":
    mode, *names = sys.argv[1:] or ["trees"]
    if mode == "accuracy":
        print_row("Data", "Better of CNet and XCNet", "cutset", "Gain", "XCNet40", "Ensemble", "Gain", header=True)
    elif mode == "trees":
        print_row("Data", "sumprod, s", "DeeProb-kit, s", "Ratio", "sumprod test LL", "Its test LL", header=True)
    else:
        print_row("Data", "sumprod, s", "SPFlow, s", "Ratio", header=True)
    defaults = {"trees": ["ad", "bbc", "c20ng", "cr52"], "networks": ["nltcs"], "accuracy": PUBLISHED.index}
    for name in names or defaults[mode]:
        {"trees": trees, "networks": networks, "accuracy": accuracy}[mode](name)
