"""Copying weights to float32."""

import numpy as np

from sumprod.arrays import Floats
from sumprod.jit import kernel

_LEAST_NORMAL = 2.0**-126


@kernel
def narrow(weights: Floats, narrowed: np.ndarray) -> bool:
    """Copy to float32, with zero for what would be subnormal. Return whether there was any such number."""
    lost = False
    for place in range(len(weights)):
        is_tiny = weights[place] < _LEAST_NORMAL
        narrowed[place] = 0.0 if is_tiny else weights[place]
        lost |= is_tiny & (weights[place] > 0)
    return lost
