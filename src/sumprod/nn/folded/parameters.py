"""The map between a circuit's parameters and the unconstrained numbers that an optimiser or a network gives."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sumprod.arrays import Floats
from sumprod.leaves import Distribution
from sumprod.nn.derivatives import require_first_order
from sumprod.nn.folded.folding import Folding
from sumprod.nn.folded.layers import Group

_ZERO = -1e9  # what is added to the logit of a weight of exactly zero
IS_ZERO_BELOW = _ZERO / 10
_LOGITS = -690.0, 36.0  # beyond these, a probability would round to 0 or 1, and its gradient would be NaN
_LINKS = {"mean": "location", "mu": "location", "p": "probability", "trials": "fixed"}


class Parameters(NamedTuple):
    """The parameters of a folded circuit. The last axis is over rows of data, or has length 1 if they share them."""

    weights: Tensor  # the logs of sum weights, table entries and constants
    leaves: list[Tensor]  # by family of distributions: float64, as columns by leaves

    @staticmethod
    def of(folding: Folding, parameters: Floats, dtype: torch.dtype, device: torch.device) -> "Parameters":
        """Return the parameters of a circuit in folded form."""
        weights = torch.from_numpy(folding.fold(parameters, np.empty(folding.weight_count))).to(device)
        leaves = [torch.from_numpy(parameters[index]).to(device)[..., None] for index in folding.families.values()]
        return Parameters(weights.log_().to(dtype)[:, None], leaves)

    @property
    def sets(self) -> int:
        """The number of sets of parameters."""
        return self.weights.shape[1]

    def unfold(self, folding: Folding, template: Floats) -> Floats:
        """Return the parameters of a circuit. Those that never change are taken from `template`."""
        weights = self.weights.detach()[:, 0].double().exp()
        for group in folding.groups:
            if group.sums_to_one:  # to the last digits of float64
                group.of(weights).div_(group.of(weights).sum(1, keepdim=True))
        parameters = folding.unfold(weights.numpy(force=True), template.copy())
        for index, values in zip(folding.families.values(), self.leaves, strict=True):
            parameters[index] = values[..., 0].numpy(force=True)
        return parameters

    def take(self, rows: Any) -> "Parameters":
        """Return the parameters of some rows of data."""
        if self.sets == 1:
            return self
        return Parameters(self.weights[:, rows], [values[..., rows] for values in self.leaves])


def unconstrain(parameters: Parameters) -> tuple[Tensor, Tensor, Tensor]:
    """Return the raw numbers and the anchors that stand for some parameters, and which weights are zero.

    Zeros are kept apart from the raw numbers, where weight decay or a network would in time lift them.
    """
    weights = parameters.weights[:, 0]
    zeros = weights == -torch.inf
    anchors = torch.cat([weights.new_empty(0, dtype=torch.float64), *(v.flatten() for v in parameters.leaves)])
    return torch.cat([weights.masked_fill(zeros, 0.0), weights.new_zeros(len(anchors))]), anchors, zeros


def split_raw(folding: Folding, raw: Tensor, anchors: Tensor, zeros: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the logits of the weights, and the leaves' parameters. The last axis of `raw` is over its numbers.

    A leaf's raw numbers are its distance from its anchor, on its own scale: one learning rate then suits all units of
    measurement, and float32 is enough for a mean of 1e9 with a deviation of 1.
    """
    sizes = [index.size for index in folding.families.values()]
    logits, *moves = raw.split([folding.weight_count, *sizes], -1) if sizes else [raw]
    if len(zeros) and zeros.view(torch.uint8).max():  # ten times as fast as `any`
        logits = logits.add(zeros, alpha=_ZERO)
    anchors = anchors.clone()  # DistributedDataParallel overwrites buffers between a forward pass and its backward
    return logits, [
        _moved(family, anchor.view(*index.shape, 1), torch.atleast_2d(move).T.double().unflatten(0, index.shape))
        for (family, index), anchor, move in zip(folding.families.items(), anchors.split(sizes), moves, strict=True)
    ]


def constrain(folding: Folding, logits: Tensor, leaves: list[Tensor]) -> Parameters:
    """Return the parameters. Weights are a softmax, or an exponential in a circuit normalised only as a whole."""
    logits = torch.atleast_2d(logits).T.contiguous()
    if not any(group.sums_to_one for group in folding.groups):
        return Parameters(torch.threshold(logits, IS_ZERO_BELOW, -torch.inf), leaves)
    return Parameters(_LogSoftmax.apply(logits, folding.groups), leaves)


def _moved(family: Distribution, anchors: Tensor, moves: Tensor) -> Tensor:
    """Return the parameters of some leaves. A family may name the link of each in an attribute `links`."""
    links = getattr(family, "links", None) or [_LINKS.get(name, "positive") for name in family.names]
    columns = []
    for link, anchor, move in zip(links, anchors, moves, strict=True):
        if link == "positive":
            columns.append(anchor * move.exp())
        elif link == "location":  # its scale is the second parameter
            columns.append(anchor + move * anchors[1])
        elif link == "probability":
            is_certain = (anchor == 0) | (anchor == 1)
            columns.append(torch.where(is_certain, anchor, (anchor.logit() + move).clamp(*_LOGITS).sigmoid()))
        else:
            columns.append(anchor + move if link == "free" else anchor.expand_as(move))
    return torch.stack(columns)


class _LogSoftmax(torch.autograd.Function):
    """The log-softmax of each row of each group that sums to one, with no copy of any group."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, groups: list[Group]) -> Tensor:
        logs = torch.empty_like(logits)
        for group in groups:
            if group.sums_to_one:
                torch.log_softmax(group.of(logits).squeeze(2), 1, out=group.of(logs).squeeze(2))
            else:
                logs[group.span] = logits[group.span]
        ctx.groups = groups
        ctx.save_for_backward(logs)
        return torch.threshold_(logs, IS_ZERO_BELOW, -torch.inf)

    @staticmethod
    def backward(ctx: Any, counts: Tensor) -> tuple[Tensor, None]:
        require_first_order()
        gradient = ctx.saved_tensors[0].exp()
        for group in ctx.groups:
            own, seen = group.of(gradient), group.of(counts)
            if group.sums_to_one:
                torch.addcmul(seen, own, seen.sum(1, keepdim=True), value=-1, out=own)
            else:
                own.copy_(seen)
        return gradient, None
