"""From bytes to text."""

import io
import re
import unicodedata
import warnings

from sumprod.errors import FileFormatError, SumprodWarning

_BINARY = re.compile("[\0-\x08\x0e-\x19]")


def decode(contents: bytes, declared: str | None = None) -> tuple[str, str]:
    """Return the text and its encoding: that of a byte-order mark, UTF-8, the `declared` one, or else Windows Latin."""
    import bs4

    # Statistical detectors have too little to go by in rows of numbers, and take °C or µg for Chinese.
    decoded = bs4.UnicodeDammit(contents, user_encodings=["utf-8", declared or "utf-8", "cp1252", "latin-1"])
    return decoded.unicode_markup or "", decoded.original_encoding or "utf-8"


def plain_text(data: bytes, declared: str | None = None) -> str:
    """Return the text of a file, with every line ending in a line feed and each accented letter composed."""
    text = unicodedata.normalize("NFC", decode(data, declared)[0])
    return io.StringIO(text, newline=None).read() if "\r" in text else text


def as_utf8(contents: bytes, encoding: str | None, name: str) -> bytes:
    """Return a table's text as UTF-8, with each accented letter in its composed form."""
    try:
        text, used = (contents.decode(encoding), encoding) if encoding else decode(contents)
        if not (text.isascii() and len(text) == len(contents)):
            contents = unicodedata.normalize("NFC", text).removeprefix("\ufeff").encode()
    except (LookupError, UnicodeError) as error:
        raise wrong_encoding(name, error) from None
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


def wrong_encoding(name: str, error: Exception) -> FileFormatError:
    """Return the error for a table that cannot be decoded."""
    return FileFormatError(f"{name} needs another value of the `encoding` option ({error}).")
