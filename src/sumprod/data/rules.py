"""Rules that the rows of a table obey, as a model keeps them. A row with a gap among a rule's columns obeys it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sumprod.arrays import Flags, Floats
from sumprod.data.conditions import Region
from sumprod.data.variables import Variable
from sumprod.errors import InputError

_ROUNDING = 1e-12  # relative to the largest term of a sum


@dataclass(frozen=True)
class Rule:
    """A statement about some variables. A declared one is certain; one that was only found may fail in a new row."""

    text: str
    names: tuple[str, ...]
    is_declared: bool = field(default=False, kw_only=True)

    def is_broken(self, variables: Sequence[Variable], cells: Floats) -> Flags:
        """Return which rows break the rule, given its own variables and their cells as variables by rows."""
        raise NotImplementedError


@dataclass(frozen=True)
class Exclusion(Rule):
    """No row has each of the cells in its region. A logical rule is a few of these, and a range is one."""

    lows: tuple[tuple[float, ...], ...]  # by variable: where each range of its region starts
    highs: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        if len(self.regions) != len(self.names):
            raise InputError(f"The rule {self.text!r} needs a region for each of its variables.")

    @staticmethod
    def of(text: str, regions: Mapping[str, Region], *, is_declared: bool) -> "Exclusion":
        """Return the rule that no row lies in all of some regions, given by the names of their variables."""
        lows = tuple(tuple(region.lows.tolist()) for region in regions.values())
        highs = tuple(tuple(region.highs.tolist()) for region in regions.values())
        return Exclusion(text, tuple(regions), lows, highs, is_declared=is_declared)

    @cached_property
    def regions(self) -> list[Region]:
        """The region of each variable."""
        return [Region.of(lows, highs) for lows, highs in zip(self.lows, self.highs, strict=True)]

    def is_broken(self, variables: Sequence[Variable], cells: Floats) -> Flags:
        return np.all([region.weight_at(row) > 0 for region, row in zip(self.regions, cells, strict=True)], axis=0)


@dataclass(frozen=True)
class OneHot(Rule):
    """At most one of some dummy variables is 1, or exactly one if they are exhaustive."""

    is_exhaustive: bool

    def is_broken(self, variables: Sequence[Variable], cells: Floats) -> Flags:
        return (np.nansum(cells, axis=0) > 1) | (self.is_exhaustive & (cells.sum(axis=0) == 0))


@dataclass(frozen=True)
class Effect:
    """What a variable adds to a score: a line through some points, on the axis of its cells."""

    name: str
    knots: tuple[float, ...]
    heights: tuple[float, ...]

    def __post_init__(self) -> None:
        if not 0 < len(self.knots) == len(self.heights):
            raise InputError(f"The effect of {self.name} needs a height at each of its knots.")

    def at(self, cells: Floats) -> Floats:
        """Return the effect in each row, which is 0 for a gap."""
        return np.nan_to_num(np.interp(cells, self.knots, self.heights))


@dataclass(frozen=True)
class Strata:
    """Groups of rows with true slacks of their own. The sum of the effects, among the cuts, gives a row's group."""

    effects: tuple[Effect, ...]
    cuts: tuple[float, ...]
    true_slacks: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        if not self.effects or len(self.true_slacks) != len(self.cuts) + 1:
            raise InputError("Strata need effects, and slacks on both sides of each cut.")


@dataclass(frozen=True)
class LinearRule(Rule):
    """The *slack*, Σ coefficient · number + constant, is zero, or is at least or more than zero.

    A circuit keeps such a rule only to the width of its bins. Samples and imputations are then moved to keep it
    exactly, the first variable before the others. Where the bins blur a narrow band, as they do a stay of days within
    years, a slack at one of `drawn_slacks` also moves to the same place among `true_slacks`, or among those of its
    row's stratum.
    """

    coefficients: tuple[float, ...]
    constant: float
    relation: str  # "==", ">=" or ">"
    tolerance: float = 0.0  # of an equation, for the rounding of its values
    drawn_slacks: tuple[float, ...] = ()
    true_slacks: tuple[float, ...] = ()
    strata: Strata | None = None

    def __post_init__(self) -> None:
        numbers = [*self.coefficients, self.constant, self.tolerance, *self.drawn_slacks, *self.true_slacks]
        tables = [self.true_slacks, *(self.strata.true_slacks if self.strata else ())]
        is_matched = len(self.coefficients) == len(self.names) and set(map(len, tables)) == {len(self.drawn_slacks)}
        is_finite = all(map(math.isfinite, numbers)) and all(self.coefficients)
        if not (is_matched and is_finite and self.relation in ("==", ">=", ">")):
            raise InputError(f"The rule {self.text!r} needs a relation and a finite coefficient for each variable.")

    def terms(self, variables: Sequence[Variable], cells: Floats) -> Floats:
        """Return each variable's number times its coefficient, as variables by rows."""
        numbers = [variable.numbers_of(row) for variable, row in zip(variables, cells, strict=True)]
        return np.array(self.coefficients)[:, None] * numbers

    def is_broken(self, variables: Sequence[Variable], cells: Floats) -> Flags:
        terms = self.terms(variables, cells)
        slacks = terms.sum(axis=0) + self.constant
        is_exact = len(terms) == 2 and not self.constant and abs(self.coefficients[0]) == abs(self.coefficients[1])
        rounding = 0.0 if is_exact and self.relation != "==" else _ROUNDING * np.abs(terms).max(axis=0)
        if self.relation == "==":
            return np.abs(slacks) > self.tolerance + rounding
        return slacks < -rounding if self.relation == ">=" else slacks <= rounding


RULES = (Exclusion, LinearRule, OneHot)
