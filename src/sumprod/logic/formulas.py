"""Propositional formulas over the states of named variables.

There is one connective, "between `low` and `high` of these hold". And, or, not and exclusive or are cases of it.
"""

from collections.abc import Iterable, Mapping
from importlib import import_module
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn

from sumprod.data.variables import Discrete, Variable
from sumprod.errors import InputError
from sumprod.files import PathLike

if TYPE_CHECKING:
    from sumprod.logic.constraint import Constraint

Variables = Iterable[str | Variable] | None
_SHOWN_PARTS, _SHOWN_DEPTH = 6, 3
_SPLICED = 256  # a & b & c … is one conjunction up to this length; copying longer ones would take quadratic time


class Formula:
    """A statement that each row meets or not. Formulas combine with `&`, `|`, `^`, `~`, `implies` and `iff`.

    >>> rain, wet = var("rain"), var("wet")
    >>> rule = rain.implies(wet) & (wet | var("cold"))
    >>> rule.count_models(), rule.compile().variables
    (5, (Binary(name='rain'), Binary(name='wet'), Binary(name='cold')))
    """

    declared: tuple[Discrete, ...] = ()  # variables that belong to the formula, in order, even if it never reads them

    def __and__(self, other: Any) -> "Formula":
        return all_of([*_spliced(self, is_all=True), other])

    def __or__(self, other: Any) -> "Formula":
        return any_of([*_spliced(self, is_all=False), other])

    def __xor__(self, other: Any) -> "Formula":
        return exactly(1, [self, other])

    def __invert__(self) -> "Formula":
        return Between(0, 0, (self,))

    def __bool__(self) -> NoReturn:
        raise InputError("A formula is neither true nor false by itself. Write &, | and ~ for and, or and not.")

    def implies(self, other: Any) -> "Formula":
        """Return the formula that fails only where this one holds and the other does not."""
        return any_of(~self, other)

    def iff(self, other: Any) -> "Formula":
        """Return the formula that both hold or neither does."""
        return ~self ^ other

    def compile(
        self,
        variables: Variables = None,
        *,
        vtree: PathLike | None = None,
        time_limit: float = 60,
        memory_limit: float = 2e9,
    ) -> "Constraint":
        """Return the formula as a circuit, or raise if nothing satisfies it.

        `variables` gives their order and states, and may add free ones; by default they come in order of appearance.
        A formula with no small decision diagram in that order goes to PySDD, in a process of its own that is stopped
        after `time_limit` seconds or at `memory_limit` bytes. So does one with a `vtree` file.
        """
        compiled = import_module("sumprod.logic.compilation").compiled(self, variables, vtree, time_limit, memory_limit)
        if compiled is None:
            raise InputError("The formula is unsatisfiable: no assignment of its variables makes it true.")
        return compiled

    def count_models(
        self,
        variables: Variables = None,
        *,
        vtree: PathLike | None = None,
        time_limit: float = 60,
        memory_limit: float = 2e9,
    ) -> int:
        """Return exactly how many assignments satisfy the formula. The options are those of `compile`."""
        return import_module("sumprod.logic.compilation").count_models(self, variables, vtree, time_limit, memory_limit)


class Atom(Formula):
    """That one variable meets a condition. A bare name gets its states when it meets a model or a list of variables."""

    def __init__(self, variable: str | Discrete, condition: Any) -> None:
        self.name, self.condition = variable if isinstance(variable, str) else variable.name, condition
        self.declared = () if isinstance(variable, str) else (variable,)

    def __repr__(self) -> str:
        is_plain = type(self.condition) is int and self.condition == 1
        return f"var({self.name!r})" if is_plain else f"var({self.name!r}, {self.condition!r})"


class Between(Formula):
    """That from `low` to `high` of some formulas hold."""

    def __init__(self, low: int, high: int, parts: tuple[Formula, ...], declared: tuple[Discrete, ...] = ()) -> None:
        self.low, self.high, self.parts, self.declared = low, high, parts, declared

    def __repr__(self) -> str:
        return self._text(_SHOWN_DEPTH)

    def _text(self, depth: int) -> str:
        own, count = self.parts[: _SHOWN_PARTS if depth else 0], len(self.parts)
        shown = [part._text(depth - 1) if isinstance(part, Between) else repr(part) for part in own]
        listed = ", ".join(shown + ["…"] * (count > len(shown)))
        if (self.high, count) == (0, 1):
            return f"~{listed}"
        if self.high == count and self.low in (1, count):
            return f"{'all_of' if self.low == count else 'any_of'}({listed})"
        name = "exactly" if self.low == self.high else "at_least" if self.low else "at_most"
        return f"{name}({self.low or self.high}, [{listed}])"


def var(variable: str | Variable, condition: Any = 1) -> Formula:
    """Return the formula that a variable is 1, or has a state, or meets a condition: a set, an `Interval` or `Not`.

    >>> from sumprod import Discrete
    >>> var(Discrete("island", ["Biscoe", "Dream", "Torgersen"]), {"Biscoe", "Dream"}).count_models()
    2
    """
    return Atom(require_discrete(variable), condition)


def all_of(*parts: Any) -> Formula:
    """Return the conjunction of some formulas or names of binary variables, given one by one or as a list."""
    formulas = _formulas(parts)
    return Between(len(formulas), len(formulas), formulas)


def any_of(*parts: Any) -> Formula:
    """Return the disjunction of some formulas or names of binary variables, given one by one or as a list."""
    if len(parts) == 1 and isinstance(parts[0], Mapping) and len(parts[0]) != 1:
        raise InputError(f"any_of({parts[0]!r:.80}) could mean any of the conditions or all. Give a list of formulas.")
    formulas = _formulas(parts)
    return Between(1, len(formulas), formulas)


def exactly(count: int, parts: Iterable[Any]) -> Formula:
    """Return the formula that exactly `count` of some formulas or binary variables hold.

    >>> exactly(50, [f"x{number}" for number in range(100)]).count_models()
    100891344545564193334812497256
    """
    return Between(_count(count), _count(count), _formulas([parts]))


def at_most(count: int, parts: Iterable[Any]) -> Formula:
    """Return the formula that no more than `count` of some formulas or binary variables hold."""
    return Between(0, _count(count), _formulas([parts]))


def at_least(count: int, parts: Iterable[Any]) -> Formula:
    """Return the formula that `count` or more of some formulas, binary variables or conditions hold.

    >>> at_least(2, {"fever": 1, "cough": 1, "vaccinated": 0}).count_models()
    4
    """
    formulas = _formulas([parts])
    return Between(_count(count), len(formulas), formulas)


def as_formula(part: Any) -> Formula:
    """Return the formula that a name, a variable, a truth value or a dictionary of conditions stands for."""
    if isinstance(part, Formula):
        return part
    if isinstance(part, str | Variable):
        return var(part)
    if isinstance(part, bool):
        return all_of() if part else any_of()
    if isinstance(part, Mapping):
        return all_of(part)
    raise InputError(f"Expected a formula or the name of a binary variable, not {part!r:.80}.")


def require_discrete(variable: Any) -> str | Discrete:
    """Return a name or a discrete variable as it is, and refuse anything else."""
    if not isinstance(variable, str | Discrete):
        raise InputError(f"A formula is over names and discrete variables, and {variable!r:.80} is neither.")
    return variable


def _formulas(parts: Any) -> tuple[Formula, ...]:
    if len(parts) == 1 and isinstance(parts[0], Mapping):  # in the place of the list, so each condition is a part
        return tuple(var(name, condition) for name, condition in parts[0].items())
    is_list = len(parts) == 1 and isinstance(parts[0], Iterable) and not isinstance(parts[0], str)
    if is_list and isinstance(parts[0], set | frozenset):  # whose order, and so that of the columns, changes by the run
        return tuple(sorted(map(as_formula, parts[0]), key=repr))
    return tuple(map(as_formula, parts[0] if is_list else parts))


def _count(count: Any) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral) or count < 0:
        raise InputError(f"The count comes first, and is a whole number from 0 up, not {count!r:.80}.")
    return int(count)


def _spliced(formula: Formula, is_all: bool) -> tuple[Formula, ...]:
    if isinstance(formula, Between) and not formula.declared and (count := len(formula.parts)) < _SPLICED:
        return formula.parts if (formula.low, formula.high) == (count if is_all else 1, count) else (formula,)
    return (formula,)
