"""One Adam step of a CircuitModule on the CPU, on MNIST, against cirkit's on the same kind of circuit.

python benchmarks/torch_step.py cp:32 hclt:32 [--batch 256] [--no-peer]
"""

import argparse

import torch
from dense import TREE_ROWS, images, in_own_process, peer, pixel_tree
from timing import best_time, print_row

import sumprod as sp


def ours(kind, units, batch):
    pixels = [sp.Discrete(f"pixel{i}", 256) for i in range(784)]
    if kind == "hclt":
        module = sp.nn.CircuitModule(sp.structures.hclt(pixels, images(TREE_ROWS), units))
    else:
        module = sp.nn.CircuitModule(sp.structures.einsum(pixels, "random-tree", kind, units))
    rows = torch.from_numpy(images(batch)).long()
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01, maximize=True, fused=True)

    def step():
        optimizer.zero_grad()
        module(rows).mean().backward()
        optimizer.step()

    return best_time(step, 1.0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["cp:8", "cp:32", "hclt:8", "hclt:32"])
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--no-peer", action="store_true")
    options, tree = parser.parse_args(), pixel_tree()
    print_row("Case", "sumprod, ms", "cirkit, ms", "Ratio", header=True)
    for case in options.cases:
        settings = case.split(":")[0], int(case.split(":")[1]), options.batch
        own = in_own_process(ours, *settings)
        theirs = float("nan") if options.no_peer else in_own_process(peer, *settings, tree, "adam")[1]
        print_row(case, f"{own * 1e3:.0f}", f"{theirs * 1e3:.0f}", f"{theirs / own:.1f}x")


if __name__ == "__main__":
    main()
