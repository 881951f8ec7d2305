"""Ancestral sampling, which needs no circuit and so works however tangled the network is."""

from collections.abc import Mapping, Sequence

import numpy as np

from sumprod.arrays import Floats, Integers, Seed
from sumprod.bayesnet.arcs import Parents
from sumprod.bayesnet.tables import entry_numbers
from sumprod.data.schema import Schema
from sumprod.errors import require_count
from sumprod.parallel import in_order
from sumprod.queries.sampling import Seeds

_CHUNK = 16_384


def ancestral_sample(
    schema: Schema, parents: Parents, tables: Mapping[str, Floats], order: Sequence[str], count: int, seed: Seed
) -> Floats:
    """Return independent samples, as variables by samples. Each variable is drawn after its parents."""
    require_count("The number of samples", count, 0)
    seeds, cells = Seeds(seed), np.empty((len(schema), count))
    bounds = {name: _upper_bounds(table) for name, table in tables.items()}

    def chunk(start: int) -> None:
        rng, own = seeds.for_chunk(start), cells[:, start : start + _CHUNK]
        for name in order:
            rows = entry_numbers(own, schema.find_all(parents[name]), tables[name].shape[:-1])
            own[schema.positions[name]] = _search(bounds[name], rows, rng.random(len(rows)))

    for _ in in_order(chunk, range(0, count, _CHUNK)):
        pass
    return cells


def _upper_bounds(table: Floats) -> Floats:
    """Return the running totals of each row, which end in exactly 1, padded with ones to a power of two."""
    totals = table.reshape(-1, table.shape[-1]).cumsum(axis=1)
    bounds = np.ones((len(totals), 1 << (table.shape[-1] - 1).bit_length()))
    bounds[:, : table.shape[-1]] = totals / totals[:, -1:]
    return bounds


def _search(bounds: Floats, rows: Integers, draws: Floats) -> Integers:
    """Return how many bounds of its row each draw reaches, by one binary search for all."""
    width = step = bounds.shape[1]
    places = rows * width
    while step := step // 2:
        places += step * (bounds.take(places + (step - 1)) <= draws)
    return places & (width - 1)
