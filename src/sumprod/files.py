"""Writing files so that a failure leaves no partial output."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sumprod.errors import InputError, require_type

PathLike = str | os.PathLike[str]

_unfinished: set[Path] = set()


def as_path(path: PathLike) -> Path:
    """Return the path that an argument names, in which ~ is the home folder."""
    require_type("A file's path", path, str | os.PathLike, "text or a Path")
    if "\0" in str(path):
        raise InputError(f"{path!r} is not the path of a file.")
    return Path(os.path.expanduser(path))


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same ending, which takes the place of `path` only if the block succeeds."""
    target = as_path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not an ordinary file.")
    scratch = target.with_name(f".{secrets.token_hex(4)}-{Path(path).name[-100:]}")
    try:
        scratch.touch()
    except OSError as error:  # its own message would name the scratch file
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    _unfinished.add(scratch)
    try:
        yield scratch
        if target.exists():
            shutil.copymode(target, scratch)
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
        _unfinished.discard(scratch)


def discard_unfinished() -> None:
    """Remove the scratch files in use, for a process that must end at once."""
    for scratch in list(_unfinished):
        scratch.unlink(missing_ok=True)
