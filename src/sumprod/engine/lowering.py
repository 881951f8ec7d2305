"""Turning a graph into a program.

The graph stays as the user made it. The program runs depth-first, fuses each product into the sum that uses it, folds
constants into weights, and leaves out everything that a zero makes irrelevant.
"""

from typing import Any, NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.engine.program import ADD, ATOM, CONSTANT, LOOKUP, Program, drop_unused
from sumprod.errors import InputError, LimitError
from sumprod.graph.graph import DENSE, IDENTITY, INPUT, NONE, PRODUCT, SUM, Arrays, Graph
from sumprod.jit import helper, kernel

LOOKUP_FROM = 12  # outcomes; a smaller table is faster as a sum over its atoms
_ZERO = -1  # in place of the step of a unit that is zero for all evidence
_STEPS, _TERMS, _OPERANDS = range(3)


class Wiring(NamedTuple):
    """How the input nodes of a graph stand on atoms."""

    first_atom: Integers  # by node; NONE for constants and inner nodes
    is_table: Integers  # by node: whether each unit is a weighted sum over a channel, and not itself one atom
    channel_start: Integers  # by channel, and one more
    may_look_up: Integers  # by channel: whether observed cells always reach it in the STATES form


class _Work(NamedTuple):
    """The state of a lowering in progress."""

    is_fused: Integers  # by node
    is_constant: Integers
    first_unit: Integers
    unit_step: Integers  # by unit of the nodes that are not fused
    atom_step: Integers  # by atom
    filled: Integers  # the numbers of steps, terms and operands so far


def lower(graph: Graph, wiring: Wiring, weights: Floats, look_up: bool) -> Program:
    """Return the program of a graph. It is right for all weights that are zero wherever these are."""
    a, parents = graph.arrays, graph.edge_parent
    fan_in = np.diff(a.edge_start)
    # Fusing a product repeats no work if it is read no more often than it has units.
    reads = np.bincount(a.edge_child, np.where(a.kind[parents] == SUM, a.width[parents], np.inf), len(graph))
    is_fused = (a.kind == PRODUCT) & (reads <= a.width) & (reads > 0)
    atom_channel = np.repeat(np.arange(len(wiring.may_look_up), dtype=np.uint32), np.diff(wiring.channel_start))
    looks_up = wiring.may_look_up * (np.diff(wiring.channel_start) >= LOOKUP_FROM) * look_up

    own_units = np.where(is_fused, 0, a.width)
    terms_per_unit = np.where(a.kind == SUM, fan_in, 1)
    is_matrix = (a.kind == DENSE) | (wiring.is_table > 0)
    terms_per_unit[is_matrix] = a.block_columns[a.block[is_matrix]]
    tables = np.flatnonzero(wiring.is_table)
    terms_per_unit[tables[looks_up[atom_channel[wiring.first_atom[tables]]] > 0]] = 1
    steps, terms = int(own_units.sum()) + len(atom_channel), int(own_units @ terms_per_unit)
    operands = terms + int(a.width @ np.where(a.kind == PRODUCT, fan_in, 0))
    operands += int(a.width[parents] @ np.where(is_fused[a.edge_child], fan_in[a.edge_child], 0))
    if max(steps, operands) >= 2**31:
        raise LimitError(f"The circuit needs {operands:.2g} operations for one row, and the limit is {2**31:.2g}.")

    # These are upper bounds; memory that is never written is never committed.
    lengths = (steps, steps, steps + 1, terms, terms + 1, operands)
    program = Program._make(
        [np.empty(steps, np.uint8), *(np.zeros(n, np.uint32) for n in lengths), atom_channel, wiring.channel_start]
    )
    work = _Work(
        is_fused.astype(np.uint8),
        np.array([scope == 0 for scope in graph.scopes], np.uint8),
        starts_of(own_units),
        np.empty(own_units.sum(), np.int32),
        np.full(len(atom_channel), NONE, np.int32),
        np.zeros(3, np.int64),
    )
    root = _lower(a, _depth_first(a), wiring._replace(may_look_up=looks_up), weights, work, program)
    if root == _ZERO:
        raise InputError("The circuit is zero everywhere, so it describes no distribution.")
    steps, terms, operands = drop_unused(program, root)
    for array, length in zip(program, (steps, steps, steps, steps + 1, terms, terms + 1, operands), strict=False):
        array.resize(length, refcheck=False)
    return program


@kernel
def _depth_first(a: Arrays) -> Integers:
    order, path, next_edge = np.empty(len(a.kind), np.int64), np.empty(len(a.kind), np.int64), a.edge_start.copy()
    seen = np.zeros(len(a.kind), np.bool_)
    path[0], depth, done = len(a.kind) - 1, 0, 0
    while depth >= 0:
        node = path[depth]
        if next_edge[node] == a.edge_start[node + 1]:
            order[done], done, depth = node, done + 1, depth - 1
            continue
        child = a.edge_child[next_edge[node]]
        next_edge[node] += 1
        if not seen[child]:
            seen[child], path[depth + 1], depth = True, child, depth + 1
    return order


@kernel(_nrt=False)
def _lower(a: Arrays, order: Integers, wiring: Wiring, weights: Floats, work: _Work, p: Program) -> int:
    for node in order:
        if not work.is_fused[node]:
            for unit in range(a.width[node]):
                if a.kind[node] == INPUT:
                    step = _lower_leaf(a, node, unit, wiring, weights, work, p)
                else:
                    step = _lower_inner(a, node, unit, weights, work, p)
                work.unit_step[work.first_unit[node] + unit] = step
    return work.unit_step[-1]


@helper
def _lower_leaf(a: Arrays, node: int, unit: int, wiring: Wiring, weights: Floats, work: _Work, p: Program) -> int:
    atom, one = wiring.first_atom[node], len(weights) - 1
    if atom != NONE and not wiring.is_table[node]:
        return _atom_step(atom + unit, work, p)
    columns = a.block_columns[a.block[node]]
    row = a.block_start[a.block[node]] + unit * columns
    if atom == NONE:
        if weights[row] != 0:
            _close_term(row, work, p)
        return _close_sum(CONSTANT, one, work, p)
    if wiring.may_look_up[p.atom_channel[atom]]:
        _close_term(row, work, p)
        return _close_step(LOOKUP, atom, work, p)
    for outcome in range(columns):
        _atom_step(atom + outcome, work, p)
    for outcome in range(columns):
        if weights[row + outcome] != 0:
            _add_operand(work.atom_step[atom + outcome], work, p)
            _close_term(row + outcome, work, p)
    return _close_sum(ADD, one, work, p)


@helper
def _lower_inner(a: Arrays, node: int, unit: int, weights: Floats, work: _Work, p: Program) -> int:
    kind, block, first_edge, one = a.kind[node], a.block[node], a.edge_start[node], len(weights) - 1
    term_count = (
        1 if kind == PRODUCT else a.edge_start[node + 1] - first_edge if kind == SUM else a.block_columns[block]
    )
    row = 0 if block == NONE else a.block_start[block] + _mapped(a, a.row_map[node], unit) * term_count
    for term in range(term_count):
        weight = one if block == NONE else row + term
        source, source_unit = node, unit
        if kind == DENSE:
            source, source_unit = a.edge_child[first_edge], term
        elif kind == SUM:
            source, source_unit = a.edge_child[first_edge + term], _child_unit(a, first_edge + term, unit)
        is_product = kind == PRODUCT or work.is_fused[source] > 0
        is_zero = weights[weight] == 0
        for edge in range(a.edge_start[source], a.edge_start[source + 1]) if is_product else range(1):
            if is_zero:
                break
            child, child_unit = (
                (a.edge_child[edge], _child_unit(a, edge, source_unit)) if is_product else (source, source_unit)
            )
            step = work.unit_step[work.first_unit[child] + child_unit]
            if step == _ZERO:
                is_zero = True
            elif weight == one and a.kind[child] == INPUT and work.is_constant[child]:
                weight = np.int64(p.term_weight[p.term_start[step]])
            else:
                _add_operand(step, work, p)
        if is_zero:
            work.filled[_OPERANDS] = p.operand_start[work.filled[_TERMS]]
        else:
            _close_term(weight, work, p)
    return _close_sum(CONSTANT if work.is_constant[node] else ADD, one, work, p)


@helper
def _mapped(a: Arrays, index_map: int, unit: int) -> int:
    if index_map == IDENTITY:
        return unit
    index, rest = 0, np.uint32(unit)
    for axis in range(a.map_start[index_map + 1] - 1, a.map_start[index_map] - 1, -1):
        size = np.uint32(a.axis_size[axis])
        index += np.int64(rest % size) * a.axis_stride[axis]
        rest = np.uint32(rest // size)
    return index


@helper
def _child_unit(a: Arrays, edge: int, unit: int) -> int:
    return a.edge_offset[edge] + _mapped(a, a.edge_map[edge], unit)


@helper
def _atom_step(atom: int, work: _Work, p: Program) -> int:
    if work.atom_step[atom] == NONE:
        work.atom_step[atom] = _close_step(ATOM, atom, work, p)
    return work.atom_step[atom]


@helper
def _add_operand(step: int, work: _Work, p: Program) -> None:
    p.operand[work.filled[_OPERANDS]] = step
    work.filled[_OPERANDS] += 1


@helper
def _close_term(weight: int, work: _Work, p: Program) -> None:
    term = work.filled[_TERMS]
    p.term_weight[term], p.operand_start[term + 1] = weight, work.filled[_OPERANDS]
    work.filled[_TERMS] += 1


@helper
def _close_step(kind: int, atom: int, work: _Work, p: Program) -> int:
    step = work.filled[_STEPS]
    p.kind[step], p.atom[step], p.term_start[step + 1] = kind, atom, work.filled[_TERMS]
    work.filled[_STEPS] += 1
    return step


@helper
def _close_sum(kind: int, one: int, work: _Work, p: Program) -> Any:
    """End a sum of the open terms. An empty one is zero, and one that only copies a value needs no step."""
    term = np.int64(p.term_start[work.filled[_STEPS]])
    operand = np.int64(p.operand_start[term])
    if work.filled[_TERMS] == term:
        return _ZERO
    if work.filled[_TERMS] == term + 1 and work.filled[_OPERANDS] == operand + 1 and p.term_weight[term] == one:
        work.filled[_TERMS], work.filled[_OPERANDS] = term, operand
        return np.int64(p.operand[operand])
    return _close_step(kind, 0, work, p)
