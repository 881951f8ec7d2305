"""Spline leaves on tensors, with zuko's transforms."""

import math
from importlib.util import find_spec
from itertools import pairwise
from typing import TYPE_CHECKING

from torch import Tensor

from sumprod.errors import MissingExtraError
from sumprod.leaves.spline import BOUND, LEAST_SLOPE, Spline

if TYPE_CHECKING:
    from zuko.transforms import MonotonicRQSTransform


def spline_of(shapes: Tensor) -> "MonotonicRQSTransform":
    """Return the rational-quadratic spline whose raw widths, heights and inner slopes lie along the last axis."""
    if find_spec("zuko") is None:
        raise MissingExtraError("Training splines needs zuko. Install it with: pip install 'sumprod[torch]'")
    from zuko.transforms import MonotonicRQSTransform

    bins = (shapes.shape[-1] + 1) // 3
    return MonotonicRQSTransform(*shapes.split([bins, bins, bins - 1], -1), bound=BOUND, slope=LEAST_SLOPE)


def spline_log_density(family: Spline, x: Tensor, parameters: Tensor) -> Tensor:
    """Return the log-density of spline leaves, whose parameters lie along the first axis.

    Standardisations alternate with splines, and end in a standard normal: ln p(x) = ln N(z) + Σ ln slope.
    """
    locations = family.locations.tolist()  # where each location is among the parameters; its scale comes next
    z = (x - parameters[0]) / parameters[1]
    logs = -parameters[1].log() - 0.5 * math.log(math.tau)
    for before, after in pairwise(locations):
        spline = spline_of(parameters[before + 2 : after].movedim(0, -1))
        z, log_slope = spline.call_and_ladj(z)
        scale = parameters[after + 1]
        z = (z - parameters[after]) / scale
        logs = logs + log_slope - scale.log()
    return logs - 0.5 * z**2
