"""A batch of distributions: one circuit, with parameters of its own in each row."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sumprod.arrays import Seed, generator
from sumprod.circuit import Circuit, Names
from sumprod.data.evidence import Conditions
from sumprod.data.rows import Table
from sumprod.data.schema import Name
from sumprod.data.variables import Discrete
from sumprod.errors import ImpossibleEvidenceError, InputError, require_count
from sumprod.graph.properties import determinism
from sumprod.nn.derivatives import log_ratio
from sumprod.nn.module import CircuitModule

_NUMBERS_AT_ONCE = 1 << 22  # raw numbers that sampling repeats


class Modes(NamedTuple):
    """An assignment for each row, its log-probability, and whether it is proved to be the most probable."""

    assignment: Tensor
    log_prob: Tensor
    exact: Tensor


class ConditionalDistribution:
    """The distributions p(y | x) for a batch of x. Rows of y are as a `CircuitModule` takes and gives them."""

    def __init__(
        self, module: CircuitModule, raw: Tensor, known: Tensor | None = None, *, is_deterministic: bool | None = None
    ) -> None:
        self.module, self.raw, self.known, self._is_deterministic = module, raw, known, is_deterministic

    def __len__(self) -> int:
        return len(self.raw if self.known is None else self.known)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} rows, {len(self.module.variables):,} variables>"

    def given(self, rows: Table) -> Self:
        """Return the distributions given the cells of y that are not missing: one row for all, or one for each."""
        known, contradicts = self._joined(rows)
        if contradicts.any():
            raise ImpossibleEvidenceError(f"Row {int(contradicts.int().argmax())} contradicts what is already given.")
        return type(self)(self.module, self.raw, known, is_deterministic=self._is_deterministic)

    def log_prob(self, rows: Table) -> Tensor:
        """Return the log-probability of each row, with its missing cells summed out. It has gradients."""
        if self.known is None and isinstance(rows, Tensor) and rows.shape[:1] == self.raw.shape[:1] and len(rows):
            return self.module(rows, raw=self.raw)
        joined, contradicts = self._joined(rows)
        if self.known is None:
            return self.module(joined, raw=self._sets)
        logs = self.module.log_mass(joined, raw=self._sets)
        return log_ratio(logs.masked_fill(contradicts, -torch.inf), self.log_mass())

    def log_mass(self) -> Tensor:
        """Return the log of the total mass that agrees with what is given, by which each row's answers are divided."""
        return self.module.log_mass(self.known if len(self) else self._evidence, raw=self._sets)

    def marginals(self, targets: Names | None = None) -> dict[str, Tensor]:
        """Return the distribution of each discrete variable, or of each target, as rows by states."""
        return self.module.posteriors(self._evidence, targets, raw=self._sets)

    def prob(self, event: Conditions) -> Tensor:
        """Return the probability in each row of any event that `Circuit.prob` takes, such as one with intervals."""
        if isinstance(event, dict) and event and all(map(self._is_state, event, event.values())):
            row = {self.module.schema.variable(name).name: state for name, state in event.items()}
            if len(row) == len(event) and self.log_mass().isfinite().all():  # all rows at once
                return self.log_prob(row).detach().double().exp()
        return self._by_row(lambda circuit, given: circuit.prob(event, given))

    def expectation(self, variable: Name) -> Tensor:
        """Return the mean of a numeric variable in each row."""
        own = self.module.schema.variable(variable)
        return self._by_row(lambda circuit, given: own.position(circuit.expectation(own, given)))

    @torch.no_grad()
    def sample(self, count: int | None = None, seed: Seed = None) -> Tensor:
        """Return a draw for each row, as rows by variables, or `count` of them along a new first axis."""
        if count is None:
            return self.module.sample(self._evidence, seed, raw=self._sets)
        require_count("The number of samples", count, 0)
        rng, evidence = None if seed is None else generator(seed), self._evidence
        step = max(_NUMBERS_AT_ONCE // max(self.raw.numel(), 1) if len(self.raw) > 1 else count, 1)
        parts = [evidence[:0]]
        for start in range(0, count, step):
            times = min(step, count - start)
            raw = self.raw.repeat(times, 1) if len(self.raw) > 1 else self._sets
            parts.append(self.module.sample(evidence.repeat(times, 1), rng, raw=raw))
        return torch.cat(parts).view(count, *evidence.shape)

    @torch.no_grad()
    def mode(self, *, approximate: bool = False, time_limit: float = 60) -> Modes:
        """Return the most probable y in each row, or raise if a row's is not proved within `time_limit` seconds.

        With `approximate`, return max-product's answer, which takes one pass; `exact` says where it is proved best.
        """
        module = self.module
        best = module.max_product(self._evidence, raw=self._sets)
        logs, is_free = self.log_prob(best), self._evidence.isnan()
        is_real = torch.tensor([not variable.whole for variable in module.variables], device=best.device)
        exact = ~is_free.any(1) | ((logs > np.log(0.5)) & ~(is_free & is_real).any(1))  # no room for a better one
        if self._is_deterministic:
            exact = logs.isfinite()
        elif self._is_deterministic is None and not exact.all():
            zeros_alone = module.to_circuit(torch.zeros_like(module.raw))  # which are zeros in every row
            exact = logs.isfinite() if determinism(zeros_alone.graph, zeros_alone.parameters) else exact
        if approximate:
            return Modes(best, logs, exact)
        rows = (~exact & logs.isfinite()).nonzero()[:, 0].tolist()
        for row, (circuit, given) in zip(rows, self._circuits(rows), strict=True):
            found = circuit.most_probable(given=given, time_limit=time_limit)
            best[row] = module.encode({**given, **found.assignment})[0]
            logs[row], exact[row] = found.log_prob, found.exact
        return Modes(best, logs, exact)

    def circuit(self, row: int = 0) -> Circuit:
        """Return the distribution of one row as a `Circuit`, which answers every other question."""
        if not -len(self) <= row < len(self):
            raise InputError(f"There are {len(self)} rows, so there is no row {row}.")
        ((circuit, given),) = self._circuits([row % len(self)])
        if given:
            raise InputError(f"{next(iter(given))} is fixed in row {row}, which a Circuit cannot express by itself.")
        return circuit

    @property
    def _sets(self) -> Tensor | None:
        return self.raw if len(self.raw) else None

    @property
    def _evidence(self) -> Tensor:
        if self.known is not None:
            return self.known
        return self.raw.new_full((len(self), len(self.module.variables)), torch.nan, dtype=torch.float64)

    def _is_state(self, name: Name, condition: Any) -> bool:
        variable = self.module.schema.variable(name)
        return isinstance(variable, Discrete) and isinstance(condition, str | int) and condition in variable.states

    def _joined(self, rows: Table) -> tuple[Tensor, Tensor]:
        """Return rows with what is given filled in, and whether each contradicts that."""
        own, known = self.module.encode(rows), self._evidence
        if len(own) != len(known) and 1 not in (len(own), len(known)):
            raise InputError(f"There are {len(known)} distributions for {len(own)} rows.")
        return torch.where(own.isnan(), known, own), ((own - known).abs() > 0).any(1)

    def _circuits(self, rows: list[int]) -> Iterator[tuple[Circuit, dict[str, Any]]]:
        """Yield the circuit of each of some rows, and what is given there."""
        cells = self.module.codec.cells(self._evidence[rows], torch.device("cpu")).numpy(force=True)
        for row, values in zip(rows, self.module.schema.to_frame(cells).to_dict("records"), strict=True):
            given = {str(name): value for name, value in values.items() if not pd.isna(value)}
            yield self.module.to_circuit(self.raw[row % len(self.raw)]), given

    def _by_row(self, answer: Callable[[Circuit, dict[str, Any]], float]) -> Tensor:
        answers = [answer(circuit, given) for circuit, given in self._circuits(list(range(len(self))))]
        return torch.tensor(answers, dtype=torch.float64, device=self.raw.device)
