"""Leaves times other leaves, or times the weights of a region: each is a new leaf and a constant."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, as_probabilities, log, ranges
from sumprod.data.conditions import Region
from sumprod.errors import StructureError
from sumprod.graph.assembler import View
from sumprod.graph.editing import Writer
from sumprod.graph.graph import Graph, LeafGroup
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
        if isinstance(family := graph.families[graph.arrays.family[node]], Indicator):
            return Leaves(family, family.first + np.arange(graph.arrays.width[node], dtype=float)[:, None])
        return Leaves(family, graph.block_of(node, parameters))

    @staticmethod
    def of_group(graph: Graph, group: LeafGroup, parameters: Floats) -> "Leaves":
        """Return the leaves of all the nodes of a group, one after another."""
        if isinstance(group.family, Indicator):
            widths = graph.arrays.width[group.nodes]
            return Leaves(group.family, ranges(np.full_like(widths, group.family.first), widths).astype(float)[:, None])
        return Leaves(group.family, parameters[graph.parameter_index(group.nodes).T])

    def logs_at(self, cells: Floats) -> Floats:
        """Return the log-density of each unit at some cells, or of each at its own row of cells."""
        if isinstance(self.family, Distribution):
            return self.family.log_density(cells, self.rows.T[:, :, None])
        if isinstance(self.family, Histogram):
            bins, within = np.empty(len(cells)), np.zeros(len(cells))
            self.family.locate(cells, bins, within)
            return np.where(bins < 0, -np.inf, log(self.rows[:, bins.astype(int)]) + within)
        return log(self.rows == cells if isinstance(self.family, Indicator) else self.rows[:, cells.astype(int)])


def leaf_product(writer: Writer, position: int, first: Leaves, second: Leaves) -> int | None:
    """Add the products of all pairs of units, those of the second varying fastest. Return None if all are zero."""
    slow, fast = len(first.rows), len(second.rows)
    for own, other, axes in ((first, second, ((slow, 1), (fast, 0))), (second, first, ((slow, 0), (fast, 1)))):
        if isinstance(own.family, Indicator):
            logs = other.logs_at(own.rows[:, 0])
            if (logs == -np.inf).all():
                return None
            indicators = View(writer.indicators(position, own.family.first, len(own.rows)), axes)
            return writer.scaled(indicators, logs.T if own is first else logs)
    if isinstance(first.family, Categorical):
        return _tables(writer, position, first.family, log(first.rows)[:, None] + log(second.rows))
    if isinstance(first.family, Histogram) and isinstance(second.family, Histogram):
        if (family := _common_bins(writer.schema.names[position], first.family, second.family)) is None:
            return None
        cells, log_sizes = inner_points(family)
        return _tables(writer, position, family, (first.logs_at(cells) + log_sizes)[:, None] + second.logs_at(cells))
    return _curves(writer, position, first, second)


def within_region(name: str, leaves: Leaves, region: Region) -> tuple[Leaves, Floats]:
    """Return leaves times the weights of a region, as leaves that are zero outside it and the logs of constants."""
    if isinstance(family := leaves.family, Indicator):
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
    rows, totals = as_probabilities(logs)
    return Leaves(family, rows), totals


def inner_points(family: Histogram) -> tuple[Floats, Floats]:
    """Return a cell inside each bin, and the log of the bin's mass over its density there."""
    lows, highs, _ = family.bins
    with np.errstate(invalid="ignore"):
        middles = np.where(np.isinf(lows), highs - 1, np.where(np.isinf(highs), lows + 1, lows + (highs - lows) / 2))
    cells = np.floor(middles) if family.whole else middles
    return cells, -family.bin_family.log_density(cells, family.bins)


def _single_values(region: Region) -> list[float]:
    return region.lows[region.lows == region.highs].tolist()


def _tables(writer: Writer, position: int, family: Family, logs: Floats) -> int | None:
    rows, totals = as_probabilities(logs.reshape(-1, logs.shape[-1]))
    return None if (totals == -np.inf).all() else writer.scaled(writer.input(position, family, rows), totals)


def slopes_at(family: Histogram, edges: Floats) -> Floats:
    """Return the slope of the bin that each of some finer bins lies in."""
    return np.array(family.slopes)[np.searchsorted(family.edges[:-1], edges[:-1], "right") - 1]


def _merged(family: Histogram, edges: Floats, low: float, high: float) -> Floats:
    """Return a histogram's edges and some others from `low` to `high`, but no bin that is only one float wide."""
    own = np.array(family.edges)
    if not family.whole:
        edges = edges[~np.isin(edges, [np.nextafter(own, -np.inf), np.nextafter(own, np.inf)])]
    merged = np.sort(np.append(np.union1d(own, edges), list(family.points)))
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
    low, high = max(first.edges[0], second.edges[0]), min(first.edges[-1], second.edges[-1])
    if len(edges := _merged(first, np.array(second.edges), low, high)) < 2:
        return None
    return Histogram(tuple(edges), tuple(slopes_at(first, edges) + slopes_at(second, edges)), first.whole)


def _curves(writer: Writer, position: int, first: Leaves, second: Leaves) -> int | None:
    """Multiply two families whose product is known. Comparing the densities at one point then gives the constant."""
    first = first._replace(rows=np.repeat(first.rows, len(second.rows), axis=0))
    second = second._replace(rows=np.tile(second.rows, (len(first.rows) // len(second.rows), 1)))
    kinds, p, q = {type(first.family), type(second.family)}, first.rows.T, second.rows.T
    family, is_possible = first.family, np.ones(p.shape[1], bool)
    if kinds in ({Normal}, {LogNormal}):
        std = p[1] * (q[1] / np.hypot(p[1], q[1]))
        mean = p[0] * (std / p[1]) ** 2 + q[0] * (std / q[1]) ** 2 - (std**2 if LogNormal in kinds else 0.0)
        parameters, cells = np.array([mean, std]), np.exp(mean) if LogNormal in kinds else mean
    elif kinds == {Exponential}:
        parameters, cells = p + q, 1 / (p + q)[0]
    elif kinds <= {Exponential, Gamma}:
        shape, rate = sum(own[0] - 1 for own in (p, q) if len(own) == 2) + 1, p[-1] + q[-1]
        family, parameters, cells = Gamma(), np.array([shape, rate]), shape / rate
        if (parameters[0] <= 0).any():
            raise StructureError(
                f"The product of the Gamma leaves of {writer.schema.names[position]} has no finite mass."
            )
    elif kinds == {Ramp}:
        parameters = np.array([np.maximum(p[0], q[0]), np.minimum(p[1], q[1]), p[2] + q[2]])
        if not (is_possible := family.is_valid(parameters)).any():
            return None
        parameters = np.where(is_possible, parameters, p)
        cells = parameters[0]
    else:
        names = " and ".join(type(own.family).__name__ for own in (first, second))
        raise StructureError(f"No leaf is the product of {names}, which both model {writer.schema.names[position]}.")
    above, below, product = (own.logs_at(cells[:, None]) for own in (first, second, Leaves(family, parameters.T)))
    logs = np.where(is_possible, (above + below - product)[:, 0], -np.inf)
    return writer.scaled(writer.input(position, family, parameters.T), logs)
