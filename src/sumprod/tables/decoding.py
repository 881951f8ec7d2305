"""From a file to its bytes, and from bytes to text."""

import codecs
import gzip
import io
import re
import unicodedata
import warnings
import zlib

from sumprod.errors import FileFormatError, InputError, LimitError, SumprodWarning
from sumprod.files import PathLike, as_path

_BLOCK = 1 << 20
_KEPT_UNMEASURED = 1 << 27
_BINARY = re.compile("[\0-\x08\x0e-\x19]")


def read_bytes(path: PathLike, max_bytes: int, advice: str = "") -> bytes:
    """Return the contents of a file, decompressed if it is gzip. `advice` ends the message about too large a file."""
    try:
        with as_path(path).open("rb") as file:
            size = as_path(path).stat().st_size  # which is 0 for a pipe
            contents = None if size > max_bytes else file.read() if size else _up_to(file, max_bytes)
        if contents and contents.startswith(b"\x1f\x8b"):
            contents = _unzipped(contents, max_bytes)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FileFormatError(f"{path} is a gzip file that is cut short or damaged ({error}).") from None
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if contents is None:
        raise LimitError(f"{path} holds more than the limit of {max_bytes:,} bytes{advice}.")
    if contents in (b"", codecs.BOM_UTF8):
        raise FileFormatError(f"{path} is empty.")
    return contents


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
    if (contents := _up_to(stream, min(_KEPT_UNMEASURED, max_bytes))) is not None:
        return contents
    # A small file may hold gigabytes, so it is measured before any more of it is kept.
    while stream.tell() <= max_bytes:
        if not stream.read(_BLOCK):
            stream.seek(0)
            return _up_to(stream, max_bytes)
    return None


def decode(contents: bytes, declared: str | None = None) -> tuple[str, str]:
    """Return the text and its encoding: that of a byte-order mark, UTF-8, the `declared` one, or else Windows Latin."""
    import bs4

    # Statistical detectors have too little to go by in rows of numbers, and take °C or µg for Chinese.
    decoded = bs4.UnicodeDammit(contents, user_encodings=["utf-8", declared or "utf-8", "cp1252", "latin-1"])
    return decoded.unicode_markup or "", decoded.original_encoding or "utf-8"


def as_utf8(contents: bytes, encoding: str | None, name: str) -> bytes:
    """Return a table's text as UTF-8, with each accented letter in its composed form."""
    try:
        text, used = (contents.decode(encoding), encoding) if encoding else decode(contents)
        if not (text.isascii() and len(text) == len(contents)):
            contents = unicodedata.normalize("NFC", text).removeprefix("\ufeff").encode()
    except (LookupError, UnicodeError) as error:
        raise FileFormatError(f"{name} needs another value of the `encoding` option ({error}).") from None
    if len(_BINARY.findall(start := text[:10_000])) > len(start) / 20:
        raise FileFormatError(
            f"{name} is not text, Parquet or Excel, or it needs another value of the `encoding` option."
        )
    if not encoding and not used.startswith("utf"):
        message = (
            f"{name} is not Unicode, and was read as {used}. If its letters look wrong, set the `encoding` option."
        )
        warnings.warn(message, SumprodWarning, stacklevel=4)
    return contents
