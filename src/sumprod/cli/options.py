"""The arguments and options that several commands share."""

import csv
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from sumprod.errors import InputError

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file, or a network file such as name.bif.")]
TablePath = Annotated[Path, Argument(metavar="TABLE", help="CSV or other delimited text, Parquet or Excel.")]
TableOutput = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="A .csv, .tsv, .parquet or .xlsx file; by default, CSV is printed."),
]
Given = Annotated[
    list[str] | None,
    Option("--given", "-g", metavar="CONDITION", help='What is known: a=x, a!=x, "b>3" or a=x,y. May be repeated.'),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
UnknownStates = Annotated[
    Literal["error", "missing"], Option("--unknown", help="How to treat a state that the model does not have.")
]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="The same seed gives the same result.")]

Reading = dict[str, Any]  # options for `read_table`

READING_OPTIONS = {
    "header": Annotated[bool | None, Option("--header/--no-header", help="Whether the table's first row holds names.")],
    "header_rows": Annotated[int | None, Option(min=1, metavar="N", help="The number of rows that hold names.")],
    "skip": Annotated[int | None, Option(min=0, metavar="N", help="The number of lines above the table.")],
    "footer": Annotated[int | None, Option(min=0, metavar="N", help="The number of last rows to leave out.")],
    "separator": Annotated[str | None, Option(metavar="MARK", help='What separates cells; " " is any run of spaces.')],
    "decimal": Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")],
    "date_order": Annotated[Literal["dmy", "mdy"] | None, Option(help="How to read dates such as 01/02/2024.")],
    "missing": Annotated[list[str] | None, Option(metavar="TEXT", help="A further spelling of a missing value.")],
    "text": Annotated[list[str] | None, Option(metavar="COLUMN", help="A column to read as text, as it is written.")],
    "encoding": Annotated[str | None, Option(metavar="NAME", help="The encoding of the text, such as cp1250.")],
    "sheet": Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook; by default the first.")],
}


def reads_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `read_table`. It receives those that were set as its `reading` argument."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in READING_OPTIONS}
        reading = {name: value for name, value in options.items() if value is not None}
        command(reading=reading, **arguments)

    # Typer finds a command's options in its signature and its annotations.
    kept = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "reading"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in READING_OPTIONS.items()
    ]
    vars(run)["__signature__"] = inspect.Signature(kept + added)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in kept + added}
    return run


def check_output(output: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work is done, an output that has no folder or would replace an input."""
    if output is None:
        return
    if not output.resolve().parent.is_dir():
        raise InputError(f"Cannot write {output}: the folder {output.parent} does not exist.")
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"Writing {output} would replace an input of this command; choose another name.")


def listed(text: str) -> list[str]:
    """Return the items of a list as it is typed, in which an item in quotes may hold a comma.

    >>> listed('a , "b,c"')
    ['a', 'b,c']
    """
    return [item.strip() for item in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))]
