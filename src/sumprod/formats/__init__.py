"""Reading and writing other tools' circuits."""

from sumprod.formats.endings import format_of
from sumprod.formats.reading import count_models, read
from sumprod.formats.writing import write

__all__ = ["count_models", "format_of", "read", "write"]
