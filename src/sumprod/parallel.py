"""Work on all cores: kernels release the GIL, and one shared pool of threads calls them.

Numba's own thread pools are avoided because they abort after a fork or under concurrent calls.
"""

import contextvars
import functools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import TypeVar

from sumprod.errors import InputError, require_type

Item = TypeVar("Item")
Result = TypeVar("Result")

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # of cgroups v2 and v1

_chosen_threads: int | None = None
_this_thread = threading.local()


@functools.cache
def core_count() -> int:
    """Return the number of cores that this process may use, within its affinity and its container's quota."""
    # joblib's cpu_count does the same, but importing it would make a short command noticeably slower.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            quota, period = (int(word) for name in names for word in (_CGROUP / name).read_text().split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def get_threads() -> int:
    """Return the number of threads that batch work uses."""
    return _chosen_threads or core_count()


def set_threads(count: int) -> None:
    """Set the number of threads that batch work uses; the default is one per core. Results do not depend on it."""
    global _chosen_threads
    require_type("The number of threads", count, Integral, "a whole number")
    if count < 1:
        raise InputError(f"The number of threads must be at least 1, not {count}.")
    _chosen_threads = count


@functools.lru_cache(maxsize=1)
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "sumprod", initializer=lambda: setattr(_this_thread, "is_worker", True))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads


def in_order(function: Callable[[Item], Result], items: Sequence[Item], window: int | None = None) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, computing only a few ahead so that memory stays flat.

    An item starts only when the one `window` places before it has finished. It sees the caller's context variables.
    """
    # A worker that waited for other workers could deadlock the pool, so nested work runs in place.
    if len(items) < 2 or getattr(_this_thread, "is_worker", False) or get_threads() == 1:
        yield from map(function, items)
        return
    pool = _pool(get_threads())
    window = window or 2 * get_threads() + 1
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(contextvars.copy_context().run, function, item))
            if len(pending) >= window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
