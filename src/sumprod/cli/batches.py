"""The commands that take or give many rows: `score`, `impute` and `sample`."""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import sumprod as sp
from sumprod.cli.models import load_model, read_for
from sumprod.cli.options import (
    Given,
    Json,
    ModelPath,
    Reading,
    Seed,
    TableOutput,
    TablePath,
    UnknownStates,
    check_output,
    reads_table,
)
from sumprod.cli.output import counted, print_json, print_rows, printable, report
from sumprod.errors import ImpossibleEvidenceWarning, InputError

if TYPE_CHECKING:
    import pandas as pd

    from sumprod.tables import TableFile


@reads_table
def score(
    model_path: ModelPath,
    table: TablePath,
    reading: Reading,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the table with a log_prob column.")
    ] = None,
    unknown: UnknownStates = "error",
    as_json: Json = False,
) -> None:
    """Show how likely a table's rows are, as natural logarithms."""
    check_output(output, model_path, table)
    model = load_model(model_path)
    file = read_for(model, table, reading)
    if not len(file.frame):
        raise InputError(f"{file.name} has no rows to score.")
    with file.placing_errors():
        logs = model.log_prob(file.frame, unknown=unknown)
    if output is not None:
        name = "log_prob"
        while name in file.frame:
            name += "_"
        sp.tables.write_like(file, file.frame.assign(**{name: logs}), output)
    impossible = int((logs == float("-inf")).sum())
    if as_json:
        summary = {"rows": len(logs), "mean_log_prob": float(logs.mean()), "impossible_rows": impossible}
        print_json({**summary, "log_prob": logs.tolist()})
        return
    lowest = f"{logs.min():.4f} ({file.place(int(logs.argmin()))})"
    rows = [("rows", f"{len(logs):,}"), ("mean log-probability", f"{logs.mean():.4f}"), ("lowest", lowest)]
    print_rows([*rows, ("impossible rows", f"{impossible:,}")] if impossible else rows)


@reads_table
def impute(
    model_path: ModelPath,
    table: TablePath,
    reading: Reading,
    output: TableOutput = None,
    draw: Annotated[bool, Option("--draw", help="Draw the missing cells at random, instead of best guesses.")] = False,
    seed: Seed = None,
    unknown: UnknownStates = "error",
    as_json: Json = False,
) -> None:
    """Fill in a table's missing cells, and leave all others as they are."""
    check_output(output, model_path, table)
    model = load_model(model_path)
    file = read_for(model, table, reading)
    with file.placing_errors(), warnings.catch_warnings(record=True) as notices:
        filled = model.impute(file.frame, 1 if draw else None, seed, unknown=unknown)
    for notice in notices:
        report("warning", _placed(notice.message, file))
    _deliver(filled[0] if draw else filled, output, as_json, file)


def _placed(notice: Warning | str, file: "TableFile") -> Warning | str:
    if not isinstance(notice, ImpossibleEvidenceWarning):
        return notice
    rows, first = counted(len(notice.rows), "row"), file.place(notice.rows[0])
    return f"The model gives probability zero to {rows}, whose missing cells stay missing. (the first: {first})"


def sample(
    model_path: ModelPath,
    rows: Annotated[int, Option("--rows", "-n", min=0, metavar="N", help="The number of rows.")] = 10,
    given: Given = None,
    output: TableOutput = None,
    seed: Seed = None,
    unknown: UnknownStates = "error",
    as_json: Json = False,
) -> None:
    """Draw new rows from a model."""
    from sumprod.cli.conditions import parse_conditions

    check_output(output, model_path)
    model = load_model(model_path)
    evidence = parse_conditions(given, model.schema)
    _deliver(model.sample(rows, evidence, seed, unknown=unknown), output, as_json)


def _deliver(frame: "pd.DataFrame", output: Path | None, as_json: bool, source: "TableFile | None" = None) -> None:
    """Write or print rows, in the manner of the file that they came from, if any."""
    if output is None and as_json:
        print_json(frame.astype(object).where(frame.notna(), None).to_dict("records"))
        return
    target: Any = output or sys.stdout.buffer
    if source is None:
        sp.write_table(frame, target)
    else:
        sp.tables.write_like(source, frame, target)
    if as_json:
        print_json({"output": output, "rows": len(frame)})
    elif output is not None:
        print(f"Wrote {counted(len(frame), 'row')} to {printable(output)}.")
