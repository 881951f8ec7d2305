"""Reading network files, sampling and fitting, against pyAgrum and pgmpy.

    python benchmarks/network_files.py [--formats bif,net,xmlbif,xdsl,uai] [--peers pyagrum,pgmpy] [--tasks] NETWORK...

BIF is the published file. The other formats are written by sumprod, and every library reads the same file.
"""

import argparse
import gc
import gzip
import logging
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from timing import DATA, best_time, print_row

import sumprod as sp


def read_with_pyagrum(path):
    import pyagrum as gum

    model = gum.BayesNet()
    loaders = {"bif": "loadBIF", "net": "loadNET", "xmlbif": "loadBIFXML", "xdsl": "loadXDSL", "uai": "loadUAI"}
    getattr(model, loaders[path.suffix[1:]])(str(path))


def read_with_pgmpy(path):
    from pgmpy import readwrite

    readers = {
        "bif": "BIFReader",
        "net": "NETReader",
        "xmlbif": "XMLBIFReader",
        "xdsl": "XDSLReader",
        "uai": "UAIReader",
    }
    getattr(readwrite, readers[path.suffix[1:]])(str(path)).get_model()


def peer_cells(function, ours):
    """Return a peer's time and its ratio to ours. A slow peer runs once."""
    try:
        start = time.perf_counter()
        function()
        seconds = time.perf_counter() - start
    except Exception:
        return "fails", "-"
    seconds = min(seconds, best_time(function, 0.2)) if seconds < 0.5 else seconds
    return f"{1e3 * seconds:,.0f}", f"{seconds / ours:.1f}"


def reading(names, formats, peers, folder):
    readers = [{"pyagrum": read_with_pyagrum, "pgmpy": read_with_pgmpy}[peer] for peer in peers]
    print_row("File", "MB", "sumprod, ms", *(c for peer in peers for c in (f"{peer}, ms", "Ratio")), header=True)
    for name in ["asia", *names]:  # the first only loads the libraries
        gc.freeze()  # or whoever meets a full collection pays for all the libraries' objects
        published = DATA / "bn" / f"{name}.bif.gz"
        for ending in formats:
            path = folder / f"{name}.{ending}"
            if ending == "bif":
                path.write_bytes(gzip.decompress(published.read_bytes()))
            else:
                sp.bayesnet.read(published).save(path)
            ours = best_time(partial(sp.bayesnet.read, path), 0.2)
            cells = [cell for reader in readers for cell in peer_cells(partial(reader, path), ours)]
            if name in names:
                print_row(path.name, f"{path.stat().st_size / 1e6:.2f}", f"{1e3 * ours:,.1f}", *cells)


def tasks(names, folder):
    import pyagrum as gum

    def sample_with_pyagrum(model, count):
        generator = gum.BNDatabaseGenerator(model)
        generator.drawSamples(count)

    def fit_with_pyagrum(model, rows, epochs):
        learner = gum.BNLearner(rows, model)
        learner.useSmoothingPrior(0.1)
        if epochs:
            learner.useEM(1e-12)
            learner.EMsetMaxIter(epochs)
        learner.learnParameters(model.dag())

    def fit(network, rows, epochs):
        rows = sp.tables.TableFile(rows, variables=network.variables).frame if isinstance(rows, Path) else rows
        network.fit(rows, epochs=epochs or 1, tolerance=0)

    print_row("Task", "sumprod, ms", "pyagrum, ms", "Ratio", header=True)
    for name in names:
        network = sp.bayesnet.read(DATA / "bn" / f"{name}.bif.gz")
        model = network.to_pyagrum()
        ours = best_time(partial(network.sample, 20_000))
        theirs = peer_cells(partial(sample_with_pyagrum, model, 20_000), ours)
        print_row(f"{name}: draw 20,000 rows", f"{1e3 * ours:,.0f}", *theirs)
        full, few = network.sample(20_000, seed=0), network.sample(100, seed=1)
        full.to_csv(folder / "rows.csv", index=False)
        for task, rows, epochs in [
            ("count 20,000 rows of a frame", full, 0),
            ("count 20,000 rows of a CSV file", folder / "rows.csv", 0),
            ("5 EM epochs, 100 rows, 20% missing", few.mask(np.random.default_rng(0).random(few.shape) < 0.2), 5),
        ]:
            ours = best_time(partial(fit, network, rows, epochs))
            their_rows = str(rows) if isinstance(rows, Path) else rows.fillna("?")
            theirs = peer_cells(partial(fit_with_pyagrum, model, their_rows, epochs), ours)
            print_row(f"{name}: {task}", f"{1e3 * ours:,.0f}", *theirs)


if __name__ == "__main__":
    logging.disable()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("networks", nargs="*", default=["munin", "diabetes", "mildew", "link"])
    parser.add_argument("--formats", default="bif,net,xmlbif,xdsl,uai")
    parser.add_argument("--peers", default="pyagrum,pgmpy")
    parser.add_argument("--tasks", action="store_true", help="time sampling and fitting instead of reading")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.tasks:
            tasks(options.networks, Path(scratch))
        else:
            reading(options.networks, options.formats.split(","), options.peers.split(","), Path(scratch))
