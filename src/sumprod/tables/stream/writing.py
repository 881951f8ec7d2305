"""Writing a table that comes in parts."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, cast

import pandas as pd
import pyarrow as pa

from sumprod.errors import InputError, LimitError
from sumprod.files import PathLike, as_path, replacing
from sumprod.tables import TableFile, write_like, write_table
from sumprod.tables.workbooks import MAX_ROWS
from sumprod.tables.writing import is_text_file

Piece = tuple[TableFile | None, pd.DataFrame]  # some rows, and the part of a file that they came from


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
    if not isinstance(target, str | os.PathLike) and hasattr(target, "writelines"):
        for number, piece in enumerate(rest):
            _write(piece, target, header=not number)
        return sum(lengths)
    path, first = as_path(cast(PathLike, target)), list(islice(rest, 2))
    is_alone, pieces = len(first) == 1, chain((first.pop(0) for _ in range(len(first))), rest)  # none is kept
    if is_alone:
        _write(next(pieces), path)
    elif path.suffix.lower() == ".xlsx":
        _write_sheet(pieces, path)
    else:
        with replacing(path) as scratch:
            (_join_text if is_text_file(path) else _join_parquet)(pieces, scratch, path)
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
        if sum(map(len, frames)) > MAX_ROWS:
            raise LimitError(f"A workbook holds at most {MAX_ROWS:,} rows. Write CSV or Parquet instead.")
    write_table(pd.concat(frames), path)


def _encoded(piece: Piece, scratch: Path, path: Path, header: bool = True) -> bytes:
    """Return some rows in the form that the name of a file asks for."""
    spare = scratch.with_name(".part" + scratch.name)
    try:
        _write(piece, spare, header)
        return spare.read_bytes()
    except InputError as error:
        raise InputError(str(error).replace(str(spare), str(path))) from None
    finally:
        spare.unlink(missing_ok=True)


def _join_text(pieces: Iterator[Piece], scratch: Path, path: Path) -> None:
    with scratch.open("wb") as file:  # gzip files can be joined end to end too
        file.writelines(_encoded(piece, scratch, path, header=not number) for number, piece in enumerate(pieces))


def _join_parquet(pieces: Iterator[Piece], scratch: Path, path: Path) -> None:
    """Write each part alone and then join them, since a column's type is known only when all its values are."""
    import pyarrow.parquet

    sizes, types = list[int](), dict[str, dict[pa.DataType, None]]()
    with tempfile.TemporaryFile(dir=scratch.parent) as spool:
        for piece in pieces:
            sizes.append(spool.write(encoded := _encoded(piece, scratch, path)))
            last = pyarrow.parquet.read_schema(pa.BufferReader(encoded))
            for field, has_values in zip(last, piece[1].notna().any(), strict=True):
                types.setdefault(field.name, {}).update({field.type: None} if has_values else {})
        schema = pa.schema([field.with_type(_common_type([*types[field.name]] or [field.type])) for field in last])
        spool.seek(0)
        with pyarrow.parquet.ParquetWriter(scratch, last if schema.equals(last) else schema) as writer:
            for size in sizes:
                table = pyarrow.parquet.ParquetFile(pa.BufferReader(spool.read(size))).read()
                columns = [
                    column.cast(kind) if column.null_count < len(column) else pa.nulls(len(column), kind)
                    for column, kind in zip(table.columns, schema.types, strict=True)
                ]
                writer.write_table(pa.table(columns, schema=writer.schema))


def _common_type(types: list[pa.DataType]) -> pa.DataType:
    try:
        return pa.unify_schemas([pa.schema([("", kind)]) for kind in types], promote_options="permissive").types[0]
    except pa.ArrowException:  # such as numbers in one part and words in another
        return pa.large_string()
