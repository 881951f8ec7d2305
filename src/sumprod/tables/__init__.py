"""Reading tables as people save them, and writing them back."""

from sumprod.tables.reading import TableFile, read_table
from sumprod.tables.writing import write_like, write_table

__all__ = ["TableFile", "read_table", "write_like", "write_table"]
