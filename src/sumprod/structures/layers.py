"""Filling a region graph with layers of sums and products."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from sumprod.arrays import random_weights
from sumprod.graph.assembler import Assembler
from sumprod.graph.editing import kronecker
from sumprod.structures.regions import RegionGraph

Layer = Literal["cp", "cp-transposed", "tucker"]

# The share of a unit's starting weights that goes to the same unit of its child; chosen by hand. Random weights alone
# average all units into one within a few layers, and EM then stalls.
_PASSED_ON = 0.95


def weight_count(graph: RegionGraph, layer: Layer, units: int, outputs: int) -> int:
    """Return the number of weights that `add_layers` would make."""
    total = 0
    for number, region in enumerate(graph.regions, 1):
        is_root = number == len(graph.regions)
        width = outputs if is_root else units
        if is_root and not region.partitions:
            total += width * units
        if len(region.partitions) > 1:  # the mixing layer
            total += width * len(region.partitions)
        for parts in map(len, region.partitions):
            if layer == "cp":
                total += parts * units**2 + (width * units if is_root else 0)
            elif layer == "tucker" and parts > 1:
                total += (parts - 2) * units**3 + width * units**2
            else:
                total += width * units
    return total


def add_layers(
    assembler: Assembler,
    graph: RegionGraph,
    layer: Layer,
    add_leaves: Callable[[int], int],
    outputs: int,
    rng: np.random.Generator,
) -> int:
    """Add a node for each region, as wide as the leaves that `add_leaves` gives a variable, and return the root's.

    For parts a and b, a partition computes Ua ⊙ Vb ("cp"), W(a ⊙ b) ("cp-transposed") or W(a ⊗ b) ("tucker"). A
    region with several partitions mixes them unit by unit. The root has `outputs` units.
    """

    def dense(child: int, width: int) -> int:
        weights = random_weights(rng, width, assembler.width(child))
        if width > 1:  # unit k starts as mostly unit k, or pair (k, k), of its child
            diagonal = np.linspace(0, weights.shape[1] - 1, width).round().astype(int)
            weights *= 1 - _PASSED_ON
            weights[np.arange(width), diagonal] += _PASSED_ON
        return assembler.dense(child, weights)

    def hadamard(children: Sequence[int]) -> int:
        return children[0] if len(children) == 1 else assembler.product(children)

    def partition(children: list[int], is_root: bool) -> int:
        units = assembler.width(children[0])
        if layer == "cp":
            product = hadamard([dense(child, units) for child in children])
            return dense(product, outputs) if is_root else product
        if layer == "tucker" and len(children) > 1:
            while len(children) > 2:  # in pairs, since one product of n parts would have units^n units
                children = [*children[2:], dense(kronecker(assembler, *children[:2]), units)]
            children = [kronecker(assembler, *children)]
        return dense(hadamard(children), outputs if is_root else units)

    nodes: list[int] = []
    for number, region in enumerate(graph.regions, 1):
        is_root = number == len(graph.regions)
        if region.variables:
            product = hadamard(list(map(add_leaves, region.variables)))
            nodes.append(dense(product, outputs) if is_root else product)
            continue
        partitions = [partition([nodes[part] for part in parts], is_root) for parts in region.partitions]
        if len(partitions) == 1:
            nodes.append(partitions[0])
        else:
            even_weights = np.full((assembler.width(partitions[0]), len(partitions)), 1 / len(partitions))
            nodes.append(assembler.sum(partitions, even_weights))
    return nodes[-1]
