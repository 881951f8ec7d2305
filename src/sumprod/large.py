"""Questions about more rows than memory holds: a file, a folder of Parquet files or a Dask data frame.

`score`, `impute` and `sample` write their rows to a file as they go. The methods of `Circuit` take such rows too, and
come here.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd

from sumprod.arrays import Floats, Seed, generator
from sumprod.circuit import Circuit, Names
from sumprod.data.evidence import Conditions
from sumprod.data.schema import Name
from sumprod.data.variables import Unknown
from sumprod.errors import InputError
from sumprod.files import PathLike
from sumprod.queries.map.modes import Mode
from sumprod.queries.sampling import Seeds
from sumprod.tables import TableFile
from sumprod.tables.stream import as_parts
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
    model: Circuit,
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
    model: Circuit, source: Source, output: Target, *, draw: bool = False, seed: Seed = None, unknown: Unknown = "error"
) -> int:
    """Write a file's rows with their missing cells filled in, by best guesses or by draws, and return their number."""
    return write_parts(imputed_parts(model, source, draw, seed, unknown), output)


def imputed_parts(model: Circuit, source: Source, draw: bool, seed: Seed, unknown: Unknown) -> Iterator[Piece]:
    """Yield what `impute` writes."""
    return _files(source, model).answers(_imputed, model, _PartSeeds(seed) if draw else None, unknown)


def sample(
    model: Circuit,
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


def sampled_parts(model: Circuit, count: int, given: Conditions, seed: Seed, unknown: Unknown) -> Iterator[Piece]:
    """Yield what `sample` writes."""
    rng, step = generator(seed), batch_rows(len(model.variables))
    is_long = isinstance(count, int | np.integer) and count > step
    sizes = (min(step, count - start) for start in range(0, count, step)) if is_long else [count]
    return ((None, model.sample(size, given, rng, unknown=unknown)) for size in sizes)


def _files(source: Source, model: Circuit) -> Files:
    if not isinstance(source, str | os.PathLike | Files):
        raise InputError(
            f"Expected the path of a table, not a {type(source).__name__}. The model's own methods take data frames."
        )
    return (source if isinstance(source, Files) else Files(source)).read_by(model.variables)


class _PartSeeds:
    """A seed for each part. The first has the user's own, so that a short file gives what its data frame gives."""

    def __init__(self, seed: Seed) -> None:
        self._first = seed if isinstance(seed, int) else int(generator(seed).integers(2**63))
        self._later = Seeds(self._first)

    def of(self, number: int) -> Seed:
        return self._later.for_chunk(number) if number else self._first


def _imputed(frame: pd.DataFrame, number: int, model: Circuit, seeds: _PartSeeds | None, unknown: Unknown) -> Any:
    if seeds is None:
        return model.impute(frame, unknown=unknown)
    return model.impute(frame, 1, seeds.of(number), unknown=unknown)[0]


class InParts:
    """The batch questions of a circuit, for rows in parts. Files give answers in memory, and Dask gives lazy ones."""

    def __init__(self, model: Circuit, rows: Any) -> None:
        self._model, self._parts = model, as_parts(rows).read_by(model.variables)

    def log_prob(self, given: Any, **options: Any) -> Any:
        """See `Circuit.log_prob`."""
        return self._column(self._ask(_log_probs, given=given, **options)["log_prob"])

    def posteriors(self, targets: Names | None, **options: Any) -> Mapping[str, Any]:
        """See `Circuit.posteriors`."""
        shapes = self._model.posteriors(np.empty((0, len(self._model.variables))), targets)
        table, answers, start = self._ask(_posteriors, targets=list(shapes), **options), {}, 0
        for name, shape in shapes.items():
            answers[name] = self._named(table, range(start, start := start + shape.shape[1]), shape.columns)
        return answers

    def impute(self, draws: int | None, seed: Seed, unknown: Unknown) -> Any:
        """See `Circuit.impute`."""
        if draws is None:
            return self._parts.joined(_imputed, self._model, None, unknown)
        self._model.impute(np.empty((0, len(self._model.variables))), draws)  # refuses a wrong number
        rng = generator(seed)
        return [self._parts.joined(_imputed, self._model, _PartSeeds(rng), unknown, seeded=True) for _ in range(draws)]

    def most_probable(self, positions: list[int], **options: Any) -> Mode:
        """See `Circuit.most_probable`."""
        names = [self._model.schema.names[position] for position in positions]
        table = self._ask(_modes, variables=names, **options)
        figures = (self._column(table[len(names) + place]) for place in range(3))
        return Mode(self._named(table, range(len(names)), pd.Index(names)), *figures)

    def moment(self, name: str, variable: Name, unknown: Unknown) -> Any:
        """See `Circuit.expectation` and `Circuit.variance`, one of which is named."""
        return self._column(self._ask(_moments, name=name, variable=variable, unknown=unknown)[name])

    def _ask(self, question: Any, **options: Any) -> Any:
        return self._parts.joined(partial(question, **options), self._model)

    def _column(self, column: Any) -> Any:
        return column.to_numpy(copy=True) if isinstance(column, pd.Series) else column

    def _named(self, table: Any, places: range, names: pd.Index) -> Any:
        some = table[list(places)]
        some.columns = names
        return some


def _log_probs(frame: pd.DataFrame, _: int, model: Circuit, **options: Any) -> pd.DataFrame:
    logs: Floats = model.log_prob(frame, **options)
    return pd.DataFrame({"log_prob": logs}, frame.index)


def _posteriors(frame: pd.DataFrame, _: int, model: Circuit, **options: Any) -> pd.DataFrame:
    tables = model.posteriors(frame, **options).values()
    return pd.DataFrame(np.hstack([np.empty((len(frame), 0)), *tables]), frame.index)


def _moments(frame: pd.DataFrame, _: int, model: Circuit, name: str, **options: Any) -> pd.DataFrame:
    return pd.DataFrame({name: getattr(model, name)(given=frame, **options)}, frame.index)


def _modes(frame: pd.DataFrame, _: int, model: Circuit, **options: Any) -> pd.DataFrame:
    mode = model.most_probable(given=frame, **options)
    columns = [*(column.array for _, column in mode.assignment.items()), mode.log_prob, mode.exact, mode.upper_bound]
    return pd.DataFrame(dict(enumerate(columns)), frame.index)
