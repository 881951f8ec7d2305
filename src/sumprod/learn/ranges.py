"""The few states in which a readable network sees each column: its own, or ranges of a numeric column's bins."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.learn.binned import Binned
from sumprod.learn.training import Sample


class Ranges(NamedTuple):
    """Runs of neighbouring bins. Within a range, a column is distributed as it is in the whole table."""

    data: Binned
    shapes: dict[int, Floats]  # by numeric variable: the share of each bin in its range, as ranges by bins

    @staticmethod
    def of(data: Binned, count: int | None = None) -> "Ranges":
        """Return up to `count` ranges of about equal weight for each numeric column; by default, more for more rows."""
        count = count or int(np.clip(data.sample.weights.sum() ** 0.25, 3, 12))
        shapes = {}
        for position in np.flatnonzero(data.is_ordered).tolist():
            masses, size = data.marginal(position), data.sizes[position]
            seen = np.bincount(data.codes[:, position], data.sample.weights, size + 1)[:size]
            nearest = np.flatnonzero(seen)  # a bin without rows, such as a tail, joins the range beside it
            nearest = nearest[np.minimum(np.searchsorted(nearest, np.arange(size)), len(nearest) - 1)]
            quantiles = ((np.cumsum(seen) - seen / 2) / seen.sum() * count).astype(int)[nearest]
            shape = (np.unique(quantiles)[:, None] == quantiles) * masses
            shapes[position] = shape / shape.sum(axis=1, keepdims=True)
        return Ranges(data, shapes)

    def coarse(self, rows: Binned | Sample) -> Binned:
        """Return rows whose outcomes are states and ranges."""
        fine = rows if isinstance(rows, Binned) else replace(self.data, sample=rows, codes=self._codes(rows))
        if not self.shapes:
            return fine
        codes, sizes = fine.codes.copy(), fine.sizes.copy()
        for position, shape in self.shapes.items():
            sizes[position] = len(shape)
            codes[:, position] = np.append(shape.argmax(axis=0), len(shape))[codes[:, position]]
        return replace(fine, codes=codes, sizes=sizes)

    def _codes(self, sample: Sample) -> Integers:
        cells = sample.cells.copy()
        for position in self.shapes:
            self.data.families[position].locate(cells[position], cells[position], np.zeros(cells.shape[1]))  # type: ignore[attr-defined]
        return np.ascontiguousarray(np.fmin(cells.T, self.data.sizes), np.int32)
