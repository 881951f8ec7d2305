"""Giving a training table its rules, and afterwards measuring how far the circuit blurs the narrow ones."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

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
from sumprod.learn.rules.parsing import Connective, Parsed, parse
from sumprod.learn.rules.strata import strata_of
from sumprod.learn.training import Sample
from sumprod.queries import sampling
from sumprod.queries.obeying import Obeying
from sumprod.wording import counted, listed

# These were chosen by hand.
_TRIAL_SAMPLES = 10_000
_LEAST_BLUR = 0.005  # the share of samples that break an order, from which its slack is corrected
_MOST_LEVELS = 100
_BEYOND_ANY_SLACK = 1e300
_ROWS_NAMED = 5
_DEEPEST_SKIP = 4  # columns in a chain of which each decides whether the next applies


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
    declared = _one_for_each_dependent([parse(text, schema.names) for text in options.declared])
    declared_absences = [parsed for parsed in declared if parsed.dependent is not None]
    cells = sample.cells
    found: list[Parsed] = []
    if options.keep_gaps:
        if declared_absences:
            raise InputError("With keep_gaps every gap is an outcome already, so no rule needs 'applies only if'.")
        schema = _with_gaps_as_outcomes(schema, cells, target)
    else:
        if options.find:
            found = _found_absences(schema, sample, declared_absences, target)
        schema = _with_absences(schema, cells, declared_absences + found)

    rules = [rule for parsed in declared for rule in bound(parsed, schema, is_declared=True)]
    rules = [_with_rounding(rule, schema, cells) for rule in rules]
    for rule in rules:
        _require_kept(rule, schema.breaks(rule, cells), labels)
    rules += [rule for parsed in found for rule in bound(parsed, schema, is_declared=False)]
    if options.find:
        rules += _found_among_values(schema, sample, rules, target)
    return Schema(schema.variables, schema.left_out, _in_solving_order(rules, schema, cells)), sample


def _one_for_each_dependent(declared: Sequence[Parsed]) -> list[Parsed]:
    """Return the rules with those that say where the same column applies joined by "and"."""
    joined: dict[str | int, Parsed] = {}
    for number, parsed in enumerate(declared):
        key = number if parsed.dependent is None else parsed.dependent
        if key in joined:
            formula = Connective("and", [joined[key].formula, parsed.formula])
            parsed = Parsed(f"{joined[key].text}; {parsed.text}", formula, parsed.dependent)
        joined[key] = parsed
    return list(joined.values())


def _with_optional(schema: Schema, names: Collection[str | None]) -> Schema:
    variables = [as_optional(variable) if variable.name in names else variable for variable in schema.variables]
    return Schema(variables, schema.left_out)


def _with_gaps_as_outcomes(schema: Schema, cells: Floats, target: str | None) -> Schema:
    """Return the schema in which each column with gaps is optional, and mark the gaps in `cells` as absent."""
    names = {name for name, row in zip(schema.names, cells, strict=True) if np.isnan(row).any() and name != target}
    schema = _with_optional(schema, names)
    for position in schema.find_all(names):
        cells[position, np.isnan(cells[position])] = schema.variables[position].absent_cell
    return schema


def _with_absences(schema: Schema, cells: Floats, rules: Sequence[Parsed]) -> Schema:
    """Return the schema in which the dependents of some rules are optional, and mark in `cells` where they are absent.

    One absent cell may make another so, as when a questionnaire skips a question and its follow-up.
    """
    schema = _with_optional(schema, {rule.dependent for rule in rules})
    is_settled = False
    while not is_settled:
        is_settled = True
        for rule in rules:
            position = schema.find(str(rule.dependent))
            is_absent = rows_outside(rule, schema, cells) & np.isnan(cells[position])
            cells[position, is_absent] = schema.variables[position].absent_cell
            is_settled &= not is_absent.any()
    return schema


def _found_absences(schema: Schema, sample: Sample, declared: Sequence[Parsed], target: str | None) -> list[Parsed]:
    """Return the rules for columns that apply to some rows. Each round sees where the last one's columns are absent."""
    excepted = {target, *(rule.dependent for rule in declared)}
    is_gap = np.isnan(sample.cells)
    found: dict[str, finding.Applicability] = {}

    def marked() -> tuple[Schema, Floats]:
        rules = [*declared, *(candidate.rule for candidate in found.values())]
        cells = sample.cells.copy() if rules else sample.cells
        return _with_absences(schema, cells, rules), cells

    marked_schema, cells = marked()
    for _ in range(_DEEPEST_SKIP):
        wider = finding.applicability(marked_schema, Sample(cells, sample.weights), is_gap, excepted, found)
        if not wider:
            break
        found |= wider
        marked_schema, cells = marked()
        for name, candidate in list(found.items()):  # it may have values where its deciding column is now absent
            if (rows_outside(candidate.rule, marked_schema, cells) & ~is_gap[schema.find(name)]).any():
                del found[name]
    return [found[name].rule for name in schema.names if name in found]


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
    drawn = sampling.sample(model.evaluator, _TRIAL_SAMPLES, encode_evidence(schema, None), rng, obey_rules=False)
    obeying = Obeying(model.evaluator, drawn, np.ones(drawn.shape, bool), {})
    mapped: dict[Rule, Rule] = {}
    for rule in orders:
        is_measured = not np.isnan(schema.slacks(rule, sample.cells)).all()
        if is_measured and schema.breaks(rule, drawn).mean() > _LEAST_BLUR:
            with_map = _with_slack_map(rule, schema, drawn, sample)
            obeying.narrow(with_map)  # the next map must fit the rows as this one leaves them
            mapped[rule] = with_map
    return with_schema_rules(model, [mapped.get(rule, rule) for rule in schema.rules]) if mapped else model


def _with_slack_map(rule: LinearRule, schema: Schema, drawn: Floats, sample: Sample) -> LinearRule:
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
        from_model = np.append(from_model, _BEYOND_ANY_SLACK)
        from_table = np.append(from_table, from_table[-1])
    knots, first, ties = np.unique(from_model, return_index=True, return_counts=True)
    heights = from_table[first + ties // 2]
    strata = None
    if not len(settled):
        strata = strata_of(schema, sample, true, np.append(levels, levels[-1])[first + ties // 2], excepted=rule.names)
    return replace(rule, drawn_slacks=tuple(knots.tolist()), true_slacks=tuple(heights.tolist()), strata=strata)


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
    linear = [*declared, *equations]
    orders = [order for order in finding.orders(schema, sample) if not any(_covers(rule, order) for rule in linear)]
    return [*groups, *equations, *orders]


def _covers(rule: LinearRule, order: LinearRule) -> bool:
    """Return whether a rule makes an order idle. A longest stay does not: it bounds the other side."""
    if set(rule.names) != set(order.names):
        return False
    by_name = dict(zip(rule.names, rule.coefficients, strict=True))
    factors = [by_name[name] / coefficient for name, coefficient in zip(order.names, order.coefficients, strict=True)]
    return rule.relation == "==" or (factors[0] == factors[1] > 0 and rule.constant <= 0)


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
