"""Exact sums over all the outcomes of a few variables, which need no property of the circuit.

An outcome is a state or a bin of a histogram. The log-density is linear within a bin, so one cell stands for all of it.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.leaf_products import cut_bins, inner_points, slopes_at
from sumprod.algebra.restriction import marginal_of
from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.errors import StructureError
from sumprod.information.estimates import log_probs
from sumprod.leaves import Histogram

# These were chosen by hand.
MAX_OUTCOMES = 1 << 22
MAX_STEPS = 5e10  # outcomes times the size of the circuit over their variables
_STEPS_TO_REWRITE_A_NODE = 2e4


class _Axis(NamedTuple):
    """The outcomes of one variable."""

    cells: Floats
    log_sizes: Floats  # of the mass under the first circuit, over its density at the cell
    rises: Floats  # by circuit: the mean of its log-density under the first, less that at the cell


class Grid:
    """All the outcomes of some variables. Masses are those of the first circuit."""

    def __init__(self, names: list[str], *circuits: Circuit) -> None:
        self.names = names
        self._axes: list[_Axis] = []
        for name in names:
            self._axes.append(_axis(name, circuits))
            if math.prod(len(axis.cells) for axis in self._axes) > MAX_OUTCOMES:
                raise StructureError(f"The {len(names)} variables have more than {MAX_OUTCOMES:,} outcomes to list.")
        self.shape = tuple(len(axis.cells) for axis in self._axes)
        self._count = math.prod(self.shape)
        self._logs = [self._log_probs(circuit) for circuit in circuits]
        self.log_masses = self._logs[0] + self._outer_sum([axis.log_sizes for axis in self._axes])

    def mean_logs(self, which: int) -> Floats:
        """Return the mean log-density of one of the circuits within each outcome."""
        return self._logs[which] + self._outer_sum([axis.rises[which] for axis in self._axes])

    def surprise(self, which: int) -> float:
        """Return the expectation of minus the log-density of one of the circuits."""
        return mean_surprise(self.log_masses, self.mean_logs(which))

    def _outer_sum(self, terms: list[Floats]) -> Floats:
        """Return for each outcome the sum of one term for each variable."""
        total = np.zeros(1)
        for term in terms:
            total = np.add.outer(total, term).ravel()
        return total

    def _log_probs(self, circuit: Circuit) -> Floats:
        """Return the log-probability of every outcome. The other variables are summed out first if that pays."""
        if self._count * circuit.graph.size > _STEPS_TO_REWRITE_A_NODE * len(circuit.graph):
            circuit = marginal_of(circuit, self.names)
        if self._count * circuit.graph.size > MAX_STEPS:
            raise StructureError(
                f"Listing {self._count:,} outcomes of a circuit of size {circuit.graph.size:,} is too slow."
            )

        def cells(start: int, stop: int) -> Floats:
            rest = np.arange(start, stop)
            rows = np.empty((len(self._axes), stop - start))
            for row, axis in zip(rows[::-1], self._axes[::-1], strict=True):
                rest, place = np.divmod(rest, len(axis.cells))
                row[:] = axis.cells[place]
            return rows

        exact = circuit.with_evaluator(circuit.evaluator.in_float64())
        return log_probs(exact, self.names, self._count, cells)


def mean_surprise(log_masses: Floats, logs: Floats) -> float:
    """Return −Σ mass × log, to which an outcome with no mass adds nothing."""
    is_possible = log_masses > -np.inf
    if (logs[is_possible] == -np.inf).any():
        return math.inf
    return 0.0 - float((np.exp(log_masses[is_possible]) * logs[is_possible]).sum())


def _axis(name: str, circuits: tuple[Circuit, ...]) -> _Axis:
    """Return a variable's outcomes: its states, or the pieces into which the circuits' histograms cut it."""
    schema = circuits[0].schema
    states = schema.state_counts[schema.find(name)]
    if states:
        return _Axis(np.arange(float(states)), np.zeros(states), np.zeros((len(circuits), states)))
    families = []
    for circuit in circuits:
        channel, *others = circuit.evaluator.layout.channels_of[circuit.schema.find(name)]
        if others or not isinstance(channel.family, Histogram):
            raise StructureError(
                f"The outcomes of {name} cannot be listed, as its leaves are not histograms on one set of bins."
            )
        families.append(channel.family)
    if len({family.points for family in families}) > 1:
        raise StructureError(f"The circuits have different point masses in {name}, so their densities do not compare.")
    bins = cut_bins(families[0], np.array(families[-1].edges))
    cells, log_sizes = inner_points(bins)
    lows, highs, _ = bins.bins
    means, _ = bins.bin_family.moments(-np.inf, np.inf, bins.bins)
    offsets = np.where(lows == highs, 0.0, means - cells)
    slopes = np.array([slopes_at(family, np.array(bins.edges)) for family in families])
    return _Axis(cells, log_sizes, rises=slopes * offsets)
