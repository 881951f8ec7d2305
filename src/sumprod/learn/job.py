"""What every method of `fit` is given."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sumprod.arrays import Floats
from sumprod.data.column_kinds import Kinds, infer_schema
from sumprod.data.rows import Table, as_pandas, row_weights
from sumprod.data.schema import Name
from sumprod.errors import InputError
from sumprod.knowledge.influences import Influence
from sumprod.learn.binned import Binned
from sumprod.learn.training import Sample

_FEW_REPEATS = 10
_MOST_CODES = 10  # a numeric column with more values is a measurement
_LEAST_EFFECTIVE = 0.25  # the share of the rows that scaling small whole weights may leave
_SPARSEST = 20  # a table of counts lists at least one in so many of the combinations of its values
_COMMON_SHARE = 0.1  # of all weight; a row that has more does recur, whatever its columns


class Job(NamedTuple):
    """The rows to learn from, and how hard to try."""

    data: Binned
    validation: Sample | float | None
    effort: str
    rng: np.random.Generator
    report: Callable[[float], None]  # takes the fraction of the work that is done
    knowledge: Sequence[Influence] = ()

    def split(self, default_fraction: float) -> tuple[Binned, Sample | None]:
        """Return the rows to train on and those to judge by, which are None if too few can be spared."""
        if isinstance(self.validation, Sample):
            return self.data, self.validation
        weights, fraction = self.data.sample.weights, self.validation or default_fraction
        if (weights == np.floor(weights)).all():  # a row that stands for several may fall on both sides
            shares = _shares_of_rows(self.data)
            held = weights / shares * self.rng.binomial(shares.astype(np.int64), fraction)
        else:
            held = weights * (self.rng.random(len(weights)) < fraction)
        if not 0 < held.sum() < weights.sum():
            return self.data, None
        return self.data.reweighted(weights - held), self.data.reweighted(held).sample


def _shares_of_rows(data: Binned) -> Floats:
    """Return into how many equal shares each row divides, which are held out or kept one by one.

    A weight that counts repeats says that new rows will equal this one. Among measurements, where hardly any row can
    recur, it is emphasis instead, and a row on both sides would reward learning it by heart.
    """
    weights = data.sample.weights
    if not data.is_ordered.any() or math.prod(data.sizes.tolist()) <= _SPARSEST * len(weights):
        return weights
    return np.where(weights > _COMMON_SHARE * weights.sum(), weights, 1.0)


def read_training(
    table: Table, kinds: Kinds, weights: Any, bins: int | None, target: Name | None = None
) -> tuple[Binned, dict[str, Any]]:
    """Return the binned rows of any table, and the notes about its columns that a model keeps."""
    if bins is not None and not (isinstance(bins, int | np.integer) and 1 <= bins <= 1000):
        raise InputError(f"The number of bins must be from 1 to 1000, not {bins!r}.")
    frame = _as_frame(table)
    if not len(frame):
        raise InputError("The table has no rows to learn from.")
    counts, notes = row_weights(weights, len(frame)), {}
    if not counts.all():
        frame, counts = frame[counts > 0], counts[counts > 0]
    if weights is not None:
        notes["weights"] = "repeats" if _are_repeats(counts, frame) else "relative"
        if notes["weights"] == "relative":  # they are scaled to add up to the effective number of rows
            counts = counts / counts.max()
            counts = counts * counts.sum() / (counts @ counts)
    schema, columns = infer_schema(frame, kinds, counts)
    if isinstance(target, str | int) and str(target) in schema.left_out:
        raise InputError(f"The target {target} is left out of the model. To keep it, give its kind.")
    position = None if target is None else schema.find(target)
    return Binned.of(schema, Sample.of(frame, schema, counts), bins, position), {"columns": columns, **notes}


def read_validation(validation: Table | float | None, data: Binned, table: Table) -> Sample | float | None:
    """Return validation rows, with gaps for the values that the training table rules out, or a checked fraction."""
    if validation is None:
        return None
    if isinstance(validation, Real):
        if not 0 < float(validation) < 1:
            raise InputError(f"Cannot hold out {validation!r} of the rows: give rows, or a fraction between 0 and 1.")
        return float(validation)
    frame = as_pandas(validation)
    if frame is None:  # an array has all the table's columns, also those that were left out
        names = _as_frame(table).columns
        frame = _as_frame(validation)
        if frame.shape[1] != len(names):
            raise InputError(f"The validation rows have {frame.shape[1]} columns, and the table has {len(names)}.")
        frame.columns = names
    if not len(frame):
        raise InputError("The validation table has no rows.")
    return data.within_bins(Sample.of(frame, data.schema, unknown="missing"))


def _as_frame(table: Table) -> pd.DataFrame:
    if isinstance(table, pd.Series):  # to a learner it is one column, not one row
        return table.to_frame()
    frame = as_pandas(table)
    if frame is not None:
        return frame
    shape = np.shape(np.array(table, object) if isinstance(table, list | tuple) else table)
    if len(shape) != 2:
        found = f"an array of shape {shape}" if shape else f"a {type(table).__name__}"
        raise InputError(f"Expected a data frame or a two-dimensional array, not {found}.")
    return pd.DataFrame(table, copy=False)


def _are_repeats(weights: Floats, frame: pd.DataFrame) -> bool:
    """Return whether weights count how often each row was seen, rather than how many it stands for, as in a survey.

    Rows can all repeat many times only where few rows are possible, and a table of counts lists each of them once.
    A few repeats are believed too, except among measurements, and even there if a few rows have most of the weight.
    """
    if (weights != np.floor(weights)).any() or weights.sum() >= 2.0**53:
        return False
    is_few = np.median(weights) <= _FEW_REPEATS
    if is_few and (weights.max() == 1 or weights.sum() ** 2 < _LEAST_EFFECTIVE * len(weights) * (weights @ weights)):
        return True
    holds_weights = [column.dtype.kind in "iuf" and column.eq(weights).all() for _, column in frame.items()]
    values = frame.loc[:, np.logical_not(holds_weights)]
    if is_few and not (values.select_dtypes("number").nunique() > _MOST_CODES).any():
        return True
    values = values.apply(lambda column: column if column.dtype.kind in "iuf" else column.astype(str))
    is_dense = math.prod(values.nunique().tolist()) <= _SPARSEST * len(frame)
    return is_dense and bool(is_few or not values.duplicated().any())
