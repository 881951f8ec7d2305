"""Paths, and reading and writing the bytes of files, gzipped or not. A failure leaves no partial output."""

import codecs
import gzip
import io
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sumprod.errors import FileFormatError, InputError, LimitError, require_type

PathLike = str | os.PathLike[str]

_GZIP = b"\x1f\x8b"
_BLOCK = 1 << 20
_KEPT_UNMEASURED = 1 << 27  # unzipped bytes, beyond which a file is measured before it is kept
_unfinished: set[Path] = set()


def as_path(path: PathLike) -> Path:
    """Return the path that an argument names, in which ~ is the home folder."""
    require_type("A file's path", path, str | os.PathLike, "text or a Path")
    if "\0" in str(path):
        raise InputError(f"{path!r} is not the path of a file.")
    return Path(os.path.expanduser(path))


def ending_of(path: PathLike) -> str:
    """Return the ending of a file in lower case, before any ".gz".

    >>> ending_of("alarm.BIF.gz")
    '.bif'
    """
    return without_gz(path).suffix.lower()


def without_gz(path: PathLike) -> Path:
    """Return the path that a file would have if it were not gzipped."""
    whole = as_path(path)
    return whole.with_suffix("") if whole.suffix.lower() == ".gz" else whole


def beside(path: PathLike, ending: str) -> Path | None:
    """Return the file that differs from another only in its ending, gzipped or not, if there is one."""
    plain = without_gz(path).with_suffix(ending)
    return next((option for option in (plain, Path(f"{plain}.gz")) if option.exists()), None)


def read_bytes(path: PathLike, max_bytes: int, advice: str = "") -> bytes:
    """Return the contents of a file, decompressed if it is gzip. `advice` ends the message about too large a file."""
    with _reporting_faults(path):
        with as_path(path).open("rb") as file:
            size = as_path(path).stat().st_size  # which is 0 for a pipe
            if size > max_bytes:
                contents = None
            elif size:
                contents = file.read()
            else:
                contents = _up_to(file, max_bytes)
        if contents and contents.startswith(_GZIP):
            contents = _unzipped(contents, max_bytes)
    if contents is None:
        raise LimitError(f"{path} holds more than the limit of {max_bytes:,} bytes{advice}.")
    if contents in (b"", codecs.BOM_UTF8):
        raise FileFormatError(f"{path} is empty.")
    return contents


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Yield a file's stream of bytes, decompressed if it is gzip."""
    with _reporting_faults(path), path.open("rb") as file:
        yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file


def write_text(path: PathLike, text: str) -> None:
    """Write text as UTF-8, gzipped if the path ends in ".gz"."""
    data = text.encode()
    if without_gz(path) != as_path(path):
        data = gzip.compress(data, compresslevel=6, mtime=0)
    with replacing(path) as scratch:
        scratch.write_bytes(data)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same ending, which takes the place of `path` only if the block succeeds."""
    target = as_path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not an ordinary file.")
    scratch = target.with_name(f".{secrets.token_hex(4)}-{Path(path).name[-100:]}")
    _unfinished.add(scratch)  # before it exists, as a signal can come at any time
    try:
        try:
            scratch.touch()
        except OSError as error:  # its own message would name the scratch file
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None
        yield scratch
        if target.exists():
            shutil.copymode(target, scratch)
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        _remove(scratch)
        _unfinished.discard(scratch)


def discard_unfinished() -> None:
    """Remove the scratch files in use, for a process that must end at once."""
    for scratch in list(_unfinished):
        _remove(scratch)


def _remove(scratch: Path) -> None:
    with suppress(OSError):  # it took its place, or could never be made
        scratch.unlink()


@contextmanager
def _reporting_faults(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FileFormatError(f"{path} is a gzip file that is cut short or damaged ({error}).") from None
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _up_to(stream: io.BufferedIOBase, max_bytes: int) -> bytes | None:
    """Return all that a stream holds, or None if that is too much."""
    contents = io.BytesIO()
    while block := stream.read(_BLOCK):
        if contents.tell() + len(block) > max_bytes:
            return None
        contents.write(block)
    return contents.getvalue()


def _unzipped(packed: bytes, max_bytes: int) -> bytes | None:
    stream = gzip.GzipFile(fileobj=io.BytesIO(packed))
    contents = _up_to(stream, min(_KEPT_UNMEASURED, max_bytes))
    if contents is not None:
        return contents
    # A small file may hold gigabytes, so it is measured before any more of it is kept.
    while stream.tell() <= max_bytes:
        if not stream.read(_BLOCK):
            stream.seek(0)
            return _up_to(stream, max_bytes)
    return None
