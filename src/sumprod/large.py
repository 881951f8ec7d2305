"""Questions about more rows than memory holds: a file, a folder of Parquet files or a Dask data frame.

`score`, `impute` and `sample` write their rows to a file as they go. The methods of a model take such rows too.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np
import pandas as pd

from sumprod.arrays import Floats, Seed, generator
from sumprod.data.evidence import Conditions
from sumprod.data.variables import Unknown
from sumprod.errors import InputError
from sumprod.files import PathLike
from sumprod.model import Model
from sumprod.queries.in_parts import PartSeeds, imputed_part
from sumprod.tables import TableFile
from sumprod.tables.stream.files import Files, batch_rows
from sumprod.tables.stream.writing import Piece, write_parts

__all__ = ["Files", "Scores", "impute", "sample", "score"]

Source = PathLike | Files
Target = PathLike | BinaryIO


class Scores(NamedTuple):
    """How likely the rows of a table are."""

    rows: int
    mean: float  # of the log-probabilities
    lowest: float
    lowest_place: str  # such as "visits.csv, line 17"
    impossible: int  # rows


def score(
    model: Model,
    source: Source,
    output: Target | None = None,
    *,
    unknown: Unknown = "error",
    on_part: Callable[[Floats], object] | None = None,
) -> Scores:
    """Return a summary of the log-probabilities of a file's rows, and write the rows to `output` with a further column.

    `on_part` receives the log-probabilities of each part in turn.
    """
    table, rows, total, impossible = _files(source, model), 0, 0.0, 0
    lowest, place = np.inf, partial(str)  # finding a line reads its part again, so that is left to the end

    def scored() -> Iterator[tuple[TableFile, Floats]]:
        nonlocal rows, total, impossible, lowest, place
        for part, logs in table.answers(lambda frame, _: model.log_prob(frame, unknown=unknown)):
            rows, total = rows + len(logs), total + float(logs.sum())
            impossible += int(np.isneginf(logs).sum())
            if logs.min(initial=np.inf) < lowest:
                lowest, place = float(logs.min()), partial(part.place, int(logs.argmin()))
            if on_part is not None:
                on_part(logs)
            yield part, logs
        if not rows:
            raise InputError(f"{table.path.name} has no rows to score.")

    if output is None:
        for _ in scored():
            pass
    else:
        write_parts(((part, _with_logs(part.frame, logs)) for part, logs in scored()), output)
    return Scores(rows, total / rows, lowest, place(), impossible)


def _with_logs(frame: pd.DataFrame, logs: Floats) -> pd.DataFrame:
    name = "log_prob"
    while name in frame:
        name += "_"
    return pd.concat([frame, pd.Series(logs, frame.index, name=name)], axis=1)


def impute(
    model: Model, source: Source, output: Target, *, draw: bool = False, seed: Seed = None, unknown: Unknown = "error"
) -> int:
    """Write a file's rows with their missing cells filled in, by best guesses or by draws, and return their number."""
    return write_parts(imputed_parts(model, source, draw, seed, unknown), output)


def imputed_parts(model: Model, source: Source, draw: bool, seed: Seed, unknown: Unknown) -> Iterator[Piece]:
    """Yield what `impute` writes."""
    return _files(source, model).answers(imputed_part, model, PartSeeds(seed) if draw else None, unknown)


def sample(
    model: Model,
    count: int,
    output: Target,
    given: Conditions = None,
    seed: Seed = None,
    *,
    unknown: Unknown = "error",
) -> int:
    """Write rows drawn from a model, and return how many there are.

    >>> import pathlib, tempfile
    >>> import sumprod as sp
    >>> coin = sp.Circuit(sp.Bernoulli(sp.Binary("heads"), 0.5))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sample(coin, 2_000_000, path := pathlib.Path(folder, "tosses.parquet"), seed=0)
    ...     round(score(coin, path).mean, 4)
    2000000
    -0.6931
    """
    return write_parts(sampled_parts(model, count, given, seed, unknown), output)


def sampled_parts(model: Model, count: int, given: Conditions, seed: Seed, unknown: Unknown) -> Iterator[Piece]:
    """Yield what `sample` writes."""
    rng, step = generator(seed), batch_rows(len(model.variables))
    is_long = isinstance(count, int | np.integer) and count > step
    sizes = (min(step, count - start) for start in range(0, count, step)) if is_long else [count]
    # A model that is a PyTorch module overrides `sample` to give a tensor.
    return ((None, Model.sample(model, size, given, rng, unknown=unknown)) for size in sizes)


def _files(source: Source, model: Model) -> Files:
    if not isinstance(source, str | os.PathLike | Files):
        raise InputError(
            f"Expected the path of a table, not a {type(source).__name__}. The model's own methods take data frames."
        )
    return (source if isinstance(source, Files) else Files(source)).read_by(model.variables)
