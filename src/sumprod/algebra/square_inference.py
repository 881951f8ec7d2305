"""Inference in p(x) = f(x)² / Z, where the circuit f has weights of both signs.

The engine takes no negative number. So f is held as a difference a − b of two ordinary circuits, and f² as the
difference (a² + b²) − 2ab. A complete row needs only f; summing a variable out needs f².
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sumprod.algebra.products import multiply_graphs
from sumprod.algebra.rationals import exact_mass, with_indicators
from sumprod.algebra.signs import TOLERANCE, Difference
from sumprod.arrays import Floats
from sumprod.data.conditions import Region
from sumprod.data.evidence import Evidence
from sumprod.errors import LimitError
from sumprod.graph.graph import Graph
from sumprod.leaves.family import first_where
from sumprod.queries.inference import Inference, NumericMarginal
from sumprod.queries.mass_inference import CELLS_PER_BATCH, MassInference

# Limits on edges times rows, chosen by hand.
_MOST_RATIONAL_STEPS = 1e6
_MOST_SAMPLING_STEPS = 1e11
_FEW_TRIES = 100  # for each sample; rejection sampling with fewer is never refused
_STEPS_TO_DRAW = 100  # what a try costs beyond the circuit's edges
_LARGEST_LOG = 100.0  # at which ratios are capped, to keep them finite


class _Component(NamedTuple):
    """One part of f², with its share of the mass of some evidence. The shares sum to 1, and one may be negative."""

    share: float
    inference: Inference


class SquareInference(MassInference):
    """The mass of evidence in a signed square, with its own ways to sample and to find moments."""

    def __init__(self, graph: Graph, parameters: Floats) -> None:
        self.schema = graph.schema
        self.unsquared = graph, parameters
        self._root = Difference.of(graph, parameters)
        self._square = Difference(None, None)
        self._size = graph.size
        squared = multiply_graphs(graph, parameters, graph, parameters)
        if squared is not None:
            self._square = Difference.of(*squared)
            self._size += squared[0].size

    def log_mass(self, evidence: Evidence) -> Floats:
        cells, regions = evidence
        is_complete = ~np.isnan(cells).any(axis=0) & (not regions)
        logs = np.empty(cells.shape[1])
        if is_complete.any():  # f cancels less than f² does
            logs[is_complete] = 2 * self._root.log_size(Evidence(cells.compress(is_complete, axis=1), regions))
        if not is_complete.all():
            logs[~is_complete] = self._square.log_size(Evidence(cells.compress(~is_complete, axis=1), regions))
        is_doubtful = np.isnan(logs)
        if is_doubtful.any():
            logs[is_doubtful] = self._rational_log_masses(cells[:, is_doubtful], regions)
        return logs

    def continuous_marginal(self, given: Evidence, position: int) -> "_SignedMixture":
        components = self._components(given)
        marginals = [component.inference.numeric_marginals(given, [position])[0] for component in components]
        return _SignedMixture([component.share for component in components], marginals)

    def continuous_covariance(self, first: int, second: int, given: Evidence) -> float:
        """Use the law of total covariance, which also holds for a mixture with a negative weight."""
        overall_x, overall_y = self.numeric_marginals(given, [first, second])
        total = 0.0
        for share, inference in self._components(given):
            x, y = inference.numeric_marginals(given, [first, second])
            between = (x.mean - overall_x.mean) * (y.mean - overall_y.mean)
            total += share * (inference.covariance(first, second, given) + between)
        return total

    def draw(self, count: int, given: Evidence, rng: np.random.Generator) -> Floats:
        """Sample by rejection, or by the chain rule where that takes fewer passes."""
        log_positive_part = self._square.log_parts(given)[0][0]
        tries = math.exp(min(log_positive_part - self.log_mass(given)[0], _LARGEST_LOG))  # expected for one sample
        state_counts = self.schema.state_counts
        if state_counts.all() and tries > state_counts.sum():
            return super().draw(count, given, rng)
        if tries > _FEW_TRIES and count * tries * (self._size + _STEPS_TO_DRAW) > _MOST_SAMPLING_STEPS:
            raise LimitError(f"The weights cancel so far that each sample would take {tries:.2g} tries.")
        return self._draw_by_rejection(count, given, rng, tries)

    def _draw_by_rejection(self, count: int, given: Evidence, rng: np.random.Generator, tries: float) -> Floats:
        """Propose from a² + b², and accept with probability (a − b)² / (a² + b²) = 1 − 1 / cosh(ln a − ln b)."""
        assert self._square.plus is not None
        proposal = self._square.plus.inference
        largest_batch = max(CELLS_PER_BATCH // max(len(self.schema), 1), 1)
        accepted = [np.empty((len(self.schema), 0))]
        lacking = count
        while lacking > 0:
            batch = min(math.ceil(1.1 * lacking * tries) + 16, largest_batch)  # a margin, so that one usually does
            cells = proposal.sample(batch, given, rng)
            log_a, log_b = self._root.log_parts(Evidence(cells, {}))
            is_accepted = rng.random(batch) * np.cosh(np.minimum(np.abs(log_a - log_b), _LARGEST_LOG)) >= 1
            accepted.append(cells[:, is_accepted][:, :lacking])
            lacking -= accepted[-1].shape[1]
        return np.concatenate(accepted, axis=1)

    def _components(self, given: Evidence) -> list[_Component]:
        """Return the parts of f² that have mass under some possible evidence, the positive one first."""
        log_given = self.log_mass(given)[0]
        components = []
        for sign, part, (log_part,) in zip((1, -1), self._square, self._square.log_parts(given), strict=True):
            if part is not None and log_part > -math.inf:
                components.append(_Component(sign * math.exp(log_part - log_given), part.inference))
        return components

    def _rational_log_masses(self, cells: Floats, regions: Mapping[int, Region]) -> Floats:
        """Return the log-mass of some rows from exact arithmetic, in which each distinct row is evaluated once."""
        distinct, copies = np.unique(np.nan_to_num(cells, nan=-1), axis=1, return_inverse=True)
        rows = np.where(distinct < 0, np.nan, distinct).T
        graph, parameters = self.unsquared
        self._require_few_rational_steps(graph, len(rows))
        is_complete = not regions and not np.isnan(rows).any()
        if not is_complete:
            graph, parameters = self._unrounded_square
            self._require_few_rational_steps(graph, len(rows))
        logs = []
        for row in rows:
            value = exact_mass(graph, parameters, Evidence(row[:, None], regions))
            mass = value**2 if is_complete else value
            logs.append(math.log(mass.numerator) - math.log(mass.denominator) if mass else -math.inf)
        return np.array(logs)[copies.ravel()]

    def _require_few_rational_steps(self, graph: Graph, rows: int) -> None:
        if not self.schema.state_counts.all() or graph.size * rows > _MOST_RATIONAL_STEPS:
            raise LimitError(
                f"The positive and negative weights cancel here, so the answer could be off by more than {TOLERANCE:g} "
                "of its size. Only small models of discrete variables are redone in exact arithmetic."
            )

    @cached_property
    def _unrounded_square(self) -> tuple[Graph, Floats]:
        """f² as a graph whose parameters are those of f, and never their rounded products."""
        root = with_indicators(*self.unsquared)
        squared = multiply_graphs(*root, *root, may_round=False)
        assert squared is not None
        return squared


class _SignedMixture:
    """The distribution of one variable as a mixture whose shares sum to 1. The first covers the whole support."""

    def __init__(self, shares: list[float], marginals: list[NumericMarginal]) -> None:
        self._shares = np.array(shares)
        self._marginals = marginals
        self.variable = marginals[0].variable
        origin = marginals[0].mean  # far from zero, rounding in the shares would show
        self.mean = origin + float(self._shares @ [marginal.mean - origin for marginal in marginals])

    def variance(self) -> float:
        spreads = [marginal.variance() + (marginal.mean - self.mean) ** 2 for marginal in self._marginals]
        return max(float(self._shares @ spreads), 0.0)

    def cdf(self, points: Floats) -> Floats:
        return np.clip(self._shares @ [marginal.cdf(points) for marginal in self._marginals], 0.0, 1.0)

    def quantile(self, levels: Floats) -> Floats:
        low = self._marginals[0].quantile(np.zeros_like(levels))
        high = self._marginals[0].quantile(np.ones_like(levels))
        goals = levels * (1 - 1e-13)  # a level that a step of the function meets exactly must not be missed by rounding
        inner = first_where(lambda points: self.cdf(points) >= goals, low, high, self.variable.whole)
        return np.select([levels == 0, levels == 1], [low, high], inner)
