"""A few rows that stand for a long table: a uniform sample, and the rows that hold what the sample lacks."""

import operator
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sumprod import limits
from sumprod.arrays import Floats, Integers
from sumprod.data.schema import refuse_duplicates
from sumprod.errors import CellError
from sumprod.tables import columns
from sumprod.tables.spellings import Spelling
from sumprod.tables.stream.base import Parts, lots
from sumprod.tables.writing import as_texts

_FEW = 32  # distinct numbers or dates; of more, only the outermost are kept


class Seen(NamedTuple):
    """What a column holds."""

    values: pd.Series  # each once, indexed by the number of a row that holds it
    gaps: int
    is_complete: bool = True  # whether these are all its values
    has_too_many: bool = False  # to list


class Survey:
    """One pass over a table, which finds its length and the states or else the extremes of each column.

    The `listed` columns have all their values noted, even if those are numbers.
    """

    def __init__(self, parts: Parts, listed: Collection[str] = ()) -> None:
        self._parts, spelling = parts, getattr(parts, "spelling", None) or Spelling()
        self.count, seen = parts.fold(_look, _merged, spelling, frozenset(listed), raw=True)
        self.columns = {
            name: own
            if own.is_complete and (name in listed or len(own.values) <= _FEW)
            else _shortened(own, spelling) or own
            for name, own in seen.items()
        }
        self.noted = np.unique(np.concatenate([[], *(own.values.index for own in self.columns.values())])).astype(int)

    def draw(self, size: int, spare: int, key: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return about `size` uniform rows with those that hold all they lack, and about `spare` other uniform rows.

        This is a second pass. Rows keep their order, and are indexed by their numbers.
        """
        share = (size + spare) / max(self.count, 1)
        picked = self._parts.fold(_pick, operator.add, key, share, self.noted, raw=True)
        rows = pd.concat([frame for frame, _ in picked if len(frame)] or [picked[0][0]])
        drawn = np.concatenate([own for _, own in picked]) * self.count
        is_sampled = drawn < size
        rare = [
            own.values.index[~own.values.isin(rows[name][is_sampled])]
            for name, own in self.columns.items()
            if len(own.values)
        ]
        is_kept = is_sampled | rows.index.isin(np.concatenate([self.noted[:0], *rare]))
        rows = self._parts.typed(rows)
        return rows[is_kept], rows[~is_kept & (drawn < size + spare)]


def _numbered(frame: pd.DataFrame, start: int) -> pd.DataFrame:
    refuse_duplicates(names := list(map(str, frame.columns)), "columns")
    return frame.set_axis(pd.RangeIndex(start, start + len(frame))).set_axis(names, axis=1)


def _pick(
    frame: pd.DataFrame, start: int, key: int, share: float, noted: Integers
) -> list[tuple[pd.DataFrame, Floats]]:
    drawn = lots(key, start, len(frame))
    is_picked = drawn < share
    is_picked[noted[(noted >= start) & (noted < start + len(frame))] - start] = True
    return [(_numbered(frame, start).take(np.flatnonzero(is_picked)), drawn[is_picked])]


def _look(frame: pd.DataFrame, start: int, spelling: Spelling, listed: Collection[str]) -> tuple[int, dict[str, Seen]]:
    def seen(name: str, column: pd.Series) -> Seen:
        own = Seen(values := column.dropna(), len(column) - len(values))
        try:
            is_varied = name not in listed and values.iloc[:: len(values) // 500 + 1].nunique() > _FEW
            return (is_varied and _shortened(own, spelling)) or _distinct(own)
        except (TypeError, NotImplementedError):  # lists and the like, which no model takes
            return own._replace(values=values.iloc[:0], is_complete=False, has_too_many=True)

    return len(frame), {name: seen(name, column) for name, column in _numbered(frame, start).items()}


def _merged(first: tuple[int, dict[str, Seen]], second: tuple[int, dict[str, Seen]]) -> tuple[int, dict[str, Seen]]:
    def both(a: Seen, b: Seen) -> Seen:
        values = pd.concat([own.values for own in (a, b) if len(own.values)] or [a.values])
        return _distinct(Seen(values, a.gaps + b.gaps, a.is_complete & b.is_complete, a.has_too_many | b.has_too_many))

    return first[0] + second[0], {name: both(own, second[1][name]) for name, own in first[1].items()}


def _distinct(seen: Seen) -> Seen:
    values = seen.values.drop_duplicates()
    if len(values) > limits.MAX_LISTED_STATES:
        return Seen(_thinned(values), seen.gaps, is_complete=False, has_too_many=True)
    return seen._replace(values=values)


def _thinned(values: pd.Series) -> pd.Series:
    return values.take(np.linspace(0, len(values) - 1, _FEW).astype(int))


def _shortened(seen: Seen, spelling: Spelling) -> Seen | None:
    """Return only the least, the greatest and one with a fraction of some numbers or dates, and None for all else."""
    values = seen.values
    if pd.api.types.infer_dtype(values) == "string":
        try:
            values = pd.Series(columns.inferred("", pa.chunked_array([as_texts(values)]), spelling, merge=False))
        except CellError as error:  # whether this cell is a fault is for all the column to tell
            kept = pd.concat([_thinned(seen.values), seen.values.take([error.row])])
            return _distinct(seen._replace(values=kept, is_complete=False))
    if values.dtype.kind == "M":
        moments = pd.DatetimeIndex(values).tz_localize(None).to_numpy().astype("datetime64[s]")
        values = pd.Series((moments - np.datetime64(0, "s")) / np.timedelta64(1, "D"))
    if values.dtype.kind not in "iuf" and pd.api.types.infer_dtype(values) != "decimal":
        return None
    numbers = values.to_numpy(float, na_value=np.nan)
    if np.isnan(numbers).all():
        return None
    fractions = np.flatnonzero(numbers > np.floor(numbers))[:1]
    places = np.unique([np.nanargmin(numbers), np.nanargmax(numbers), *fractions])
    return seen._replace(values=seen.values.take(places), is_complete=False)
