"""Keeping each thread's working memory between calls."""

import threading

import numpy as np

_KEPT_BYTES = 1 << 28  # larger buffers are freed after each call
_CACHE_LINE = 64
FULL_TILE = 64  # a multiple of every tile


class _Kept(threading.local):
    def __init__(self) -> None:
        self.buffers: dict[tuple[str, np.dtype], np.ndarray] = {}


_kept = _Kept()


def buffer(purpose: str, dtype: np.dtype, slots: int) -> np.ndarray:
    """Return uninitialised slots, aligned to a cache line, that only this thread uses."""
    found = _kept.buffers.get((purpose, dtype))
    if found is None or len(found) < slots:
        size = slots * dtype.itemsize
        memory = np.empty(size + _CACHE_LINE, np.uint8)
        skip = -memory.ctypes.data % _CACHE_LINE
        found = memory[skip : skip + size].view(dtype)
        if size <= _KEPT_BYTES:
            _kept.buffers[purpose, dtype] = found
    return found[:slots]
