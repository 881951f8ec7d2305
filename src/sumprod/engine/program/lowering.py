"""Turning a graph into a program.

The graph stays as the user made it. The program runs depth-first, fuses each product or table into the node that reads
it, folds constants into weights, and leaves out everything that a zero makes irrelevant.
"""

from typing import Any, NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, starts_of
from sumprod.engine.program.steps import ADD, ATOM, CODES, CONSTANT, MATRIX, ROW, Program, Sizes, blank, cut_to_root
from sumprod.errors import InputError, LimitError
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, SUM, Arrays, Graph
from sumprod.graph.units import child_unit, first_weight, term_count
from sumprod.jit import helper, kernel

_LEAST_MATRIX_ROWS = 3  # a narrower dense sum is faster as separate sums
_MOST_OPERATIONS = 2**31  # steps, terms and operands are each counted in 32 bits
_ZERO = -1  # in place of the step of a unit that is zero for all evidence, or of the weight of such a term
_STEPS, _TERMS, _OPERANDS = range(3)

# The traits of a node, as bits.
_FUSED = 1  # it has no steps, as the terms that read it take its operands
_OVER_NO_VARIABLE = 2
_TABLE = 4
_LOOKUP = 8  # a table of which one entry is read
_MATRIX = 16  # a dense sum or a table that is computed as a matrix product


class Wiring(NamedTuple):
    """How the input nodes of a graph stand on atoms."""

    first_atom: Integers  # by node; NONE for constants and inner nodes
    is_table: Flags  # by node: whether each unit is a weighted sum over a channel, and not itself one atom
    channel_start: Integers  # by channel, and one more
    may_look_up: Flags  # by channel: whether observed cells always reach it in the STATES form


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


def lower(graph: Graph, wiring: Wiring, weights: Floats) -> Program:
    """Return the program of a graph. It is right for all weights that are zero wherever these are."""
    channel_count = len(wiring.may_look_up)
    atom_channel = np.repeat(np.arange(channel_count, dtype=np.uint32), np.diff(wiring.channel_start))
    is_lookup = wiring.is_table.copy()
    is_lookup[is_lookup] = wiring.may_look_up[atom_channel[wiring.first_atom[is_lookup]]]
    traits, sizes = _survey(graph, wiring, is_lookup)
    if max(sizes) >= _MOST_OPERATIONS:
        raise LimitError(
            f"The circuit needs {sizes.operands:.2g} operations for one row, and the limit is {_MOST_OPERATIONS:.2g}."
        )

    program = blank(sizes, atom_channel, wiring.channel_start, has_lookups=bool(is_lookup.any()))
    first_unit = starts_of(np.where(traits & _FUSED, 0, graph.arrays.width))
    work = _Work(
        traits=traits,
        first_atom=wiring.first_atom,
        first_unit=first_unit,
        unit_step=np.empty(first_unit[-1], np.int32),
        atom_step=np.full(len(atom_channel), NONE, np.int32),
        codes_step=np.full(channel_count, NONE, np.int32),
        filled=np.zeros(3, np.int64),
        one=len(weights) - 1,
    )
    root = _lower(graph.arrays, _depth_first(graph.arrays), weights, work, program)
    if root == _ZERO:
        raise InputError("The circuit is zero everywhere, so it describes no distribution.")
    cut_to_root(program, root)
    return program


def _survey(graph: Graph, wiring: Wiring, is_lookup: Flags) -> tuple[Integers, Sizes]:
    """Return the traits of each node, and upper bounds on the sizes of the program."""
    arrays = graph.arrays
    fan_in = np.diff(arrays.edge_start)
    is_product = arrays.kind == PRODUCT
    is_constant = np.array([scope == 0 for scope in graph.scopes])
    reads_whole_rows = (arrays.kind == DENSE) | (wiring.is_table & ~is_lookup)
    is_matrix = reads_whole_rows & (arrays.width >= _LEAST_MATRIX_ROWS) & ~is_constant
    terms_per_unit = np.select([arrays.kind == SUM, reads_whole_rows], [fan_in, graph.row_lengths], 1)
    terms = np.where(is_matrix, 1, arrays.width) * terms_per_unit  # the rows of a matrix share their terms

    # Fusing repeats no work if a node is read no more often than it has units.
    reads_by_edge = np.where(arrays.kind == DENSE, terms, arrays.width)[graph.edge_parent]
    is_read_once = np.bincount(arrays.edge_child, reads_by_edge, len(graph)) <= arrays.width
    is_under_product = np.bincount(arrays.edge_child, is_product[graph.edge_parent], len(graph)) > 0
    is_fused = is_read_once & (is_lookup | (is_product & ~is_under_product))
    is_fused[graph.root] = False

    operands_per_read = np.where(is_fused & is_product, fan_in, 1)[arrays.edge_child]
    sizes = Sizes(
        steps=int(arrays.width[~is_fused].sum() + wiring.channel_start[-1]) + len(wiring.may_look_up),
        terms=int(terms[~is_fused].sum()),
        operands=int(terms[arrays.kind == INPUT].sum() + reads_by_edge @ operands_per_read),
    )
    traits = (
        _FUSED * is_fused
        + _OVER_NO_VARIABLE * is_constant
        + _TABLE * wiring.is_table
        + _LOOKUP * is_lookup
        + _MATRIX * is_matrix
    )
    return traits, sizes


@kernel
def _depth_first(arrays: Arrays) -> Integers:
    """Return the nodes with each as soon after its children as can be."""
    node_count = len(arrays.kind)
    order = np.empty(node_count, np.int64)
    path = np.empty(node_count, np.int64)
    edges_taken = np.zeros(node_count, np.int64)
    path[0] = node_count - 1
    depth = 0
    done = 0
    while depth >= 0:
        node = path[depth]
        edge = arrays.edge_start[node] + edges_taken[node]
        edges_taken[node] += 1  # which also marks a leaf as seen
        if edge == arrays.edge_start[node + 1]:
            order[done] = node
            done += 1
            depth -= 1
        elif not edges_taken[arrays.edge_child[edge]]:
            depth += 1
            path[depth] = arrays.edge_child[edge]
    return order


@kernel(_nrt=False)
def _lower(arrays: Arrays, order: Integers, weights: Floats, work: _Work, program: Program) -> int:
    """Add the steps of all nodes, and return that of the root."""
    for node in order:
        _add_atoms(arrays, node, work, program)  # before any term opens, since the terms of one step are contiguous
        traits = work.traits[node]
        if traits & _FUSED:
            continue
        for unit in range(arrays.width[node]):
            if work.first_atom[node] != NONE and not traits & _TABLE:
                step = np.int64(work.atom_step[work.first_atom[node] + unit])
            elif traits & _MATRIX and unit > 0:
                step = _close_step(ROW, unit, work, program)
            else:
                step = _add_unit(arrays, node, unit, weights, work, program)
            work.unit_step[work.first_unit[node] + unit] = step
    return work.unit_step[-1]


@helper
def _add_atoms(arrays: Arrays, node: int, work: _Work, program: Program) -> None:
    """Add the steps for the atoms or the codes that an input node reads, unless they are there."""
    first = work.first_atom[node]
    if work.traits[node] & _LOOKUP:
        channel = program.atom_channel[first]
        if work.codes_step[channel] == NONE:
            work.codes_step[channel] = _close_step(CODES, channel, work, program)
    elif first != NONE:
        count = term_count(arrays, node) if work.traits[node] & _TABLE else arrays.width[node]
        for atom in range(first, first + count):
            if work.atom_step[atom] == NONE:
                work.atom_step[atom] = _close_step(ATOM, atom, work, program)


@helper
def _add_unit(arrays: Arrays, node: int, unit: int, weights: Floats, work: _Work, program: Program) -> Any:
    """Add the terms of a unit, and return the step that holds its value."""
    traits = work.traits[node]
    row = first_weight(arrays, node, unit)
    has_one_term = arrays.kind[node] == PRODUCT or traits & _LOOKUP > 0
    is_weighted = row != NONE and not traits & (_LOOKUP | _MATRIX)  # those two read their rows in their own ways
    for term in range(1 if has_one_term else term_count(arrays, node)):
        weight = row + term if is_weighted else work.one
        weight = _add_operands(arrays, node, unit, term, weight, work, program) if weights[weight] else _ZERO
        if weight != _ZERO:
            _close_term(weight, work, program)
            continue
        work.filled[_OPERANDS] = program.operand_start[work.filled[_TERMS]]  # take back the term's operands
        if traits & _MATRIX:  # which needs a term for every column, so this one gets the weight 0
            _close_term(work.one - 1, work, program)
    if traits & _MATRIX:
        return _close_step(MATRIX, row, work, program)
    return _close_sum(CONSTANT if traits & _OVER_NO_VARIABLE else ADD, work, program)


@helper
def _add_operands(arrays: Arrays, node: int, unit: int, term: int, weight: Any, work: _Work, program: Program) -> Any:
    """Add the operands of one term of a unit. Return its weight, which a constant may replace, or _ZERO."""
    kind = arrays.kind[node]
    if kind == INPUT:
        if work.traits[node] & _LOOKUP:
            _add_lookup(arrays, node, unit, work, program)
        elif work.traits[node] & _TABLE:
            _add_operand(work.atom_step[work.first_atom[node] + term], 0, 0, work, program)
        return weight

    first_edge = arrays.edge_start[node]
    if kind == PRODUCT:  # its one term is itself
        source = node
        source_unit = unit
    elif kind == DENSE:
        source = arrays.edge_child[first_edge]
        source_unit = term
    else:
        source = arrays.edge_child[first_edge + term]
        source_unit = child_unit(arrays, first_edge + term, unit)
    takes_factors = kind == PRODUCT or (arrays.kind[source] == PRODUCT and work.traits[source] & _FUSED > 0)
    if not takes_factors:
        return _add_factor(arrays, source, source_unit, weight, work, program)
    for edge in range(arrays.edge_start[source], arrays.edge_start[source + 1]):
        factor_unit = child_unit(arrays, edge, source_unit)
        weight = _add_factor(arrays, arrays.edge_child[edge], factor_unit, weight, work, program)
        if weight == _ZERO:
            break
    return weight


@helper
def _add_factor(arrays: Arrays, node: int, unit: int, weight: Any, work: _Work, program: Program) -> Any:
    """Multiply the open term by one unit, and return the term's weight as `_add_operands` does."""
    if work.traits[node] & _FUSED:
        _add_lookup(arrays, node, unit, work, program)
        return weight
    step = work.unit_step[work.first_unit[node] + unit]
    if step == _ZERO:
        return _ZERO
    if weight == work.one and arrays.kind[node] == INPUT and work.traits[node] & _OVER_NO_VARIABLE:
        return np.int64(program.term_weight[program.term_start[step]])
    _add_operand(step, 0, 0, work, program)
    return weight


@helper
def _add_lookup(arrays: Arrays, node: int, unit: int, work: _Work, program: Program) -> None:
    codes = work.codes_step[program.atom_channel[work.first_atom[node]]]
    _add_operand(codes, first_weight(arrays, node, unit), term_count(arrays, node), work, program)


@helper
def _add_operand(step: int, table_start: int, table_size: int, work: _Work, program: Program) -> None:
    operand = work.filled[_OPERANDS]
    program.operand[operand] = step
    if len(program.table):
        program.table[operand, 0] = table_start
        program.table[operand, 1] = table_size
    work.filled[_OPERANDS] += 1


@helper
def _close_term(weight: int, work: _Work, program: Program) -> None:
    term = work.filled[_TERMS]
    program.term_weight[term] = weight
    program.operand_start[term + 1] = work.filled[_OPERANDS]
    work.filled[_TERMS] += 1


@helper
def _close_step(kind: int, detail: int, work: _Work, program: Program) -> Any:
    step = work.filled[_STEPS]
    program.kind[step] = kind
    program.detail[step] = detail
    program.term_start[step + 1] = work.filled[_TERMS]
    work.filled[_STEPS] += 1
    return step


@helper
def _close_sum(kind: int, work: _Work, program: Program) -> Any:
    """End a sum of the open terms. An empty one is zero, and one that only copies a value needs no step."""
    term = np.int64(program.term_start[work.filled[_STEPS]])
    operand = np.int64(program.operand_start[term])
    if work.filled[_TERMS] == term:
        return _ZERO
    has_one_operand = work.filled[_TERMS] == term + 1 and work.filled[_OPERANDS] == operand + 1
    if has_one_operand and program.term_weight[term] == work.one and program.kind[program.operand[operand]] != CODES:
        work.filled[_TERMS] = term
        work.filled[_OPERANDS] = operand
        return np.int64(program.operand[operand])
    return _close_step(kind, 0, work, program)
