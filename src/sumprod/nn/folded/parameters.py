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

_ZERO_LOGIT = -1e9  # what is added to the logit of a weight of exactly zero
IS_ZERO_BELOW = _ZERO_LOGIT / 10
_LOGIT_RANGE = -690.0, 36.0  # beyond these, a probability would round to 0 or 1, and its gradient would be NaN
_LINKS = {"mean": "location", "mu": "location", "p": "probability", "trials": "fixed"}  # the rest are "positive"


class Parameters(NamedTuple):
    """The parameters of a folded circuit. The last axis is over rows of data, or has length 1 if they share them."""

    weights: Tensor  # the logs of sum weights, table entries and constants
    leaves: list[Tensor]  # by family of distributions: float64, as the family's parameters by its leaves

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
            if group.sums_to_one:  # make it so to the last digits of float64
                matrix = group.of(weights)
                matrix.div_(matrix.sum(1, keepdim=True))
        parameters = folding.unfold(weights.numpy(force=True), template.copy())
        for index, values in zip(folding.families.values(), self.leaves, strict=True):
            parameters[index] = values[..., 0].numpy(force=True)
        return parameters

    def take(self, rows: slice | Tensor) -> "Parameters":
        """Return the parameters of some rows of data."""
        if self.sets == 1:
            return self
        return Parameters(self.weights[:, rows], [values[..., rows] for values in self.leaves])


def unconstrain(parameters: Parameters) -> tuple[Tensor, Tensor, Tensor]:
    """Return the raw numbers and the anchors that stand for some parameters, and a mask of the weights that are zero.

    Zeros are kept apart from the raw numbers, where weight decay or a network would in time lift them. The mask is of
    floats, which can be averaged, and is empty if no weight is zero.
    """
    log_weights = parameters.weights[:, 0]
    is_zero = log_weights == -torch.inf
    no_leaves = log_weights.new_empty(0, dtype=torch.float64)
    anchors = torch.cat([no_leaves, *(values.flatten() for values in parameters.leaves)])
    raw = torch.cat([log_weights.masked_fill(is_zero, 0.0), log_weights.new_zeros(len(anchors))])
    zeros = is_zero if is_zero.any() else is_zero[:0]
    return raw, anchors, zeros.float()


def split_raw(folding: Folding, raw: Tensor, anchors: Tensor, zeros: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the logits of the weights, and the leaves' parameters. The last axis of `raw` is over its numbers.

    A leaf's raw numbers are its offsets from its anchors, on its own scale: one learning rate then suits all units of
    measurement, and float32 is enough for a mean of 1e9 with a deviation of 1.
    """
    sizes = [index.size for index in folding.families.values()]
    logits, *offsets_by_family = raw.split([folding.weight_count, *sizes], -1) if sizes else [raw]
    if len(zeros):
        logits = logits.add(zeros, alpha=_ZERO_LOGIT)
    # The copy is for DistributedDataParallel, which overwrites buffers between a forward pass and its backward pass.
    anchors_by_family = anchors.clone().split(sizes)
    leaves = []
    for number, (family, index) in enumerate(folding.families.items()):
        offsets = torch.atleast_2d(offsets_by_family[number]).T.double().unflatten(0, index.shape)
        leaves.append(_leaf_parameters(family, anchors_by_family[number].view(*index.shape, 1), offsets))
    return logits, leaves


def constrain(folding: Folding, logits: Tensor, leaves: list[Tensor]) -> Parameters:
    """Return the parameters. Weights are a softmax, or an exponential in a circuit normalised only as a whole."""
    logits = torch.atleast_2d(logits).T.contiguous()
    if not any(group.sums_to_one for group in folding.groups):
        return Parameters(torch.threshold(logits, IS_ZERO_BELOW, -torch.inf), leaves)
    return Parameters(_LogSoftmax.apply(logits, folding.groups), leaves)


def _leaf_parameters(family: Distribution, anchors: Tensor, offsets: Tensor) -> Tensor:
    """Move each parameter of some leaves from its anchor, through its link function.

    A family may name the link of each parameter in an attribute `links`. An anchor may be an average of equal numbers,
    and so differ from them in the last digit.
    """
    links = getattr(family, "links", None) or [_LINKS.get(name, "positive") for name in family.names]
    parameters = []
    for link, anchor, offset in zip(links, anchors, offsets, strict=True):
        if link == "positive":
            parameter = anchor * offset.exp()
        elif link == "location":
            scale = anchors[1]
            parameter = anchor + offset * scale
        elif link == "probability":
            anchor = anchor.clamp(max=1)
            moved = (anchor.logit() + offset).clamp(*_LOGIT_RANGE).sigmoid()
            parameter = torch.where((anchor == 0) | (anchor == 1), anchor, moved)
        elif link == "free":
            parameter = anchor + offset
        else:  # a whole number that is fixed, such as the trials of a binomial
            parameter = anchor.round().expand_as(offset)
        parameters.append(parameter)
    return torch.stack(parameters)


class _LogSoftmax(torch.autograd.Function):
    """The log-softmax of each row of each group that sums to one, with no copy of any group."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, groups: list[Group]) -> Tensor:
        log_weights = torch.empty_like(logits)
        for group in groups:
            if group.sums_to_one:
                torch.log_softmax(group.of(logits).squeeze(2), 1, out=group.of(log_weights).squeeze(2))
            else:
                log_weights[group.span] = logits[group.span]
        ctx.groups = groups
        ctx.save_for_backward(log_weights)
        return torch.threshold_(log_weights, IS_ZERO_BELOW, -torch.inf)

    @staticmethod
    def backward(ctx: Any, counts: Tensor) -> tuple[Tensor, None]:
        """The gradient by the log-weights is their expected counts n. That by the logits is n - w·Σn."""
        require_first_order()
        gradient = ctx.saved_tensors[0].exp()  # the weights, which are overwritten group by group
        for group in ctx.groups:
            weights = group.of(gradient)
            group_counts = group.of(counts)
            if group.sums_to_one:
                torch.addcmul(group_counts, weights, group_counts.sum(1, keepdim=True), value=-1, out=weights)
            else:
                weights.copy_(group_counts)
        return gradient, None
