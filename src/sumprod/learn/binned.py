"""Training rows in which every cell is one of a few outcomes: a state, or a bin of a numeric column."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from sumprod.arrays import Flags, Floats, Integers, starts_of
from sumprod.data.schema import Schema
from sumprod.data.variables import Count, Discrete, Ordered, Variable
from sumprod.errors import InputError
from sumprod.learn.bins import bin_lengths, histogram_of
from sumprod.learn.training import Sample
from sumprod.leaves import Categorical, Histogram, Table
from sumprod.parallel import in_order
from sumprod.statistics.tallies import estimate, tally

_TURNED_ROWS = 256  # that one thread transposes at a time
_UNSEEN_ROWS = 0.25  # the weight that a marginal gives to an outcome that never occurs


@dataclass(frozen=True, eq=False)
class Binned:
    """A sample, the leaf family of each of its variables, and the outcome of each cell."""

    schema: Schema
    sample: Sample
    families: tuple[Table, ...]
    sizes: Integers  # the number of outcomes of each variable
    codes: Integers  # rows by variables; a missing cell has its variable's size

    @staticmethod
    def of(
        schema: Schema, sample: Sample, bins: int | None = None, cuts: Mapping[int, Floats] | None = None
    ) -> "Binned":
        """Return the rows of a sample, whose weights are positive, with bins that start at any `cuts`."""
        families: list[Table] = [Categorical()] * len(schema)
        sizes = schema.state_counts.copy()
        is_small = 0 < sizes.min() <= sizes.max() < 256  # bytes are several times faster to transpose
        codes = np.empty(sample.cells.shape, np.uint8 if is_small else np.int32)

        def bin_column(position: int) -> None:
            cells = sample.cells[position]
            family = families[position] = _histogram(
                schema.variables[position], cells, sample.weights, bins, (cuts or {}).get(position, ())
            )
            sizes[position] = len(family.slopes)
            codes[position] = np.fmin(_locate(family, cells), sizes[position])

        list(in_order(bin_column, np.flatnonzero(sizes == 0).tolist()))
        for position in np.flatnonzero(schema.state_counts):
            np.fmin(sample.cells[position], sizes[position], out=codes[position], casting="unsafe")
        by_row = np.empty(codes.shape[::-1], np.int32)

        def turn(rows: slice) -> None:
            by_row[rows] = codes[:, rows].T

        list(in_order(turn, [slice(start, start + _TURNED_ROWS) for start in range(0, len(by_row), _TURNED_ROWS)]))
        return Binned(schema, sample, tuple(families), sizes, by_row)

    def take(self, rows: Integers) -> "Binned":
        """Return some of the rows, with the same bins."""
        return replace(self, sample=self.sample.take(rows), codes=self.codes[rows])

    def some(self, most: int, rng: np.random.Generator) -> "Binned":
        """Return at most so many rows, chosen at random."""
        return self if len(self.codes) <= most else self.take(np.sort(rng.choice(len(self.codes), most, replace=False)))

    def reweighted(self, weights: Floats) -> "Binned":
        """Return the rows that have weight under other weights."""
        return replace(self, sample=Sample(self.sample.cells, weights)).take(np.flatnonzero(weights))

    def within_bins(self, sample: Sample) -> Sample:
        """Return other rows with gaps for the cells that no bin holds, which every model would find impossible."""
        cells = sample.cells.copy()
        for row, family in zip(cells, self.families, strict=True):
            if isinstance(family, Histogram):
                row[_locate(family, row) < 0] = np.nan
        return Sample(cells, sample.weights)

    @cached_property
    def is_ordered(self) -> Flags:
        """Whether the outcomes of each variable are bins."""
        return np.array([not isinstance(variable, Discrete) for variable in self.schema.variables])

    @cached_property
    def is_weighted(self) -> bool:
        """Whether any row has a weight other than one."""
        return bool((self.sample.weights != 1).any())

    @cached_property
    def starts(self) -> Integers:
        """Where each variable begins in a tally of all of them."""
        return starts_of(self.sizes + 1)

    @cached_property
    def marginals(self) -> Floats:
        """The share of each outcome in its column, never zero, laid out as a tally."""
        rows = np.arange(len(self.codes))
        variables = np.arange(len(self.sizes))
        counts, starts = tally(self.codes, self.sample.weights, rows, variables, self.sizes)
        counts[counts == 0] = _UNSEEN_ROWS
        counts[starts[1:] - 1] = 0.0
        return counts / np.repeat(np.add.reduceat(counts, starts[:-1]), self.sizes + 1)

    @cached_property
    def lengths(self) -> Floats:
        """How long each bin is to the smoothing of leaves, laid out as a tally. States have no length."""
        lengths = np.zeros(len(self.marginals))
        for position, family in enumerate(self.families):
            if isinstance(family, Histogram):
                lengths[self.starts[position] :][: self.sizes[position]] = bin_lengths(family, self.marginal(position))
        return lengths

    def marginal(self, position: int) -> Floats:
        """Return the share of each outcome of one variable, which is never zero."""
        return self.marginals[self.starts[position] :][: self.sizes[position]]

    def leaf_masses(
        self, position: int, counts: Floats, pseudocount: float, smoothing: float, priors: Floats | None = None
    ) -> Floats:
        """Return masses for the counts of a variable's leaves, as leaves by outcomes.

        Counts are smoothed across neighbouring bins, and gain `pseudocount` rows that are spread like the marginal, or
        mostly like each leaf's row of `priors`.
        """
        leaves, size = counts.shape
        flat = np.column_stack([counts, np.zeros(leaves)]).ravel()
        starts = np.arange(leaves + 1) * (size + 1)
        marginals = self.marginals, np.full(leaves, self.starts[position])
        parents = marginals if priors is None else (priors.flatten(), np.arange(leaves) * size)
        masses = estimate(flat, starts, self.lengths, *marginals, *parents, float(pseudocount), float(smoothing))
        return masses.reshape(leaves, size + 1)[:, :size]


def _histogram(variable: Variable, cells: Floats, weights: Floats, bins: int | None, cuts: ArrayLike) -> Histogram:
    assert isinstance(variable, Ordered)
    has_value = ~np.isnan(cells) & (cells != variable.absent_cell)
    values = cells[has_value]
    if not len(values):
        raise InputError(f"{variable.name} has no values to learn from.")
    if isinstance(variable, Count) and values.min() < 0:
        raise InputError(f"{variable.name} is a count, so it cannot be {variable.value_at(values.min()):g}.")
    fractions = values[values != np.floor(values)]
    if variable.whole and len(fractions):
        raise InputError(f"{variable.name} takes whole numbers, so it cannot be {fractions[0]:g}.")
    return histogram_of(variable, values, weights[has_value], bins, cuts)


def _locate(family: Histogram, cells: Floats) -> Floats:
    found = np.empty(len(cells))
    family.locate(cells, found, np.zeros(len(cells)))
    return found
