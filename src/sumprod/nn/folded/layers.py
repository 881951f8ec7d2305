"""Layers: like nodes of equal depth, which one tensor operation evaluates together in log space.

Values and flows are units by rows. Log-weights are parameters by rows, with one column if all rows share them.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

Choose = Callable[[Tensor], Tensor]  # from log-values to the position of one of them, along the last axis but one
Drop = Callable[[Tensor], Tensor]  # sets some log-values along the last axis but one to -inf
MISSING = -1  # the state of a missing cell


class Group(NamedTuple):
    """A run of weights that is a matrix, each row of which belongs to one kind of unit."""

    start: int
    rows: int
    columns: int
    sums_to_one: bool

    @property
    def span(self) -> slice:
        """Where the weights are."""
        return slice(self.start, self.start + self.rows * self.columns)

    def of(self, weights: Tensor) -> Tensor:
        """Return a view of the matrix, with any further axes of `weights` after its own."""
        return weights[self.span].unflatten(0, (self.rows, self.columns))


@dataclass(frozen=True, eq=False)
class Units:
    """A run of units, with the index tensors that describe them."""

    units: slice

    def to(self, device: torch.device) -> Self:
        """Return a copy whose tensors are on a device."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        moved: dict[str, Any] = {name: value.to(device) for name, value in values.items() if isinstance(value, Tensor)}
        return replace(self, **moved)


@dataclass(frozen=True, eq=False)
class Weighted(Units):
    """Units that each own a row of a group, or that have no weights if there is no group."""

    group: Group | None
    rows: Tensor  # by unit, or by node and unit
    run: slice | None  # the same rows, if they are consecutive

    def own(self, weights: Tensor) -> Tensor:
        """Return the rows of the units, with the axes of `rows` first."""
        assert self.group is not None
        matrix = self.group.of(weights)
        return (matrix[self.run] if self.run else matrix[self.rows.flatten()]).unflatten(0, self.rows.shape)

    def count(self, counts: Tensor, flows: Tensor) -> None:
        """Add flows in the shape of `own` to the counts, summed over the rows of data if those share their weights."""
        assert self.group is not None
        matrix, flows = self.group.of(counts), flows.flatten(0, self.rows.ndim - 1)
        flows = flows.sum_to_size(len(flows), *matrix.shape[1:])
        if self.run:
            matrix[self.run] += flows
        else:
            matrix.index_add_(0, self.rows.flatten(), flows)


@dataclass(frozen=True, eq=False)
class Product(Units):
    """Product units with equally many children."""

    depth: int
    children: Tensor  # units by edges

    def up(self, values: Tensor, weights: Tensor, drop: Drop | None) -> Any:
        """Write the values of the units, and return what `down` needs."""
        values[self.units] = torch.nn.functional.embedding_bag(self.children, values, mode="sum")

    def maximize(self, values: Tensor, weights: Tensor) -> None:
        """Write the values of the units, with maxima in place of sums."""
        self.up(values, weights, None)

    def down(self, flows: Tensor, saved: Any, weights: Tensor, counts: Tensor | None) -> None:
        """Add the flows of the units to those of their children, and to the counts of their weights."""
        _add_to(flows, self.children, flows[self.units, None].clone().expand(*self.children.shape, -1))

    def select(self, chosen: Tensor, values: Tensor, weights: Tensor, choose: Choose) -> None:
        """Mark the children that the marked units lead to."""
        self.down(chosen, None, weights, None)


@dataclass(frozen=True, eq=False)
class Sum(Weighted):
    """Sum units with equally many children each."""

    depth: int
    children: Tensor  # units by edges

    def up(self, values: Tensor, weights: Tensor, drop: Drop | None) -> Any:
        terms = self._terms(values, weights)
        values[self.units], shares = log_sum_and_shares(drop(terms) if drop else terms)
        return shares

    def maximize(self, values: Tensor, weights: Tensor) -> None:
        values[self.units] = self._terms(values, weights).amax(-2)

    def down(self, flows: Tensor, saved: Any, weights: Tensor, counts: Tensor | None) -> None:
        parts = saved * flows[self.units, None]
        _add_to(flows, self.children, parts)
        if counts is not None and self.group:
            self.count(counts, parts)

    def select(self, chosen: Tensor, values: Tensor, weights: Tensor, choose: Choose) -> None:
        children = self.children.gather(1, choose(self._terms(values, weights)))
        chosen.scatter_add_(0, children, chosen[self.units].clone())

    def _terms(self, values: Tensor, weights: Tensor) -> Tensor:
        terms = _read(values, self.children)
        return terms.add_(self.own(weights)) if self.group else terms


class _Scaled(NamedTuple):
    """What the flows of a dense layer need, when its rows of data share their weights."""

    matrices: Tensor
    inputs: Tensor
    outputs: Tensor
    redone: tuple[Tensor, ...]  # the node, unit and row of each output that was recomputed in log space
    shares: Tensor  # of the children in those


@dataclass(frozen=True, eq=False)
class Dense(Weighted):
    """Dense nodes of one shape, as one batch of matrix products on inputs that are scaled to at most 1."""

    depth: int
    children: Tensor  # nodes by inputs

    def up(self, values: Tensor, weights: Tensor, drop: Drop | None) -> Any:
        logs, own = _read(values, self.children), self.own(weights)
        logs = drop(logs) if drop else logs
        target = values[self.units].unflatten(0, self.rows.shape)
        if weights.shape[1] > 1:
            target[:], shares = log_sum_and_shares(own + logs[:, None])
            return shares
        assert self.group is not None
        own, top = own[..., 0], _finite_top(logs, 1)
        lift = None if self.group.sums_to_one else _finite_top(own, 2)
        matrices, inputs = (own if lift is None else own - lift).exp(), (logs - top).exp_()
        outputs = matrices @ inputs
        torch.log(outputs, out=target).add_(top if lift is None else top + lift)

        # What underflows is far below any output above the floor. Any other is either exactly zero or redone.
        floor, redone, shares = torch.finfo(outputs.dtype).tiny ** 0.5, (), logs.new_empty(0)
        if not outputs.amin() >= floor:
            is_positive = (own > -torch.inf).to(logs.dtype) @ (logs > -torch.inf).to(logs.dtype) > 0
            redone = node, unit, row = ((outputs < floor) & is_positive).nonzero(as_tuple=True)
            exact, shares = log_sum_and_shares((own[node, unit] + logs[node, :, row])[..., None])
            target[redone] = exact[:, 0]
            outputs.masked_fill_(outputs < floor, torch.inf)  # so that they send no flow through the matrices
        return _Scaled(matrices, inputs, outputs, redone, shares)

    def maximize(self, values: Tensor, weights: Tensor) -> None:
        logs, target = _read(values, self.children), values[self.units].unflatten(0, self.rows.shape)
        for unit, own in enumerate(self.own(weights).unbind(1)):
            target[:, unit] = (logs + own).amax(1)

    def down(self, flows: Tensor, saved: Any, weights: Tensor, counts: Tensor | None) -> None:
        own_flows = flows[self.units].unflatten(0, self.rows.shape)
        if isinstance(saved, _Scaled):
            ratios = own_flows / saved.outputs
            below = (saved.matrices.mT @ ratios).mul_(saved.inputs)
            parts = None if counts is None else (ratios @ saved.inputs.mT).mul_(saved.matrices)[..., None]
            if saved.redone:
                node, unit, row = saved.redone
                exact = own_flows[saved.redone][:, None, None] * saved.shares
                below.mT.index_put_((node, row), exact[..., 0], accumulate=True)
                if parts is not None:
                    parts.index_put_((node, unit), exact, accumulate=True)
        else:
            parts = saved * own_flows[:, :, None]
            below = parts.sum(1)
        _add_to(flows, self.children, below)
        if counts is not None and parts is not None:
            self.count(counts, parts)

    def select(self, chosen: Tensor, values: Tensor, weights: Tensor, choose: Choose) -> None:
        # By decomposability, a row reaches at most one unit of a node that is over any variable.
        marks, unit = chosen[self.units].unflatten(0, self.rows.shape).max(1)
        own = self.own(weights).expand(-1, -1, -1, values.shape[1])
        own = own.gather(1, unit[:, None, None].expand(-1, 1, own.shape[2], -1))[:, 0]
        chosen.scatter_add_(0, self.children.gather(1, choose(own + _read(values, self.children))), marks)


Layer = Product | Sum | Dense


def log_sum_and_shares(terms: Tensor) -> tuple[Tensor, Tensor]:
    """Return ln Σ exp(terms) along the last axis but one, and each term's share, which is 0 in a sum of zeros."""
    top = _finite_top(terms, -2)
    scaled = terms.sub_(top).exp_()
    total = scaled.sum(-2, keepdim=True)
    return (total.log() + top).squeeze(-2), scaled.div_(total.masked_fill(total == 0, 1))


def _finite_top(logs: Tensor, axis: int) -> Tensor:
    return logs.amax(axis, keepdim=True).nan_to_num_(nan=torch.nan, neginf=0.0)


def _read(values: Tensor, units: Tensor) -> Tensor:
    return values.index_select(0, units.flatten()).unflatten(0, units.shape)


def _add_to(flows: Tensor, units: Tensor, parts: Tensor) -> None:
    flows.index_add_(0, units.flatten(), parts.flatten(0, 1))
