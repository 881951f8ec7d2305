"""Keeping each thread's working memory between calls."""

import threading

import numpy as np

_KEPT_BYTES = 1 << 28  # larger buffers are freed after each call
_CACHE_LINE = 64
FULL_TILE = 64  # a multiple of every tile
SMALL_TILE = 8  # for circuits too large for a full one


class _KeptBuffers(threading.local):
    def __init__(self) -> None:
        self.buffers: dict[tuple[str, np.dtype], np.ndarray] = {}


_kept = _KeptBuffers()


def buffer(purpose: str, dtype: np.dtype, slots: int) -> np.ndarray:
    """Return uninitialised slots, aligned to a cache line, that only this thread uses."""
    array = _kept.buffers.get((purpose, dtype))
    if array is None or len(array) < slots:
        size = slots * dtype.itemsize
        raw = np.empty(size + _CACHE_LINE, np.uint8)
        skip = -raw.ctypes.data % _CACHE_LINE
        array = raw[skip : skip + size].view(dtype)
        if size <= _KEPT_BYTES:
            _kept.buffers[purpose, dtype] = array
    return array[:slots]
