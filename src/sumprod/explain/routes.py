"""Sending each row of a table down a circuit, along the branches that max-product chooses."""

from collections import Counter

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, log
from sumprod.formats.units import Unit
from sumprod.graph.graph import INPUT, SUM
from sumprod.leaves import Distribution, Histogram, Indicator


def winning_branches(units: list[Unit], cells: Floats) -> tuple[dict[int, Integers], Flags]:
    """Return by sum the place of its best child in each row, and whether each row is possible."""
    leaves, winners = _Leaves(cells), {}
    values: dict[int, Floats] = {}  # of the inner units that a parent has yet to read
    readers = Counter(child for unit in units for child in unit.children)

    def read(child: int) -> Floats:
        if units[child].kind == INPUT:
            return leaves.logs(units[child])
        readers[child] -= 1
        return values[child] if readers[child] else values.pop(child)

    for number, unit in enumerate(units):
        if unit.kind == SUM:
            terms = np.array(list(map(read, unit.children))) + np.log(unit.parameters)[:, None]
            winners[number] = terms.argmax(axis=0).astype(np.min_scalar_type(len(terms)))
            values[number] = terms.max(axis=0)
        elif unit.kind != INPUT:
            values[number] = sum(map(read, unit.children), np.zeros(1))
    return winners, read(len(units) - 1) > -np.inf


class _Leaves:
    """The log-values of leaves. Each column is looked up once for all the tables that read it."""

    def __init__(self, cells: Floats) -> None:
        self._cells = cells
        self._outcomes: dict[tuple[int, int], tuple[Integers, Floats]] = {}

    def logs(self, leaf: Unit) -> Floats:
        x, family = self._cells[leaf.variable], leaf.family
        if isinstance(family, Indicator):
            return np.where(np.isnan(x) | (x == family.first), 0.0, -np.inf)
        if isinstance(family, Distribution):
            logs = family.log_density(np.nan_to_num(x), np.array(leaf.parameters)[:, None, None])
            return np.where(np.isnan(x), 0.0, logs[0])
        if (key := (leaf.variable, id(family))) not in self._outcomes:
            outcomes, within = x.copy(), np.zeros(len(x))
            if isinstance(family, Histogram):
                family.locate(x, outcomes, within)
            self._outcomes[key] = np.nan_to_num(outcomes, nan=-2).astype(np.intp), within
        places, within = self._outcomes[key]
        return log([*leaf.parameters, 1.0, 0.0]).take(places) + within  # the last two: missing, and outside all bins
