"""A circuit as single units, since other tools' files have no vector nodes."""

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

MAX_SIZE = 5_000_000  # edges and parameters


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
    units, reached = units[: root + 1], {root}
    if len(set(chain.from_iterable([unit.children for unit in units]))) == root:
        return units
    for number in range(root, -1, -1):
        if number in reached:
            reached.update(units[number].children)
    numbers = {old: new for new, old in enumerate(sorted(reached))}
    return [units[old]._replace(children=[numbers[child] for child in units[old].children]) for old in numbers]


def graph_of_units(units: list[Unit], schema: Schema, numbers: list[int]) -> tuple[Graph, Floats]:
    """Return the graph of units that know their variables by `numbers`, several times faster than an `Assembler`."""
    kinds, children, parameters, variables, families, _ = zip(*units, strict=True)
    positions = {NONE: NONE} | {number: position for position, number in enumerate(numbers)}
    family_ids: dict[Any, int] = {None: NONE}
    objects = dict(zip(map(id, families), families, strict=True))  # hashing a family by its fields is slow
    ids = {key: family_ids.setdefault(family, len(family_ids) - 1) for key, family in objects.items()}
    sizes, edge_start = np.array(list(map(len, parameters))), starts_of(list(map(len, children)))
    count, edges, nothing = len(units), edge_start[-1], np.zeros(0, np.int64)
    arrays = Arrays(
        kind=np.fromiter(kinds, np.int64, count),
        width=np.ones(count, np.int64),
        variable=np.fromiter(map(positions.__getitem__, variables), np.int64, count),
        family=np.fromiter(map(ids.__getitem__, map(id, families)), np.int64, count),
        block=np.where(sizes > 0, np.cumsum(sizes > 0) - 1, NONE),
        row_map=np.zeros(count, np.int64),
        edge_start=edge_start,
        edge_child=np.fromiter(chain.from_iterable(children), np.int64, edges),
        edge_map=np.zeros(edges, np.int64),
        edge_offset=np.zeros(edges, np.int64),
        map_start=np.zeros(2, np.int64),
        axis_size=nothing,
        axis_stride=nothing,
        block_start=starts_of(sizes[sizes > 0]),
        block_columns=sizes[sizes > 0],
    )
    graph = Graph(schema, tuple(family_ids)[1:], arrays)
    return graph, np.fromiter(chain.from_iterable(parameters), float, sizes.sum())


def units_of(circuit: Circuit, limit: int = MAX_SIZE) -> list[Unit]:
    """Return the units from the root down, children first."""
    graph, a = circuit.graph, circuit.graph.arrays
    has_block = (a.kind == INPUT) & (a.block != NONE)
    size = graph.size + int(a.width[has_block] @ a.block_columns[a.block[has_block]])
    if size > limit:
        raise LimitError(f"The circuit has {size:,} edges and leaf parameters, and this format's limit is {limit:,}.")
    mapped = functools.cache(lambda index_map, width: graph.mapped(index_map, width).tolist())
    firsts, maps = (starts_of(a.width)[a.edge_child] + a.edge_offset).tolist(), a.edge_map.tolist()
    units: list[Unit] = []
    for node, (kind, width, block) in enumerate(zip(a.kind.tolist(), a.width.tolist(), a.block.tolist(), strict=True)):
        rows, edges = [] if block == NONE else graph.block_of(node, circuit.parameters).tolist(), graph.edges(node)
        if kind == INPUT:
            variable, family = int(a.variable[node]), graph.families[a.family[node]]
            if isinstance(family, leaves.Indicator):
                units += [Unit(INPUT, (), (), variable, leaves.Indicator(family.first + u)) for u in range(width)]
            units += [Unit(INPUT, (), row, variable, family) for row in rows]
        elif kind == DENSE:
            units += [Unit(SUM, range(firsts[edges[0]], firsts[edges[0]] + len(row)), row) for row in rows]
        else:
            read = zip(*([firsts[edge] + u for u in mapped(maps[edge], width)] for edge in edges), strict=True)
            plain = [1.0] * len(edges) if kind == SUM else []
            weights = [rows[row] for row in mapped(int(a.row_map[node]), width)] if rows else [plain] * width
            units += [Unit(kind, children, own) for children, own in zip(read, weights, strict=True)]
    return below(units, len(units) - 1)


def normalized_units(circuit: Circuit) -> list[Unit]:
    """Return the same distribution with no constants and no zero weights, and with each sum's weights totalling 1."""
    units: list[Unit] = []
    copies: list[int] = []  # NONE for a unit that is over no variable, or has no mass
    logs: list[float] = []  # of each unit's mass
    for unit in units_of(circuit):
        if unit.kind == INPUT:
            mass = unit.parameters[0] if unit.variable == NONE else 1.0
            log = math.log(mass) if mass else -math.inf
            new = None if unit.variable == NONE else unit
        elif unit.kind == PRODUCT:
            log = sum(logs[child] for child in unit.children)
            new = Unit(PRODUCT, [copies[child] for child in unit.children if copies[child] != NONE])
        else:
            log, terms = _shares(unit, logs)
            terms = [(copies[child], weight) for child, weight in terms if copies[child] != NONE]
            new = Unit(SUM, [child for child, _ in terms], [weight for _, weight in terms])
        logs.append(log)
        if new is None or log == -math.inf or (new.kind != INPUT and not new.children):
            copies.append(NONE)
        elif len(new.children) == 1:
            copies.append(new.children[0])
        else:
            copies.append(len(units))
            units.append(new)
    if copies[-1] == NONE:
        raise InputError("The circuit has no variable or no mass, so there is no distribution to write.")
    return below(units, copies[-1])


def _shares(unit: Unit, logs: list[float]) -> tuple[float, list[tuple[int, float]]]:
    """Return the log of a sum's mass, and the children that have a share of it, with their shares."""
    terms = [
        (c, weight) for c, weight in zip(unit.children, unit.parameters, strict=True) if weight and logs[c] > -math.inf
    ]
    if not terms:
        return -math.inf, []
    if abs(sum(weight for _, weight in terms) - 1) < 1e-14 and not any(logs[child] for child, _ in terms):
        return 0.0, terms  # every digit stays
    masses = [math.log(weight) + logs[child] for child, weight in terms]
    peak = max(masses)
    log = peak + math.log(sum(math.exp(mass - peak) for mass in masses))
    if min(masses) - log < -700:
        raise LimitError("Once normalised, the circuit would have a weight below 1e-304. Only an .spc file holds it.")
    return log, [(child, math.exp(mass - log)) for (child, _), mass in zip(terms, masses, strict=True)]
