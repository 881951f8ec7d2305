"""Rows as tensors.

A tensor holds the values of numeric variables and numeric states. It cannot hold text or dates, so there it holds the
position of a state, or a count of days or seconds since 1970.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sumprod.arrays import Seed, generator
from sumprod.circuit import Names
from sumprod.data.rows import Rows, Table
from sumprod.data.schema import Schema
from sumprod.data.variables import Date, Discrete, Integer, Variable
from sumprod.errors import InputError, require_count


class Codec:
    """Turns tables and tensors, as rows by variables, into cells, as variables by rows, and cells back into tensors."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self._as_numbers = schema, Schema(map(_as_number, schema.variables))
        sizes = self._as_numbers.range_sizes
        self._is_range = torch.from_numpy(sizes > 0)[:, None]
        self._all_ranges = bool(sizes.all())
        self._sizes = torch.from_numpy(sizes)[:, None]

    def cells(self, rows: Table, device: torch.device) -> Tensor:
        """Return checked cells. Gradients reach the real variables of a tensor."""
        if isinstance(rows, Mapping):
            rows = {name: _plain_column(name, own) for name, own in rows.items()}
        if not isinstance(rows, Tensor):
            return torch.from_numpy(Rows(rows, self.schema).cells()).to(device)
        if rows.ndim != 2 or rows.shape[1] != len(self.schema):
            Rows(rows.detach().cpu().double().numpy(), self.schema)  # raises, naming the shape
        cells = rows.to(device).T.to(torch.float64, memory_format=torch.contiguous_format)
        if self._all_ranges and cells.numel():  # the usual case, in a few operations
            known = cells.detach().nan_to_num(0.0)
            if not (known.floor().clamp_(min=0).minimum(self._sizes.to(device) - 1.0) - known).abs_().amax():
                return cells
        is_no_state = (cells < 0) | (cells >= self._sizes.to(device)) | (cells > cells.floor())
        if self._as_numbers.recoded or torch.where(self._is_range.to(device), is_no_state, cells.isinf()).any():
            encoded = cells.new_tensor(Rows(cells.T.numpy(force=True), self._as_numbers).cells())
            return torch.where(encoded == cells, cells, encoded)
        return cells

    def cells_to_fill(self, rows: int | Table, device: torch.device) -> Tensor:
        """Return the cells of some rows, or of some number of empty rows."""
        if not isinstance(rows, int | np.integer):
            return self.cells(rows, device)
        require_count("The number of samples", rows, 0)
        return torch.full((len(self.schema), int(rows)), torch.nan, dtype=torch.float64, device=device)

    def is_given(self, given: Names | None, device: torch.device) -> Tensor:
        """Return whether each variable is among those named, as a column."""
        if isinstance(given, Mapping | pd.Series):
            raise InputError("`given` names columns here. Put the values to condition on in the rows.")
        flags = torch.zeros(len(self.schema), 1, dtype=torch.bool, device=device)
        if given is not None:
            flags[self.schema.find_all(given)] = True
        return flags

    def rows(self, cells: Tensor) -> Tensor:
        """Return the float64 tensor that holds some cells."""
        rows = cells.T.clone(memory_format=torch.contiguous_format)
        for position in self._as_numbers.recoded:
            if isinstance(variable := self._as_numbers.variables[position], Discrete):
                labels = rows.new_tensor(np.append(variable.numeric_states(), np.nan))
                rows[:, position] = labels[cells[position].nan_to_num(-1).long()]
        return rows


def seeded(seed: Seed) -> np.random.Generator:
    """Return the generator for a seed. Without one, `torch.manual_seed` decides."""
    return generator(int(torch.randint(2**62, ())) if seed is None else seed)


def _plain_column(name: str, value: Any) -> Any:
    if not (pd.api.types.is_scalar(value) or np.ndim(value) == 1):
        raise InputError(f"{name} needs a value, or one for each row, not {value!r}. A Circuit takes conditions.")
    return value.numpy(force=True) if isinstance(value, Tensor) else value


def _as_number(variable: Variable) -> Variable:
    if isinstance(variable, Discrete) and variable.numbers is None:
        return Discrete(variable.name, len(variable.states))
    return Integer(variable.name) if isinstance(variable, Date) else variable
