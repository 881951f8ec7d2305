"""Giving a training table its rules, and afterwards measuring how far the circuit blurs the narrow ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sumprod.arrays import Flags, Floats
from sumprod.circuit import Circuit
from sumprod.data.evidence import encode_evidence
from sumprod.data.rules import Exclusion, LinearRule, Rule
from sumprod.data.schema import Schema
from sumprod.errors import CellError, InputError
from sumprod.learn.bins import LEAST_ROWS
from sumprod.learn.rules import finding
from sumprod.learn.rules.binding import as_optional, bound, rows_outside
from sumprod.learn.rules.identities import identities, rounding_of
from sumprod.learn.rules.parsing import parse
from sumprod.learn.training import Sample
from sumprod.wording import counted, listed

# These were chosen by hand.
_TRIAL_SAMPLES = 10_000
_LEAST_BLUR = 0.005  # the share of samples that break an order, from which its slack is corrected
_MOST_LEVELS = 100
_ROWS_NAMED = 5


@dataclass(frozen=True)
class RuleOptions:
    """What a user says about rules."""

    declared: Sequence[str] = ()
    find: bool = True
    keep_gaps: bool = False  # whether every gap is an outcome, so that samples have gaps too


def with_rules(
    schema: Schema, sample: Sample, labels: pd.Index, options: RuleOptions, target: str | None
) -> tuple[Schema, Sample]:
    """Return the schema with its rules, and the rows with their cells that do not apply. `labels` name the rows."""
    declared = [parse(text, schema.names) for text in options.declared]
    found = []
    if options.find and not options.keep_gaps:
        found = finding.applicability(schema, sample, [target, *(parsed.dependent for parsed in declared)])

    variables = list(schema.variables)
    cells = sample.cells
    absences = {
        rule.dependent: rows_outside(rule.formula, schema, cells) for rule in declared + found if rule.dependent
    }
    if options.keep_gaps:
        if absences:
            raise InputError("With keep_gaps every gap is an outcome already, so no rule needs 'applies only if'.")
        gaps_by_name = zip(schema.names, np.isnan(cells), strict=True)
        absences = {name: gaps for name, gaps in gaps_by_name if gaps.any() and name != target}
    for name, is_absent in absences.items():
        position = schema.find(name)
        variables[position] = as_optional(variables[position])
        cells[position, is_absent & np.isnan(cells[position])] = variables[position].absent_cell
    schema = Schema(variables, schema.left_out)

    rules = [rule for parsed in declared for rule in bound(parsed, schema, is_declared=True)]
    rules = [_with_rounding(rule, schema, cells) for rule in rules]
    for rule in rules:
        _require_kept(rule, schema.breaks(rule, cells), labels)
    rules += [rule for parsed in found for rule in bound(parsed, schema, is_declared=False)]
    if options.find:
        rules += _found_among_values(schema, sample, rules, target)
    return Schema(variables, schema.left_out, _in_solving_order(rules, schema, cells)), sample


def _require_kept(rule: Rule, is_broken: Flags, labels: pd.Index) -> None:
    rows = np.flatnonzero(is_broken)
    if len(rows):
        named = listed(labels[rows].tolist(), _ROWS_NAMED)
        problem = f"The rule {rule.text!r} is broken by {counted(len(rows), 'row')}, with the index {named}."
        raise CellError(problem, int(rows[0]))


def cuts_of(schema: Schema) -> dict[int, Floats]:
    """Return for some numeric variables where a bin must start, so that none lies on both sides of a rule."""
    cuts: dict[int, Floats] = {}
    for rule in schema.rules:
        if isinstance(rule, Exclusion):
            for position, region in zip(schema.find_all(rule.names), rule.regions, strict=True):
                is_whole = schema.variables[position].whole
                after = region.highs + 1 if is_whole else np.nextafter(region.highs, np.inf)
                ends = np.concatenate([cuts.get(position, []), region.lows, after])
                cuts[position] = ends[np.abs(ends) < 2.0**51]
    return cuts


def with_schema_rules(model: Circuit, rules: Iterable[Rule]) -> Circuit:
    """Return the same circuit with other rules."""
    schema = Schema(model.variables, model.schema.left_out, rules)
    return model.with_graph(replace(model.graph, schema=schema), model.parameters)


def with_narrow_bands(model: Circuit, sample: Sample, rng: np.random.Generator) -> Circuit:
    """Return the model with a map from drawn to true slacks for each order that its bins blur."""
    schema = model.schema
    orders = [rule for rule in schema.rules if isinstance(rule, LinearRule) and rule.relation != "=="]
    if not orders:
        return model
    drawn = with_schema_rules(model, ()).inference.sample(_TRIAL_SAMPLES, encode_evidence(schema, None), rng)
    blurred = [rule for rule in orders if schema.breaks(rule, drawn).mean() > _LEAST_BLUR]
    rules = [_with_slack_map(rule, schema, drawn, sample) if rule in blurred else rule for rule in schema.rules]
    return with_schema_rules(model, rules) if blurred else model


def _with_slack_map(rule: Any, schema: Schema, drawn: Floats, sample: Sample) -> LinearRule:
    true = schema.slacks(rule, sample.cells)
    is_known = ~np.isnan(true)
    weights = sample.weights[is_known]
    count = int(np.clip(weights.sum() / (2 * LEAST_ROWS), 2, _MOST_LEVELS))
    levels = (np.arange(count) + 0.5) / count
    slacks = schema.slacks(rule, drawn)
    from_model = np.nanquantile(slacks, levels)
    from_table = np.quantile(true[is_known], levels, weights=weights, method="inverted_cdf")

    # The map ends where the two agree. If they never do, the band is narrow throughout.
    agrees = (from_table > 0) & (np.abs(from_model - from_table) < 0.1 * from_table)
    agrees_onward = np.cumsum(agrees[::-1])[::-1] >= 0.7 * np.arange(count, 0, -1)
    settled = np.flatnonzero(agrees & agrees_onward)
    if len(settled):
        from_model = from_model[: settled[0] + 1]
        from_table = from_table[: settled[0] + 1]
    else:
        from_model = np.append(from_model, np.nanmax(slacks))
        from_table = np.append(from_table, from_table[-1])
    knots, first, ties = np.unique(from_model, return_index=True, return_counts=True)
    heights = from_table[first + ties // 2]
    return replace(rule, drawn_slacks=tuple(knots.tolist()), true_slacks=tuple(heights.tolist()))


def _with_rounding(rule: Rule, schema: Schema, cells: Floats) -> Rule:
    """Return a declared equation with room for rounding, unless it is a sum of whole numbers or holds exactly."""
    if not (isinstance(rule, LinearRule) and rule.relation == "==" and schema.breaks(rule, cells).any()):
        return rule
    terms = rule.terms([schema.variable(name) for name in rule.names], cells[schema.find_all(rule.names)])
    is_whole = (np.nan_to_num(terms) % 1 == 0).all()
    single_precision = 1e-6 * np.nanmax(np.abs(terms))
    return rule if is_whole else replace(rule, tolerance=max(rounding_of(rule, schema), float(single_precision)))


def _found_among_values(schema: Schema, sample: Sample, known: Sequence[Rule], target: str | None) -> list[Rule]:
    in_exclusions = {name for rule in known if isinstance(rule, Exclusion) for name in rule.names}
    groups = finding.one_hot_groups(schema, sample, excepted={*in_exclusions, target})
    declared = [rule for rule in known if isinstance(rule, LinearRule)]
    solved = {rule.names[0] for rule in declared if rule.relation == "=="}
    equations = identities(schema, sample, excepted=solved | {name for group in groups for name in group.names})
    linked = [set(rule.names) for rule in (*declared, *equations)]
    orders = [rule for rule in finding.orders(schema, sample, ()) if set(rule.names) not in linked]
    return [*groups, *equations, *orders]


def _in_solving_order(rules: Sequence[Rule], schema: Schema, cells: Floats) -> list[Rule]:
    """Return the rules with each equation after those that it needs, and led by a variable that none of them has.

    Of several such variables the widest leads, since moving it by a few bins of the others changes it least.
    """
    waiting = [rule for rule in rules if isinstance(rule, LinearRule) and rule.relation == "=="]
    others = [rule for rule in rules if rule not in waiting]
    solved: list[Rule] = []
    while waiting:
        uses = pd.Series([name for rule in waiting for name in rule.names]).value_counts()
        rule = min(waiting, key=lambda rule: uses[list(rule.names)].min())
        waiting.remove(rule)
        terms = rule.terms([schema.variable(name) for name in rule.names], cells[schema.find_all(rule.names)])
        spreads = pd.DataFrame(terms.T).std().fillna(0.0).to_numpy()
        order = np.lexsort((-spreads, uses[list(rule.names)].to_numpy() > 1)).tolist()
        names = tuple(rule.names[place] for place in order)
        solved.insert(0, replace(rule, names=names, coefficients=tuple(rule.coefficients[place] for place in order)))
    return [*others, *solved]
