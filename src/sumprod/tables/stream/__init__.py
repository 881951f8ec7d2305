"""Rows that come in parts: the blocks of a file, or the partitions of a Dask data frame.

A job maps a function over the parts and adds up the results, so only one part at a time is ever in a process's memory.
"""

from sumprod.tables.stream.base import Parts, lots
from sumprod.tables.stream.choosing import as_parts

__all__ = ["Parts", "as_parts", "lots"]
