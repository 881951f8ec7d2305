"""From a file to its bytes, and from bytes to text."""

import gzip
import io
import re
import unicodedata
import warnings
import zlib
from pathlib import Path

from sumprod.errors import FileFormatError, InputError, LimitError, SumprodWarning
from sumprod.files import PathLike

_ANY_BYTES = "latin-1"  # fits every file, so that the library never replaces a byte; it stands for "unknown"
_BINARY = re.compile("[\0-\x08\x0e-\x1a]")


def read_bytes(path: PathLike, max_bytes: int, advice: str = "") -> bytes:
    """Return the contents of a file, decompressed if it is gzip. `advice` ends the message about too large a file."""
    try:
        with open(path, "rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            contents, size = io.BytesIO(), Path(path).stat().st_size
            while block := stream.read(1 << 20):
                contents.write(block)
                if max(contents.tell(), size) > max_bytes:
                    raise LimitError(f"{path} holds more than the limit of {max_bytes:,} bytes{advice}.")
            return contents.getvalue()
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FileFormatError(f"{path} is a gzip file that is cut short or damaged ({error}).") from None
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def decode(contents: bytes) -> tuple[str, str]:
    """Return the text and its encoding: that of a byte-order mark, or else UTF-8 if it fits, or else Windows Latin."""
    import bs4

    # Statistical detectors have too little to go by in rows of numbers, and take °C or µg for Chinese.
    decoded = bs4.UnicodeDammit(contents, user_encodings=["utf-8", "cp1252", _ANY_BYTES])
    return decoded.unicode_markup or "", decoded.original_encoding or "utf-8"


def as_utf8(contents: bytes, encoding: str | None, name: str) -> bytes:
    """Return a table's text as UTF-8, with each accented letter in its composed form."""
    try:
        text, used = (contents.decode(encoding), encoding) if encoding else decode(contents)
    except (LookupError, UnicodeError) as error:
        raise FileFormatError(f"{name} needs another value of the `encoding` option ({error}).") from None
    if (used == _ANY_BYTES and not encoding) or len(_BINARY.findall(start := text[:10_000])) > len(start) / 20:
        raise FileFormatError(
            f"{name} is not text, Parquet or Excel, or it needs another value of the `encoding` option."
        )
    if not encoding and not used.startswith("utf"):
        message = (
            f"{name} is not Unicode, and was read as {used}. If its letters look wrong, set the `encoding` option."
        )
        warnings.warn(message, SumprodWarning, stacklevel=4)
    if text.isascii() and len(text) == len(contents):
        return contents
    return unicodedata.normalize("NFC", text).removeprefix("\ufeff").encode()
