"""The cells of a table as its file has them, which every reader returns and every writer takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

from sumprod.data.arrow import Cells
from sumprod.data.parsing.spelling import Spelling

Form = Literal["text", "sheet", "parquet", "frame"]  # the last for cells that come from memory


@dataclass(frozen=True)
class Grid:
    """Columns of cells. From a text file they are all text, and from the other forms they have their own types."""

    form: Form
    names: list[str]  # as they are written, so some may be empty or repeat
    columns: list[Cells]
    has_header: bool = True
    separator: str | None = None  # of text
    spelling: Spelling = field(default_factory=Spelling)  # of cells that are text
    schema: pa.Schema | None = None  # of Parquet, for its metadata
    place: Callable[[int], str] = str  # says where a row is in the file, such as "penguins.csv, line 17"

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0


def unique_names(names: Sequence[str]) -> list[str]:
    """Return names of which the repeated ones are numbered, as pandas numbers them. An empty one is its position.

    >>> unique_names(["", "kg", "kg", "kg.1"])
    ['0', 'kg', 'kg.2', 'kg.1']
    """
    taken = set(names) - {""}
    used: set[str] = set()
    unique = []
    for position, written in enumerate(names):
        name = stem = written or str(position)
        number = 0
        while name in used or (name != written and name in taken):
            number += 1
            name = f"{stem}.{number}"
        used.add(name)
        unique.append(name)
    return unique
