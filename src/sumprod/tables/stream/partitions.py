"""The partitions of a Dask data frame, on whichever scheduler the user has set up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, reduce
from typing import Any

import dask.dataframe
import pandas as pd
from dask.delayed import Delayed

from sumprod.arrays import starts_of
from sumprod.errors import CellError, InputError
from sumprod.tables.stream.base import Parts, Result

_FAN_IN = 8  # results that one task adds up


class Partitions(Parts):
    """A Dask data frame.

    A shared value is one node of the task graph, so the client sends it once and each worker fetches it once. Unlike
    scattered data, the scheduler can make it again when the worker that held it dies.
    """

    is_local = False

    def __init__(self, frame: Any) -> None:
        if not isinstance(getattr(frame, "_meta", None), pd.DataFrame):
            raise InputError(f"Expected a Dask DataFrame, not a Dask {type(frame).__name__}.")
        self._frame = frame

    def fold(
        self, function: Callable[..., Result], add: Callable[[Result, Result], Result], *shared: Any, raw: bool = False
    ) -> Result:
        nodes = list(map(_node, shared))
        results = [
            dask.delayed(_run)(function, number, part, start, *nodes)
            for number, (part, start) in enumerate(self._parts_and_starts)
        ]
        while len(results) > 1:  # a fixed tree, so that the sum does not depend on which task ends first
            groups = [results[first : first + _FAN_IN] for first in range(0, len(results), _FAN_IN)]
            results = [dask.delayed(reduce)(add, group) for group in groups]
        with _sending_a_model():
            return results[0].compute()

    def joined(self, function: Callable[..., pd.DataFrame], *shared: Any, seeded: bool = False) -> Any:
        empty = function(self._frame._meta, 0, *shared)  # this also refuses wrong columns and options at once
        nodes = list(map(_node, shared))
        if seeded:  # map_partitions numbers only the partitions that are asked for, so each could be number 0
            parts = [
                dask.delayed(_run)(function, number, part, number, *nodes)
                for number, part in enumerate(self._frame.to_delayed())
            ]
            return dask.dataframe.from_delayed(parts, empty, verify_meta=False)
        return self._frame.map_partitions(
            _run_numbered, function, *nodes, meta=empty, enforce_metadata=False, transform_divisions=False
        )

    def share(self, value: Any) -> Any:
        with _sending_a_model():
            return _node(value).persist()

    @cached_property
    def _parts_and_starts(self) -> list[tuple[Delayed, int]]:
        # Dask may merge partitions to suit a query, so the lengths are those of the very parts that jobs will get.
        parts = self._frame.to_delayed()
        lengths = dask.compute(*map(dask.delayed(len), parts))
        return list(zip(parts, starts_of(lengths).tolist(), strict=False))


def _node(value: Any) -> Delayed:
    return value if isinstance(value, Delayed) else dask.delayed(value, pure=False, traverse=False)


def _run(function: Callable[..., Result], number: int, frame: pd.DataFrame, *arguments: Any) -> Result:
    try:
        return function(frame, *arguments)
    except CellError as error:
        raise CellError(error.problem, error.row, f"partition {number}, row {frame.index[error.row]}") from None


def _run_numbered(
    frame: pd.DataFrame, function: Callable[..., pd.DataFrame], *shared: Any, partition_info: Any = None
) -> pd.DataFrame:
    number = partition_info["number"]
    return _run(function, number, frame, number, *shared)


@contextmanager
def _sending_a_model() -> Iterator[None]:
    """Silence a cluster's warning about large graphs. Its advice is to load data in tasks, as is done."""
    # Dask removes on exit what it added on entry, which would take the settings of a package imported meanwhile.
    has_cluster_settings = "distributed" in dask.config.config
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"} if has_cluster_settings else {}):
        yield
