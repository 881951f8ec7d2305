"""What every table in parts offers, and random numbers for its rows that do not depend on the cuts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from sumprod.arrays import Floats
from sumprod.data.parsing.spelling import Spelling
from sumprod.data.streamed import Streamed
from sumprod.data.variables import Variable

Result = TypeVar("Result")


class Parts(Streamed, ABC):
    """A table that is read one data frame at a time. Rows are numbered through all the parts, from 0."""

    is_local = True  # whether jobs run in this process, one part after another

    @property
    def spelling(self) -> Spelling:
        """How raw cells are spelled."""
        return Spelling()

    @abstractmethod
    def fold(
        self, function: Callable[..., Result], add: Callable[[Result, Result], Result], *shared: Any, raw: bool = False
    ) -> Result:
        """Return the sum, in order, of `function(frame, first_row, *shared)` over the parts.

        With `raw`, the cells of a text file come as they were written, and `typed` gives them their types.
        """

    @abstractmethod
    def joined(self, function: Callable[..., pd.DataFrame], *shared: Any, seeded: bool = False) -> Any:
        """Return the table made of `function(frame, part_number, *shared)`, which has a row for each of the frame's.

        A `seeded` function's result depends on that number.
        """

    def share(self, value: Any) -> Any:
        """Return a stand-in for a value that many jobs will share, so that it travels only once."""
        return value

    def read_by(self, variables: Iterable[Variable]) -> Self:
        """Return the same rows, with text read as the values of some variables."""
        return self

    def typed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return raw rows, indexed by their numbers, with the types that their columns have in the whole table."""
        return rows

    def place(self, row: int) -> str:
        """Return where a row is, for a message."""
        return f"position {row}"


def lots(key: int, start: int, count: int) -> Floats:
    """Return a uniform number from 0 to 1 for each of some consecutive rows, however the table is cut into parts.

    >>> lots(7, 0, 5)[3:].tolist() == lots(7, 3, 2).tolist()
    True
    """
    return np.random.Generator(np.random.PCG64(key).advance(start)).random(count)
