"""ComplEx embeddings whose scores cannot be negative: the Fourier transforms of rings of positive numbers.

For rings a, b and c, the sum of a_j b_k c_(j+k) over all j and k is the ComplEx score of their transforms, by the
convolution theorem. So a relation can turn a subject by any angle. If each imaginary part were merely kept below its
real part, every relation would link each entity to itself about as strongly as to any other.
"""

import numpy as np
import torch
from torch import Tensor

from sumprod.arrays import Floats

PLACES = 7  # in a ring; chosen by hand
COMPONENTS = PLACES // 2 + 1  # of its transform, without those that are conjugates of others

_FLOOR = 1e-3  # of a ring's mean, added to each place, so that rounding never takes a score to zero or below
# A component stands for its conjugate too, and each of the three slots takes a cube root of that weight.
_FOURIER = (np.fft.rfft(np.eye(PLACES)) * np.cbrt(np.r_[1, [2] * (COMPONENTS - 1)] / PLACES)).view(float)


def transformed(rings: Tensor) -> Tensor:
    """Return the complex embeddings of rows of rings, with real and imaginary parts in turn."""
    matrix = (np.eye(PLACES) + _FLOOR / PLACES) @ _FOURIER
    return (rings.unflatten(1, (-1, PLACES)) @ torch.from_numpy(matrix).to(rings)).flatten(1)


def positive_tables(tables: list[Floats]) -> list[Floats]:
    """Return the tables of a CP model with the same scores as some transformed ones, and with no negative number."""
    inverse = np.linalg.pinv(_FOURIER)
    j, k = np.indices((PLACES, PLACES)).reshape(2, -1)
    places_by_slot = [j, k, (j + k) % PLACES]  # a component of the CP model for each term a_j b_k c_(j+k)
    positive = []
    for table, places in zip(tables, places_by_slot, strict=True):
        rings = table.reshape(len(table), -1, 2 * COMPONENTS) @ inverse
        positive.append(rings[:, :, places].reshape(len(table), -1))
    return positive
