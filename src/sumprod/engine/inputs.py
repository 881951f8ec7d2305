"""How evidence enters a kernel."""

from typing import NamedTuple

from sumprod.arrays import Floats, Integers

STATES, CURVES, GIVEN = range(3)  # the forms of a channel
FORM, FEATURE, COEFFICIENTS = range(3)  # the columns of `Inputs.channels`
CURVE_FEATURES = 3
CURVE_COEFFICIENTS = 5


class Inputs(NamedTuple):
    """The evidence for some rows. A *channel* is a run of atoms of one variable that read their features in one form:

    - STATES: one feature, which is the position of the atom that holds, -1 for none of them, or NaN for all.
    - CURVES: the three features of a `LogQuadratic` family, combined with a row of coefficients for each atom.
    - GIVEN: one feature for each atom, which is its log-value.
    """

    features: Floats  # features by rows
    channels: Integers  # for each channel: its form, its first feature, and its first row of coefficients
    coefficients: Floats

    @property
    def row_count(self) -> int:
        """The number of rows of evidence."""
        return self.features.shape[1]

    def take(self, rows: Integers) -> "Inputs":
        """Return the inputs of some rows."""
        return self._replace(features=self.features.take(rows, axis=1))
