"""Likelihoods of rows and probabilities of events: the upward pass alone."""

import math

import numpy as np

from sumprod.arrays import Floats, log
from sumprod.data.evidence import Evidence
from sumprod.data.rows import Rows
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.impossible import report_impossible, require_possible
from sumprod.engine.routing import in_batches, log_mass, log_partition
from sumprod.queries.devices import device_support


def log_likelihoods(evaluator: Evaluator, rows: Rows, given: Evidence | None = None) -> Floats:
    """Return the log-probability of each row, or its log-density, with missing cells summed out."""
    log_given = log_partition(evaluator) if given is None else _log_mass_of_given(evaluator, given)

    def chunk(start: int, stop: int) -> None:
        logs[start:stop] = _joint_log_mass(evaluator, Evidence(rows.cells(start, stop), {}), given) - log_given

    logs = np.empty(rows.count)
    if rows.count == 1:
        chunk(0, 1)
    else:
        in_batches(evaluator, rows.count, chunk, expanded=() if given is None else given.regions)
    return logs


def conditional_log_likelihoods(evaluator: Evaluator, rows: Rows, given: list[int]) -> Floats:
    """Return the log-probability of the rest of each row, given its cells of the variables at some positions."""

    def chunk(start: int, stop: int) -> None:
        cells = rows.cells(start, stop)
        known = np.full_like(cells, np.nan)
        known[given] = cells[given]
        logs[:, start:stop] = [log_mass(evaluator, Evidence(part, {})) for part in (cells, known)]

    logs = np.empty((2, rows.count))
    in_batches(evaluator, rows.count, chunk)
    report_impossible(logs[1], rows, "the answer there is NaN")
    return logs[0] - np.where(logs[1] > -np.inf, logs[1], np.nan)


def device_log_likelihoods(evaluator: Evaluator, rows: Rows, given: list[int], device: str) -> Floats:
    """Return the same from a GPU."""
    resident = device_support().resident(evaluator, device)
    logs = resident.log_likelihoods(rows.cells, rows.count)
    if not given:
        return logs
    is_given = np.isin(np.arange(len(rows.schema)), given)[:, None]
    known = resident.log_likelihoods(lambda *span: np.where(is_given, rows.cells(*span), np.nan), rows.count)
    report_impossible(known, rows, "the answer there is NaN")
    return logs - np.where(known > -np.inf, known, np.nan)


def log_probability(evaluator: Evaluator, event: Evidence, given: Evidence) -> float:
    """Return ln P(event | given), which is a log-density in each real variable that the event gives one value."""
    log_given = _log_mass_of_given(evaluator, given)
    log_ratio = float(_joint_log_mass(evaluator, event, given)[0]) - log_given
    is_density = any(not evaluator.schema.variables[v].whole for v in np.flatnonzero(~np.isnan(event.cells[:, 0])))
    is_weighted = any((region.weights > 1).any() for region in event.regions.values())
    return log_ratio if is_density or is_weighted else min(log_ratio, 0.0)  # rounding must not lift it above 1


def _log_mass_of_given(evaluator: Evaluator, given: Evidence) -> float:
    log_given = float(log_mass(evaluator, given)[0])
    require_possible(log_given, given, evaluator.schema)
    return log_given


def _joint_log_mass(evaluator: Evaluator, evidence: Evidence, given: Evidence | None) -> Floats:
    if given is None:
        return log_mass(evaluator, evidence)
    both, contradicts = evidence.combined(given)
    logs = np.where(contradicts, -math.inf, 0.0)
    is_open = np.isnan(both.cells[list(both.regions)]).any(axis=0)
    if is_open.all() or not both.regions:
        return logs + log_mass(evaluator, both)
    for position, region in both.regions.items():  # at an observed cell a region is just a weight, which is far faster
        logs[~is_open] += log(region.weight_at(both.cells[position, ~is_open]))
    for own, regions in ((~is_open, {}), (is_open, both.regions)):
        if len(rows := np.flatnonzero(own & (logs > -math.inf))):
            logs[rows] += log_mass(evaluator, Evidence(both.cells.take(rows, axis=1), regions))
    return logs
