"""Reading and writing tables."""

from sumprod.tables.reading import read_table

__all__ = ["read_table"]
