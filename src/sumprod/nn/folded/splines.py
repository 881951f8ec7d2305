"""Spline leaves on tensors, with zuko's transforms."""

import math
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

from torch import Tensor

from sumprod.errors import MissingExtraError
from sumprod.leaves.spline import BOUND, LEAST_SLOPE, Spline


def spline_of(shapes: Tensor) -> Any:
    """Return the transform whose unconstrained widths, heights and inner slopes lie along the last axis."""
    if find_spec("zuko") is None:
        raise MissingExtraError("Training splines needs zuko. Install it with: pip install 'sumprod[torch]'")
    from zuko.transforms import MonotonicRQSTransform

    bins = (shapes.shape[-1] + 1) // 3
    return MonotonicRQSTransform(*shapes.split([bins, bins, bins - 1], -1), bound=BOUND, slope=LEAST_SLOPE)


def spline_log_density(family: Spline, x: Tensor, parameters: Tensor) -> Tensor:
    """Return the log-density of spline leaves, whose parameters lie along the first axis."""
    starts = family.locations.tolist()
    z = (x - parameters[0]) / parameters[1]
    logs = -parameters[1].log() - 0.5 * math.log(math.tau)
    for start, stop in pairwise(starts):
        z, log_slope = spline_of(parameters[start + 2 : stop].movedim(0, -1)).call_and_ladj(z)
        z, logs = (z - parameters[stop]) / parameters[stop + 1], logs + log_slope - parameters[stop + 1].log()
    return logs - 0.5 * z**2
