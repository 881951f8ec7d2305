"""Telling rows that come in parts from rows in memory. Their readers load on first use."""

import os
from functools import cache
from typing import Any

from sumprod.tables.stream.base import Parts


def in_parts(rows: Any) -> bool:
    """Return whether rows are a path or a Dask collection, which are never read whole."""
    kind: type = type(rows)
    return _comes_in_parts(kind)


@cache  # every question about a single row asks this
def _comes_in_parts(kind: type) -> bool:
    return issubclass(kind, str | os.PathLike | Parts) or kind.__module__.startswith("dask.")


def as_parts(rows: Any) -> Parts:
    """Return the parts of a file, a folder or a Dask data frame."""
    if isinstance(rows, Parts):
        return rows
    if isinstance(rows, str | os.PathLike):
        from sumprod.tables.stream.files import Files

        return Files(rows)
    from sumprod.tables.stream.partitions import Partitions

    return Partitions(rows)
