"""The command that writes a page about a model: `explain`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import sumprod as sp
from sumprod.cli.models import load_model, read_for
from sumprod.cli.options import Json, ModelPath, Reading, TablePath, UnknownStates, check_output, reads_table
from sumprod.cli.output import counted, print_json, printable


@reads_table
def explain(
    model_path: ModelPath,
    table: TablePath,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The page to write, as name.html.")],
    reading: Reading,
    unknown: UnknownStates = "error",
    as_json: Json = False,
) -> None:
    """Write a web page about a model and how it fits a table."""
    check_output(output, model_path, table)
    model = load_model(model_path)
    file = read_for(model, table, reading)
    with file.placing_errors():
        sp.explain.report(model, file.frame, output, title=f"{model_path.name} on {table.name}", unknown=unknown)
    if as_json:
        print_json({"output": output, "rows": len(file.frame)})
    else:
        print(f"Wrote a report on {counted(len(file.frame), 'row')} to {printable(output)}.")
