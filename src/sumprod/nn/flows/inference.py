"""Inference in a transform circuit, by reducing it to a plain circuit as far as its maps allow.

A map of one variable can be pushed down into a normal or spline leaf, which gives a leaf again. A variable for which
that fails, because a map mixes it with another or no family holds the result, is *opaque*. It can be observed or summed
out, and nothing else. Once it is observed its leaves are mere numbers, so a plain circuit answers for the others.
"""

import math

import numpy as np
import torch

from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.data.evidence import Evidence
from sumprod.errors import StructureError
from sumprod.graph.graph import NONE
from sumprod.leaves import Distribution, Family, Normal, Ramp
from sumprod.nn.flows.maps import LeafSpec, pulled_back
from sumprod.nn.flows.passes import TransformPasses
from sumprod.nn.flows.spline_leaves import with_leaves
from sumprod.nn.flows.unfolding import Unfolding
from sumprod.nn.module import CircuitModule
from sumprod.queries.inference import Inference, NumericMarginal, SearchLimits, StatePosteriors
from sumprod.queries.mass_inference import MassInference
from sumprod.queries.modes import Mode

_LARGEST_LOG_WIDTH = 50.0  # of a stand-in leaf: far from overflow, even when squared


class TransformInference(MassInference):
    """Inference under the parameters that a transform circuit has now, in float64 and without gradients."""

    @torch.no_grad()
    def __init__(self, base: CircuitModule, unfolding: Unfolding) -> None:
        self.schema = base.schema
        self._device = base.raw.device
        self._unfolding = unfolding
        self._passes = TransformPasses(base, unfolding, base.raw.double())
        self._unmapped = base.to_circuit()
        self._pushed_leaves: dict[int, LeafSpec] = {}  # by node
        self.opaque: dict[int, str] = {}  # for each such variable, the reason
        for variables, _, node_name in unfolding.mixings:
            names = ", ".join(self.schema.names[position] for position in variables)
            self.opaque |= dict.fromkeys(variables, f"The {node_name} mixes {names}.")
        graph = self._unmapped.graph
        for node, variable in enumerate(graph.arrays.variable.tolist()):
            if variable != NONE and variable not in self.opaque:
                self._push_down(node, variable)

    def plain_circuit(self, row: Floats | None = None) -> Circuit:
        """Return a circuit with the same mass as this one, for all evidence that agrees with a column of cells.

        It says nothing true about the opaque variables that are missing there, which are only to be summed out.
        """
        column_by_node = self._unfolding.column_by_node
        variable_by_node = self._unmapped.graph.arrays.variable
        cells = np.full((len(self.schema), 1), np.nan) if row is None else row
        self._passes.require_tractable(torch.from_numpy(cells))
        with torch.no_grad():
            table = self._passes.columns_and_shares(torch.from_numpy(cells).to(self._device)).numpy(force=True)
        columns, shares = np.split(table, 2)

        def is_mapped(node: int) -> bool:
            return column_by_node[node] >= len(self.schema)

        def new_leaf(node: int, family: Family, parameters: Floats) -> LeafSpec:
            variable = variable_by_node[node]
            if is_mapped(node) and variable not in self.opaque:
                return self._pushed_leaves[node]
            if is_mapped(node) and not np.isnan(cells[variable, 0]):
                assert isinstance(family, Distribution)
                column = column_by_node[node]
                log_density = family.log_density(columns[column], parameters.T) + shares[column]
                return _stand_in(cells[variable, 0], log_density.item())
            return family, parameters

        return with_leaves(self._unmapped, new_leaf, lambda node: column_by_node[node] if is_mapped(node) else None)

    def log_mass(self, evidence: Evidence) -> Floats:
        if not evidence.regions:
            with torch.no_grad():
                return self._passes.log_mass(torch.tensor(evidence.cells, device=self._device)).numpy(force=True)
        logs = np.empty(evidence.cells.shape[1])
        for rows, alike, inference in self._groups(evidence):
            logs[rows] = inference.log_mass(alike)
        return logs

    def state_posteriors(self, evidence: Evidence, positions: list[int]) -> StatePosteriors:
        if evidence.cells.shape[1] == 1:
            return self._reduced(evidence).state_posteriors(evidence, positions)
        return super().state_posteriors(evidence, positions)

    def continuous_marginal(self, given: Evidence, position: int) -> NumericMarginal:
        return self._reduced(given, asked=[position]).numeric_marginals(given, [position])[0]

    def continuous_covariance(self, first: int, second: int, given: Evidence) -> float:
        return self._reduced(given, asked=[first, second]).covariance(first, second, given)

    def most_probable(
        self, positions: list[int], given: Evidence, k: int | None, limits: SearchLimits
    ) -> Mode | list[Mode]:
        return self._reduced(given, asked=positions).most_probable(positions, given, k, limits)

    def draw(self, count: int, given: Evidence, rng: np.random.Generator) -> Floats:
        """Draw the variables that have regions from the plain circuit, and then all others given those."""
        cells = given.cells.repeat(count, axis=1)
        if given.regions:
            with_regions = list(given.regions)
            cells[with_regions] = self._reduced(given).sample(count, given, rng)[with_regions]
        with torch.no_grad():
            return self._passes.fill(torch.from_numpy(cells).to(self._device), rng).numpy(force=True)

    def _push_down(self, node: int, variable: int) -> None:
        """Fold the maps above a leaf into the leaf itself, or note why its variable's questions cannot be answered."""
        chain = self._unfolding.maps_above(node)
        if not chain:
            return
        graph = self._unmapped.graph
        family = graph.families[graph.arrays.family[node]]
        leaf = pulled_back(chain, family, graph.block_of(node, self._unmapped.parameters)[0])
        if leaf is None:
            self.opaque[variable] = (
                f"No leaf family holds the {graph.describe(node)} with the maps above it. Only Affine and Warp can be "
                "pushed down, and only into Normal and Spline leaves."
            )
        else:
            self._pushed_leaves[node] = leaf

    def _reduced(self, evidence: Evidence, asked: list[int] | None = None) -> Inference:
        """Return the plain circuit of the first row, or raise if it cannot take the regions or answer the question."""
        row = evidence.cells[:, :1].copy()
        for position in [*evidence.regions, *(asked or ())]:
            if position in self.opaque and np.isnan(row[position, 0]):
                raise StructureError(
                    f"{self.schema.names[position]} can only be given a value, summed out or sampled, since it has no "
                    f"marginal distribution in closed form. {self.opaque[position]}"
                )
        return self.plain_circuit(row).inference

    def _groups(self, evidence: Evidence) -> list[tuple[np.ndarray, Evidence, Inference]]:
        """Return the numbers of the rows that agree on the opaque variables, their evidence and their plain circuit."""
        keys = np.nan_to_num(evidence.cells[list(self.opaque)], nan=np.inf, posinf=np.inf)
        group_of_row = np.unique(keys, axis=1, return_inverse=True)[1].ravel()
        groups = []
        for group in np.unique(group_of_row):
            rows = np.flatnonzero(group_of_row == group)
            alike = Evidence(evidence.cells.take(rows, axis=1), evidence.regions)
            groups.append((rows, alike, self._reduced(alike)))
        return groups


def _stand_in(x: float, log_density: float) -> LeafSpec:
    """Return a leaf that has a certain log-density at x. A constant could not hold one below -745."""
    if log_density == -math.inf:
        beyond = abs(x) + 1
        return Ramp(whole=False), np.array([2 * beyond, 3 * beyond, 0.0])
    # A normal of width w = σ√(2π), whose mean is d deviations from x, has the log-density -ln w - d²/2 there.
    log_width = min(-log_density, _LARGEST_LOG_WIDTH)
    deviations = math.sqrt(2 * (-log_density - log_width))
    std = math.exp(log_width) / math.sqrt(2 * math.pi)
    return Normal(), np.array([x + deviations * std, std])
