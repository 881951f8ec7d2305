"""Families whose parameters, if they have any, are a plain table of numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, starts_of
from sumprod.data.variables import Discrete, Variable
from sumprod.errors import InputError
from sumprod.jit import kernel
from sumprod.leaves.family import Family
from sumprod.leaves.ramps import Ramp


class Constant(Family):
    """A number that depends on no variable, such as an entry of a compiled table."""

    requirement = "a value that is not negative"

    def size(self, variable: Variable | None) -> int:
        return 1

    def fits(self, variable: Variable | None) -> bool:
        return variable is None

    def is_valid(self, parameters: Floats) -> Flags:
        return parameters[0] >= 0


@dataclass(frozen=True)
class Indicator(Family):
    """Unit u is 1 where the variable is in the state at position `first + u`, and 0 elsewhere."""

    first: int = 0
    requirement = "nothing"

    def __post_init__(self) -> None:
        if not isinstance(self.first, int) or self.first < 0:
            raise InputError(f"An indicator needs the position of a state, not {self.first!r}.")

    def size(self, variable: Variable | None) -> int:
        return 0

    def fits(self, variable: Variable | None) -> bool:
        return isinstance(variable, Discrete)

    def is_valid(self, parameters: Floats) -> Flags:
        return np.ones(parameters.shape[1], bool)


class Table(Family):
    """A family whose parameters are the probabilities of fixed outcomes, shared by all its leaves."""

    requirement = "probabilities that sum to 1"

    def is_valid(self, parameters: Floats) -> Flags:
        return (parameters.min(axis=0) >= 0) & (np.abs(parameters.sum(axis=0) - 1) <= 1e-10)


class Categorical(Table):
    """One probability for each state of a discrete variable."""

    def size(self, variable: Variable | None) -> int:
        return len(variable.states) if isinstance(variable, Discrete) else 0

    def fits(self, variable: Variable | None) -> bool:
        return isinstance(variable, Discrete)


@dataclass(frozen=True)
class Histogram(Table):
    """One probability for each bin of a numeric variable.

    A bin includes its lower edge; over real numbers the last bin includes its upper edge too, and a repeated edge makes
    a point mass. The density within a bin is proportional to exp(slope·x), so an outer bin with a slope can be an
    unbounded tail.
    """

    edges: tuple[float, ...]
    slopes: tuple[float, ...] = ()  # empty when all bins are flat
    whole: bool = False

    def __post_init__(self) -> None:
        edges = np.array(self.edges, float)
        slopes = np.array(self.slopes, float) if len(self.slopes) else np.zeros(max(edges.size - 1, 0))
        if edges.ndim != 1 or len(edges) < 2 or slopes.shape != (len(edges) - 1,) or not np.isfinite(slopes).all():
            raise InputError("A histogram needs at least two edges, and one finite slope per bin if it has any.")
        rising = edges[:-1] < edges[1:]
        repeats_are_points = (
            not self.whole and (rising[:-1] | rising[1:]).all() and np.isfinite(edges[1:][~rising]).all()
        )
        if not (rising.all() or (repeats_are_points and (edges[:-1] <= edges[1:]).all())):
            raise InputError(f"The edges of a histogram must rise, and {edges.tolist()} do not.")
        if self.whole and (edges != np.floor(edges)).any():
            raise InputError(f"A histogram over whole numbers needs whole edges, not {edges.tolist()}.")
        if (np.isinf(edges[0]) and slopes[0] <= 0) or (np.isinf(edges[-1]) and slopes[-1] >= 0):
            raise InputError("An unbounded bin of a histogram needs a slope that falls toward its infinite edge.")
        object.__setattr__(self, "edges", tuple(edges.tolist()))
        object.__setattr__(self, "slopes", tuple(slopes.tolist()))

    def __hash__(self) -> int:
        return hash((len(self.edges), self.edges[1], self.edges[-2]))  # asked for each leaf, so it must be quick

    def size(self, variable: Variable | None) -> int:
        return len(self.slopes)

    def fits(self, variable: Variable | None) -> bool:
        family = self.bin_family
        return variable is not None and family.fits(variable) and bool(np.all(family.respects(variable, self.bins)))

    @property
    def bin_family(self) -> Ramp:
        """The family of the distribution within each bin."""
        return Ramp(self.whole)

    @cached_property
    def bins(self) -> Floats:
        """The parameters of each bin's distribution. The ranges are closed and share no number."""
        bins = self.closed_ranges(np.array(self.edges), self.whole)
        bins[2] = self.slopes
        return bins

    @staticmethod
    def closed_ranges(edges: Floats, whole: bool) -> Floats:
        """Return the least and the greatest value of each bin between some edges, and a slope of zero."""
        lows = edges[:-1].copy()
        highs = edges[1:] - whole
        if not whole:
            is_point = lows == highs
            highs[:-1] = np.where(is_point[:-1], highs[:-1], np.nextafter(highs[:-1], -np.inf))
            lows[1:] = np.where(is_point[:-1], np.nextafter(lows[1:], np.inf), lows[1:])
        return np.array([lows, highs, np.zeros(len(lows))])

    @property
    def points(self) -> frozenset[float]:
        """Where the point masses of a real variable are."""
        return frozenset() if self.whole else frozenset(self.bins[0][self.bins[0] == self.bins[1]].tolist())

    def locate(self, x: Floats, bins: Floats, log_densities: Floats) -> None:
        """Write the bin of each cell to `bins`, and add the cell's log-density within it to `log_densities`.

        A missing cell gets the bin NaN, and one outside all bins gets -1.
        """
        bins[:] = x
        self._locator.locate(bins[None], log_densities)

    @cached_property
    def _locator(self) -> "Locator":
        return Locator({0: self})


class Locator:
    """Finds the bins of several variables at once, given the histogram of each by its position."""

    def __init__(self, histograms: Mapping[int, Histogram]) -> None:
        self._positions = np.array(list(histograms), np.int64)
        self._starts = starts_of([len(histogram.slopes) for histogram in histograms.values()])
        self._is_whole = np.array([histogram.whole for histogram in histograms.values()], bool)
        bins = np.concatenate([np.empty((3, 0)), *(histogram.bins for histogram in histograms.values())], axis=1)
        log_peaks = np.empty(bins.shape[1])
        for whole in set(self._is_whole.tolist()):
            is_alike = (self._is_whole == whole).repeat(np.diff(self._starts))
            log_peaks[is_alike] = Ramp(whole).log_peak(bins[:, is_alike])
        self._table = np.array([*bins, Ramp().mode(bins), log_peaks])
        self.log_peaks = np.maximum.reduceat(log_peaks, self._starts[:-1])  # by variable

    def locate(self, cells: Floats, log_densities: Floats) -> None:
        """Replace the cells of those variables by their bins, as `Histogram.locate` finds them."""
        if len(self._positions):
            _locate(cells, self._positions, self._starts, self._is_whole, self._table, log_densities)


@kernel
def _locate(cells: Floats, positions: Integers, starts: Integers, is_whole: Flags, table: Floats, logs: Floats) -> None:
    lows = table[0]
    highs = table[1]
    slopes = table[2]
    modes = table[3]
    log_peaks = table[4]
    found = np.empty(256, np.uint64)
    for place in range(len(positions)):
        first = starts[place]
        size = starts[place + 1] - starts[place]
        whole = is_whole[place]
        for start in range(0, len(logs), len(found)):
            x = cells[positions[place], start : start + len(found)]
            block_logs = logs[start:]
            left = size
            for row in range(len(x)):
                found[row] = first
            while left > 1:  # binary searches in step, so that none waits for its own last comparison
                half = np.uint64(left >> 1)
                left = left - (left >> 1)
                for row in range(len(x)):
                    found[row] += half * np.uint64(lows[found[row] + half] <= x[row])
            for row in range(len(x)):
                cell = x[row]
                found_bin = found[row]
                is_inside = (
                    (lows[found_bin] <= cell) & (cell <= highs[found_bin]) & (not whole or cell == np.floor(cell))
                )
                log_density = log_peaks[found_bin] + slopes[found_bin] * (cell - modes[found_bin])
                block_logs[row] += log_density if is_inside else 0.0
                if_outside = cell if np.isnan(cell) else -1.0
                x[row] = np.int64(found_bin) - first if is_inside else if_outside
