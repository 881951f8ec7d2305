"""Reading other tools' circuits: beside DeeProb-kit's own loader, and alone where no peer reads the format here.

python benchmarks/formats.py
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from timing import DATA, best_time, print_row

import sumprod as sp

CIRCUITS = DATA / "circuits"
ALONE = [
    "spflow/nips40_eqq.txt",
    "psdd/nltcs.psdd.gz",
    "psdd/msnbc.psdd.gz",
    "jpc/mnist_cats8_181.jpc.gz",
    "ace/inv2_6.net.ac",
    "nnf/axTLS_d4.nnf",
    "nnf/busybox-1.18.0_c2d.nnf",
]


def peer_circuit(nested):
    from deeprob.spn.structure.leaf import Bernoulli
    from deeprob.spn.structure.node import Product, Sum

    if nested[0] == "bernoulli":
        return Bernoulli(*nested[1:])
    children = list(map(peer_circuit, nested[1]))
    return Sum(children=children, weights=nested[2]) if nested[0] == "sum" else Product(children=children)


def beside_deeprob(folder):
    from deeprob.spn.algorithms.inference import log_likelihood
    from deeprob.spn.structure.io import load_spn_json, save_spn_json
    from deeprob.spn.structure.node import assign_ids

    plants = assign_ids(peer_circuit(json.loads((CIRCUITS / "learned" / "spn_plants.json").read_text())))
    save_spn_json(plants, folder / "plants.json")
    for name in ("nltcs.json", "nltcs-clt.json"):  # NetworkX 3.6 looks for the arcs under "edges"
        document = json.loads((CIRCUITS / "deeprob" / name).read_text())
        key = "edges" if "edges" in json.loads((folder / "plants.json").read_text()) else "links"
        document[key] = document.pop("links")
        (folder / name).write_text(json.dumps(document))
    columns = ["read, ms", "DeeProb, ms", "ratio"]
    print_row("file", *columns, "read and score the test rows, ms", *columns[1:], "largest difference", header=True)
    for name, dataset in (("nltcs.json", "nltcs"), ("nltcs-clt.json", "nltcs"), ("plants.json", "plants")):
        path = folder / name
        rows = np.loadtxt(DATA / "debd" / f"{dataset}.test.data.gz", delimiter=",", dtype=np.float32)
        jobs = [
            (lambda path=path: sp.formats.read(path), lambda path=path: load_spn_json(path)),
            (
                lambda path=path, rows=rows: sp.formats.read(path).log_prob(rows),
                lambda path=path, rows=rows: log_likelihood(load_spn_json(path), rows).ravel(),
            ),
        ]
        cells = []
        for ours, theirs in ([best_time(job, 0.3) for job in pair] for pair in jobs):
            cells += [f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{theirs / ours:.1f}"]
        print_row(name, *cells, f"{np.abs(jobs[1][0]() - jobs[1][1]()).max():.0e}")


def alone(folder):
    print_row("file", "nodes", "read, ms", "write as .jpc, ms", header=True)
    for name in ALONE:
        model = sp.formats.read(CIRCUITS / name)
        reading = best_time(lambda name=name: sp.formats.read(CIRCUITS / name), 0.2)
        try:
            writing = f"{best_time(lambda model=model: sp.formats.write(model, folder / 'out.jpc'), 0.1) * 1e3:.1f}"
        except sp.InputError:
            writing = "refused"
        print_row(name, f"{len(model.graph):,}", f"{reading * 1e3:.1f}", writing)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        alone(Path(scratch))
        if "--no-peer" not in sys.argv:
            print()
            beside_deeprob(Path(scratch))
