"""One epoch of mini-batch EM on MNIST on a GPU, against PyJuice on the same circuits with the same parameters.

    python benchmarks/gpu.py [hclt:32 pd:128 sparse:1 ...] [--no-peer]

A case is a structure and a number of units. "pd" is Poon-Domingos, cut every 4 pixels up to 128 units and every 7
above; "sparse" is LearnSPN on binarised images. The error is the largest relative one of 512 rows' log-likelihoods,
against float64. PyJuice runs with `force_use_fp32`, its most precise setting, and with its default of bfloat16; both
with CUDA graphs, and with its CUTLASS kernels if `nvidia-cutlass` is installed, which take minutes to build.

Every case is built and compiled in a process of its own, several at once. They are then timed one at a time.
"""

import argparse
import gc
import multiprocessing
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

import numpy as np
import torch
from timing import DATA, print_row

import sumprod as sp
from sumprod.graph.graph import DENSE, INPUT, PRODUCT
from sumprod.learn.parameters.m_step import BinPrior
from sumprod.learn.training import Sample
from sumprod.nn.devices.em import learner
from sumprod.structures.regions import RegionGraph, poon_domingos

BATCH, STEP, PSEUDOCOUNT = 512, 0.1, 0.01
AT_ONCE = 6  # cases, so that they fit in 80 GB together
CASES = [f"{kind}:{units}" for kind in ("hclt", "pd") for units in (32, 64, 128, 256, 512)] + ["sparse:1"]


def build(case):
    """Return the circuit and the rows of a case."""
    kind, units = case.split(":")
    images = np.load(DATA / "images" / "mnist.npz")["x_train"]
    rows, pixels = images.reshape(len(images), -1), [sp.Discrete(str(pixel), 256) for pixel in range(784)]
    if kind == "hclt":
        return sp.structures.hclt(pixels, rows[:2000], int(units)), rows
    if kind == "sparse":
        rows = (images[:, 4:24:2, 4:24:2] > 127).reshape(len(images), -1).astype(np.uint8)
        return sp.learn.learnspn(rows[:20_000], min_rows=150), rows
    graph, numbers = RegionGraph(), []
    for region in poon_domingos((28, 28), 4 if int(units) <= 128 else 7).regions:
        if region.variables:  # PyJuice needs a sum between two products
            numbers.append(graph.split([graph.leaf(*region.variables)]))
        else:
            numbers.append(graph.split(*[[numbers[part] for part in parts] for parts in region.partitions]))
    return sp.structures.einsum(pixels, graph, "cp-transposed", int(units)), rows


def translate(circuit):
    """Return the same circuit in PyJuice. A mixture of dense nodes becomes one sum over all their products."""
    import pyjuice

    graph, parameters, made, mixtures = circuit.graph, circuit.parameters, {}, {}
    a = graph.arrays

    def product(node):
        return made[node] if a.kind[node] == PRODUCT else pyjuice.multiply(summed(node))

    def summed(node):
        if node not in made:
            children, weights = mixtures[node]
            made[node] = pyjuice.summate(*children, num_node_blocks=1, block_size=int(a.width[node]))
            made[node].set_params(torch.tensor(weights, dtype=torch.float32), normalize=False)
        return made[node]

    for node in range(len(graph)):
        children = graph.children(node)
        if a.kind[node] == INPUT:
            table = torch.tensor(graph.block_of(node, parameters), dtype=torch.float32)
            leaf = pyjuice.distributions.Categorical(table.shape[1])
            made[node] = pyjuice.inputs(int(a.variable[node]), 1, leaf, block_size=len(table))
            made[node].set_params(table, normalize=False)
        elif a.kind[node] == PRODUCT:
            factors = [made[child].chs if a.kind[child] == PRODUCT else [summed(child)] for child in children]
            made[node] = pyjuice.multiply(*(factor for part in factors for factor in part))
        elif a.kind[node] == DENSE:
            mixtures[node] = [product(children[0])], graph.block_of(node, parameters)
        else:
            parts = [mixtures.get(child) or ([product(child)], 1.0) for child in children]
            shares = graph.sum_weights(node, parameters).T[:, :, None]
            weights = np.hstack([share * own for share, (_, own) in zip(shares, parts, strict=True)])
            mixtures[node] = [child for own, _ in parts for child in own], weights
    return pyjuice.compile(summed(graph.root), verbose=False)


def epoch_seconds(step, batches):
    """Return the seconds of the best of three epochs. A slow one is timed for two seconds and scaled up."""
    for batch in batches[:3]:
        step(batch)
    times = []
    while len(times) < 3 and sum(times) < 3:
        torch.cuda.synchronize()
        start, done = time.perf_counter(), 0
        while done < len(batches) and time.perf_counter() - start < 2:
            step(batches[done])
            done += 1
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * len(batches) / done)
    return min(times)


def ours(circuit, rows, batches):
    """Compile, and return a function that gives the first rows' log-likelihoods and the seconds of an epoch."""
    sample, floors = Sample.compact(rows, circuit.schema), np.ones(rows.shape[1])
    with torch.no_grad():
        module = sp.nn.CircuitModule(circuit, dtype=torch.float64).cuda()
        exact, logs = module(rows[:BATCH]).cpu(), module.float()(rows[:BATCH]).cpu()
    del module
    np.testing.assert_allclose(logs, exact, 1e-5)
    torch.cuda.empty_cache()
    learner(circuit, sample, PSEUDOCOUNT * len(batches), floors, BinPrior(circuit), "cuda").step(batches[0], STEP)

    def measure():
        run = learner(circuit, sample, PSEUDOCOUNT * len(batches), floors, BinPrior(circuit), "cuda")
        seconds = epoch_seconds(lambda batch: run.step(batch, STEP), batches)
        return {"exact": exact.numpy(), "edges": circuit.graph.size, "sumprod": (logs.numpy(), seconds)}

    return measure


def peer(circuit, rows, batches):
    """As `ours`, for each of PyJuice's two settings."""
    model = translate(circuit).to(torch.device("cuda", 0))
    data, batches = torch.from_numpy(rows).cuda().long(), list(torch.from_numpy(batches).cuda())
    settings = {"fp32": {"force_use_fp32": True}, "bf16": {}}

    def stepper(options):
        model._recorded_cuda_graphs.clear()
        for layer in model.layers():  # so that it chooses its fastest kernels again, on an idle GPU
            for name, cache in vars(layer).items():
                if name.endswith("_choice"):
                    cache.clear()

        @torch.no_grad()
        def step(batch):
            x = data[batch]
            model(x, record_cudagraph=True, **options)
            model.backward(x, flows_memory=0.0, record_cudagraph=True, **options)
            model.mini_batch_em(STEP, PSEUDOCOUNT)

        return step

    logs = {name: model(data[:BATCH], **options)[:, 0].numpy(force=True) for name, options in settings.items()}
    for options in settings.values():
        stepper(options)(batches[0])
    return lambda: {name: (logs[name], epoch_seconds(stepper(options), batches)) for name, options in settings.items()}


def work(library, case, ready, turn):
    torch.set_num_threads(2)
    try:
        circuit, rows = build(case)
        batches = np.random.default_rng(0).permutation(len(rows))[: len(rows) // BATCH * BATCH].reshape(-1, BATCH)
        with turn if library is ours else nullcontext():  # all at once, they could fill the GPU
            measure = library(circuit, rows, batches)
            torch.cuda.empty_cache()
    except Exception:  # the other cases still count
        traceback.print_exc()
        measure = dict
    print(f"{library.__name__} {case} is ready", file=sys.stderr, flush=True)
    ready.wait()
    with turn:
        found = measure()
        del measure
        gc.collect()
        torch.cuda.empty_cache()
    return found


def build_extension(name):
    from pyjuice.layer.kernels import c

    return getattr(c, name)()


def results(cases, libraries):
    """Yield the results of each of a few cases."""
    context, count = multiprocessing.get_context("spawn"), len(libraries) * len(cases)
    extensions = ["is_available", "ele_is_available", "par_is_available"] if peer in libraries else []
    with context.Manager() as manager, ProcessPoolExecutor(count + len(extensions), context) as pool:
        built, shared = pool.map(build_extension, extensions), (manager.Barrier(count), manager.Lock())
        jobs = {case: [pool.submit(work, library, case, *shared) for library in libraries] for case in cases}
        print("PyJuice's CUTLASS kernels:", list(built), file=sys.stderr)
        for case, own in jobs.items():
            yield case, {name: value for job in own for name, value in job.result().items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}. Seconds of an epoch (error, ratio):\n")
    print_row("Case", "Edges", "sumprod", "PyJuice, float32", "PyJuice, bfloat16", header=True)
    for first in range(0, len(options.cases), AT_ONCE):
        for case, found in results(options.cases[first : first + AT_ONCE], [ours] if options.no_peer else [ours, peer]):
            cells = dict.fromkeys(["sumprod", "fp32", "bf16"], "not run")
            for name in cells.keys() & found if "exact" in found else ():
                logs, seconds = found[name]
                error, ratio = np.abs(logs / found["exact"] - 1).max(), seconds / found["sumprod"][1]
                cells[name] = f"{seconds:.3f} ({error:.0e}{'' if name == 'sumprod' else f', {ratio:.1f}x'})"
            print_row(case, f"{found.get('edges', 0):,}", *cells.values())


if __name__ == "__main__":
    main()
