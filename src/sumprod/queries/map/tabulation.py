"""A smaller program with tighter bounds, for a long search under one row of evidence.

A step over no searched variable becomes a number, and one over a few becomes a table with an entry for each choice of
their options. The bound of a table is its greatest allowed entry, where the steps that it replaces let each of their
terms choose for itself.
"""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import LOG_RANGE, Flags, Floats, Integers, log, starts_of
from sumprod.engine.inputs import GIVEN, Inputs
from sumprod.engine.machine import Machine, bind
from sumprod.engine.program.plan import Plan
from sumprod.engine.program.steps import ADD, ATOM, MATRIX, Program, Sizes, blank, cut_to_root
from sumprod.jit import kernel
from sumprod.queries.map.bounding import Bounder
from sumprod.queries.map.options import Problem

# These were chosen by hand.
_MOST_VARIABLES = 3  # of a table
_MOST_ENTRIES = 12  # of a table over more than one variable
_MOST_WORK = 1 << 24  # entries times operands


class _Tables(NamedTuple):
    variables: Integers  # by step: the searched ones that it is over, then -1
    start: Integers  # by step, and one more; a step that is over too many variables has no entries
    logs: Floats  # by entry
    option_start: Integers  # by variable, and one more


def tabulated(problem: Problem, machine: Machine) -> Bounder | None:
    """Return the new bounder, or None if the program has matrices, is too large, or needs weights no float can hold."""
    old = machine.program
    if len(old.operand) > _MOST_WORK or (old.kind == MATRIX).any():
        return None
    tables = _empty_tables(problem, old)
    if tables is None:
        return None
    every_variable = list(range(len(problem.evaluator.schema)))
    (inputs, log_scale), features = problem.with_atoms_given(every_variable)
    _fill_atoms(problem, old, tables, atom_logs=inputs.features[features, 0])

    program = _blank_program(old, tables)
    term_logs = np.zeros(len(program.term_weight))
    step_logs = np.empty(len(old.kind))
    log_weights = log(np.abs(machine.weights.exact))  # the parameters of leaves are among them, unread
    _rewrite(old, log_weights, machine.weights.takes_max, tables, program, term_logs, step_logs)
    cut_to_root(program, len(program.kind) - 1)
    term_logs = term_logs[program.term_weight]
    if term_logs.min(initial=0.0) < -LOG_RANGE:
        return None
    weights = np.exp(term_logs)
    weights.flags.writeable = False  # as the engine was compiled for
    program.term_weight[:] = np.arange(len(weights))

    new_machine = Machine(Plan(program, weights), bind(weights, weights, largest=1.0, log_gain=0.0))
    option_count = len(program.atom_channel)
    channels = np.array([[GIVEN, start, 0] for start in problem.option_start[:-1]])
    return Bounder(
        machine=new_machine.with_maxima(program.detail > 0),
        channel_variable=np.arange(len(channels)),
        inputs=Inputs(np.zeros((option_count, 1)), channels, inputs.coefficients),
        log_scales=np.asarray(log_scale) + step_logs[-1],
        atoms=np.arange(option_count),
        features=np.arange(option_count),
        is_observed=np.zeros((option_count, 1), bool),
        logs=[np.zeros(option_count)],
    )


def _empty_tables(problem: Problem, program: Program) -> _Tables | None:
    """Return the table of each step, or None if they would take too long to fill."""
    atoms, _ = problem.evaluator.layout.atoms_of(problem.positions)
    variable_of = np.full(len(program.atom_channel), -1)
    variable_of[atoms] = np.arange(len(problem.options)).repeat([len(options.logs) for options in problem.options])
    variables = np.full((len(program.kind), _MOST_VARIABLES), -1)
    sizes = np.ones(len(program.kind), np.int64)
    _find_scopes(program, variable_of, np.diff(problem.option_start), variables, sizes)
    operand_counts = np.diff(program.operand_start[program.term_start])
    if sizes @ (operand_counts + 1) > _MOST_WORK:
        return None
    return _Tables(variables, starts_of(sizes), np.full(sizes.sum(), -np.inf), problem.option_start)


def _fill_atoms(problem: Problem, program: Program, tables: _Tables, atom_logs: Floats) -> None:
    """Fill the tables of the ATOM steps: by option for a searched variable, and otherwise from `atom_logs`."""
    searched_atoms, parts = problem.evaluator.layout.atoms_of(problem.positions)
    steps = np.flatnonzero(program.kind == ATOM)
    first_entry = np.full(len(program.atom_channel), -1)  # by atom; -1 for one that has no step
    first_entry[program.detail[steps]] = tables.start[steps]
    is_fixed = first_entry >= 0
    is_fixed[searched_atoms] = False
    tables.logs[first_entry[is_fixed]] = atom_logs[is_fixed]
    for options, part in zip(problem.options, parts, strict=True):
        firsts = first_entry[searched_atoms[part]]
        (used,) = np.nonzero(firsts >= 0)
        if options.logs.ndim == 1:  # each atom is positive at its own option alone
            tables.logs[firsts[used] + used] = options.logs[used]
        else:
            tables.logs[firsts[used, None] + np.arange(len(options.cells))] = options.logs[used]


def _blank_program(old: Program, tables: _Tables) -> Program:
    """Return a program with a channel for each variable, an atom and a step for each option, and room for others."""
    option_start = tables.option_start
    option_count = int(option_start[-1])
    sizes = Sizes(
        steps=option_count + len(old.kind),
        terms=len(old.term_weight) + len(tables.logs),
        operands=len(old.operand) + _MOST_VARIABLES * len(tables.logs),
    )
    atom_channel = np.arange(len(option_start) - 1, dtype=np.uint32).repeat(np.diff(option_start))
    program = blank(sizes, atom_channel, option_start, has_lookups=False)
    program.kind[:option_count] = ATOM
    program.kind[option_count:] = ADD
    program.detail[:option_count] = np.arange(option_count)
    program.term_weight[:] = np.arange(sizes.terms)
    return program


@kernel
def _find_scopes(
    program: Program, variable_of: Integers, option_counts: Integers, variables: Integers, sizes: Integers
) -> None:
    """Write the variables of each step and the size of its table. All terms are over the variables of the first."""
    for step in range(len(program.kind)):
        if program.kind[step] == ATOM:
            searched = variable_of[program.detail[step]]
            variables[step, 0] = searched
            sizes[step] = option_counts[searched] if searched >= 0 else 1
            continue
        first_term = np.int64(program.term_start[step])
        found = 0
        for operand in program.operand[program.operand_start[first_term] : program.operand_start[first_term + 1]]:
            for variable in variables[operand]:
                if variable >= 0:
                    variables[step, min(found, _MOST_VARIABLES - 1)] = variable
                    found += 1
            sizes[step] *= sizes[operand]
            if found > _MOST_VARIABLES or (found > 1 and sizes[step] > _MOST_ENTRIES):
                sizes[step] = 0


@kernel
def _rewrite(
    old: Program,
    log_weights: Floats,
    takes_max: Flags,
    tables: _Tables,
    new: Program,
    term_logs: Floats,
    step_logs: Floats,
) -> None:
    """Fill the tables, and write a step for each old one. Its `detail` says whether it takes a maximum.

    A table has a term for each entry, and any other step keeps its terms. As the underflow guard needs, each step is
    divided by its bound when all options are allowed, whose log goes to `step_logs`.
    """
    first_step = len(new.atom_channel)  # after those of the options
    choice = np.zeros(len(tables.option_start), np.int64)  # by variable: its option in the current entry
    terms = operands = 0  # written so far
    for step in range(len(old.kind)):
        first_term = terms
        size = tables.start[step + 1] - tables.start[step]
        old_term_count = np.int64(old.term_start[step + 1]) - np.int64(old.term_start[step])
        is_max = size > 0 or takes_max[step]
        log_bound = -np.inf
        for item in range(size or old_term_count):
            if size:
                rest = item
                for variable in tables.variables[step]:
                    if variable >= 0:
                        first_option = tables.option_start[variable]
                        rest, choice[variable] = divmod(rest, tables.option_start[variable + 1] - first_option)
                        new.operand[operands] = first_option + choice[variable]
                        operands += 1
                if old.kind[step] != ATOM:
                    tables.logs[tables.start[step] + item] = _entry(old, log_weights, tables, step, choice)
                log_term = tables.logs[tables.start[step] + item]
            else:
                old_term = old.term_start[step] + item
                log_term = log_weights[old.term_weight[old_term]]
                for operand in old.operand[old.operand_start[old_term] : old.operand_start[old_term + 1]]:
                    log_term += step_logs[operand]
                    if tables.variables[operand, 0] >= 0:
                        new.operand[operands] = first_step + operand
                        operands += 1
            if log_term > -np.inf:
                term_logs[terms] = log_term
                terms += 1
                new.operand_start[terms] = operands
                log_bound = max(log_bound, log_term) if is_max else np.logaddexp(log_bound, log_term)
            operands = int(new.operand_start[terms])  # which takes back those of a term that is zero
        for term in range(first_term, terms):
            term_logs[term] -= log_bound
        step_logs[step] = log_bound
        new.detail[first_step + step] = is_max
        new.term_start[first_step + step + 1] = terms


@kernel
def _entry(program: Program, log_weights: Floats, tables: _Tables, step: int, choice: Integers) -> float:
    """Return the log of a step for one choice of options, from the tables of its operands."""
    log_total = -np.inf
    for term in range(program.term_start[step], program.term_start[step + 1]):
        log_term = log_weights[program.term_weight[term]]
        for operand in program.operand[program.operand_start[term] : program.operand_start[term + 1]]:
            entry = tables.start[operand]
            stride = 1
            for variable in tables.variables[operand]:
                if variable >= 0:
                    entry += stride * choice[variable]
                    stride *= tables.option_start[variable + 1] - tables.option_start[variable]
            log_term += tables.logs[entry]
        if log_term > -np.inf:
            log_total = np.logaddexp(log_total, log_term)
    return log_total
