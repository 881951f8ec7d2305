"""Moving drawn or imputed cells so that they keep a model's linear rules exactly, and not just to the nearest bin."""

from collections.abc import Mapping

import numpy as np

from sumprod.arrays import Flags, Floats
from sumprod.data.conditions import Region, applicable_region
from sumprod.data.rules import LinearRule, Rule
from sumprod.engine.atoms import NumberAtoms
from sumprod.engine.evaluator import Evaluator

_ROUNDS = 4  # in which keeping one rule may break another
_MARGIN = 1e-9  # by which a real number passes a strict bound, relative to its size


class Obeying:
    """Rows, as variables by rows, of which the free cells may be changed in place."""

    def __init__(self, evaluator: Evaluator, cells: Floats, is_free: Flags, regions: Mapping[int, Region]) -> None:
        self._evaluator = evaluator
        self._schema = evaluator.schema
        self._cells = cells
        self._is_free = is_free
        self._regions = regions
        linear = [rule for rule in self._schema.rules if isinstance(rule, LinearRule)]
        self._equations = [rule for rule in linear if rule.relation == "=="]
        self._orders = [rule for rule in linear if rule.relation != "=="]

    def move(self) -> None:
        """Move free cells to keep the linear rules, as far as their ranges allow."""
        self._narrow_all()
        for _ in range(_ROUNDS):
            for rule in self._orders:
                self._solve(rule, self._breaks(rule), self._is_free)
            self._solve_equations()
            if not any(self._breaks(rule).any() for rule in self._orders):
                break

    def narrow(self, rule: LinearRule) -> Floats:
        """Turn each slack that the bins have blurred into the true one of the same rank. Return those, or else NaN."""
        slacks = self._schema.slacks(rule, self._cells)
        is_blurred = slacks <= rule.drawn_slacks[-1]
        goals = np.where(is_blurred, np.interp(slacks, rule.drawn_slacks, rule.true_slacks), np.nan)
        strata = rule.strata
        if strata is not None and all(effect.name in self._schema.positions for effect in strata.effects):
            scores = sum(effect.at(self._cells[self._schema.find(effect.name)]) for effect in strata.effects)
            stratum_of = np.searchsorted(strata.cuts, scores)
            for stratum, true_slacks in enumerate(strata.true_slacks):
                rows = is_blurred & (stratum_of == stratum)
                goals[rows] = np.interp(slacks[rows], rule.drawn_slacks, true_slacks)
        self._solve(rule, is_blurred, self._is_free, goals)
        return goals

    def broken(self, *, only_declared: bool = False) -> Flags:
        """Return the rows in which a free cell takes part in a broken rule, or lies outside its region."""
        is_broken = np.zeros(self._cells.shape[1], bool)
        for rule in self._schema.rules:
            if rule.is_declared or not only_declared:
                is_broken |= self._breaks(rule)
        for position, region in self._regions.items():
            is_broken |= self._is_free[position] & (region.weight_at(self._cells[position]) == 0)
        return is_broken

    def _narrow_all(self) -> None:
        """Narrow each band. If one of a chain had to move an earlier band's cell, that band's other cell follows."""
        narrowed = [(rule, self.narrow(rule)) for rule in self._orders if rule.drawn_slacks]
        if len(narrowed) < 2:
            return
        is_open = self._is_free.copy()
        for rule, goals in reversed(narrowed):
            self._solve(rule, ~np.isnan(goals), is_open, goals)
            is_open[self._schema.find_all(rule.names)] &= np.isnan(goals)

    def _breaks(self, rule: Rule) -> Flags:
        is_changeable = self._is_free[self._schema.find_all(rule.names)].any(axis=0)
        return is_changeable & self._schema.breaks(rule, self._cells)

    def _solve_equations(self) -> None:
        """Solve each equation once. One with a single open cell goes first, since it leaves no choice."""
        is_open = self._is_free.copy()
        positions = [self._schema.find_all(rule.names) for rule in self._equations]

        def settle(place: int, rows: Flags) -> bool:
            if not rows.any():
                return False
            self._solve(self._equations[place], rows & self._breaks(self._equations[place]), is_open)
            is_open[positions[place]] &= ~rows
            return True

        def settle_forced() -> bool:
            return any(settle(place, is_open[used].sum(axis=0) == 1) for place, used in enumerate(positions))

        for place, used in enumerate(positions):
            while settle_forced():
                pass
            settle(place, is_open[used].sum(axis=0) > 0)

    def _solve(self, rule: LinearRule, is_wrong: Flags, is_open: Flags, goals: Floats | None = None) -> None:
        """Give some rows a slack, by default the least allowed. What one variable cannot take passes to the next."""
        positions = self._schema.find_all(rule.names)
        variables = [self._schema.variables[position] for position in positions]
        for place, (position, variable) in enumerate(zip(positions, variables, strict=True)):
            rows = np.flatnonzero(is_wrong & is_open[position])
            if not len(rows):
                continue
            cells = self._cells[positions].take(rows, axis=1)
            rest = np.delete(rule.terms(variables, cells), place, axis=0).sum(axis=0) + rule.constant
            numbers = ((0.0 if goals is None else goals[rows]) - rest) / rule.coefficients[place] + 0.0
            cells[place] = variable.nearest_cells(numbers)
            if rule.relation != "==":  # the nearest cell may lie on the wrong side
                step = 1.0 if variable.whole else _MARGIN * (np.abs(numbers) + np.abs(rest))
                cells[place] += np.sign(rule.coefficients[place]) * step * rule.is_broken(variables, cells)
            cells[place] = np.clip(cells[place], *self._ends(position))
            self._cells[position, rows] = cells[place]
            is_wrong = is_wrong.copy()
            is_wrong[rows] = rule.is_broken(variables, cells)

    def _ends(self, position: int) -> tuple[float, float]:
        """Return the least and the greatest cell that a variable may take."""
        region = applicable_region(self._schema.variables[position])
        if position in self._regions:
            region = region.intersect(self._regions[position])
        atoms = self._evaluator.atoms(position)
        if isinstance(atoms, NumberAtoms):
            lows, highs = atoms.ends(region)
        else:
            lows = highs = np.flatnonzero(atoms.log_masses(region) > -np.inf).astype(float)
        return float(lows.min(initial=2.0**62)), float(highs.max(initial=-(2.0**62)))
