"""Writing a table that comes in parts."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa

from sumprod.errors import LimitError
from sumprod.files import PathLike, as_path, replacing
from sumprod.tables import TableFile, write_like, write_table
from sumprod.tables.writing import is_text_file

Piece = tuple[TableFile | None, pd.DataFrame]  # some rows, and the part of a file that they came from

_SHEET_ROWS = 1 << 20


def write_parts(pieces: Iterable[Piece], target: PathLike | BinaryIO) -> int:
    """Write some data frames as one table, in the manner of `write_like`, and return the number of rows.

    A file is replaced only once the new one is complete.
    """
    lengths: list[int] = []

    def counted() -> Iterator[Piece]:
        for piece in pieces:
            lengths.append(len(piece[1]))
            yield piece

    rest = counted()
    if hasattr(target, "writelines"):
        for number, piece in enumerate(rest):
            _write(piece, target, header=not number)
    elif len(first := list(islice(rest, 2))) == 1:
        _write(first[0], as_path(target))
    elif (path := as_path(target)).suffix.lower() == ".xlsx":
        _write_sheet(chain(first, rest), path)
    else:
        with replacing(path) as scratch, tempfile.TemporaryDirectory(prefix=".", dir=scratch.parent) as folder:
            join = _join_text if is_text_file(path) else _join_parquet
            join(chain((first.pop(0) for _ in range(2)), rest), Path(folder, path.name), scratch)
    return sum(lengths)


def _write(piece: Piece, target: Path | BinaryIO, header: bool = True) -> None:
    source, frame = piece
    if source is None:
        write_table(frame, target, header=header)
    else:
        write_like(source, frame, target, header=header)


def _write_sheet(pieces: Iterator[Piece], path: Path) -> None:
    frames: list[pd.DataFrame] = []
    for _, frame in pieces:
        frames.append(frame)
        if sum(map(len, frames)) >= _SHEET_ROWS:
            raise LimitError(f"A workbook holds at most {_SHEET_ROWS - 1:,} rows. Write CSV or Parquet instead.")
    write_table(pd.concat(frames), path)


def _join_text(pieces: Iterator[Piece], spare: Path, target: Path) -> None:
    with target.open("wb") as file:
        for number, piece in enumerate(pieces):
            _write(piece, spare, header=not number)
            with spare.open("rb") as written:
                shutil.copyfileobj(written, file)  # gzip files can be joined in this way too


def _join_parquet(pieces: Iterator[Piece], spare: Path, target: Path) -> None:
    """Write each part alone and then join them, since a column's type is known only when all its values are."""
    import pyarrow.parquet

    paths, types = list[Path](), dict[str, dict[pa.DataType, None]]()
    for number, piece in enumerate(pieces):
        paths.append(spare.with_name(f"{number}.parquet"))
        _write(piece, paths[-1])
        last = pyarrow.parquet.read_schema(paths[-1])
        for field, has_values in zip(last, piece[1].notna().any(), strict=True):
            types.setdefault(field.name, {}).update({field.type: None} if has_values else {})
    schema = pa.schema([field.with_type(_common_type([*types[field.name]] or [field.type])) for field in last])
    with pyarrow.parquet.ParquetWriter(target, last if schema.equals(last) else schema) as writer:
        for path in paths:
            with pyarrow.parquet.ParquetFile(path) as file:
                table = file.read()
            columns = [
                column.cast(kind) if column.null_count < len(column) else pa.nulls(len(column), kind)
                for column, kind in zip(table.columns, schema.types, strict=True)
            ]
            writer.write_table(pa.table(columns, schema=writer.schema))
            path.unlink()


def _common_type(types: list[pa.DataType]) -> pa.DataType:
    try:
        return pa.unify_schemas([pa.schema([("", kind)]) for kind in types], promote_options="permissive").types[0]
    except pa.ArrowException:  # such as numbers in one part and words in another
        return pa.large_string()
