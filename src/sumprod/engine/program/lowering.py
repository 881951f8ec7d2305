"""Turning a graph into a program.

The graph stays as the user made it. The program runs depth-first, fuses each product or table into the node that reads
it, folds constants into weights, and leaves out everything that a zero makes irrelevant.
"""

from typing import Any, NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.engine.program.steps import ADD, ATOM, CODES, CONSTANT, MATRIX, ROW, Program, drop_unused
from sumprod.errors import InputError, LimitError
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, SUM, Arrays, Graph
from sumprod.graph.units import child_unit, mapped
from sumprod.jit import helper, kernel

_MATRIX_FROM = 3  # outputs; a narrower dense sum is faster as separate sums
_ZERO = -1  # in place of the step of a unit that is zero for all evidence
_STEPS, _TERMS, _OPERANDS = range(3)
_FUSED, _OVER_NO_VARIABLE, _TABLE, _LOOKUP, _MATRIX = (1 << bit for bit in range(5))


class Wiring(NamedTuple):
    """How the input nodes of a graph stand on atoms."""

    first_atom: Integers  # by node; NONE for constants and inner nodes
    is_table: Any  # by node: whether each unit is a weighted sum over a channel, and not itself one atom
    channel_start: Integers  # by channel, and one more
    may_look_up: Any  # by channel: whether observed cells always reach it in the STATES form


class _Work(NamedTuple):
    """The state of a lowering in progress."""

    traits: Integers  # by node
    first_atom: Integers
    first_unit: Integers
    unit_step: Integers  # by unit of the nodes that are not fused
    atom_step: Integers  # by atom
    codes_step: Integers  # by channel
    filled: Integers  # the numbers of steps, terms and operands so far
    one: int  # the position of the weight 1, which follows a 0


def lower(graph: Graph, wiring: Wiring, weights: Floats, look_up: bool) -> Program:
    """Return the program of a graph. It is right for all weights that are zero wherever these are."""
    a, parents, channels = graph.arrays, graph.edge_parent, len(wiring.may_look_up)
    atom_channel = np.repeat(np.arange(channels, dtype=np.uint32), np.diff(wiring.channel_start))
    is_constant = np.array([scope == 0 for scope in graph.scopes])
    is_lookup = wiring.is_table & look_up
    is_lookup[is_lookup] = wiring.may_look_up[atom_channel[wiring.first_atom[is_lookup]]]
    has_rows = (a.kind == DENSE) | (wiring.is_table & ~is_lookup)
    is_matrix = has_rows & (a.width >= _MATRIX_FROM) & ~is_constant
    fan_in, columns = np.diff(a.edge_start), np.append(a.block_columns, 1)[a.block]
    terms = np.where(is_matrix, 1, a.width) * np.where(a.kind == SUM, fan_in, np.where(has_rows, columns, 1))
    # Fusing repeats no work if a node is read no more often than it has units.
    reads = np.where(a.kind == DENSE, terms, a.width)[parents]
    is_fused = np.bincount(a.edge_child, reads, len(graph)) <= a.width
    under_product = np.bincount(a.edge_child, a.kind[parents] == PRODUCT, len(graph)) > 0
    is_fused &= is_lookup | ((a.kind == PRODUCT) & ~under_product)
    is_fused[-1] = False

    own_units = np.where(is_fused, 0, a.width)
    step_count, term_count = int(own_units.sum()) + len(atom_channel) + channels, int(terms[~is_fused].sum())
    factors = np.where(is_fused & (a.kind == PRODUCT), fan_in, 1)[a.edge_child]
    operand_count = int(terms[a.kind == INPUT].sum() + reads @ factors)
    if max(step_count, term_count, operand_count) >= 2**31:
        raise LimitError(f"The circuit needs {operand_count:.2g} operations for one row, and the limit is {2**31:.2g}.")

    # These are upper bounds; memory that is never written is never committed.
    shapes = _shapes(step_count, term_count, operand_count, is_lookup.any())
    arrays = [np.zeros(shape, np.uint32 if field else np.uint8) for field, shape in enumerate(shapes)]
    program = Program._make([*arrays, atom_channel, wiring.channel_start])
    traits = _FUSED * is_fused + _OVER_NO_VARIABLE * is_constant + _TABLE * wiring.is_table
    work = _Work(
        traits + _LOOKUP * is_lookup + _MATRIX * is_matrix,
        wiring.first_atom,
        starts_of(own_units),
        np.empty(own_units.sum(), np.int32),
        np.full(len(atom_channel), NONE, np.int32),
        np.full(channels, NONE, np.int32),
        np.zeros(3, np.int64),
        len(weights) - 1,
    )
    root = _lower(a, _depth_first(a), weights, work, program)
    if root == _ZERO:
        raise InputError("The circuit is zero everywhere, so it describes no distribution.")
    step_count, term_count, operand_count = drop_unused(program, root)
    for array, shape in zip(arrays, _shapes(step_count, term_count, operand_count, is_lookup.any()), strict=True):
        array.resize(shape, refcheck=False)
    return program


def _shapes(steps: int, terms: int, operands: int, has_lookups: Any) -> list[Any]:
    return [steps, steps, steps, steps + 1, terms, terms + 1, operands, (operands if has_lookups else 0, 2)]


def _depth_first(a: Arrays) -> Integers:
    """Return the nodes with each as soon after its children as can be."""
    order = np.empty(len(a.kind), np.int64)
    _walk(a.edge_start, a.edge_child, a.edge_start.copy(), np.zeros_like(order), np.empty_like(order), order)
    return order


@kernel
def _walk(
    start: Integers, child: Integers, next_edge: Integers, seen: Integers, path: Integers, order: Integers
) -> None:
    path[0], depth, done = len(order) - 1, 0, 0
    while depth >= 0:
        node = path[depth]
        if next_edge[node] == start[node + 1]:
            order[done], done, depth = node, done + 1, depth - 1
            continue
        below = child[next_edge[node]]
        next_edge[node] += 1
        if not seen[below]:
            seen[below], path[depth + 1], depth = True, below, depth + 1


@kernel(_nrt=False)
def _lower(a: Arrays, order: Integers, weights: Floats, work: _Work, p: Program) -> int:
    for node in order:
        traits, atom, block = work.traits[node], work.first_atom[node], a.block[node]
        columns = a.block_columns[block] if block != NONE else a.edge_start[node + 1] - a.edge_start[node]
        # Atoms and codes become steps before any term opens, since the terms of one step are contiguous.
        if traits & _LOOKUP:
            if work.codes_step[p.atom_channel[atom]] == NONE:
                work.codes_step[p.atom_channel[atom]] = _close_step(CODES, p.atom_channel[atom], work, p)
        elif atom != NONE:
            for own in range(atom, atom + (columns if traits & _TABLE else a.width[node])):
                if work.atom_step[own] == NONE:
                    work.atom_step[own] = _close_step(ATOM, own, work, p)
        for unit in range(0 if traits & _FUSED else a.width[node]):
            row = 0 if block == NONE else a.block_start[block] + mapped(a, a.row_map[node], unit) * columns
            if atom != NONE and not traits & _TABLE:
                step = np.int64(work.atom_step[atom + unit])
            elif traits & _MATRIX and unit > 0:
                step = _close_step(ROW, unit, work, p)
            else:
                is_single = a.kind[node] == PRODUCT or traits & _LOOKUP > 0
                for term in range(1 if is_single else columns):
                    weight = work.one if block == NONE or traits & (_LOOKUP | _MATRIX) else row + term
                    weight = _add_factors(a, node, unit, term, weight, work, p) if weights[weight] else _ZERO
                    if weight == _ZERO:
                        work.filled[_OPERANDS] = p.operand_start[work.filled[_TERMS]]
                    if weight != _ZERO or traits & _MATRIX:
                        _close_term(work.one - 1 if weight == _ZERO else weight, work, p)
                kind = CONSTANT if traits & _OVER_NO_VARIABLE else ADD
                step = _close_step(MATRIX, row, work, p) if traits & _MATRIX else _close_sum(kind, work, p)
            work.unit_step[work.first_unit[node] + unit] = step
    return work.unit_step[-1]


@helper
def _add_factors(a: Arrays, node: int, unit: int, term: int, weight: Any, work: _Work, p: Program) -> Any:
    """Add the operands of one term of a unit. Return its weight, which a constant may replace, or _ZERO."""
    kind, first_edge = a.kind[node], a.edge_start[node]
    if kind == INPUT and not work.traits[node] & _LOOKUP:
        if work.traits[node] & _TABLE:
            _add_operand(work.atom_step[work.first_atom[node] + term], 0, 0, work, p)
        return weight
    source, source_unit = node, unit
    if kind == DENSE:
        source, source_unit = a.edge_child[first_edge], term
    elif kind == SUM:
        source, source_unit = a.edge_child[first_edge + term], child_unit(a, first_edge + term, unit)
    is_product = a.kind[source] == PRODUCT and (source == node or work.traits[source] & _FUSED > 0)
    for edge in range(a.edge_start[source], a.edge_start[source + 1]) if is_product else range(1):
        child, own = source, source_unit
        if is_product:
            child, own = a.edge_child[edge], child_unit(a, edge, source_unit)
        if child == node or work.traits[child] & _FUSED:
            codes, size = work.codes_step[p.atom_channel[work.first_atom[child]]], a.block_columns[a.block[child]]
            _add_operand(codes, a.block_start[a.block[child]] + own * size, size, work, p)
            continue
        step = work.unit_step[work.first_unit[child] + own]
        if step == _ZERO:
            return _ZERO
        if weight == work.one and a.kind[child] == INPUT and work.traits[child] & _OVER_NO_VARIABLE:
            weight = np.int64(p.term_weight[p.term_start[step]])
        else:
            _add_operand(step, 0, 0, work, p)
    return weight


@helper
def _add_operand(step: int, table_start: int, table_size: int, work: _Work, p: Program) -> None:
    operand = work.filled[_OPERANDS]
    p.operand[operand] = step
    if len(p.table):
        p.table[operand, 0], p.table[operand, 1] = table_start, table_size
    work.filled[_OPERANDS] += 1


@helper
def _close_term(weight: int, work: _Work, p: Program) -> None:
    term = work.filled[_TERMS]
    p.term_weight[term], p.operand_start[term + 1] = weight, work.filled[_OPERANDS]
    work.filled[_TERMS] += 1


@helper
def _close_step(kind: int, detail: int, work: _Work, p: Program) -> Any:
    step = work.filled[_STEPS]
    p.kind[step], p.detail[step], p.term_start[step + 1] = kind, detail, work.filled[_TERMS]
    work.filled[_STEPS] += 1
    return step


@helper
def _close_sum(kind: int, work: _Work, p: Program) -> Any:
    """End a sum of the open terms. An empty one is zero, and one that only copies a value needs no step."""
    term = np.int64(p.term_start[work.filled[_STEPS]])
    operand = np.int64(p.operand_start[term])
    if work.filled[_TERMS] == term:
        return _ZERO
    is_single = work.filled[_TERMS] == term + 1 and work.filled[_OPERANDS] == operand + 1
    if is_single and p.term_weight[term] == work.one and p.kind[p.operand[operand]] != CODES:
        work.filled[_TERMS], work.filled[_OPERANDS] = term, operand
        return np.int64(p.operand[operand])
    return _close_step(kind, 0, work, p)
