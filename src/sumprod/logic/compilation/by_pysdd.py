"""Compiling gates to a sentential decision diagram (SDD) with PySDD, in a process of its own."""

import json
import math
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sumprod.errors import InputError, LimitError, MissingExtraError, SumprodError
from sumprod.files import PathLike
from sumprod.jit import clock
from sumprod.logic.compilation import sdd
from sumprod.logic.compilation.diagrams import OUT_OF_TIME, TRUE, Diagram
from sumprod.logic.compilation.gates import YES, Gates

_WORKER = Path(__file__).with_name("pysdd_worker.py")
# The operating system takes no infinite limits.
_MOST_SECONDS = 1e6
_MOST_BYTES = 2**62


def compile_sdd(
    gates: Gates, root: int, diagram: Diagram, vtree: PathLike | None, deadline: float, memory_limit: float
) -> int:
    """Add the SDD of a gate to a diagram, and return its unit."""
    if find_spec("pysdd") is None:
        raise MissingExtraError("This formula needs PySDD to be compiled. Install it with: pip install 'sumprod[sdd]'")
    encoding = _BooleanEncoding(gates, root, diagram)
    with tempfile.TemporaryDirectory(prefix="sumprod-") as name:
        folder = Path(name)
        if vtree is not None:
            if any(len(variable.states) != 2 for variable in diagram.variables):
                raise InputError("A vtree can only be given for binary variables.")
            (folder / "given.vtree").write_text(sdd.read_vtree(vtree, len(diagram.variables)).text())
        _run_worker(folder, encoding.job(), deadline - clock(), memory_limit)
        final_vtree = sdd.read_vtree(folder / "result.vtree", encoding.bit_count)
        data = (folder / "result.sdd").read_bytes()
        return sdd.parse(data, "the result of PySDD", final_vtree, diagram, encoding.unit_of_literal)


class _BooleanEncoding:
    """A formula over discrete variables as one over bits, numbered from 1. A *literal* is a bit with a sign.

    States that no atom tells apart are a class. Two classes take one bit. More take one each, of which exactly one is
    set, so that a bit which is not set can stand for nothing.
    """

    def __init__(self, gates: Gates, root: int, diagram: Diagram) -> None:
        self.bit_count = 0
        self.unit_of_literal: dict[int, int] = {}
        self._gates = gates
        self._diagram = diagram
        self._required = [root]
        reached = _reached_from(gates, root)
        self._encoded: dict[int, Any] = {gate: gates.gates[gate] for gate in reached}  # as the worker takes them
        atoms_by_variable: list[list[int]] = [[] for _ in diagram.variables]
        for gate in filter(gates.is_atom, sorted(reached)):
            _, position, _ = gates.gates[gate]
            atoms_by_variable[position].append(gate)
        self._bits = [self._encode(position, atoms) for position, atoms in enumerate(atoms_by_variable)]

    def job(self) -> dict[str, Any]:
        """Return the formula as the worker reads it."""
        order = [bit for position in self._gates.variable_order() for bit in self._bits[position]]
        return {"order": order, "gates": list(self._encoded.items()), "required": self._required}

    def _encode(self, position: int, atoms: list[int]) -> range:
        """Give a variable its bits, rewrite its atoms over them, and return them."""
        allowed_states = [self._gates.gates[atom][2] for atom in atoms]
        classes = _classes(len(self._diagram.variables[position].states), allowed_states)
        first = self.bit_count + 1
        self.bit_count += 1 if len(classes) == 2 else len(classes)
        bits = range(first, self.bit_count + 1)
        literals = [-first, first] if len(classes) == 2 else list(bits)
        states_of = dict(zip(literals, classes, strict=True))

        self.unit_of_literal.update({-bit: TRUE for bit in bits})
        for literal, states in states_of.items():
            self.unit_of_literal[literal] = self._diagram.one_of(position, states)
        for atom, allowed in zip(atoms, allowed_states, strict=True):
            options = [self._gate_of(literal) for literal, states in states_of.items() if allowed >> states[0] & 1]
            self._encoded[atom] = (1, len(options), options)
        if len(classes) != 2:
            exactly_one = len(self._gates.gates) + position  # a number that no gate has
            self._encoded[exactly_one] = (1, 1, [self._gate_of(literal) for literal in literals])
            self._required.append(exactly_one)
        return bits

    def _gate_of(self, literal: int) -> int:
        """Return the gate of a literal. Its number is negative, since children come before their parents."""
        gate = -2 * abs(literal) - (literal < 0)
        self._encoded[gate] = literal
        return gate


def _reached_from(gates: Gates, root: int) -> set[int]:
    reached = {root}
    for gate in range(root, YES, -1):
        if gate in reached and not gates.is_atom(gate):
            _, _, children = gates.gates[gate]
            reached.update(children)
    return reached


def _classes(state_count: int, allowed_states: list[int]) -> list[list[int]]:
    """Group the states that some atoms treat alike. A binary variable keeps its bit, as a given vtree expects."""
    if state_count == 2:
        return [[0], [1]]
    classes: dict[tuple[int, ...], list[int]] = {}
    for state in range(state_count):
        truths = tuple(allowed >> state & 1 for allowed in allowed_states)
        classes.setdefault(truths, []).append(state)
    return list(classes.values())


def _run_worker(folder: Path, job: dict[str, Any], seconds: float, memory: float) -> None:
    """Run the worker as a script, which unlike `multiprocessing` never imports the caller's main module."""
    seconds = min(seconds, _MOST_SECONDS)
    limits = {"seconds": math.ceil(seconds) + 1, "bytes": int(min(memory, _MOST_BYTES))}
    (folder / "job.json").write_text(json.dumps({**job, **limits, "path": list(map(str, sys.path))}))
    command = [sys.executable, "-P", str(_WORKER), str(folder)]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, errors="replace")
    except subprocess.TimeoutExpired:
        raise LimitError(OUT_OF_TIME) from None
    if done.returncode:
        output = (done.stdout + done.stderr).strip()
        if any(word in output.lower() for word in ("alloc", "memory")):
            raise LimitError(f"Compilation was stopped at its memory limit of {memory:,.0f} bytes. Raise memory_limit.")
        raise SumprodError(f"PySDD ended with the status {done.returncode} while compiling. {output[-300:]}".strip())
