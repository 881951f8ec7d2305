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

MAX_BYTES = 2_000_000_000  # of text, after decompression

_LIKELY_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1251", "cp932", "gb18030"]
_BINARY = re.compile("[\0-\x08\x0e-\x1a]")


def read_bytes(path: PathLike) -> bytes:
    """Return the contents of a file, decompressed if it is gzip."""
    try:
        with open(path, "rb") as file:
            start = file.peek(4)
            if start.startswith(b"PAR1"):
                return file.read()
            stream = gzip.GzipFile(fileobj=file) if start.startswith(b"\x1f\x8b") else file
            contents, size = io.BytesIO(), Path(path).stat().st_size
            while block := stream.read(1 << 20):
                contents.write(block)
                if max(contents.tell(), size) > MAX_BYTES:
                    raise LimitError(f"{path} holds more than {MAX_BYTES:,} bytes of text; save it as Parquet.")
            return contents.getvalue()
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FileFormatError(f"{path} is a gzip file that is cut short or damaged ({error}).") from None
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def as_utf8(contents: bytes, encoding: str | None, name: str) -> bytes:
    """Return text in any encoding as UTF-8, with each accented letter in its composed form."""
    import charset_normalizer

    # Short text fits many encodings and tables look messy to the library, so it ranks but may reject nothing.
    encodings = [encoding] if encoding else _LIKELY_ENCODINGS
    matches = charset_normalizer.from_bytes(contents, threshold=99, cp_isolation=encodings, preemptive_behaviour=False)
    if not matches:
        raise FileFormatError(f"{name} is not text in {encoding or 'a common encoding'}; set the `encoding` option.")
    match = min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset)
    text = unicodedata.normalize("NFC", str(match)).removeprefix("\ufeff")
    if len(_BINARY.findall(start := text[:10_000])) > len(start) / 20:
        raise FileFormatError(f"{name} is not a table in text, Parquet or Excel form, or needs the `encoding` option.")
    if not encoding and not any(known.startswith("utf") for known in match.could_be_from_charset):
        advice = "If its letters look wrong, set the `encoding` option."
        warnings.warn(
            f"{name} is not Unicode, and was read as {match.encoding}. {advice}", SumprodWarning, stacklevel=5
        )
    return text.encode()
