"""Leaves times other leaves, or times the weights of a region: each is a new leaf and a constant."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, as_probabilities, log, ranges
from sumprod.data.conditions import Region
from sumprod.errors import StructureError
from sumprod.graph.assembler import View
from sumprod.graph.editing import Writer
from sumprod.graph.graph import Axes, Graph, LeafGroup
from sumprod.leaves import (
    Categorical,
    Distribution,
    Exponential,
    Family,
    Gamma,
    Histogram,
    Indicator,
    LogNormal,
    Normal,
    Ramp,
)


class Leaves(NamedTuple):
    """The units of one input node, or of several of one family."""

    family: Family
    rows: Floats  # the parameters of each unit; for an indicator, the position of its state

    @staticmethod
    def of(graph: Graph, node: int, parameters: Floats) -> "Leaves":
        """Return the leaves of a node."""
        family = graph.families[graph.arrays.family[node]]
        if isinstance(family, Indicator):
            return Leaves(family, family.first + np.arange(graph.arrays.width[node], dtype=float)[:, None])
        return Leaves(family, graph.block_of(node, parameters))

    @staticmethod
    def of_group(graph: Graph, group: LeafGroup, parameters: Floats) -> "Leaves":
        """Return the leaves of all the nodes of a group, one after another."""
        if isinstance(group.family, Indicator):
            widths = graph.arrays.width[group.nodes]
            states = ranges(np.full_like(widths, group.family.first), widths)
            return Leaves(group.family, states.astype(float)[:, None])
        return Leaves(group.family, parameters[graph.parameter_index(group.nodes).T])

    def logs_at(self, cells: Floats) -> Floats:
        """Return the log-density of each unit at some cells, or of each at its own row of cells."""
        if isinstance(self.family, Distribution):
            return self.family.log_density(cells, self.rows.T[:, :, None])
        if isinstance(self.family, Histogram):
            bins = np.empty(len(cells))
            log_densities = np.zeros(len(cells))
            self.family.locate(cells, bins, log_densities)
            return np.where(bins < 0, -np.inf, log(self.rows[:, bins.astype(int)]) + log_densities)
        if isinstance(self.family, Indicator):
            return log(self.rows == cells)
        return log(self.rows[:, cells.astype(int)])


def leaf_product(writer: Writer, position: int, first: Leaves, second: Leaves) -> int | None:
    """Add the products of all pairs of units, those of the second varying fastest. Return None if all are zero."""
    slow = len(first.rows)
    fast = len(second.rows)
    if isinstance(first.family, Indicator):
        logs = second.logs_at(first.rows[:, 0]).T
        return _scaled_indicators(writer, position, first, ((slow, 1), (fast, 0)), logs)
    if isinstance(second.family, Indicator):
        logs = first.logs_at(second.rows[:, 0])
        return _scaled_indicators(writer, position, second, ((slow, 0), (fast, 1)), logs)
    if isinstance(first.family, Categorical):
        return _tables(writer, position, first.family, log(first.rows)[:, None] + log(second.rows))
    if isinstance(first.family, Histogram) and isinstance(second.family, Histogram):
        family = _common_bins(writer.schema.names[position], first.family, second.family)
        if family is None:
            return None
        cells, log_sizes = inner_points(family)
        log_masses = (first.logs_at(cells) + log_sizes)[:, None] + second.logs_at(cells)
        return _tables(writer, position, family, log_masses)
    return _curves(writer, position, first, second)


def _scaled_indicators(writer: Writer, position: int, indicators: Leaves, axes: Axes, logs: Floats) -> int | None:
    if (logs == -np.inf).all():
        return None
    node = writer.indicators(position, int(indicators.rows[0, 0]), len(indicators.rows))
    return writer.scaled(View(node, axes), logs)


def within_region(name: str, leaves: Leaves, region: Region) -> tuple[Leaves, Floats]:
    """Return leaves times the weights of a region, as leaves that are zero outside it and the logs of constants."""
    family = leaves.family
    if isinstance(family, Indicator):
        return leaves, log(region.weight_at(leaves.rows[:, 0]))
    if isinstance(family, Categorical):
        logs = log(leaves.rows) + log(region.weight_at(np.arange(leaves.rows.shape[1], dtype=float)))
    elif isinstance(family, Histogram) and (family.whole or family.points.issuperset(_single_values(region))):
        family = cut_bins(family, np.concatenate([region.lows, region.highs + family.whole]))
        cells, log_sizes = inner_points(family)
        logs = leaves.logs_at(cells) + log_sizes + log(region.weight_at(cells))
    else:
        raise StructureError(
            f"No leaf is a {type(family).__name__} cut down to this condition on {name}. Sum the variable out with "
            f"marginalize(circuit, {name!r}, given), or pass `given` to each query."
        )
    rows, log_totals = as_probabilities(logs)
    return Leaves(family, rows), log_totals


def inner_points(family: Histogram) -> tuple[Floats, Floats]:
    """Return a cell inside each bin, and the log of the bin's mass over its density there."""
    lows, highs, _ = family.bins
    with np.errstate(invalid="ignore"):
        middles = np.select([np.isinf(lows), np.isinf(highs)], [highs - 1, lows + 1], lows + (highs - lows) / 2)
    cells = np.floor(middles) if family.whole else middles
    return cells, -family.bin_family.log_density(cells, family.bins)


def _single_values(region: Region) -> list[float]:
    return region.lows[region.lows == region.highs].tolist()


def _tables(writer: Writer, position: int, family: Family, logs: Floats) -> int | None:
    rows, log_totals = as_probabilities(logs.reshape(-1, logs.shape[-1]))
    if (log_totals == -np.inf).all():
        return None
    return writer.scaled(writer.input(position, family, rows), log_totals)


def slopes_at(family: Histogram, edges: Floats) -> Floats:
    """Return the slope of the bin that each of some finer bins lies in."""
    return np.array(family.slopes)[np.searchsorted(family.edges[:-1], edges[:-1], "right") - 1]


def _merged(family: Histogram, edges: Floats, low: float, high: float) -> Floats:
    """Return a histogram's edges and some others from `low` to `high`, but no bin that is only one float wide."""
    old_edges = np.array(family.edges)
    if not family.whole:
        edges = edges[~np.isin(edges, [np.nextafter(old_edges, -np.inf), np.nextafter(old_edges, np.inf)])]
    merged = np.sort(np.append(np.union1d(old_edges, edges), list(family.points)))
    return merged[(low <= merged) & (merged <= high)]


def cut_bins(family: Histogram, cuts: Floats) -> Histogram:
    """Return a histogram with more edges, and the same shape within each old bin."""
    edges = _merged(family, cuts, family.edges[0], family.edges[-1])
    return Histogram(tuple(edges), tuple(slopes_at(family, edges)), family.whole)


def _common_bins(name: str, first: Histogram, second: Histogram) -> Histogram | None:
    if first.points != second.points:
        raise StructureError(
            f"The circuits have different point masses in {name}, and a mass times a density is neither."
        )
    low = max(first.edges[0], second.edges[0])
    high = min(first.edges[-1], second.edges[-1])
    edges = _merged(first, np.array(second.edges), low, high)
    if len(edges) < 2:
        return None
    return Histogram(tuple(edges), tuple(slopes_at(first, edges) + slopes_at(second, edges)), first.whole)


def _curves(writer: Writer, position: int, first: Leaves, second: Leaves) -> int | None:
    """Multiply two families whose product is known. Comparing the densities at one point then gives the constant."""
    ours = first._replace(rows=np.repeat(first.rows, len(second.rows), axis=0))
    theirs = second._replace(rows=np.tile(second.rows, (len(first.rows), 1)))
    family, parameters, cells = _curve_product(writer.schema.names[position], ours, theirs)
    is_possible = np.ones(len(cells), bool)
    if isinstance(family, Ramp):
        is_possible = family.is_valid(parameters)  # which needs their ranges to overlap
        if not is_possible.any():
            return None
        parameters = np.where(is_possible, parameters, ours.rows.T)
        cells = parameters[0]
    product = Leaves(family, parameters.T)
    points = cells[:, None]
    log_constants = (ours.logs_at(points) + theirs.logs_at(points) - product.logs_at(points))[:, 0]
    return writer.scaled(writer.input(position, family, product.rows), np.where(is_possible, log_constants, -np.inf))


def _curve_product(name: str, first: Leaves, second: Leaves) -> tuple[Family, Floats, Floats]:
    """Return the family and the parameters that each product of two units is proportional to, and a cell inside it."""
    kinds = {type(first.family), type(second.family)}
    ours = first.rows.T
    theirs = second.rows.T
    if kinds in ({Normal}, {LogNormal}):  # precisions add, and weight the means
        (our_mean, our_std) = ours
        (their_mean, their_std) = theirs
        std = our_std * (their_std / np.hypot(our_std, their_std))
        mean = our_mean * (std / our_std) ** 2 + their_mean * (std / their_std) ** 2
        if kinds == {Normal}:
            return first.family, np.array([mean, std]), mean
        mean -= std**2  # for the second factor 1/x
        return first.family, np.array([mean, std]), np.exp(mean)
    if kinds == {Exponential}:
        rates = ours + theirs
        return first.family, rates, 1 / rates[0]
    if kinds <= {Exponential, Gamma}:
        shape = sum(gamma[0] - 1 for gamma in (ours, theirs) if len(gamma) == 2) + 1
        rate = ours[-1] + theirs[-1]
        if np.any(shape <= 0):
            raise StructureError(f"The product of the Gamma leaves of {name} has no finite mass.")
        return Gamma(), np.array([shape, rate]), shape / rate
    if kinds == {Ramp}:
        low = np.maximum(ours[0], theirs[0])
        high = np.minimum(ours[1], theirs[1])
        slope = ours[2] + theirs[2]
        return first.family, np.array([low, high, slope]), low
    families = f"{type(first.family).__name__} and {type(second.family).__name__}"
    raise StructureError(f"No leaf is the product of {families}, which both model {name}.")
