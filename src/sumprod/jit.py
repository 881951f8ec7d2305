"""The one way in which functions are compiled: without the GIL, cached on disk, and with a word on the first run."""

import contextlib
import functools
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event, runtime

Function = TypeVar("Function", bound=Callable[..., Any])


@functools.cache
def _folder_checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))


class _QuickCache(caching.FunctionCache):
    """Numba's disk cache, but a hit does not import the whole compiler, which would take longer than a query."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        runtime.rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: Function | None = None, /, **options: Any) -> Any:
    """Compile a function with Numba, as `@kernel` or `@kernel(option=...)`. Its helpers must live in its folder."""
    if function is None:
        return functools.partial(kernel, **options)
    # Numba's cache watches only the function's own file. Cache entries are named after the function, so this makes
    # an edit to a helper, or an upgrade, miss the old entry.
    function.__qualname__ += f"_{_folder_checksum(Path(function.__code__.co_filename).parent):08x}"
    dispatcher: Any = numba.njit(function, **{"nogil": True, "error_model": "numpy", **options})
    with contextlib.suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        dispatcher._cache = _QuickCache(function)
    return dispatcher


def helper(function: Function) -> Function:
    """Compile a small function that allocates nothing and is inlined into the kernels that call it."""
    options: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, forceinline=True, error_model="numpy", **options))


class _Compiling(event.Listener):
    """Explains the pause when a kernel is not in the cache yet, and times it. Numba compiles one thing at a time."""

    explained, depth, since, seconds = False, 0, 0.0, 0.0

    def on_start(self, started: event.Event) -> None:
        if not self.explained and (started.data["dispatcher"].py_func.__module__ or "").startswith("sumprod."):
            self.explained = True
            print("sumprod: compiling for this machine; later runs reuse the result.", file=sys.stderr)
        self.since, self.depth = self.since if self.depth else time.monotonic(), self.depth + 1

    def on_end(self, ended: event.Event) -> None:
        self.depth -= 1
        self.seconds += 0.0 if self.depth else time.monotonic() - self.since


_compiling = _Compiling()
event.register("numba:compile", _compiling)


def clock() -> float:
    """Return seconds on a clock that stands still during compilation, so that time limits hold on a first run too."""
    return (_compiling.since if _compiling.depth else time.monotonic()) - _compiling.seconds
