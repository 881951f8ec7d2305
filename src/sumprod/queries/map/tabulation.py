"""A smaller program with tighter bounds, for a long search under one row of evidence.

A step over no searched variable becomes a number, and one over a few becomes a table with an entry for each choice of
their options. The bound of a table is its greatest allowed entry, where the steps that it replaces let each of their
terms choose for itself.
"""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, log, starts_of
from sumprod.data.evidence import Evidence
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.inputs import GIVEN, Inputs
from sumprod.engine.machine import Machine, bind
from sumprod.engine.program.plan import Plan, Routine
from sumprod.engine.program.steps import ADD, ATOM, MATRIX, Program, drop_unused
from sumprod.jit import kernel
from sumprod.queries.map.options import Bounder, Options, with_atoms_given

_MOST_VARIABLES, _MOST_ENTRIES = 3, 12  # of a table, though one over a single variable may have more entries
_MOST_WORK = 1 << 24  # entries times operands
_LEAST_LOG_WEIGHT = -700.0


class _Tables(NamedTuple):
    variables: Integers  # by step: the searched ones that it is over, then -1
    start: Integers  # by step, and one more; a step that is over too many variables has no entries
    logs: Floats
    option_start: Integers  # by variable, and one more


class _ReadyPlan(Plan):
    def __init__(self, program: Program) -> None:
        self.two_way, self._widest = Routine(program, len(program.kind), 0), 0
        self.cost = len(program.operand) + len(program.kind)


def tabulated(
    evaluator: Evaluator, machine: Machine, positions: list[int], options: list[Options], given: Evidence
) -> Bounder | None:
    """Return the new bounder, or None if the program has matrices, is too large, or needs weights no float can hold."""
    old, layout = machine.plan.two_way.program, evaluator.layout
    if len(old.operand) > _MOST_WORK or (old.kind == MATRIX).any():
        return None
    (atoms, parts), option_start = layout.atoms_of(positions), starts_of([len(own.cells) for own in options])
    variable_of = np.full(len(old.atom_channel), -1)
    variable_of[atoms] = np.arange(len(options)).repeat([len(own.logs) for own in options])
    variables, sizes = np.full((len(old.kind), _MOST_VARIABLES), -1), np.ones(len(old.kind), np.int64)
    _find_scopes(old, variable_of, np.diff(option_start), variables, sizes)
    if sizes @ (np.diff(old.operand_start[old.term_start]) + 1) > _MOST_WORK:
        return None

    tables = _Tables(variables, starts_of(sizes), np.full(sizes.sum(), -np.inf), option_start)
    inputs, features, log_scale = with_atoms_given(evaluator, list(range(len(evaluator.schema))), given, positions)
    steps, first_entry = np.flatnonzero(old.kind == ATOM), np.full(len(variable_of), -1)
    first_entry[old.detail[steps]] = tables.start[steps]
    is_fixed = (variable_of < 0) & (first_entry >= 0)
    tables.logs[first_entry[is_fixed]] = inputs.features[features[is_fixed], 0]
    for own, part in zip(options, parts, strict=True):
        firsts = first_entry[atoms[part]]
        (used,) = np.nonzero(firsts >= 0)
        places = firsts[used] + used if own.logs.ndim == 1 else firsts[used, None] + np.arange(len(own.cells))
        tables.logs[places] = own.logs[used]

    count, terms = int(option_start[-1]), len(old.term_weight) + len(tables.logs)
    program = _blank(option_start, len(old.kind), terms, len(old.operand) + _MOST_VARIABLES * len(tables.logs))
    logs, tops = np.zeros(terms), np.empty(len(old.kind))
    log_weights = log(np.abs(machine.weights.exact))  # the parameters of leaves are among them, unread
    _rewrite(old, log_weights, machine.weights.takes_max, tables, program, logs, tops)
    program = _trimmed(program)
    logs = logs[program.term_weight]
    if logs.min(initial=0.0) < _LEAST_LOG_WEIGHT:
        return None
    weights, every = np.exp(logs), np.arange(count)
    weights.flags.writeable = False  # as the engine was compiled for
    program.term_weight[:] = np.arange(len(weights))
    bound = bind(weights, weights, 1.0, 0.0)._replace(takes_max=program.detail > 0)
    channels = np.array([[GIVEN, start, 0] for start in option_start[:-1]])
    inputs, nothing = Inputs(np.zeros((count, 1)), channels, inputs.coefficients), np.zeros((count, 1), bool)
    machine, log_scale = Machine(_ReadyPlan(program), bound), log_scale + tops[-1]
    return Bounder(machine, np.arange(len(options)), inputs, log_scale, every, every, nothing, [np.zeros(count)])


def _blank(option_start: Integers, steps: int, terms: int, operands: int) -> Program:
    """Return a program with a channel for each variable, an atom and a step for each option, and room for others."""
    atoms, channels = int(option_start[-1]), np.arange(len(option_start) - 1, dtype=np.uint32)
    shapes = [atoms + steps, atoms + steps, atoms + steps + 1, terms, terms + 1, operands, (0, 2)]
    kinds = np.repeat(np.array([ATOM, ADD], np.uint8), [atoms, steps])
    arrays = [np.zeros(shape, np.uint32) for shape in shapes]
    program = Program._make([kinds, *arrays, channels.repeat(np.diff(option_start)), option_start])
    program.detail[:atoms], program.term_weight[:] = np.arange(atoms), np.arange(terms)
    return program


def _trimmed(p: Program) -> Program:
    steps, terms, operands = drop_unused(p, len(p.kind) - 1)
    lengths = [steps, steps, steps, steps + 1, terms, terms + 1, operands, None, None, None]
    return Program._make(array[:length] for array, length in zip(p, lengths, strict=True))


@kernel
def _find_scopes(p: Program, variable_of: Integers, counts: Integers, variables: Integers, sizes: Integers) -> None:
    """Write the variables of each step and the size of its table. All terms are over the variables of the first."""
    for step in range(len(p.kind)):
        if p.kind[step] == ATOM:
            own = variable_of[p.detail[step]]
            variables[step, 0], sizes[step] = own, counts[own] if own >= 0 else 1
            continue
        first, found = np.int64(p.term_start[step]), 0
        for operand in p.operand[p.operand_start[first] : p.operand_start[first + 1]]:
            for variable in variables[operand]:
                if variable >= 0:
                    variables[step, min(found, _MOST_VARIABLES - 1)] = variable
                    found += 1
            sizes[step] *= sizes[operand]
            if found > _MOST_VARIABLES or (found > 1 and sizes[step] > _MOST_ENTRIES):
                sizes[step] = 0


@kernel
def _rewrite(
    old: Program, log_weights: Floats, takes_max: Flags, t: _Tables, new: Program, logs: Floats, tops: Floats
) -> None:
    """Fill the tables, and write a step for each old one. Its `detail` says whether it takes a maximum.

    Each is divided by its bound when all options are allowed, whose log goes to `tops`, as the underflow guard needs.
    """
    atoms, terms, operands, choice = len(new.atom_channel), 0, 0, np.zeros(len(t.option_start), np.int64)
    for step in range(len(old.kind)):
        first, size, top = terms, t.start[step + 1] - t.start[step], -np.inf
        is_max = size > 0 or takes_max[step]
        for item in range(size or np.int64(old.term_start[step + 1]) - np.int64(old.term_start[step])):
            if size:
                rest = item
                for variable in t.variables[step]:
                    if variable >= 0:
                        rest, choice[variable] = divmod(rest, t.option_start[variable + 1] - t.option_start[variable])
                        new.operand[operands] = t.option_start[variable] + choice[variable]
                        operands += 1
                if old.kind[step] != ATOM:
                    t.logs[t.start[step] + item] = _entry(old, log_weights, t, step, choice)
                value = t.logs[t.start[step] + item]
            else:
                term = old.term_start[step] + item
                value = log_weights[old.term_weight[term]]
                for operand in old.operand[old.operand_start[term] : old.operand_start[term + 1]]:
                    value += tops[operand]
                    if t.variables[operand, 0] >= 0:
                        new.operand[operands] = atoms + operand
                        operands += 1
            if value > -np.inf:
                logs[terms], new.operand_start[terms + 1] = value, operands
                terms += 1
                top = max(top, value) if is_max else np.logaddexp(top, value)
            operands = int(new.operand_start[terms])
        for term in range(first, terms):
            logs[term] -= top
        tops[step], new.detail[atoms + step], new.term_start[atoms + step + 1] = top, is_max, terms


@kernel
def _entry(p: Program, log_weights: Floats, t: _Tables, step: int, choice: Integers) -> float:
    """Return the log of a step for one choice of options, from the tables of its operands."""
    total = -np.inf
    for term in range(p.term_start[step], p.term_start[step + 1]):
        value = log_weights[p.term_weight[term]]
        for operand in p.operand[p.operand_start[term] : p.operand_start[term + 1]]:
            place, stride = t.start[operand], 1
            for variable in t.variables[operand]:
                if variable >= 0:
                    place += stride * choice[variable]
                    stride *= t.option_start[variable + 1] - t.option_start[variable]
            value += t.logs[place]
        total = np.logaddexp(total, value) if value > -np.inf else total
    return total
