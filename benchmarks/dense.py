"""Dense circuits on MNIST against cirkit: the forward pass, a training step, and memory.

    python benchmarks/dense.py cp:8 cp:32 hclt:64 tucker:32 cp:256 [--batch 256] [--no-peer]

A case is a layer and a number of units. Each library runs in a process of its own, and its memory is the growth of that
process's peak after its imports. The peer's step is the faster of its EM and of Adam. "Matrix rate" is the share of a
float32 matrix product's rate, measured in the same run, that the forward pass reaches.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from timing import DATA, best_time, print_row

STEPS = 6  # in one timed epoch
TREE_ROWS = 1000


def images(count):
    return np.load(DATA / "images" / "mnist.npz")["x_test"][:count].reshape(count, -1)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def pixel_tree():
    """Return the Chow-Liu tree that `ours` finds, for the peer, whose own search would dwarf its other memory."""
    from sumprod import Discrete
    from sumprod.structures.trees import chow_liu_tree

    return chow_liu_tree([Discrete("pixel", 256)] * 784, images(TREE_ROWS).T.astype(float))


def ours(kind, units, batch):
    """Return the seconds of a forward pass and of a step, the megabytes, and the operations of a forward pass."""
    import sumprod as sp
    from sumprod.graph.graph import DENSE

    rows, pixels = images(STEPS * batch), [sp.Discrete(f"pixel{i}", 256) for i in range(784)]
    sp.learn.em(sp.structures.einsum(pixels[:4], units=8), rows[:, :4], 1, batch)  # loads the compiled kernels
    before = peak_megabytes()
    if kind == "hclt":
        circuit = sp.structures.hclt(pixels, images(TREE_ROWS), units)
    else:
        circuit = sp.structures.einsum(pixels, "random-tree", kind, units)
    forward = best_time(lambda: circuit.log_prob(rows[:batch]))
    ends = []
    sp.learn.em(circuit, rows, 3, batch, on_epoch=lambda *_: ends.append(time.perf_counter()))
    arrays = circuit.graph.arrays
    weights = np.diff(arrays.block_start)[arrays.block[arrays.kind == DENSE]].sum()
    return forward, np.diff(ends).min() / STEPS, peak_megabytes() - before, 2 * weights * batch


def peer(kind, units, batch, tree, optimiser):
    """Return the seconds of a forward pass and of a step, and the megabytes."""
    import torch
    from cirkit.backend.torch import semiring
    from cirkit.backend.torch.em_optimizer import EM
    from cirkit.pipeline import PipelineContext
    from cirkit.templates import utils
    from cirkit.templates.region_graph import RandomBinaryTree
    from cirkit.templates.region_graph.algorithms.utils import tree2rg

    semiring.LOG_CLAMP_MIN = -np.inf  # or every large circuit returns the clamp
    rows = torch.from_numpy(images(batch)).long()
    before = peak_megabytes()
    start = ("dirichlet", "none") if optimiser == "em" else ("normal", "softmax")
    weights = utils.parameterization_to_factory(utils.Parameterization(*start))
    symbolic = (tree2rg(tree) if kind == "hclt" else RandomBinaryTree(784)).build_circuit(
        input_factory=utils.name_to_input_layer_factory("categorical", num_categories=256, probs_factory=weights),
        sum_product={"hclt": "cp-t", "cp-transposed": "cp-t"}.get(kind, kind),
        sum_weight_factory=weights,
        num_input_units=units,
        num_sum_units=units,
    )
    circuit = PipelineContext("torch", semiring="lse-sum", fold=True, optimize=True).compile(symbolic)
    with torch.no_grad():
        forward = best_time(lambda: circuit(rows))
    if optimiser == "em":
        update = EM(circuit, lr=0.1, pseudocount=1e-3)
    else:
        update = torch.optim.Adam(circuit.parameters(), lr=0.01, maximize=True, fused=True)

    def step():
        update.zero_grad()
        circuit(rows).mean().backward()
        update.step()

    return forward, best_time(step, 1.0), peak_megabytes() - before


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def matrix_rate():
    """Return the operations per second of the faster of NumPy's and torch's float32 matrix products."""
    import torch

    matrix = np.ones((2048, 2048), np.float32)
    tensor = torch.from_numpy(matrix)
    return 2 * 2048**3 / min(best_time(lambda: matrix @ matrix), best_time(lambda: tensor @ tensor))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["cp:8", "cp:32", "cp:64", "hclt:8", "hclt:32", "hclt:64"])
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    rate, tree = in_own_process(matrix_rate), in_own_process(pixel_tree)
    print(f"A float32 matrix product runs at {rate / 1e9:.0f} GFLOP/s. Pairs are sumprod / cirkit (ratio).\n")
    print_row("Case", "Forward, ms", "Step, ms", "Memory, MB", "Matrix rate", header=True)
    for case in options.cases:
        kind, units = case.split(":")
        *own, operations = in_own_process(ours, kind, int(units), options.batch)
        scales = np.array([1e3, 1e3, 1])
        cells = [f"{figure:.1f}" for figure in own * scales]
        if not options.no_peer:
            ways = ["adam"] if kind == "tucker" else ["em", "adam"]  # its Tucker layers have no EM
            runs = [in_own_process(peer, kind, int(units), options.batch, tree, way) for way in ways]
            pairs = zip(own * scales, np.min(runs, axis=0) * scales, strict=True)
            cells = [f"{figure:.1f} / {theirs:.1f} ({theirs / max(figure, 0.1):.1f}x)" for figure, theirs in pairs]
        print_row(case, *cells, f"{operations / own[0] / rate:.0%}")


if __name__ == "__main__":
    main()
