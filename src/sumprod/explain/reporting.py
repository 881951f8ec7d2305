"""A report on a model and a table, as one HTML page."""

import numpy as np
import pandas as pd

from sumprod import knowledge
from sumprod.arrays import Floats
from sumprod.bayesnet import BayesianNetwork, decompile
from sumprod.bayesnet.core import drawing
from sumprod.circuit import Circuit
from sumprod.data.rows import Rows, Table
from sumprod.data.variables import Discrete, Unknown, Variable
from sumprod.drawing.charts import DATA_COLOUR, MODEL_COLOUR
from sumprod.errors import InputError, LimitError, StructureError, collecting_warnings
from sumprod.explain import page
from sumprod.explain.contexts.exspn import context_tree
from sumprod.explain.distributions import distribution_svg
from sumprod.explain.explainable import Explainable, circuit_of
from sumprod.explain.unusual_cells import surprises_in
from sumprod.files import PathLike, as_path, replacing
from sumprod.graph.cutset_networks import model_text
from sumprod.learn import fit
from sumprod.wording import clipped, listed, value_text

# These were chosen by hand.
_MOST_COLUMNS = 120
_MOST_STATEMENTS = 60
_MOST_INFLUENCES = 10
_UNLIKELY_ROWS = 5
_UNUSUAL_CELLS = 3  # that are named in one row
_UNUSUAL_CHANCE = 0.05
_FEWEST_DRAWN_ROWS = 500  # for a summary of the dependencies: as many as the table has, within these bounds
_MOST_DRAWN_ROWS = 5000


def report(
    model: Explainable, table: Table, path: PathLike, *, title: str = "Model report", unknown: Unknown = "error"
) -> None:
    """Write a page of the columns, model against data, dependencies, the context tree and knowledge checks."""
    if as_path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {path}: a report's name ends in .html.")
    circuit = circuit_of(model)
    rows = Rows(table, circuit.schema, unknown)
    if not rows.count:
        raise InputError("The table has no rows to explain.")
    cells = rows.cells()
    log_probs = circuit.log_prob(table, unknown=unknown)
    has_possible_rows = (log_probs > -np.inf).any()
    sections = {
        "Model against data": _charts(circuit, cells),
        "Context tree": _contexts(circuit, rows) if has_possible_rows else page.paragraph("No row is possible."),
        "Dependencies": _dependencies(circuit, rows.count) + _printed_model(circuit),
        "Knowledge": _stated_influences(circuit) + _implied_influences(circuit),
        "Least likely rows": _unlikely_rows(circuit, cells, log_probs),
        "Columns": _columns(circuit, cells),
    }
    html = page.document(title, _summary(circuit, log_probs), sections)
    with replacing(path) as scratch:
        scratch.write_text(html, encoding="utf-8", errors="replace")


def _note_if_cut(shown: int, total: int, noun: str) -> str:
    return page.paragraph(f"These are the first {shown:,} of {total:,} {noun}.") if total > shown else ""


def _summary(circuit: Circuit, log_probs: Floats) -> str:
    facts = [
        f"Columns: {len(circuit.variables):,}.",
        f"Rows: {len(log_probs):,}.",
        f"Parameters: {len(circuit.parameters):,}.",
    ]
    if circuit.notes.get("method"):
        facts.append(f"Method: {circuit.notes['method']}.")
    impossible = int((log_probs == -np.inf).sum())
    if impossible:
        facts.append(f"Impossible rows: {impossible:,}.")
    else:
        facts.append(f"Mean log-probability: {log_probs.mean():.3f}.")
    return page.paragraph(" ".join(facts))


def _charts(circuit: Circuit, cells: Floats) -> str:
    figures = []
    for variable, column in zip(circuit.variables[:_MOST_COLUMNS], cells, strict=False):
        chart = distribution_svg(circuit, variable, column[~np.isnan(column)])
        figures.append(page.figure(clipped(variable.name, 60), chart))
    key = f'<p><b style="color: {MODEL_COLOUR}">━</b> model &emsp; <b style="color: {DATA_COLOUR}">█</b> data</p>'
    note = _note_if_cut(len(figures), len(cells), "columns")
    return "\n".join([key, '<div class="charts">', *figures, "</div>", note])


def _columns(circuit: Circuit, cells: Floats) -> str:
    rows = []
    for variable, column in zip(circuit.variables[:_MOST_COLUMNS], cells, strict=False):
        observed = column[~np.isnan(column)]
        kind = "discrete" if isinstance(variable, Discrete) else type(variable).__name__.lower()
        rows.append([variable.name, kind, f"{len(column) - len(observed):,}", _values_in_words(variable, observed)])
    html = page.table(["column", "kind", "missing", "values"], rows) + _note_if_cut(len(rows), len(cells), "columns")
    if circuit.schema.left_out:
        html += page.paragraph(f"Left out of the model: {listed(circuit.schema.left_out, 20)}.")
    return html


def _values_in_words(variable: Variable, observed: Floats) -> str:
    if isinstance(variable, Discrete):
        return listed([clipped(state, 40) for state in variable.states], 8, ", ")
    if not len(observed):
        return ""
    return " to ".join(value_text(variable.value_at(end)) for end in (observed.min(), observed.max()))


def _dependencies(circuit: Circuit, row_count: int) -> str:
    """Return the section that shows the model's Bayesian network, or else one learned from its samples."""
    try:
        network = decompile(circuit)
        words = "The model is exactly this Bayesian network."
    except (StructureError, LimitError):
        if len(circuit.variables) > _MOST_COLUMNS:
            return page.paragraph(f"Dependencies are summarised for up to {_MOST_COLUMNS} columns.")
        count = int(np.clip(row_count, _FEWEST_DRAWN_ROWS, _MOST_DRAWN_ROWS))
        network = _network_of_samples(circuit, count)
        words = f"A summary of the strongest direct dependencies, learned from {count:,} rows drawn from the model."
    words += " Its arrows are causal." if network.causal else " An arrow does not mean a cause."
    picture = drawing.thumbnail(network.parents)
    if picture is not None:
        return page.paragraph(words) + page.scrolling(picture)
    rows = [(child, ", ".join(parents)) for child, parents in network.parents.items()]
    return page.paragraph(words) + page.table(["column", "parents"], rows)


def _network_of_samples(circuit: Circuit, count: int) -> BayesianNetwork:
    kinds = {variable.name: variable for variable in circuit.variables}
    with collecting_warnings():  # they would be about the drawn rows
        return decompile(fit(circuit.sample(count, seed=0), method="decompilable", effort="fast", kinds=kinds))


def _printed_model(circuit: Circuit) -> str:
    text = model_text(circuit.graph, circuit.parameters, circuit.notes.get("method"))
    return page.preformatted(text) if text else ""


def _contexts(circuit: Circuit, rows: Rows) -> str:
    """Return the section on context-specific independences: their tree, and the best supported statements."""
    try:
        tree = context_tree(circuit, rows.table, unknown=rows.unknown)
    except LimitError as error:
        return page.paragraph(f"The model is too large for a context tree. {error}")
    statements = [statement for statement in tree.statements if statement.says_something]
    if not statements:
        return page.paragraph(
            "No short rule picks out enough rows in which the model holds some columns to be independent."
        )
    words = (
        "Where the rules down to a dashed box hold, the model treats the solid boxes beside it as independent. "
        "That is no proof that they are: a dependence that is weak, or between rare events, can go unseen."
    )
    if tree.components > 1:
        words += f" The model averages {tree.components} components, and this is the one that explains most."
    statements.sort(key=lambda statement: (statement.refuted, -statement.support))
    lines = [
        (statement, f"{statement.support:,}", f"{statement.precision:.2f}", f"{statement.recall:.2f}")
        for statement in statements[:_MOST_STATEMENTS]
    ]
    return (
        page.paragraph(words)
        + page.scrolling(tree._repr_svg_())
        + page.table(["statement", "rows", "precision", "recall"], lines)
        + _note_if_cut(len(lines), len(statements), "statements")
    )


def _stated_influences(circuit: Circuit) -> str:
    rows = []
    for finding in knowledge.check(circuit):
        verdict = "holds" if finding.holds else "DOES NOT HOLD"
        rows.append((finding.influence, verdict, f"{finding.violation:.3f}", f"{finding.strength:.3f}"))
    if not rows:
        return page.paragraph("The model was fitted with no stated influences.")
    return page.table(["stated", "verdict", "largest move against", "largest move with"], rows)


def _implied_influences(circuit: Circuit) -> str:
    if len(circuit.variables) > _MOST_COLUMNS:
        return ""
    rows = [(finding.influence, f"{finding.strength:.3f}") for finding in knowledge.implied(circuit)[:_MOST_INFLUENCES]]
    if not rows:
        return ""
    words = "The strongest monotone associations in the model, which need not be causes:"
    return page.paragraph(words) + page.table(["implied", "largest move"], rows)


def _unlikely_rows(circuit: Circuit, cells: Floats, log_probs: Floats) -> str:
    rows = []
    for row in np.argsort(log_probs, kind="stable")[:_UNLIKELY_ROWS].tolist():
        verdicts = surprises_in(circuit.evaluator, cells[:, [row]])
        chances = verdicts["chance"].fillna(verdicts["chance_alone"])
        unusual = verdicts[chances < _UNUSUAL_CHANCE].head(_UNUSUAL_CELLS)
        words = "; ".join(_cell_in_words(name, verdict) for name, verdict in unusual.iterrows())
        rows.append((f"{row + 1:,}", f"{log_probs[row]:.2f}", words or "no single cell"))
    return page.table(["row, from 1", "log-probability", "unusual, given the rest of the row"], rows)


def _cell_in_words(name: object, verdict: pd.Series) -> str:
    words = f"{name} is {value_text(verdict.value)}"
    if verdict.expected is None:
        return words
    expected = f"{verdict.expected:.4g}" if isinstance(verdict.expected, float) else value_text(verdict.expected)
    return f"{words} (expected {expected})"
