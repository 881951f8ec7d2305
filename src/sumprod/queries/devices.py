"""Batch queries on a GPU. `sumprod.nn` runs them, and is imported only when one is asked for."""

from importlib import import_module
from typing import Any

import numpy as np

from sumprod.arrays import Floats
from sumprod.data.rows import Rows
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.impossible import report_impossible


def device_support() -> Any:
    """Return the module `sumprod.nn.devices.queries`, or raise if PyTorch is not installed."""
    return import_module("sumprod.nn.devices.queries")


def log_likelihoods(evaluator: Evaluator, rows: Rows, given: list[int], device: str) -> Floats:
    """Return the log-probability of the rest of each row, given its cells of the variables at some positions."""
    resident = device_support().resident(evaluator, device)
    logs = resident.log_likelihoods(rows.cells, rows.count)
    if not given:
        return logs
    is_given = np.isin(np.arange(len(rows.schema)), given)[:, None]
    known = resident.log_likelihoods(lambda *span: np.where(is_given, rows.cells(*span), np.nan), rows.count)
    report_impossible(known, rows, "the answer there is NaN")
    return logs - np.where(known > -np.inf, known, np.nan)
