"""Finding the values that a numeric column can have: round steps, a short list, or a calendar."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from sumprod.arrays import Floats
from sumprod.data.grids import Grid, Listed, Steps
from sumprod.data.variables import Date, Number, Ordered
from sumprod.learn.bins import LEAST_ROWS

_MOST_DECIMALS = 9
_MOST_LISTED = 64
_ROWS_PER_LISTED = 10  # on average; with fewer, values that the table lacks are likely
_CHANCE = 1e-4  # that values on a finer grid would all fall on a coarser one
_FLOAT64_ERROR = 1e-13  # relative to the larger values, after a little arithmetic
_FLOAT32_ERROR = 1.2e-7
_PRINTING_ERROR = 1e-12  # of a float32 that was written as text and read as a float64
_MOST_ERROR = 0.02  # of a step; with more, numbers would seem to lie on any grid

# These were chosen by hand.
_ROUND_STEPS = [float(f"{digits}e{power}") for power in range(0, -7, -1) for digits in (5, 1)][1:]
_FEWEST_USUAL = 20  # distinct values
_MOST_OFF = 0.05  # of the rows, that lie between the points of their column's usual step
_MOST_CHANGE = 0.05  # of such a value
_MOST_POINTS = 1e6  # from zero to the largest value

# Each pandas frequency, with the share of all days that it takes.
_CALENDARS = {"YS": 1 / 365, "YE": 1 / 365, "QS": 1 / 91, "QE": 1 / 91, "MS": 1 / 30, "ME": 1 / 30, "B": 5 / 7}
_CALENDAR_MARGIN = pd.Timedelta(days=20 * 365)  # that a calendar reaches beyond the table's dates
_LONGEST_CALENDAR = pd.Timedelta(days=100 * 365)


def with_grid(variable: Ordered, numbers: Floats, weights: Floats) -> Ordered:
    """Return a variable on the grid that all of some observed numbers lie on, or unchanged if there is none.

    >>> from sumprod import Real
    >>> with_grid(Real("creatinine"), np.array([0.9, 1.2, 1.3]), np.ones(3)).grid
    Steps(step=0.1, origin=0.0)
    """
    values, place = np.unique(numbers, return_inverse=True)
    if isinstance(variable, Date):
        grid = _calendar(variable, values) or _steps(values)
    else:
        counts = np.bincount(place, weights).astype(float)
        steps = _steps(values)
        grid = _short_list(values, counts, steps) or _usual_steps(values, counts, steps) or steps
    is_plain = variable.whole and grid == Steps(1.0)
    return variable if grid is None or is_plain else replace(variable, grid=grid)


def with_declared_step(variable: Number) -> Number:
    """Return a variable whose `step`, if it has one, has become its grid."""
    if variable.step is None or variable.grid is not None:
        return variable
    return replace(variable, step=None, grid=Steps(float(variable.step)))


def _steps(values: Floats) -> Steps | None:
    """Return the coarsest even grid that chance does not explain, for distinct values in rising order."""
    decimals = _decimals(values)
    if decimals is None:
        return None
    units = np.round(values * 10.0**decimals).astype(np.int64)
    units = np.unique(units)
    divisor = int(np.gcd.reduce(units - units[0]))
    if divisor < 2 or (len(units) - 2) * math.log(divisor) < -math.log(_CHANCE):  # two fit any grid
        divisor = 1
    return Steps(divisor / 10**decimals, int(units[0]) % divisor / 10**decimals)


def _usual_steps(values: Floats, counts: Floats, exact: Steps | None) -> Steps | None:
    """Return a round step that nearly all of a column's fractions lie on, where a few were averaged or written finer.

    Those few must be rare each, and so near a grid point that rounding hardly changes them.
    """
    if len(values) < _FEWEST_USUAL or (values == np.floor(values)).all() or np.abs(values).max() > 1e12:
        return None
    spread = float(np.sqrt(np.cov(values, aweights=counts)))
    for step in _ROUND_STEPS:
        if exact is not None and step <= exact.step:
            break
        if not np.abs(values).max() / _MOST_POINTS < step < spread / 4:
            continue
        errors = np.abs(values - step * np.round(values / step))
        is_off = errors > _MOST_ERROR * step
        is_rare = counts[is_off].sum() <= _MOST_OFF * counts.sum()
        is_heaped = counts[is_off].max(initial=0.0) >= max(LEAST_ROWS, 0.01 * counts.sum())
        if is_rare and not is_heaped and (errors <= _MOST_CHANGE * np.abs(values))[is_off].all():
            return Steps(step)
    return None


def _decimals(values: Floats) -> int | None:
    """Return the number of decimal places to which all values were rounded, or None if they were not."""
    largest = float(np.abs(values).max())
    if largest < 2.0**52 and (values == np.floor(values)).all():
        return 0
    was_float32 = largest < 1e30 and np.allclose(values.astype(np.float32), values, _PRINTING_ERROR, 0.0)
    # A sentinel such as 1e9 must not make tiny values look like zeros with an error.
    sizes = np.maximum(np.abs(values), np.quantile(np.abs(values), 0.9, method="nearest"))
    for decimals in range(1, _MOST_DECIMALS + 1):
        errors = (_FLOAT32_ERROR if was_float32 else _FLOAT64_ERROR) * sizes * 10**decimals
        if errors.max() > _MOST_ERROR:
            break
        scaled = values * 10.0**decimals
        if (np.abs(scaled - np.round(scaled)) <= errors).all():
            return decimals
    return None


def _short_list(values: Floats, counts: Floats, steps: Steps | None) -> Grid | None:
    """Return a list of a few values that all recur, such as prices or codes; or their steps, if those are even."""
    if steps is not None:
        positions, place = np.unique(np.round(steps.positions(values)), return_inverse=True)
        values = steps.numbers(positions)
        counts = np.bincount(place, counts).astype(float)
    is_short = 2 <= len(values) <= _MOST_LISTED and counts.mean() >= _ROWS_PER_LISTED
    if not (is_short and counts.min() >= LEAST_ROWS):
        return None
    if steps is None or np.ptp(np.diff(positions)):
        return Listed(tuple(values))
    stride = positions[1] - positions[0]
    step = Steps(steps.step).numbers(stride)
    return Steps(float(step), float(steps.numbers(positions[0] % stride)))


def _calendar(variable: Date, values: Floats) -> Grid | None:
    """Return the days of a calendar whose gaps are uneven, such as the ends of months, if all dates are among them."""
    dates = pd.DatetimeIndex(variable.values_of(values))
    if variable.unit not in ("D", "s") or len(dates) < 3 or dates[-1] - dates[0] > _LONGEST_CALENDAR:
        return None
    days = dates.tz_localize(None)
    if not days.is_normalized or not 1800 < days[0].year < 2100:
        return None
    if len(days) > 7 and days.day_of_week.nunique() == 1 and dates.tz is None:  # weeks are even steps
        return None
    # Changes of the clocks make even the midnights of a zone uneven.
    calendars = _CALENDARS if dates.tz is None else {**_CALENDARS, "D": 1 / 24}
    for frequency, share in calendars.items():
        offset = pd.tseries.frequencies.to_offset(frequency)
        if share ** len(days) > _CHANCE or not all(map(offset.is_on_offset, days[:: len(days) // 50 + 1])):
            continue
        calendar = pd.date_range(days[0] - _CALENDAR_MARGIN, days[-1] + _CALENDAR_MARGIN, freq=frequency)
        if days.isin(calendar).all():
            local = calendar.tz_localize(dates.tz, ambiguous="NaT", nonexistent="NaT").dropna()
            return Listed(tuple(variable.encode(local.array)))
    return None
