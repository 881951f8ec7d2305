"""The rows that a learner trains on, and those it holds out."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.data.rows import Rows, Table, row_weights
from sumprod.data.schema import Schema
from sumprod.data.variables import Unknown
from sumprod.errors import InputError


class Sample(NamedTuple):
    """Encoded rows, as variables by rows, with a weight each."""

    cells: Floats
    weights: Floats

    @staticmethod
    def of(table: Table, schema: Schema, weights: Any = None, unknown: Unknown = "error") -> "Sample":
        """Return the rows of a table."""
        rows = Rows(table, schema, unknown)
        if not rows.count:
            raise InputError("The table has no rows to learn from.")
        return Sample(rows.cells(), row_weights(weights, rows.count))

    def take(self, rows: Integers) -> "Sample":
        """Return some of the rows."""
        return Sample(self.cells.take(rows, axis=1), self.weights[rows])


def split_validation(
    sample: Sample,
    validation: Table | float | None,
    schema: Schema,
    rng: np.random.Generator,
    unknown: Unknown = "error",
) -> tuple[Sample, Sample | None]:
    """Return the training and validation rows. `validation` is rows of its own, a fraction to hold out, or None."""
    if validation is None:
        return sample, None
    if not isinstance(validation, Real):
        return sample, Sample.of(validation, schema, unknown=unknown)
    count = len(sample.weights)
    if not 0 < float(validation) < 1 or count < 2:
        raise InputError(f"Cannot hold out {validation!r} of {count} rows: give rows, or a fraction between 0 and 1.")
    held, kept = np.split(rng.permutation(count), [min(max(round(float(validation) * count), 1), count - 1)])
    return sample.take(np.sort(kept)), sample.take(np.sort(held))
