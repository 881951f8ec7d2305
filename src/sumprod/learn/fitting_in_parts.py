"""`fit` for a table that does not fit in memory: the structure from a sample, and the parameters from all rows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sumprod import limits
from sumprod.arrays import Floats, Seed, generator
from sumprod.circuit import Circuit
from sumprod.data.column_kinds import Kinds
from sumprod.data.variables import Discrete
from sumprod.engine.counts import Counts
from sumprod.errors import CellError, InputError, LimitError, require_type, warn
from sumprod.knowledge.influences import stated
from sumprod.knowledge.refitting import refit
from sumprod.learn.parameters.m_step import updated_parameters
from sumprod.learn.parameters.streaming import Choice, Tallier, Tally, combined
from sumprod.learn.training import Sample, column_weights, log_likelihoods, weighted_sum
from sumprod.tables.stream import Parts, as_parts, in_parts
from sumprod.tables.stream.files import Files
from sumprod.tables.stream.survey import Survey

SAMPLE_ROWS, _SAMPLE_CELLS = 200_000, 20_000_000  # the sample ends at whichever comes first
_SPARE_SHARE = 0.1  # as many rows again as this share of the sample judge the passes
_PASSES = {"fast": 1, "normal": 3, "best": 10}
_LEAST_GAIN = 1e-3  # nats for each cell, that a pass must bring for another to follow
_PRIOR_ROWS = 4.0 ** np.arange(9)
_SURVEYED, _STRUCTURED = 0.1, 0.6  # of the progress
_COUNTS_ROWS = "it numbers the rows"


def fit_in_parts(
    learn: Callable[..., Circuit],
    table: Any,
    kinds: Kinds,
    weights: str | None,
    validation: Any,
    effort: str,
    seed: Seed,
    report: Callable[[float], None],
    target: Any = None,
) -> Circuit:
    """Return the model of a table in parts. `learn` is `fit` with the remaining options, and gets a data frame."""
    require_type("For a file or a Dask frame, weights", weights, str | None, "the name of a column")
    require_type("kinds", kinds, Mapping | None, "a dictionary, such as {'age': 'real'}")
    parts, key = as_parts(table), int(generator(seed).integers(2**63))
    chosen = {**{str(name): kind for name, kind in (kinds or {}).items()}, **({weights: "ignore"} if weights else {})}
    if in_parts(validation):
        validation = _validation_rows(as_parts(validation), key)

    def learned(rows: pd.DataFrame, ignored: list[str], on_progress: Callable[[float], None]) -> Circuit:
        own = None if weights is None else column_weights(rows, weights)
        settings = {"kinds": chosen | dict.fromkeys(ignored, "ignore"), "weights": own, "validation": validation}
        return learn(rows.reset_index(drop=True), **settings, seed=seed, on_progress=on_progress)

    if isinstance(parts, Files) and (whole := parts.whole_if_short(_most_for_memory)) is not None:
        with whole.placing_errors():
            return _noted(learned(whole.frame, [], report), len(whole.frame))
    listed = {name for name, kind in chosen.items() if kind == "discrete"}
    while True:
        survey = Survey(parts, listed)
        size, is_short = _sample_size(len(survey.columns)), survey.count <= _most_for_memory(len(survey.columns))
        rows, spare = survey.draw(survey.count + 1 if is_short else size, int(size * _SPARE_SHARE), key)
        report(_SURVEYED)
        counters = [] if is_short else _row_counters(rows.drop(columns=list(chosen), errors="ignore"), survey.count)
        try:
            if weights is not None and not is_short:
                rows = _with_weight(rows, weights, survey)
            model = learned(rows, counters, lambda done: report(_SURVEYED + (_STRUCTURED - _SURVEYED) * done))
        except CellError as error:
            if error.place not in ("", f"row {error.row}"):  # it is about the validation rows
                raise
            raise CellError(error.problem, row := int(rows.index[error.row]), parts.place(row)) from None
        if is_short:
            return _noted(model, survey.count)
        if not (unlisted := _unlisted(model, survey, chosen)):
            break
        listed |= unlisted  # they looked like numbers in some parts, so only their extremes were noted

    choice = Choice(weights)
    held_out = choice.take(spare, 0, model.schema)[0]
    parts = parts.read_by(model.variables)
    model, total = _refitted(model, parts, choice, held_out, _PASSES[effort], target, report)
    gaps = {name: seen.gaps for name, seen in survey.columns.items()}
    gaps |= dict(zip(model.schema.names, total.gaps.tolist(), strict=True))
    columns = [
        {**note, "missing": gaps[note["name"]], **({"reason": _COUNTS_ROWS} if note["name"] in counters else {})}
        for note in model.notes["columns"]
    ]
    return _noted(refit(model, ()) if stated(model) else model, survey.count, columns=columns, sampled_rows=len(rows))


def _sample_size(columns: int) -> int:
    return min(SAMPLE_ROWS, _SAMPLE_CELLS // max(columns, 1))


def _most_for_memory(columns: int) -> float:
    return _sample_size(columns) * (1 + _SPARE_SHARE)


def _noted(model: Circuit, rows: int, **notes: Any) -> Circuit:
    return model.with_parameters(model.parameters, {**model.notes, "rows": rows, **notes})


def _validation_rows(parts: Parts, key: int) -> pd.DataFrame:
    survey = Survey(parts)
    rows = survey.draw(_sample_size(len(survey.columns)), 0, key)[0]
    name = parts.path.name if isinstance(parts, Files) else "the validation rows"
    return rows.rename(index=lambda row: f"{row + 1} of {name}")  # so that an error names this table


def _row_counters(rows: pd.DataFrame, count: int) -> list[str]:
    """Return the columns that number the rows, which in a sample look like measurements."""

    def counts_rows(column: pd.Series) -> bool:
        span = int(column.max()) - int(column.min()) + 1
        would_collide = len(column) ** 2 > 20 * span  # if the numbers were measurements, ten times or more
        return count <= span < 2 * count and column.is_unique and (would_collide or column.is_monotonic_increasing)

    names = [str(name) for name, own in rows.items() if own.dtype.kind in "iu" and not own.hasnans and counts_rows(own)]
    if names:
        listed = ", ".join(f"{name} ({_COUNTS_ROWS})" for name in names)
        warn(f"Left out of the model: {listed}. To keep a column, give its kind.")
    return names


def _with_weight(rows: pd.DataFrame, name: str, survey: Survey) -> pd.DataFrame:
    """Return the sample with some weight on the rows that stand for a value, since other rows with it may count."""
    weights = column_weights(rows, name)
    if not weights.any():
        raise InputError(f"{name} is zero in all of {len(rows):,} sampled rows. Remove the rows that have no weight.")
    is_raised = (weights == 0) & rows.index.isin(survey.noted)
    return rows.assign(**{name: np.where(is_raised, weights[weights > 0].min(), weights)})


def _unlisted(model: Circuit, survey: Survey, chosen: Mapping[str, Any]) -> set[str]:
    """Return the discrete variables of which the model may lack some states."""
    inferred = {
        v.name for v in model.variables if isinstance(v, Discrete) and not isinstance(chosen.get(v.name), Discrete)
    }
    for name in sorted(inferred):
        if survey.columns[name].has_too_many:
            raise LimitError(
                f"{name} has over {limits.MAX_LISTED_STATES:,} different values, which is the limit for a table that "
                "is read in parts. Set its kind to 'ignore'."
            )
    return {name for name in inferred if not survey.columns[name].is_complete}


def _refitted(
    start: Circuit,
    parts: Parts,
    choice: Choice,
    held_out: Sample,
    passes: int,
    target: Any,
    report: Callable[[float], None],
) -> tuple[Circuit, Tally]:
    """Return the model after passes of EM over all rows, and the sums of the last pass.

    Each unit gains some rows that are spread as it was in `start`. Their number, and when to stop, are chosen by the
    held-out rows, whose counts are taken back out for that purpose only. Where all the rows teach less than the
    sample's smoothing did, the number comes out large, and the model stays near `start`.
    """
    tallier, current, result, best = Tallier(parts, start), start, start, _merit(start, held_out, target)
    scale = 1.0 if start.notes.get("weights") != "relative" else 1 / (held_out.weights.mean() or 1.0)
    floors = np.zeros(len(start.variables))

    def updated(counts: Counts, prior_rows: float) -> Circuit:
        totals = Counts(np.maximum(counts.weights, 0.0) + prior_rows * start.parameters, counts.leaves)
        return start.with_parameters(updated_parameters(current.evaluator, totals, 0.0, 1.0, floors))

    for done in range(1, passes + 1):
        total = tallier.tally(current.parameters, choice)
        own = Tally.of(current, held_out, np.arange(len(held_out.weights)))
        others = combined([(scale, total.counts), (-scale, own.counts)])
        scores = [_merit(updated(others, prior_rows), held_out, target) for prior_rows in _PRIOR_ROWS]
        gain, best, prior_rows = max(scores) - best, max(scores), _PRIOR_ROWS[np.argmax(scores)]
        if gain > 0 or done == 1:
            result, current = updated(combined([(scale, total.counts)]), prior_rows), updated(others, prior_rows)
        report(_STRUCTURED + (1 - _STRUCTURED) * done / passes)
        if gain < _LEAST_GAIN * (len(start.variables) if target is None else 1):
            break
    return result, total


def _merit(model: Circuit, held_out: Sample, target: Any) -> float:
    """Return the mean log-likelihood of some rows, or of their target given their other cells."""
    logs: Floats = log_likelihoods(model, held_out)
    if target is not None:
        cells = held_out.cells.copy()
        cells[model.schema.find(target)] = np.nan
        logs = logs - log_likelihoods(model, Sample(cells, held_out.weights))
    return weighted_sum(logs, held_out.weights) / (held_out.weights.sum() or 1.0)
