"""Model counting against PySDD's own compiler, and steps of training against KLay and PySDD's weighted counting.

python benchmarks/logic.py [counts] [steps]
"""

import subprocess
import sys

import klay
import numpy as np
import pandas as pd
import torch
from pysdd.sdd import SddManager, Vtree
from timing import DATA, best_time, print_row

import sumprod as sp

ROWS, FEATURES, PATIENCE = 128, 128, 4
MODES = ("search", "fixed")  # of the vtree
SDDS = {
    "sushi": ("sushi/permutation-4.sdd", "sushi/permutation-4.vtree"),
    "grid": ("grid/4-grid-all-pairs-sd.sdd", "grid/4-grid-out.vtree.sd"),
    "cellcycle": ("hmc/cellcycle_FUN.sdd", "hmc/cellcycle_FUN.vtree"),
}
# PySDD cannot be interrupted, so it runs in a process of its own, but its start is not timed.
PYSDD = """
import sys, time
from pysdd.sdd import Fnf, SddManager
began, formula = time.perf_counter(), Fnf.from_cnf_file(sys.argv[1].encode())
manager = SddManager(formula.var_count, sys.argv[2] == "search")
manager.global_model_count(manager.fnf_to_sdd(formula))
print(time.perf_counter() - began)
"""


def pysdd_time(path, mode):
    try:
        return float(subprocess.check_output([sys.executable, "-c", PYSDD, path, mode], timeout=PATIENCE).split()[-1])
    except subprocess.SubprocessError:
        return np.inf


def counts():
    print_row("Formula", "Models", "As published", "sumprod, ms", "PySDD, ms", "Ratio", header=True)
    for row in pd.read_table(DATA / "circuits" / "cnf" / "counts.tsv").itertuples():
        path = DATA / "circuits" / "cnf" / row.file
        ours = best_time(lambda path=path: sp.logic.read_cnf(path).count_models(), 0.1)
        count, theirs = sp.logic.read_cnf(path).count_models(), min(pysdd_time(path, mode) for mode in MODES)
        sign, theirs = ("> ", PATIENCE) if theirs == np.inf else ("", theirs)
        times = f"{1e3 * ours:.1f}", f"{sign}{1e3 * theirs:.1f}", f"{sign}{theirs / ours:.2f}"
        print_row(row.file, f"{count:,}", count == row.models, *times)


def steps(name, sdd, vtree):
    """Time the forward and backward pass of the semantic loss, and of a linear layer with each form of the layer."""
    constraint = sp.logic.read_sdd(sdd, vtree)
    count, log_sigmoid = len(constraint.variables), torch.nn.functional.logsigmoid
    logits, x = torch.randn(ROWS, count, requires_grad=True), torch.randn(ROWS, FEATURES)
    loss, layer, head = (
        sp.nn.SemanticLoss(constraint),
        sp.nn.SemanticLayer(constraint, FEATURES),
        torch.nn.Linear(FEATURES, count),
    )
    labels = layer(x).sample(seed=0).float()
    manager = SddManager.from_vtree(Vtree.from_file(bytes(vtree)))
    root, circuit = manager.read_sdd_file(bytes(sdd)), klay.Circuit()
    circuit.set_root(circuit.add_sdd(root))
    module, counter = circuit.to_torch_module("log", compile=False), root.wmc(log_mode=True)

    def by_klay(own):
        return module(log_sigmoid(own), log_sigmoid(-own))[:, 0]

    def by_pysdd():
        for weights in torch.cat([log_sigmoid(-logits).flip(1), log_sigmoid(logits)], 1).detach().double().numpy():
            counter.set_literal_weights_from_array(weights)
            counter.propagate()  # which finds the derivatives too; reading them is not timed

    def klay_layer():
        own = head(x)
        (by_klay(own) - log_sigmoid((2 * labels - 1) * own).sum(1)).mean().backward()

    torch.testing.assert_close(loss(logits), -by_klay(logits), atol=1e-3, rtol=1e-5)
    contests = {
        "semantic loss": (lambda: loss(logits).sum().backward(), lambda: by_klay(logits).sum().backward(), by_pysdd),
        "layer": (lambda: layer(x).loss(labels).backward(), klay_layer),
    }
    for what, functions in contests.items():
        ours, *theirs = (best_time(function, 0.3) for function in functions)
        shown = [f"{1e3 * seconds:.2f}" for seconds in (ours, *theirs)] + [""] * (2 - len(theirs))
        print_row(name, what, *shown, f"{min(theirs) / ours:.1f}")


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["counts", "steps"]
    if "counts" in chosen:
        counts()
    if "steps" in chosen:
        print_row("Constraint", f"Step of {ROWS} rows", "sumprod, ms", "KLay, ms", "PySDD, ms", "Ratio", header=True)
        for name, files in SDDS.items():
            steps(name, *(DATA / "structured" / file for file in files))
