"""A circuit as a list of single units, since other tools' files have no vector nodes."""

import functools
import math
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sumprod import leaves
from sumprod.arrays import Floats, starts_of
from sumprod.circuit import Circuit
from sumprod.data.schema import Schema
from sumprod.errors import InputError, LimitError
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, SUM, Arrays, Graph

MAX_EXPANDED_SIZE = 5_000_000  # edges and leaf parameters
LOG_RANGE = 700  # e to the power of plus or minus this is still a float with all its digits

_EXACT_TOTAL = 1e-14  # weights whose total is this near to 1 keep every digit


class Unit(NamedTuple):
    """An INPUT, a PRODUCT or a SUM, whose parameters are its weights. Children are positions in a list of units."""

    kind: int
    children: Sequence[int] = ()
    parameters: Sequence[float] = ()
    variable: int = NONE
    family: leaves.Family | None = None
    place: Any = None  # in the file that it was read from


def below(units: list[Unit], root: int) -> list[Unit]:
    """Return the units from a root down, in the same order and numbered afresh."""
    units = units[: root + 1]
    with_a_parent = set(chain.from_iterable([unit.children for unit in units]))
    if len(with_a_parent) == root:
        return units
    reached = {root}
    for number in range(root, -1, -1):
        if number in reached:
            reached.update(units[number].children)
    new_numbers = {old: new for new, old in enumerate(sorted(reached))}
    return [units[old]._replace(children=[new_numbers[child] for child in units[old].children]) for old in new_numbers]


def graph_of_units(units: list[Unit], schema: Schema, numbers: list[int]) -> tuple[Graph, Floats]:
    """Return the graph of units that know their variables by `numbers`, several times faster than an `Assembler`."""
    kinds, children, parameters, variables, families, _ = zip(*units, strict=True)
    position_of = {NONE: NONE} | {number: position for position, number in enumerate(numbers)}

    # Hashing a family by its fields is slow, so each object is hashed once.
    distinct_families: dict[Any, int] = {None: NONE}
    family_number = {}
    for identity, family in dict(zip(map(id, families), families, strict=True)).items():
        family_number[identity] = distinct_families.setdefault(family, len(distinct_families) - 1)

    count = len(units)
    block_sizes = np.array(list(map(len, parameters)))
    has_block = block_sizes > 0
    edge_start = starts_of(list(map(len, children)))
    edges = edge_start[-1]
    arrays = Arrays(
        kind=np.fromiter(kinds, np.int64, count),
        width=np.ones(count, np.int64),
        variable=np.fromiter(map(position_of.__getitem__, variables), np.int64, count),
        family=np.fromiter(map(family_number.__getitem__, map(id, families)), np.int64, count),
        block=np.where(has_block, np.cumsum(has_block) - 1, NONE),
        row_map=np.zeros(count, np.int64),
        edge_start=edge_start,
        edge_child=np.fromiter(chain.from_iterable(children), np.int64, edges),
        edge_map=np.zeros(edges, np.int64),
        edge_offset=np.zeros(edges, np.int64),
        map_start=np.zeros(2, np.int64),
        axis_size=np.zeros(0, np.int64),
        axis_stride=np.zeros(0, np.int64),
        block_start=starts_of(block_sizes[has_block]),
        block_columns=block_sizes[has_block],
    )
    graph = Graph(schema, tuple(distinct_families)[1:], arrays)
    return graph, np.fromiter(chain.from_iterable(parameters), float, block_sizes.sum())


def units_of(circuit: Circuit, limit: int = MAX_EXPANDED_SIZE) -> list[Unit]:
    """Return the units from the root down, children first."""
    graph = circuit.graph
    arrays = graph.arrays
    has_parameters = (arrays.kind == INPUT) & (arrays.block != NONE)
    size = graph.size + int(arrays.width[has_parameters] @ arrays.block_columns[arrays.block[has_parameters]])
    if size > limit:
        raise LimitError(f"The circuit has {size:,} edges and leaf parameters, and this format's limit is {limit:,}.")

    first_read = (starts_of(arrays.width)[arrays.edge_child] + arrays.edge_offset).tolist()  # by edge
    edge_maps = arrays.edge_map.tolist()

    @functools.cache
    def mapped(index_map: int, width: int) -> list[int]:
        return graph.mapped(index_map, width).tolist()

    units: list[Unit] = []
    nodes = zip(arrays.kind.tolist(), arrays.width.tolist(), arrays.block.tolist(), strict=True)
    for node, (kind, width, block) in enumerate(nodes):
        rows = [] if block == NONE else graph.block_of(node, circuit.parameters).tolist()
        edges = graph.edges(node)
        if kind == INPUT:
            units += _leaf_units(int(arrays.variable[node]), graph.families[arrays.family[node]], width, rows)
        elif kind == DENSE:
            first = first_read[edges[0]]
            units += [Unit(SUM, range(first, first + len(row)), row) for row in rows]
        else:
            read_by_edge = ([first_read[edge] + unit for unit in mapped(edge_maps[edge], width)] for edge in edges)
            if rows:
                weights = [rows[row] for row in mapped(int(arrays.row_map[node]), width)]
            else:
                weights = [[1.0] * len(edges) if kind == SUM else []] * width
            children = zip(*read_by_edge, strict=True)
            units += [Unit(kind, *unit) for unit in zip(children, weights, strict=True)]
    return below(units, len(units) - 1)


def _leaf_units(variable: int, family: leaves.Family, width: int, rows: list[list[float]]) -> list[Unit]:
    if isinstance(family, leaves.Indicator):
        return [Unit(INPUT, (), (), variable, leaves.Indicator(family.first + unit)) for unit in range(width)]
    return [Unit(INPUT, (), row, variable, family) for row in rows]


def normalized_units(circuit: Circuit) -> list[Unit]:
    """Return the same distribution with no constants and no zero weights, and with each sum's weights totalling 1."""
    normalized: list[Unit] = []
    copies: list[int] = []  # by original unit; NONE for one that is over no variable, or has no mass
    log_masses: list[float] = []
    for unit in units_of(circuit):
        if unit.kind == PRODUCT:
            log_mass = sum(log_masses[child] for child in unit.children)
            copy = Unit(PRODUCT, [copies[child] for child in unit.children if copies[child] != NONE])
        elif unit.kind == SUM:
            log_mass, shares = _shares(unit, log_masses)
            kept = [(copies[child], share) for child, share in shares if copies[child] != NONE]
            copy = Unit(SUM, [child for child, _ in kept], [share for _, share in kept])
        elif unit.variable == NONE:
            log_mass = math.log(unit.parameters[0]) if unit.parameters[0] else -math.inf
            copy = Unit(PRODUCT)  # the empty product, which is dropped
        else:
            log_mass = 0.0
            copy = unit
        log_masses.append(log_mass)
        if log_mass == -math.inf or (copy.kind != INPUT and not copy.children):
            copies.append(NONE)
        elif len(copy.children) == 1:
            copies.append(copy.children[0])
        else:
            copies.append(len(normalized))
            normalized.append(copy)
    if copies[-1] == NONE:
        raise InputError("The circuit has no variable or no mass, so there is no distribution to write.")
    return below(normalized, copies[-1])


def _shares(unit: Unit, log_masses: list[float]) -> tuple[float, list[tuple[int, float]]]:
    """Return the log of a sum's mass, and the children that have a share of it, with their shares."""
    terms = [
        (child, weight)
        for child, weight in zip(unit.children, unit.parameters, strict=True)
        if weight and log_masses[child] > -math.inf
    ]
    if not terms:
        return -math.inf, []
    are_normalized = not any(log_masses[child] for child, _ in terms)
    if are_normalized and abs(sum(weight for _, weight in terms) - 1) < _EXACT_TOTAL:
        return 0.0, terms
    logs = [math.log(weight) + log_masses[child] for child, weight in terms]
    peak = max(logs)
    log_total = peak + math.log(sum(math.exp(log - peak) for log in logs))
    if min(logs) - log_total < -LOG_RANGE:
        raise LimitError("Once normalised, the circuit would have a weight below 1e-304. Only an .spc file holds it.")
    return log_total, [(child, math.exp(log - log_total)) for (child, _), log in zip(terms, logs, strict=True)]
