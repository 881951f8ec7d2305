"""ExSPN (Karanam and others, 2022): the tree of context-specific independences in a circuit.

Each product says that its children's variables are independent among the rows that reach it. A short rule, learned
from a table, tells those rows from the others that reach its parent; the rules from the root down are its context.
"""

import functools
import math
from numbers import Integral, Real

import numpy as np

from sumprod.circuit import Circuit
from sumprod.data.rows import Rows, Table
from sumprod.data.variables import Unknown
from sumprod.errors import InputError, require_number
from sumprod.explain.contexts.explainer import PUBLISHED_BOUND, Bounds, Explainer, separated_pairs
from sumprod.explain.contexts.statements import ContextTree, Statement
from sumprod.explain.explainable import Explainable, circuit_of
from sumprod.formats.units import Unit
from sumprod.graph.editing import trimmed
from sumprod.graph.graph import SUM
from sumprod.learn import fit

# These were chosen by hand.
_SUPPORT_SHARE = 0.05
_LEAST_SUPPORT = 10
_FEWEST_SAMPLES, _MOST_SAMPLES = 200, 20_000
_WORTH_PER_CONDITION = 0.7  # what each condition leaves of a statement's worth, in choosing a component


def context_tree(
    model: Explainable,
    table: Table,
    *,
    min_precision: float = PUBLISHED_BOUND,
    min_recall: float = PUBLISHED_BOUND,
    min_support: float | None = None,
    component: int | None = None,
    unknown: Unknown = "error",
) -> ContextTree:
    """Return which columns a model holds to be independent, and where, with rules that are learned from a table.

    A branch is cut where its rule falls short of `min_precision` or `min_recall`, or fewer than `min_support` rows
    support it: by default 5% of them, and at least 10. With all three at 0, nothing is cut. An ensemble averages
    runs that each describe the whole table; `component` picks one, by default the one that explains most. The default
    model's hidden states have no short descriptions, so it is explained by LearnSPN on its samples.

    >>> import sumprod as sp
    >>> ill, cough, fever = map(sp.Binary, ["ill", "cough", "fever"])
    >>> well = sp.Indicator(ill, 0) * sp.Bernoulli(cough, 0.2) * sp.Bernoulli(fever, 0.1)
    >>> sick = sp.Indicator(ill, 1) * sp.Bernoulli(cough, 0.7) * sp.Bernoulli(fever, 0.8)
    >>> model = sp.Circuit(0.7 * well + 0.3 * sick)
    >>> context_tree(model, model.sample(500, seed=0)).sentences()[0]
    'Where ill is 0: cough and fever are independent.'
    """
    _check_bounds(min_precision, min_recall, min_support)
    rows = Rows(table, circuit_of(model).schema, unknown)
    circuit = _readable(circuit_of(model), rows.count)
    explainer = Explainer(circuit, rows)
    used_rows = len(explainer.rows)
    roots = _component_roots(circuit, explainer.units)
    if component is not None and not (isinstance(component, Integral) and 0 <= component < len(roots)):
        raise InputError(f"component must be a whole number from 0 to {len(roots) - 1}, not {component!r}.")

    statements_below = functools.cache(explainer.statements)
    usual = Bounds(PUBLISHED_BOUND, PUBLISHED_BOUND, support=max(_SUPPORT_SHARE * used_rows, _LEAST_SUPPORT))
    if component is None:
        component = 0
        if len(roots) > 1:
            component = int(np.argmax([_worth(statements_below(root, usual)) for root in roots]))
    support = usual.support if min_support is None else min_support * used_rows / rows.count
    statements = statements_below(roots[component], Bounds(min_precision, min_recall, support))
    return ContextTree(tuple(statements), used_rows, component, len(roots))


def _check_bounds(min_precision: object, min_recall: object, min_support: object) -> None:
    for name, share in (("min_precision", min_precision), ("min_recall", min_recall)):
        if not (isinstance(share, Real) and 0 <= float(share) <= 1):
            raise InputError(f"{name} must be a number from 0 to 1, not {share!r}.")
    if min_support is not None:
        require_number("min_support", min_support)


def _readable(circuit: Circuit, rows: int) -> Circuit:
    """Return a circuit that has contexts to read, in place of a default model."""
    if len(circuit.notes.get("members", ())) > 1:  # the default of release 0.1.0, whose first member is LearnSPN
        first = circuit.graph.children(circuit.graph.root)[0]
        return circuit.with_graph(*trimmed(circuit.graph, circuit.parameters, first))
    if circuit.notes.get("method") != "auto" or "members" in circuit.notes:
        return circuit
    samples = circuit.sample(int(np.clip(rows, _FEWEST_SAMPLES, _MOST_SAMPLES)), seed=0)
    variables = {variable.name: variable for variable in circuit.variables if samples[variable.name].notna().any()}
    learned = fit(samples, method="learnspn-ensemble", effort="fast", kinds=variables)
    return learned if learned.variables == circuit.variables else circuit


def _component_roots(circuit: Circuit, units: list[Unit]) -> list[int]:
    """Return the root of each run or member that a learner averaged, or else the circuit's own."""
    settings = circuit.notes.get("settings", {})
    count = settings.get("runs", settings.get("members", 1))
    root = units[-1]
    is_average = root.kind == SUM and len(root.children) == count
    return list(root.children) if is_average else [len(units) - 1]


def _worth(statements: list[Statement]) -> float:
    """Return the pairs of columns that are rightly set apart, times their rows. Loose or long rules count for less."""

    def clarity(statement: Statement) -> float:
        conditions = sum(map(len, statement.rule.clauses))
        return statement.precision * statement.recall * _WORTH_PER_CONDITION**conditions

    return sum(
        statement.support * separated_pairs(statement.free_blocks) * math.prod(map(clarity, statement.path))
        for statement in statements
        if not statement.refuted
    )
