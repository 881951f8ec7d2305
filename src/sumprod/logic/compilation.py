"""From a formula to its circuit: as a decision diagram where that is small, and otherwise by PySDD."""

import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import Any

from sumprod.data.schema import Schema
from sumprod.errors import InputError, LimitError, MissingExtraError, SumprodError
from sumprod.files import PathLike
from sumprod.jit import clock
from sumprod.logic import sdd
from sumprod.logic.constraint import Constraint
from sumprod.logic.diagrams import FALSE, OUT_OF_TIME, TRUE, Diagram
from sumprod.logic.formulas import Formula, Variables
from sumprod.logic.gates import ATOM, NO, YES, Gates, variables_of
from sumprod.logic.reading import read_vtree

# A decision diagram is given up after this many steps, about the time that starting PySDD takes. Counting steps instead
# of seconds gives a formula the same circuit on every machine.
_PATIENCE = 100_000
_MOST_SCOPE_BITS = 10**9  # gates times variables


class _Tedious(Exception):
    """The decision diagram is not small."""


def compiled(
    formula: Formula, variables: Variables, vtree: PathLike | None, seconds: float, memory: float
) -> Constraint | None:
    """Return the circuit of a formula, or None if it is unsatisfiable."""
    for name, limit in (("time_limit", seconds), ("memory_limit", memory)):
        if not (isinstance(limit, Real) and limit > 0):
            raise InputError(f"{name} must be a number above 0, not {limit!r}.")
    deadline, diagram = clock() + seconds, Diagram(variables_of(formula, variables))
    if isinstance(formula, Constraint) and formula.variables == diagram.variables and vtree is None:
        return formula
    gates = Gates(Schema(diagram.variables))
    root, unit = gates.add(formula), None
    if vtree is None or root == NO:
        unit = _counted(gates, root, diagram, deadline)
        unit = _decided(gates, root, diagram, deadline) if unit is None else unit
    if unit is None:
        unit = _by_pysdd(gates, root, diagram, vtree, deadline, memory)
    return None if unit == FALSE else Constraint(diagram, unit)


def count_models(formula: Formula, variables: Variables, vtree: PathLike | None, seconds: float, memory: float) -> int:
    """Return the number of assignments that satisfy a formula."""
    if not (own := variables_of(formula, variables)):
        return int(Gates(Schema([])).add(formula) == YES)
    constraint = compiled(formula, own, vtree, seconds, memory)
    return 0 if constraint is None else constraint.model_count


def _levels(gates: Gates) -> list[int]:
    return list(dict.fromkeys([*gates.order, *range(len(gates.schema))]))


def _counted(gates: Gates, root: int, diagram: Diagram, deadline: float) -> int | None:
    """Return the unit of a formula that only counts conditions on single variables, whose state is the count so far."""
    low, high, children = gates.gates[root]
    if root == NO or low == ATOM or any(gates.gates[child][0] != ATOM for child in children):
        return FALSE if root == NO else None
    order, gains = _levels(gates), [[0] * len(variable.states) for variable in diagram.variables]
    for _, position, states in map(gates.gates.__getitem__, children):
        gains[position] = [gain + (states >> state & 1) for state, gain in enumerate(gains[position])]
    to_come = [0] * len(order)
    for level in range(len(order) - 1, 0, -1):
        to_come[level - 1] = to_come[level] + max(gains[order[level]])

    def moves(level: int, count: int) -> Iterator[tuple[tuple[int], int]]:
        for state, gain in enumerate(gains[order[level]]):
            if low - to_come[level] <= (total := count + gain) <= high:
                yield (state,), min(total, low) if total + to_come[level] <= high else total

    return diagram.unrolled([[position] for position in order], 0, moves, deadline)


def _decided(gates: Gates, root: int, diagram: Diagram, deadline: float) -> int | None:
    """Return the unit that decides one variable after another, where the state is what remains of the formula."""
    order = _levels(gates)

    def moves(level: int, gate: int) -> Iterator[tuple[tuple[int], int]]:
        position = order[level]
        for state in range(len(diagram.variables[position].states)):
            if (rest := gates.given(gate, {position: state}, 1 << position)) != NO:
                yield (state,), rest
            if gates.work > patience:
                raise _Tedious

    if len(gates.gates) * len(order) > _MOST_SCOPE_BITS:
        return None
    patience = _PATIENCE + 1000 * gates.compiled_size  # PySDD would have to find a compiled part's order anew
    try:
        return diagram.unrolled([[position] for position in order], root, moves, deadline)
    except _Tedious:
        return None


def _by_pysdd(gates: Gates, root: int, diagram: Diagram, vtree: PathLike | None, deadline: float, memory: float) -> int:
    if find_spec("pysdd") is None:
        raise MissingExtraError("This formula needs PySDD to be compiled. Install it with: pip install 'sumprod[sdd]'")
    job, literals = _boolean(gates, root, diagram)
    with tempfile.TemporaryDirectory(prefix="sumprod-") as name:
        folder = Path(name)
        if vtree is not None:
            if any(len(variable.states) != 2 for variable in diagram.variables):
                raise InputError("A vtree can only be given for binary variables.")
            (folder / "given.vtree").write_text(read_vtree(vtree, len(diagram.variables)).text())
        _run(folder, job, deadline - clock(), memory)
        tree = read_vtree(folder / "result.vtree", job["bits"])
        return sdd.parse((folder / "result.sdd").read_bytes(), "the result of PySDD", tree, diagram, literals)


def _boolean(gates: Gates, root: int, diagram: Diagram) -> tuple[dict[str, Any], dict[int, int]]:
    """Return the formula over numbered bits, as `sdd_worker` takes it, and the unit that each signed bit stands for.

    States that no atom tells apart are a class. Two classes take one bit. More take one each, of which exactly one is
    set, so that a bit which is not set can stand for nothing.
    """
    reached = {root}
    for gate in range(root, YES, -1):
        if gate in reached and gates.gates[gate][0] != ATOM:
            reached.update(gates.gates[gate][2])
    atoms: list[list[int]] = [[] for _ in diagram.variables]
    for gate in sorted(reached):
        if gates.gates[gate][0] == ATOM:
            atoms[gates.gates[gate][1]].append(gate)
    lowered: dict[int, Any] = {gate: gates.gates[gate] for gate in reached}
    literals, bits, required = dict[int, int](), list[list[int]](), [root]

    def literal(bit: int) -> int:
        lowered[number := -2 * abs(bit) - (bit < 0)] = bit  # below all gates, as children are
        return number

    for position, own in enumerate(atoms):
        count, classes = len(diagram.variables[position].states), dict[Any, list[int]]()
        for state in range(count):
            classes.setdefault(state if count == 2 else tuple(gates.gates[g][2] >> state & 1 for g in own), []).append(
                state
            )
        groups, first = list(classes.values()), len(literals) // 2 + 1
        signed = list(range(first, first + len(groups))) if len(groups) != 2 else [-first, first]
        bits.append(sorted(set(map(abs, signed))))
        literals.update({-bit: TRUE for bit in bits[-1]})
        literals.update({bit: diagram.one_of(position, group) for bit, group in zip(signed, groups, strict=True)})
        for gate in own:
            allowed = [
                literal(bit) for bit, group in zip(signed, groups, strict=True) if lowered[gate][2] >> group[0] & 1
            ]
            lowered[gate] = (1, len(allowed), allowed)
        if len(groups) != 2:
            required.append(len(gates.gates) + position)
            lowered[required[-1]] = (1, 1, list(map(literal, signed)))
    order = [bit for position in _levels(gates) for bit in bits[position]]
    return {"bits": len(order), "order": order, "gates": list(lowered.items()), "required": required}, literals


def _run(folder: Path, job: dict[str, Any], seconds: float, memory: float) -> None:
    """Run the worker as a script, which unlike `multiprocessing` never imports the caller's main module."""
    seconds = min(seconds, 1e6)
    limits = {"seconds": math.ceil(seconds) + 1, "bytes": int(min(memory, 2**62)), "path": list(map(str, sys.path))}
    (folder / "job.json").write_text(json.dumps(job | limits))
    command = [sys.executable, "-P", str(Path(__file__).with_name("sdd_worker.py")), str(folder)]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, errors="replace")
    except subprocess.TimeoutExpired:
        raise LimitError(OUT_OF_TIME) from None
    if done.returncode:
        said = (done.stdout + done.stderr).strip()
        if any(word in said.lower() for word in ("alloc", "memory")):
            raise LimitError(f"Compilation was stopped at its memory limit of {memory:,.0f} bytes. Raise memory_limit.")
        raise SumprodError(f"PySDD ended with the status {done.returncode} while compiling. {said[-300:]}".strip())
