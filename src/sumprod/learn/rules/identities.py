"""Finding linear identities, such as a total and its parts, by forward selection on the rows that have the cells."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from sumprod.arrays import Floats
from sumprod.data.grids import Steps
from sumprod.data.rules import LinearRule
from sumprod.data.schema import Schema
from sumprod.data.variables import Date, Discrete, Ordered, Variable
from sumprod.learn.rules.binding import comparable_numbers, days_per_unit, linear_rule
from sumprod.learn.rules.parsing import Comparison, quoted
from sumprod.learn.training import Sample

# These were chosen by hand.
_MOST_COLUMNS = 200
_MOST_TERMS = 40
_SEARCH_ROWS = 1000
_SPARE_ROWS = 12  # distinct ones beyond the number of coefficients, without which any fit could be chance
_LEAST_GAIN = 0.025  # the share of the residual that a further term must explain
_MOST_RESIDUAL = 0.02  # that rounding may leave, in standard deviations of the column
_EXACT = 1e-8  # a smaller residual is the error of floats
_DIGITS = (1, 2, 3, 4, 5, 7, 10, 14)  # to which coefficients are rounded, the fewest first


def identities(schema: Schema, sample: Sample, excepted: Collection[str]) -> list[LinearRule]:
    """Return linear equations that all rows keep, to the rounding of their values. None follows from the others."""
    positions = [p for p, v in enumerate(schema.variables) if _is_numeric(v) and v.name not in excepted]
    if len(positions) > _MOST_COLUMNS or all(schema.state_counts[position] == 2 for position in positions):
        return []
    variables = [schema.variables[position] for position in positions]
    numbers = comparable_numbers(variables, sample.cells[positions])
    few = numbers[:, :: numbers.shape[1] // _SEARCH_ROWS + 1]
    spreads = np.array([_spread(row) for row in few])
    standardised = (few - np.array([_mean(row) for row in few])[:, None]) / np.where(spreads > 0, spreads, 1.0)[:, None]

    rules = []
    left = np.flatnonzero(spreads > 0).tolist()
    for response in reversed(left.copy()):  # a total usually follows its parts
        if response not in left:
            continue
        kept = []
        for terms in _close_fits(standardised, response, [place for place in left if place != response]):
            used = [variables[place] for place in (response, *terms)]
            is_recoding = len(terms) == 1 and all(isinstance(variable, Discrete) for variable in used)
            rule = _equation(schema, used, numbers[[response, *terms]]) if terms and not is_recoding else None
            if rule is not None and not schema.breaks(rule, sample.cells).any():
                kept.append(rule)
        if kept:
            rules.append(min(kept, key=lambda rule: rule.tolerance))
            left.remove(response)
    return rules


def _is_numeric(variable: Variable) -> bool:
    return variable.numbers is not None if isinstance(variable, Discrete) else isinstance(variable, Ordered)


def _mean(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else 0.0


def _spread(values: Floats) -> float:
    return _mean(np.clip(values - _mean(values), -1e150, 1e150) ** 2) ** 0.5


def _close_fits(standardised: Floats, response: int, candidates: list[int]) -> Iterator[list[int]]:
    """Yield growing lists of columns of which one is all but a linear function.

    The first need not be the identity: a discharge is all but its admission, and the length of the stay is the rest.
    """
    terms: list[int] = []
    while len(terms) <= _MOST_TERMS:
        is_complete = ~np.isnan(standardised[[response, *terms]]).any(axis=0)
        table = standardised[:, is_complete]
        if table.shape[1] < len(terms) + _SPARE_ROWS:
            break
        basis = np.linalg.qr(np.column_stack([np.ones(table.shape[1]), table[terms].T]))[0]
        residuals = table[response] - basis @ (basis.T @ table[response])
        residual = np.sqrt(np.mean(residuals**2))
        if residual < _MOST_RESIDUAL:
            yield _needed(table, response, terms)
        if residual < _EXACT:
            break
        residuals /= residual

        others = np.nan_to_num(table[candidates])
        others = (others - (others @ basis) @ basis.T) * ~np.isnan(table[candidates])
        of_residuals = ~np.isnan(table[candidates]) @ residuals**2
        gains = (others @ residuals) ** 2 / ((others**2).sum(axis=1) * of_residuals + 1e-9)
        by_chance = 2 * np.log(len(standardised)) / table.shape[1]
        if not len(gains) or gains.max() < max(_LEAST_GAIN, min(by_chance, 0.3)):
            break
        terms.append(candidates.pop(int(gains.argmax())))


def _needed(table: Floats, response: int, terms: list[int]) -> list[int]:
    """Return the terms without those that were chosen on the way and that the others make idle."""
    design = np.column_stack([table[terms].T, np.ones(table.shape[1])])
    coefficients = np.linalg.lstsq(design, table[response])[0]
    noise = np.sqrt(np.mean((table[response] - design @ coefficients) ** 2))
    return sorted(
        term for term, coefficient in zip(terms, coefficients, strict=False) if abs(coefficient) > noise + 1e-8
    )


def _equation(schema: Schema, variables: list[Variable], numbers: Floats) -> LinearRule | None:
    """Return the equation for the first variable with the roundest coefficients that fit, if there is one."""
    numbers = numbers[:, ~np.isnan(numbers).any(axis=0)]
    if np.unique(numbers[:, : 20 * _SEARCH_ROWS], axis=1).shape[1] < len(numbers) + _SPARE_ROWS:
        return None
    centred = numbers - numbers.mean(axis=1, keepdims=True)
    spreads = centred.std(axis=1) + 1e-300
    fitted = np.linalg.lstsq(centred[1:].T / spreads[1:], centred[0])[0] / spreads[1:]
    steps = np.array([_step(variable) for variable in variables])
    for digits in _DIGITS:
        coefficients = np.array([float(f"{coefficient:.{digits}g}") for coefficient in fitted])
        rests = numbers[0] - coefficients @ numbers[1:]
        float_error = 1e-11 * np.abs(numbers * np.append(1.0, coefficients)[:, None]).max()
        rounding = min(steps @ np.abs(np.append(1.0, coefficients)) / 2, 3 * _MOST_RESIDUAL * spreads[0]) + float_error
        if np.ptp(rests) > 2 * rounding:
            continue
        tolerance = float_error if np.ptp(rests) <= 2 * float_error else rounding
        middle = (rests.min() + rests.max()) / 2
        constants = [0.0, *(float(f"{middle:.{places}g}") for places in (*_DIGITS, 17))]
        constant = next((value for value in constants if np.abs(rests - value).max() <= tolerance), middle)
        names = [variable.name for variable in variables]
        comparison = Comparison(dict(zip(names, [1.0, *(-coefficients).tolist()], strict=True)), -constant, "==")
        rule = linear_rule(_text(names, coefficients, constant), comparison, schema, is_declared=False)
        return replace(rule, tolerance=float(tolerance))
    return None


def _step(variable: Variable) -> float:
    """Return the step to which a variable was rounded, in the unit of its terms."""
    if isinstance(variable, Ordered) and isinstance(variable.grid, Steps):
        return variable.grid.step * days_per_unit(variable)
    return float(variable.whole) * (days_per_unit(variable) if isinstance(variable, Date) else 1.0)


def rounding_of(rule: LinearRule, schema: Schema) -> float:
    """Return how far rounding the values of an equation to their steps can move its slack."""
    variables = [schema.variable(name) for name in rule.names]
    steps = [_step(variable) / days_per_unit(variable) for variable in variables]
    return float(np.abs(rule.coefficients) @ steps / 2)


def _text(names: list[str], coefficients: Floats, constant: float) -> str:
    parts = []
    for name, coefficient in sorted(zip(names[1:], coefficients.tolist(), strict=True), key=lambda term: term[1] < 0):
        factor = "" if abs(coefficient) == 1 else f"{abs(coefficient):.14g} * "
        parts.append(f"{'-' if coefficient < 0 else '+'} {factor}{quoted(name)}")
    if constant:
        parts.append(f"{'-' if constant < 0 else '+'} {abs(constant):.14g}")
    return f"{quoted(names[0])} == {' '.join(parts).removeprefix('+ ')}"
