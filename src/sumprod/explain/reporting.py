"""One self-contained HTML page about a model and a table. It has no script, and loads nothing."""

from collections.abc import Iterable, Sequence
from html import escape

import numpy as np
import pandas as pd

from sumprod import knowledge
from sumprod.arrays import Floats
from sumprod.bayesnet import decompile
from sumprod.bayesnet.core import drawing
from sumprod.circuit import Circuit
from sumprod.data.rows import Rows, Table
from sumprod.data.variables import Discrete, Unknown
from sumprod.drawing.charts import DATA_COLOUR, MODEL_COLOUR
from sumprod.errors import InputError, LimitError, StructureError, collecting_warnings
from sumprod.explain.contexts import context_tree
from sumprod.explain.distributions import distribution_svg
from sumprod.explain.models import Model, circuit_of
from sumprod.explain.reasons import surprises_in
from sumprod.explain.rules import value_text
from sumprod.files import PathLike, as_path, replacing
from sumprod.graph.cutset_networks import model_text
from sumprod.learn import fit
from sumprod.wording import clipped, listed

_MOST_COLUMNS, _MOST_STATEMENTS, _MOST_INFLUENCES, _UNLIKELY_ROWS = 120, 60, 10, 5
_SUMMARY_ROWS = 500, 5000  # drawn from the model: as many as the table has, within these bounds
_RARE = 0.05

_STYLE = """
body { font: 15px/1.5 system-ui, Helvetica, Arial, sans-serif; color: #1b2733; max-width: 1080px; margin: 24px auto;
       padding: 0 20px; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 26px } h2 { margin: 28px 0 2px; font-size: 19px; border-bottom: 1px solid #d5dde5 }
p { margin: 4px 0 10px; color: #4a5866 } text { fill: #1b2733 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, 240px); gap: 12px 36px } figure { margin: 0 }
figure svg { overflow: visible } figcaption { font-weight: 600 }
.wide { overflow: auto; max-height: 90vh } pre { font-size: 13px }
table { border-collapse: collapse; font-size: 14px; margin-top: 8px; overflow-wrap: break-word }
th, td { text-align: left; vertical-align: top; padding: 3px 18px 3px 0; border-bottom: 1px solid #edf1f5 }
"""


def report(
    model: Model, table: Table, path: PathLike, *, title: str = "Model report", unknown: Unknown = "error"
) -> None:
    """Write a page of the columns, model against data, dependencies, the context tree and knowledge checks."""
    if as_path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {path}: a report's name ends in .html.")
    model = circuit_of(model)
    rows = Rows(table, model.schema, unknown)
    if not rows.count:
        raise InputError("The table has no rows to explain.")
    cells, logs = rows.cells(), model.log_prob(table, unknown=unknown)
    sections = {
        "Model against data": _charts(model, cells),
        "Context tree": _contexts(model, rows) if (logs > -np.inf).any() else _note("No row is possible."),
        "Dependencies": _dependencies(model, rows.count),
        "Knowledge": _knowledge(model),
        "Least likely rows": _unlikely(model, cells, logs),
        "Columns": _columns(model, cells),
    }
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{escape(title)}</h1>",
        _summary(model, logs),
        *(f"<h2>{heading}</h2>\n{body}" for heading, body in sections.items()),
        "</body>\n</html>\n",
    ]
    with replacing(path) as scratch:
        scratch.write_text("\n".join(lines), encoding="utf-8", errors="replace")


def _note(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    return "\n".join(
        ['<div class="wide"><table>', line("th", header), *(line("td", r) for r in rows), "</table></div>"]
    )


def _first(shown: int, total: int, noun: str) -> str:
    return _note(f"These are the first {shown:,} of {total:,} {noun}.") if total > shown else ""


def _summary(model: Circuit, logs: Floats) -> str:
    method, impossible = model.notes.get("method"), int((logs == -np.inf).sum())
    text = f"Columns: {len(model.variables):,}. Rows: {len(logs):,}. Parameters: {len(model.parameters):,}. "
    text += f"Method: {method}. " if method else ""
    return _note(
        text + (f"Impossible rows: {impossible:,}." if impossible else f"Mean log-probability: {logs.mean():.3f}.")
    )


def _charts(model: Circuit, cells: Floats) -> str:
    figures = [
        f"<figure><figcaption>{escape(clipped(v.name, 60))}</figcaption>"
        f"{distribution_svg(model, v, x[~np.isnan(x)])}</figure>"
        for v, x in zip(model.variables[:_MOST_COLUMNS], cells, strict=False)
    ]
    key = f'<p><b style="color: {MODEL_COLOUR}">━</b> model &emsp; <b style="color: {DATA_COLOUR}">█</b> data</p>'
    return "\n".join([key, '<div class="charts">', *figures, "</div>", _first(len(figures), len(cells), "columns")])


def _columns(model: Circuit, cells: Floats) -> str:
    rows = []
    for variable, x in zip(model.variables[:_MOST_COLUMNS], cells, strict=False):
        seen = x[~np.isnan(x)]
        if isinstance(variable, Discrete):
            kind, values = "discrete", listed([clipped(state, 40) for state in variable.states], 8, ", ")
        else:
            ends = (seen.min(), seen.max()) if len(seen) else ()
            kind, values = type(variable).__name__.lower(), " to ".join(value_text(variable.value_at(e)) for e in ends)
        rows.append([variable.name, kind, f"{len(x) - len(seen):,}", values])
    left_out = _note(f"Left out of the model: {listed(model.schema.left_out, 20)}.") if model.schema.left_out else ""
    return _table(["column", "kind", "missing", "values"], rows) + _first(len(rows), len(cells), "columns") + left_out


def _dependencies(model: Circuit, rows: int) -> str:
    text = model_text(model.graph, model.parameters, model.notes.get("method"))
    printed = f'<pre class="wide">{escape(text)}</pre>' if text else ""
    try:
        network = decompile(model)
        words = "The model is exactly this Bayesian network."
    except (StructureError, LimitError):
        if len(model.variables) > _MOST_COLUMNS:
            return _note(f"Dependencies are summarised for up to {_MOST_COLUMNS} columns.") + printed
        count = int(np.clip(rows, *_SUMMARY_ROWS))
        with collecting_warnings():  # they would be about the drawn rows
            kinds = {variable.name: variable for variable in model.variables}
            network = decompile(fit(model.sample(count, seed=0), method="decompilable", effort="fast", kinds=kinds))
        words = f"A summary of the strongest direct dependencies, learned from {count:,} rows drawn from the model."
    words += " Its arrows are causal." if network.causal else " An arrow does not mean a cause."
    picture = drawing.thumbnail(network.parents)
    if picture is not None:
        return f'{_note(words)}<div class="wide">{picture}</div>{printed}'
    parents = [(name, ", ".join(own)) for name, own in network.parents.items()]
    return _note(words) + _table(["column", "parents"], parents) + printed


def _contexts(model: Circuit, rows: Rows) -> str:
    try:
        tree = context_tree(model, rows.table, unknown=rows.unknown)
    except LimitError as error:
        return _note(f"The model is too large for a context tree. {error}")
    said = [own for own in tree.statements if own.says_something]
    words = (
        "Where the rules down to a dashed box hold, the model treats the solid boxes beside it as independent. "
        "That is no proof that they are: a dependence that is weak, or between rare events, can go unseen."
    )
    if tree.components > 1:
        words += f" The model averages {tree.components} components, and this is the one that explains most."
    if not said:
        return _note("No short rule picks out enough rows in which the model holds some columns to be independent.")
    shown = sorted(said, key=lambda own: (own.refuted, -own.support))[:_MOST_STATEMENTS]
    lines = [(own, f"{own.support:,}", f"{own.precision:.2f}", f"{own.recall:.2f}") for own in shown]
    table = _table(["statement", "rows", "precision", "recall"], lines) + _first(len(shown), len(said), "statements")
    return f'{_note(words)}<div class="wide">{tree._repr_svg_()}</div>{table}'


def _knowledge(model: Circuit) -> str:
    checks = [
        (own.influence, "holds" if own.holds else "DOES NOT HOLD", f"{own.violation:.3f}", f"{own.strength:.3f}")
        for own in knowledge.check(model)
    ]
    header = ["stated", "verdict", "largest move against", "largest move with"]
    page = _table(header, checks) if checks else _note("The model was fitted with no stated influences.")
    implied = knowledge.implied(model)[:_MOST_INFLUENCES] if len(model.variables) <= _MOST_COLUMNS else []
    if implied:
        page += _note("The strongest monotone associations in the model, which need not be causes:")
        page += _table(["implied", "largest move"], [(own.influence, f"{own.strength:.3f}") for own in implied])
    return page


def _unlikely(model: Circuit, cells: Floats, logs: Floats) -> str:
    def described(name: object, cell: pd.Series) -> str:
        expected = f"{cell.expected:.4g}" if isinstance(cell.expected, float) else value_text(cell.expected)
        return f"{name} is {value_text(cell.value)}" + ("" if cell.expected is None else f" (expected {expected})")

    rows = []
    for row in np.argsort(logs, kind="stable")[:_UNLIKELY_ROWS].tolist():
        found = surprises_in(model.evaluator, cells[:, [row]])
        rare = found[found["chance"].fillna(found["chance_alone"]) < _RARE][:3]
        words = "; ".join(described(*item) for item in rare.iterrows()) or "no single cell"
        rows.append((f"{row + 1:,}", f"{logs[row]:.2f}", words))
    return _table(["row, from 1", "log-probability", "unusual, given the rest of the row"], rows)
