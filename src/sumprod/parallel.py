"""Work on all cores: kernels release the GIL, and one shared pool of threads calls them.

Numba's own thread pools are avoided because they abort after a fork or under concurrent calls.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from numbers import Integral
from typing import TypeVar

from sumprod.errors import InputError, require_type

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_threads = CORES
_pool: ThreadPoolExecutor
_this_thread = threading.local()


def _renew_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_threads, "sumprod", initializer=lambda: setattr(_this_thread, "is_worker", True))


_renew_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_pool)


def get_threads() -> int:
    """Return the number of threads that batch work uses."""
    return _threads


def set_threads(count: int) -> None:
    """Set the number of threads that batch work uses; the default is one per core. Results do not depend on it."""
    global _threads
    require_type("The number of threads", count, Integral, "a whole number")
    if count < 1:
        raise InputError(f"The number of threads must be at least 1, not {count}.")
    _threads = count
    _renew_pool()


def in_order(function: Callable[[Item], Result], items: Sequence[Item], window: int | None = None) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, computing only a few ahead so that memory stays flat.

    An item starts only when the one `window` places before it has finished.
    """
    # A worker that waited for other workers could deadlock the pool, so nested work runs in place.
    if len(items) < 2 or _threads == 1 or getattr(_this_thread, "is_worker", False):
        yield from map(function, items)
        return
    pool = _pool
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= (window or 2 * _threads + 1):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
