"""Layers: like nodes of equal depth, which one tensor operation evaluates together in log space.

Values and flows are units by rows. Log-weights are parameters by rows, with one column if all rows share them. Each
layer takes part in four passes: `up` (sum-product), `down` (flows), `maximize` (max-product) and `select` (the way down
to one term, for a sample or the MPE).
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
    """A run of weights that forms a matrix. Each row holds the weights of one unit, or of several tied ones."""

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
    """Units that each read a row of a group, or that have no weights if there is no group."""

    group: Group | None
    rows: Tensor  # of the group: by unit, or by node and unit
    row_span: slice | None  # the same rows, if they are consecutive

    def weights_in(self, weights: Tensor) -> Tensor:
        """Return these units' part of all weights, with the axes of `rows` first."""
        assert self.group is not None
        matrix = self.group.of(weights)
        selected = matrix[self.row_span] if self.row_span else matrix[self.rows.flatten()]
        return selected.unflatten(0, self.rows.shape)

    def count(self, counts: Tensor, edge_flows: Tensor) -> None:
        """Add flows, shaped like `weights_in`, to the counts. Rows of data that share their weights are summed."""
        assert self.group is not None
        matrix = self.group.of(counts)
        by_unit = edge_flows.flatten(0, self.rows.ndim - 1)
        by_unit = by_unit.sum_to_size(len(by_unit), *matrix.shape[1:])
        if self.row_span:
            matrix[self.row_span] += by_unit
        else:
            matrix.index_add_(0, self.rows.flatten(), by_unit)


@dataclass(frozen=True, eq=False)
class Product(Units):
    """Product units with equally many children."""

    depth: int
    children: Tensor  # units by edges

    def up(self, values: Tensor, weights: Tensor, drop: Drop | None) -> None:
        """Write the log-values of the units."""
        values[self.units] = torch.nn.functional.embedding_bag(self.children, values, mode="sum")

    def maximize(self, values: Tensor, weights: Tensor) -> None:
        """Write the log-values of the units, with maxima in place of sums."""
        self.up(values, weights, None)

    def down(self, flows: Tensor, saved: None, weights: Tensor, counts: Tensor | None) -> None:
        """Add the flow of each unit to that of each of its children."""
        edge_flows = flows[self.units, None].clone().expand(*self.children.shape, -1)
        _add_to(flows, self.children, edge_flows)

    def select(self, chosen: Tensor, values: Tensor, weights: Tensor, choose: Choose) -> None:
        """Mark all children of the marked units."""
        self.down(chosen, None, weights, None)


@dataclass(frozen=True, eq=False)
class Sum(Weighted):
    """Sparse sum units with equally many children."""

    depth: int
    children: Tensor  # units by edges

    def up(self, values: Tensor, weights: Tensor, drop: Drop | None) -> Tensor:
        """Write the log-values of the units, and return each child's share of its sum, which `down` needs."""
        terms = self._terms(values, weights)
        values[self.units], shares = log_sum_and_shares(drop(terms) if drop else terms)
        return shares

    def maximize(self, values: Tensor, weights: Tensor) -> None:
        """Write the largest term of each unit."""
        values[self.units] = self._terms(values, weights).amax(-2)

    def down(self, flows: Tensor, shares: Tensor, weights: Tensor, counts: Tensor | None) -> None:
        """Divide the flow of each unit among its children by their shares, and add it to the counts of the weights."""
        edge_flows = shares * flows[self.units, None]
        _add_to(flows, self.children, edge_flows)
        if counts is not None and self.group:
            self.count(counts, edge_flows)

    def select(self, chosen: Tensor, values: Tensor, weights: Tensor, choose: Choose) -> None:
        """Mark one child of each marked unit."""
        children = self.children.gather(1, choose(self._terms(values, weights)))
        chosen.scatter_add_(0, children, chosen[self.units].clone())

    def _terms(self, values: Tensor, weights: Tensor) -> Tensor:
        terms = _read(values, self.children)
        return terms.add_(self.weights_in(weights)) if self.group else terms


class _MatrixProduct(NamedTuple):
    """What the flows of a dense layer need, when its rows of data share their weights. None of it is a logarithm."""

    matrices: Tensor
    inputs: Tensor
    outputs: Tensor
    redone: tuple[Tensor, ...]  # the node, unit and row of each output that was recomputed in log space
    redone_shares: Tensor  # of the children in those


@dataclass(frozen=True, eq=False)
class Dense(Weighted):
    """Dense nodes of one shape, as one batch of matrix products.

    This is the log-einsum-exp trick of einsum networks (Peharz et al. 2020): ln(W·exp(x - max x)) + max x. An output
    that may have lost digits to underflow is computed again in log space, so that all are exact.
    """

    depth: int
    children: Tensor  # nodes by inputs

    def up(self, values: Tensor, weights: Tensor, drop: Drop | None) -> Tensor | _MatrixProduct:
        """Write the log-values of the units, and return what `down` needs."""
        log_inputs = _read(values, self.children)
        if drop:
            log_inputs = drop(log_inputs)
        log_weights = self.weights_in(weights)
        log_outputs = values[self.units].unflatten(0, self.rows.shape)
        if weights.shape[1] == 1:
            return self._multiply(log_weights[..., 0], log_inputs, log_outputs)
        log_outputs[:], shares = log_sum_and_shares(log_weights + log_inputs[:, None])
        return shares

    def maximize(self, values: Tensor, weights: Tensor) -> None:
        """Write the largest term of each unit."""
        log_inputs = _read(values, self.children)
        log_outputs = values[self.units].unflatten(0, self.rows.shape)
        for unit, log_weights in enumerate(self.weights_in(weights).unbind(1)):
            log_outputs[:, unit] = (log_inputs + log_weights).amax(1)

    def down(self, flows: Tensor, saved: Tensor | _MatrixProduct, weights: Tensor, counts: Tensor | None) -> None:
        """Divide the flow of each unit among the inputs of its node, and add it to the counts of the weights."""
        output_flows = flows[self.units].unflatten(0, self.rows.shape)
        if isinstance(saved, _MatrixProduct):
            input_flows, edge_flows = _flows_through(saved, output_flows, wants_edges=counts is not None)
        else:
            edge_flows = saved * output_flows[:, :, None]
            input_flows = edge_flows.sum(1)
        _add_to(flows, self.children, input_flows)
        if counts is not None and edge_flows is not None:
            self.count(counts, edge_flows)

    def select(self, chosen: Tensor, values: Tensor, weights: Tensor, choose: Choose) -> None:
        """Mark one input of each node that has a marked unit."""
        # By decomposability, a row reaches at most one unit of a node that is over any variable.
        marks, marked_units = chosen[self.units].unflatten(0, self.rows.shape).max(1)
        by_unit = self.weights_in(weights).expand(-1, -1, -1, values.shape[1])  # nodes by units by inputs by rows
        log_weights = by_unit.gather(1, marked_units[:, None, None].expand(-1, 1, by_unit.shape[2], -1))[:, 0]
        inputs = choose(log_weights + _read(values, self.children))
        chosen.scatter_add_(0, self.children.gather(1, inputs), marks)

    def _multiply(self, log_weights: Tensor, log_inputs: Tensor, log_outputs: Tensor) -> _MatrixProduct:
        """Fill in `log_outputs`, through matrices and inputs that are scaled to at most 1."""
        assert self.group is not None
        log_scales = _finite_max(log_inputs, 1)
        inputs = (log_inputs - log_scales).exp_()
        if self.group.sums_to_one:
            matrices = log_weights.exp()
        else:
            largest_weights = _finite_max(log_weights, 2)
            matrices = (log_weights - largest_weights).exp()
            log_scales = log_scales + largest_weights
        outputs = matrices @ inputs
        torch.log(outputs, out=log_outputs).add_(log_scales)

        # What underflows is far below any output above the floor. Any other is either exactly zero or redone.
        floor = torch.finfo(outputs.dtype).tiny ** 0.5
        if outputs.amin() >= floor:
            return _MatrixProduct(matrices, inputs, outputs, (), inputs.new_empty(0))
        positive_terms = (log_weights > -torch.inf).to(inputs.dtype) @ (log_inputs > -torch.inf).to(inputs.dtype)
        redone = ((outputs < floor) & (positive_terms > 0)).nonzero(as_tuple=True)
        node, unit, row = redone
        exact, shares = log_sum_and_shares((log_weights[node, unit] + log_inputs[node, :, row])[..., None])
        log_outputs[redone] = exact[:, 0]
        outputs.masked_fill_(outputs < floor, torch.inf)  # so that they send no flow through the matrices
        return _MatrixProduct(matrices, inputs, outputs, redone, shares)


Layer = Product | Sum | Dense


def log_sum_and_shares(terms: Tensor) -> tuple[Tensor, Tensor]:
    """Return ln Σ exp(terms) along the last axis but one, and each term's share, which is 0 in a sum of zeros.

    The shares overwrite the terms.
    """
    largest = _finite_max(terms, -2)
    scaled = terms.sub_(largest).exp_()
    total = scaled.sum(-2, keepdim=True)
    log_sum = (total.log() + largest).squeeze(-2)
    return log_sum, scaled.div_(total.masked_fill(total == 0, 1))


def _flows_through(product: _MatrixProduct, output_flows: Tensor, wants_edges: bool) -> tuple[Tensor, Tensor | None]:
    """Return the flows into the inputs x of y = W·x and, if wanted, those along the weights, summed over the rows.

    With r = flow / y, they are x ⊙ (Wᵀ·r) and W ⊙ (r·xᵀ).
    """
    ratios = output_flows / product.outputs
    input_flows = (product.matrices.mT @ ratios).mul_(product.inputs)
    edge_flows = (ratios @ product.inputs.mT).mul_(product.matrices)[..., None] if wants_edges else None
    if product.redone:
        node, unit, row = product.redone
        redone_flows = output_flows[product.redone][:, None, None] * product.redone_shares
        input_flows.mT.index_put_((node, row), redone_flows[..., 0], accumulate=True)
        if edge_flows is not None:
            edge_flows.index_put_((node, unit), redone_flows, accumulate=True)
    return input_flows, edge_flows


def _finite_max(logs: Tensor, axis: int) -> Tensor:
    """Return the maximum along an axis, with 0 for -inf, so that subtracting it gives no NaN."""
    return logs.amax(axis, keepdim=True).nan_to_num_(nan=torch.nan, neginf=0.0)


def _read(values: Tensor, units: Tensor) -> Tensor:
    return values.index_select(0, units.flatten()).unflatten(0, units.shape)


def _add_to(flows: Tensor, units: Tensor, edge_flows: Tensor) -> None:
    flows.index_add_(0, units.flatten(), edge_flows.flatten(0, 1))
