"""Families whose parameters, if they have any, are a plain table of numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sumprod.arrays import Flags, Floats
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
        edges = np.array(self.edges)
        lows, highs = edges[:-1].copy(), edges[1:].copy()
        if self.whole:
            return np.array([lows, highs - 1, self.slopes])
        is_point = lows == highs
        highs[:-1] = np.where(is_point[:-1], highs[:-1], np.nextafter(highs[:-1], -np.inf))
        lows[1:] = np.where(is_point[:-1], np.nextafter(lows[1:], np.inf), lows[1:])
        return np.array([lows, highs, self.slopes])

    @property
    def points(self) -> frozenset[float]:
        """Where the point masses of a real variable are."""
        return frozenset() if self.whole else frozenset(self.bins[0][self.bins[0] == self.bins[1]].tolist())

    def locate(self, x: Floats, bins: Floats, log_densities: Floats) -> None:
        """Write the bin of each cell to `bins`, and add the cell's log-density within it to `log_densities`.

        A missing cell gets the bin NaN, and one outside all bins gets -1.
        """
        _locate(x, self._search_table, self.whole, bins, log_densities)

    @cached_property
    def _search_table(self) -> Floats:
        family = self.bin_family
        return np.array([*self.bins, family.mode(self.bins), family.log_peak(self.bins)])


@kernel
def _locate(x: Floats, table: Floats, whole: bool, bins: Floats, log_densities: Floats) -> None:
    lows, highs, slopes, modes, log_peaks = table[0], table[1], table[2], table[3], table[4]
    for row in range(len(x)):
        cell, found, left = x[row], 0, len(lows)
        while left > 1:  # a binary search whose steps do not branch on the data
            half = left >> 1
            found += half * (lows[found + half] <= cell)
            left -= half
        if lows[found] <= cell <= highs[found] and not (whole and cell != np.floor(cell)):
            bins[row] = found
            log_densities[row] += log_peaks[found] + slopes[found] * (cell - modes[found])
        else:
            bins[row] = np.nan if np.isnan(cell) else -1.0
