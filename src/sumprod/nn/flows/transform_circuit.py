"""Sum-product-transform networks (Pevný et al. 2020)."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sumprod.arrays import Floats, Seed
from sumprod.circuit import Circuit, Names
from sumprod.data.rows import Table
from sumprod.data.variables import Variable
from sumprod.errors import ImpossibleEvidenceError, StructureError
from sumprod.graph.nodes import Node
from sumprod.graph.properties import Verdict
from sumprod.leaves import Family
from sumprod.nn.backends import queries
from sumprod.nn.backends.choice import chunk_rows
from sumprod.nn.backends.passes import Inputs, LayerPass, log_mass
from sumprod.nn.derivatives import log_ratio, untraced
from sumprod.nn.flows.spline_leaves import with_leaves
from sumprod.nn.flows.transform_maps import Map, pulled_back
from sumprod.nn.flows.transform_unfolding import Unfolding
from sumprod.nn.folded.folding import Folding
from sumprod.nn.folded.leaves import Densities
from sumprod.nn.module import CircuitModule
from sumprod.nn.tensors import seeded


class TransformCircuit(torch.nn.Module):
    """A circuit with `Transform` nodes, as a module whose output is the log-density of each row.

    NaN cells are summed out, as long as the variables that a transform mixes are all missing or all there.

    >>> import sumprod as sp
    >>> x, y = sp.Real("x"), sp.Real("y")
    >>> sheared = sp.nn.Transform(sp.Normal(x, 0, 1) * sp.Normal(y, 0, 1), sp.nn.Affine([x, y], [[2, 0], [1, 1]]))
    >>> model = TransformCircuit(sheared)
    >>> round(model(torch.zeros(1, 2)).exp().item(), 4), model.tau_decomposability().holds
    (0.3183, False)
    """

    def __init__(
        self, root: Node, variables: Iterable[Variable] | None = None, *, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self._unfolding = Unfolding(root, variables)
        self.base = CircuitModule(self._unfolding.circuit, dtype=dtype)
        self.maps = torch.nn.ModuleList(dict.fromkeys(step.map for step in self._unfolding.steps))
        self.schema, self.variables = self.base.schema, self.base.variables

    def encode(self, rows: Table) -> Tensor:
        """Return a table as a float64 tensor."""
        return self.base.encode(rows)

    def tau_decomposability(self) -> Verdict:
        """Return whether each transform's Jacobian is block-diagonal along the products below it, and if not, why."""
        return self._unfolding.tau_decomposability()

    @untraced
    def forward(self, rows: Table, given: Names | None = None) -> Tensor:
        """Return the log-density of each row, or that of the rest of each row given the columns that are named."""
        cells = self.base.codec.cells(rows, self.base.raw.device)
        folding, parameters = self._folding(), self.base.constrained()

        def logs_of(part: Tensor) -> Tensor:
            inputs = (Inputs.of(folding, self._columns(own), parameters) for own in self._chunks(part))
            logs = [log_mass(partial(LayerPass, folding), own, parameters.weights) for own in inputs]
            return torch.cat(logs) if logs else parameters.weights.new_empty(0)

        if given is None and folding.is_normalized:
            return logs_of(cells)
        known = cells.masked_fill(~self.base.codec.is_given(given, cells.device), torch.nan)
        return log_ratio(logs_of(cells), logs_of(known[:, :1] if given is None else known))

    @torch.no_grad()
    def sample(self, rows: int | Table, seed: Seed = None) -> Tensor:
        """Return some number of samples, or some rows with their missing cells drawn from their posterior."""
        cells, folding, rng = self.base.codec.cells_to_fill(rows, self.base.raw.device), self._folding(), seeded(seed)
        parameters, parts = self.base.constrained(), [cells[:, :0]]
        for own in self._chunks(cells):
            logs, columns = queries.sample(folding, self._columns(own), parameters, rng)
            if impossible := (logs == -torch.inf).nonzero()[:1, 0].tolist():
                row = impossible[0] + sum(part.shape[1] for part in parts)
                raise ImpossibleEvidenceError(f"Row {row} has probability zero, so nothing can be drawn for it.")
            for part, sources, targets in reversed(self._unfolding.steps):  # only the chosen leaves' columns are filled
                x, z = columns[sources], columns[targets]
                columns[sources] = torch.where(x.isnan() & ~z.isnan(), part.inverse(z.nan_to_num().T).T, x)
            parts.append(columns[: len(cells)])
        return self.base.codec.rows(torch.cat(parts, 1))

    @torch.no_grad()
    def to_circuit(self) -> Circuit:
        """Return the same distribution as a plain circuit, by pushing every transform down into the leaves."""
        if not (verdict := self.tau_decomposability()):
            raise StructureError(f"The transforms cannot be pushed down to the leaves. {verdict.reason}")
        circuit, columns = self.base.to_circuit(), self._unfolding.columns
        origins = {
            target: (part, place, source)
            for part, sources, targets in self._unfolding.steps
            for place, (source, target) in enumerate(zip(sources, targets, strict=True))
        }

        def push(node: int, family: Family, parameters: Floats) -> tuple[Family, Floats]:
            chain: list[tuple[Map, int]] = []
            column = columns[node]
            while column in origins:
                part, place, column = origins[column]
                chain.append((part, place))
            if (leaf := pulled_back(chain, family, parameters[0])) is None:
                raise StructureError(
                    f"No leaf family holds the {circuit.graph.describe(node)} with the maps above it. Only Affine and "
                    "Warp can be pushed down, and only into Normal and Spline leaves."
                )
            return leaf

        return with_leaves(circuit, push, lambda node: columns[node] if columns[node] in origins else None)

    def _chunks(self, cells: Tensor) -> Iterable[Tensor]:
        """Return the cells in parts, or raise if one of the rows asks for an intractable marginal."""
        missing = cells.isnan()
        for variables, _, words in self._unfolding.mixings if missing.any() else ():
            own = missing[variables]
            if rows := (own.any(0) & ~own.all(0)).nonzero()[:1, 0].tolist():
                absent, there = (variables[own[:, rows[0]].tolist().index(flag)] for flag in (True, False))
                raise StructureError(
                    f"{self.schema.names[absent]} cannot be summed out while {self.schema.names[there]} is known, as "
                    f"in row {rows[0]}: the {words} mixes them."
                )
        return cells.split(chunk_rows(self.base.folding, cells.device), 1) if cells.shape[1] else ()

    def _columns(self, cells: Tensor) -> Tensor:
        """Return all columns, and then for each its share of the log-determinants on its path."""
        columns, shares = list(cells), list(torch.zeros_like(cells))
        for part, sources, _ in self._unfolding.steps:
            x = torch.stack([columns[source] for source in sources], 1)
            z, logs = part(x.masked_fill(missing := x.isnan(), 0.0))
            columns += z.masked_fill(missing, torch.nan).unbind(1)
            shares += (torch.stack([shares[source] for source in sources], 1) + logs.masked_fill(missing, 0)).unbind(1)
        return torch.stack(columns + shares)

    def _folding(self) -> Folding:
        """Return the layers of the plain circuit, rewired to read `_columns` in place of cells."""
        folding, count, width = copy.copy(self.base.folding), self._unfolding.column_count, len(self.variables)
        by_unit = np.empty(folding.unit_count, np.int64)
        by_unit[folding.first_unit] = self._unfolding.columns
        columns = torch.as_tensor(by_unit, device=self.base.raw.device)
        folding.densities = [replace(_Mapped(**vars(own)), variables=columns[own.units]) for own in folding.densities]
        folding.tables = [  # the states that tables read after those of the cells now come later
            replace(own, states=own.states + (own.states >= width) * (2 * count - width)) for own in folding.tables
        ]
        return folding


@dataclass(frozen=True, eq=False)
class _Mapped(Densities):
    """Leaves that also carry their column's share of the determinants, as each term has one leaf per variable."""

    def logs(self, cells: Tensor, parameters: Tensor) -> Tensor:
        return super().logs(cells, parameters) + cells[len(cells) // 2 + self.variables]
