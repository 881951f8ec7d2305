"""Reading a table from a file."""

import pandas as pd

from sumprod.files import PathLike


def read_table(path: PathLike, *, header: bool | None = None) -> pd.DataFrame:
    """Return the table in a text file. Without a header, the columns are named "0", "1" and so on."""
    lines = pd.read_csv(path, sep="\0", header=None, nrows=2, quoting=3, dtype=str)[0]
    separator = next((mark for mark in ";," if mark in lines[0]), r"\s+")
    options = {"sep": separator, "skipinitialspace": True, "na_values": ["?"]}
    if header is None:
        names = pd.read_csv(path, header=None, nrows=1, **options).iloc[0]
        header = names.is_unique and all(isinstance(name, str) for name in names)
    return pd.read_csv(path, header=0 if header else None, **options).rename(columns=str)
