"""The few states in which a readable network sees each column: its own, or ranges of a numeric column's bins."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.graph.assembler import Assembler
from sumprod.learn.binned import Binned
from sumprod.learn.training import Sample
from sumprod.leaves import Histogram


class Ranges(NamedTuple):
    """Runs of neighbouring bins. Within a range, a column is distributed as it is in the whole table."""

    data: Binned
    shapes: dict[int, Floats]  # by numeric variable: P(bin | range), as ranges by bins

    @staticmethod
    def of(data: Binned, count: int | None = None) -> "Ranges":
        """Return up to `count` ranges of about equal weight for each numeric column.

        The default, chosen by hand, is the fourth root of the number of rows, from 3 to 12.
        """
        count = count or int(np.clip(data.sample.weights.sum() ** 0.25, 3, 12))
        numeric = np.flatnonzero(data.is_ordered).tolist()
        return Ranges(data, {position: _range_shapes(data, position, count) for position in numeric})

    def coarse(self, rows: Binned | Sample) -> Binned:
        """Return rows whose outcomes are states and ranges."""
        binned = rows if isinstance(rows, Binned) else replace(self.data, sample=rows, codes=self._bin_codes(rows))
        if not self.shapes:
            return binned
        codes = binned.codes.copy()
        sizes = binned.sizes.copy()
        for position, shape in self.shapes.items():
            sizes[position] = len(shape)
            range_of_bin = np.append(shape.argmax(axis=0), len(shape))  # the last is for missing cells
            codes[:, position] = range_of_bin[codes[:, position]]
        return replace(binned, codes=codes, sizes=sizes)

    def add_selector(self, assembler: Assembler, position: int) -> int:
        """Add the node whose unit k is positive only in the state or range k of a variable."""
        if position in self.shapes:
            return assembler.input(position, self.data.families[position], self.shapes[position])
        return assembler.indicators(position)

    def _bin_codes(self, sample: Sample) -> Integers:
        """Return the codes of other rows, in the bins of `data`."""
        cells = sample.cells.copy()
        for position in self.shapes:
            family = self.data.families[position]
            assert isinstance(family, Histogram)
            family.locate(cells[position], cells[position], np.zeros(cells.shape[1]))
        return np.ascontiguousarray(np.fmin(cells.T, self.data.sizes), np.int32)


def _range_shapes(data: Binned, position: int, count: int) -> Floats:
    size = data.sizes[position]
    bin_weights = np.bincount(data.codes[:, position], data.sample.weights, size + 1)[:size]
    middle_quantiles = (np.cumsum(bin_weights) - bin_weights / 2) / bin_weights.sum()
    # A bin without rows, such as a tail, joins the range of the next bin that has some, or else of the last.
    occupied = np.flatnonzero(bin_weights)
    next_occupied = occupied[np.minimum(np.searchsorted(occupied, np.arange(size)), len(occupied) - 1)]
    range_of_bin = (middle_quantiles * count).astype(int)[next_occupied]
    masses = (np.unique(range_of_bin)[:, None] == range_of_bin) * data.marginal(position)
    return masses / masses.sum(axis=1, keepdims=True)
