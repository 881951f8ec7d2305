"""Compiling gates to a d-DNNF: as an ordered decision diagram (OBDD) where that is small, and otherwise as an SDD."""

from collections.abc import Iterator
from numbers import Real
from typing import cast

from sumprod.data.variables import Discrete
from sumprod.errors import InputError
from sumprod.files import PathLike
from sumprod.jit import clock
from sumprod.logic.compilation.by_pysdd import compile_sdd
from sumprod.logic.compilation.ddnnf import DDNNF
from sumprod.logic.compilation.diagrams import FALSE, Diagram
from sumprod.logic.compilation.gates import NO, Gates

# A decision diagram is given up after this many steps, about the time that starting PySDD takes. Counting steps instead
# of seconds gives a formula the same circuit on every machine.
_PATIENCE = 100_000
_PATIENCE_PER_COMPILED_TERM = 1000  # PySDD would have to find the order of a compiled part anew; chosen by hand
_MOST_SCOPE_BITS = 10**9  # gates times variables


class _NotSmall(Exception):
    """The decision diagram has taken too many steps."""


def compile_gates(
    gates: Gates, root: int, vtree: PathLike | None, time_limit: float, memory_limit: float
) -> DDNNF | None:
    """Return the d-DNNF of a gate over all variables of the schema, or None if it is unsatisfiable."""
    if root == NO:
        return None
    deadline = clock() + time_limit
    diagram = Diagram(cast(tuple[Discrete, ...], gates.schema.variables))
    unit = None
    if vtree is None:
        build = _by_counting if _is_cardinality_constraint(gates, root) else _by_conditioning
        unit = build(gates, root, diagram, deadline)
    if unit is None:
        unit = compile_sdd(gates, root, diagram, vtree, deadline, memory_limit)
    return None if unit == FALSE else DDNNF(diagram, unit)


def require_limits(**limits: float) -> None:
    """Raise unless each limit is a number above 0."""
    for name, limit in limits.items():
        if not (isinstance(limit, Real) and limit > 0):
            raise InputError(f"{name} must be a number above 0, not {limit!r}.")


def _is_cardinality_constraint(gates: Gates, root: int) -> bool:
    """Return whether a gate only counts conditions on single variables."""
    _, _, children = gates.gates[root]
    return not gates.is_atom(root) and all(map(gates.is_atom, children))


def _by_counting(gates: Gates, root: int, diagram: Diagram, deadline: float) -> int | None:
    """Return the decision diagram of a cardinality constraint. Its state is how many conditions have held so far."""
    low, high, children = gates.gates[root]
    order = gates.variable_order()
    gains = [[0] * len(variable.states) for variable in diagram.variables]  # the conditions that each state meets
    for child in children:
        _, position, allowed = gates.gates[child]
        gains[position] = [gain + (allowed >> state & 1) for state, gain in enumerate(gains[position])]
    most_to_come = [0] * len(order)  # after each level
    for level in range(len(order) - 1, 0, -1):
        most_to_come[level - 1] = most_to_come[level] + max(gains[order[level]])

    def moves(level: int, count: int) -> Iterator[tuple[tuple[int], int]]:
        for state, gain in enumerate(gains[order[level]]):
            least = count + gain
            most = least + most_to_come[level]
            if most >= low and least <= high:
                # Once the count cannot pass `high`, all counts from `low` up have the same future.
                yield (state,), min(least, low) if most <= high else least

    return diagram.unrolled([[position] for position in order], 0, moves, deadline)


def _by_conditioning(gates: Gates, root: int, diagram: Diagram, deadline: float) -> int | None:
    """Return the decision diagram whose state is what remains of the formula, or None if that is not small."""
    order = gates.variable_order()
    if len(gates.gates) * len(order) > _MOST_SCOPE_BITS:
        return None
    patience = _PATIENCE + _PATIENCE_PER_COMPILED_TERM * gates.compiled_size

    def moves(level: int, gate: int) -> Iterator[tuple[tuple[int], int]]:
        position = order[level]
        for state in range(len(diagram.variables[position].states)):
            remainder = gates.given(gate, {position: state}, 1 << position)
            if remainder != NO:
                yield (state,), remainder
            if gates.work > patience:
                raise _NotSmall

    try:
        return diagram.unrolled([[position] for position in order], root, moves, deadline)
    except _NotSmall:
        return None
