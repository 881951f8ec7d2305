"""Telling rows that come in parts from rows in memory, without loading the readers of `tables.stream`."""

import os
from functools import cache


class Streamed:
    """The base of our own sources of rows in parts."""


def in_parts(rows: object) -> bool:
    """Return whether rows are a path or a Dask collection, which are never read whole."""
    kind: type = type(rows)
    return _comes_in_parts(kind)


@cache  # every question about a single row asks this
def _comes_in_parts(kind: type) -> bool:
    return issubclass(kind, str | os.PathLike | Streamed) or kind.__module__.startswith("dask.")
