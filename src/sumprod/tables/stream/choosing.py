"""Choosing the reader for rows that come in parts. Each loads on first use."""

import os
from typing import Any

from sumprod.tables.stream.base import Parts


def as_parts(rows: Any) -> Parts:
    """Return the parts of a file, a folder or a Dask data frame."""
    if isinstance(rows, Parts):
        return rows
    if isinstance(rows, str | os.PathLike):
        from sumprod.tables.stream.files import Files

        return Files(rows)
    from sumprod.tables.stream.partitions import Partitions

    return Partitions(rows)
