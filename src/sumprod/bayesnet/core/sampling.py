"""Ancestral (forward) sampling, which needs no circuit and so works whatever the treewidth."""

import numpy as np

from sumprod.arrays import Floats, Integers, Seed
from sumprod.bayesnet.core.networks import PlainBayesianNetwork
from sumprod.bayesnet.core.tables import entry_numbers
from sumprod.errors import require_count
from sumprod.parallel import in_order
from sumprod.queries.sampling import Seeds

_CHUNK = 16_384  # samples from one stream of random numbers, so seeded results depend on it


def ancestral_sample(network: PlainBayesianNetwork, count: int, seed: Seed) -> Floats:
    """Return independent samples, as variables by samples. Each variable is drawn after its parents."""
    require_count("The number of samples", count, 0)
    schema = network.schema
    seeds = Seeds(seed)
    cells = np.empty((len(schema), count))
    cdfs = {name: _padded_cdfs(table) for name, table in network.tables.items()}

    def fill_chunk(start: int) -> None:
        rng = seeds.for_chunk(start)
        chunk = cells[:, start : start + _CHUNK]
        for name in network.order:
            rows = entry_numbers(chunk, schema.find_all(network.parents[name]), network.tables[name].shape[:-1])
            chunk[schema.positions[name]] = _invert(cdfs[name], rows, rng.random(len(rows)))

    for _ in in_order(fill_chunk, range(0, count, _CHUNK)):
        pass
    return cells


def _padded_cdfs(table: Floats) -> Floats:
    """Return the running totals of each row of a CPT, which end in exactly 1, padded with ones to a power of two."""
    states = table.shape[-1]
    totals = table.reshape(-1, states).cumsum(axis=1)
    cdfs = np.ones((len(totals), 1 << (states - 1).bit_length()))
    cdfs[:, :states] = totals / totals[:, -1:]
    return cdfs


def _invert(cdfs: Floats, rows: Integers, uniforms: Floats) -> Integers:
    """Return the state in which each uniform number falls, in its row of `cdfs`, by one binary search for all."""
    width = cdfs.shape[1]
    entries = rows * width
    step = width // 2
    while step:
        entries += step * (cdfs.take(entries + (step - 1)) <= uniforms)
        step //= 2
    return entries & (width - 1)
