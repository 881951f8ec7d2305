"""From bytes to text."""

import io
import unicodedata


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
