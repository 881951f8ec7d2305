"""Evaluating and sampling an unfolded transform circuit in PyTorch.

By the change of variables, p(x) = p(g(x))·|det J_g(x)|. Each term of a circuit has one leaf for each variable, so each
variable takes a share of ln|det J|, and its leaves add that share to their log-densities.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from sumprod.errors import ImpossibleEvidenceError, StructureError
from sumprod.nn.backends import queries
from sumprod.nn.backends.choice import chunk_rows
from sumprod.nn.backends.passes import Inputs, LayerPass, log_mass
from sumprod.nn.flows.unfolding import Unfolding
from sumprod.nn.folded.folding import Folding
from sumprod.nn.folded.leaves import Densities
from sumprod.nn.module import CircuitModule


class TransformPasses:
    """The passes under one set of raw parameters of the plain circuit. Cells are variables by rows."""

    def __init__(self, base: CircuitModule, unfolding: Unfolding, raw: Tensor) -> None:
        self._base = base
        self._unfolding = unfolding
        self._parameters = base.constrained(raw)

    def log_mass(self, cells: Tensor) -> Tensor:
        """Return the unnormalised log-density of each row, with its missing cells summed out."""
        weights = self._parameters.weights
        logs = []
        for chunk in self._chunks(cells):
            inputs = Inputs.of(self._folding, self.columns_and_shares(chunk), self._parameters)
            logs.append(log_mass(partial(LayerPass, self._folding), inputs, weights))
        return torch.cat(logs) if logs else weights.new_empty(0)

    def fill(self, cells: Tensor, rng: np.random.Generator) -> Tensor:
        """Return the cells with the missing ones drawn from their posterior."""
        filled = [cells[:, :0]]
        for chunk in self._chunks(cells):
            # This fills the column of the leaf that each row chose, which the inverse maps then carry up to the root.
            logs, columns = queries.sample(self._folding, self.columns_and_shares(chunk), self._parameters, rng)
            impossible = (logs == -torch.inf).nonzero()
            if len(impossible):
                row = int(impossible[0, 0]) + sum(done.shape[1] for done in filled)
                raise ImpossibleEvidenceError(f"Row {row} has probability zero, so nothing can be drawn for it.")
            for transform_map, sources, targets in reversed(self._unfolding.steps):
                x = columns[sources]
                z = columns[targets]
                columns[sources] = torch.where(x.isnan() & ~z.isnan(), transform_map.inverse(z.nan_to_num().T).T, x)
            filled.append(columns[: len(cells)])
        return torch.cat(filled, 1)

    def columns_and_shares(self, cells: Tensor) -> Tensor:
        """Return all columns, and then for each its share of the log-determinants on its path."""
        columns = list(cells)
        shares = list(torch.zeros_like(cells))
        for transform_map, sources, _ in self._unfolding.steps:
            x = torch.stack([columns[source] for source in sources], 1)
            shares_above = torch.stack([shares[source] for source in sources], 1)
            is_missing = x.isnan()
            z, log_dets = transform_map(x.masked_fill(is_missing, 0.0))
            columns += z.masked_fill(is_missing, torch.nan).unbind(1)
            shares += (shares_above + log_dets.masked_fill(is_missing, 0.0)).unbind(1)
        return torch.stack(columns + shares)

    def require_tractable(self, cells: Tensor) -> None:
        """Raise if a row has only some of the variables that a transform mixes."""
        is_missing = cells.isnan()
        if not is_missing.any():
            return
        for variables, _, node_name in self._unfolding.mixings:
            block = is_missing[variables]
            split_rows = (block.any(0) & ~block.all(0)).nonzero()
            if len(split_rows):
                row = int(split_rows[0, 0])
                flags = block[:, row].tolist()
                absent = self._base.schema.names[variables[flags.index(True)]]
                present = self._base.schema.names[variables[flags.index(False)]]
                raise StructureError(
                    f"{absent} cannot be summed out while {present} is known, as in row {row}: the {node_name} mixes "
                    "them."
                )

    def _chunks(self, cells: Tensor) -> Sequence[Tensor]:
        self.require_tractable(cells)
        return cells.split(chunk_rows(self._base.folding, cells.device), 1) if cells.shape[1] else ()

    @cached_property
    def _folding(self) -> Folding:
        """The layers of the plain circuit, rewired to read `columns_and_shares` in place of cells."""
        folding = copy.copy(self._base.folding)
        by_unit = np.empty(folding.unit_count, np.int64)
        by_unit[folding.first_unit] = self._unfolding.column_by_node
        column_by_unit = torch.as_tensor(by_unit, device=self._base.raw.device)
        folding.densities = [
            replace(_MappedDensities(**vars(leaves)), variables=column_by_unit[leaves.units])
            for leaves in folding.densities
        ]
        # Tables also read rows of states that follow the cells, and those now start later.
        variable_count = len(self._base.variables)
        added_rows = 2 * self._unfolding.column_count - variable_count
        folding.tables = [
            replace(tables, states=tables.states + (tables.states >= variable_count) * added_rows)
            for tables in folding.tables
        ]
        return folding


@dataclass(frozen=True, eq=False)
class _MappedDensities(Densities):
    """Leaves that add their column's share of the log-determinants."""

    def logs(self, cells: Tensor, parameters: Tensor) -> Tensor:
        first_share = len(cells) // 2
        return super().logs(cells, parameters) + cells[first_share + self.variables]
