"""Dropping the edges that the data hardly uses (Dang, Liu and Van den Broeck 2022)."""

import functools
from numbers import Real

import numpy as np

from sumprod.algebra.rewriting import require_circuits
from sumprod.arrays import Flags, Floats, Integers, ranges, starts_of
from sumprod.circuit import Circuit
from sumprod.data.rows import Rows, Table
from sumprod.errors import InputError, StructureError
from sumprod.graph.assembler import Assembler, Block
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, Graph
from sumprod.leaves import Indicator
from sumprod.queries.counts import Counter

_CHUNK_CELLS = 1 << 22


def prune(circuit: Circuit, rows: Table, fraction: float = 0.5) -> Circuit:
    """Return the circuit without the `fraction` of its sum weights through which least of the rows flows.

    Every sum keeps its busiest edge and its total weight, and units that nothing reads any more are dropped. The result
    is a sparse circuit of single units, in which what was tied stays tied.

    >>> import sumprod as sp
    >>> x = sp.Real("x")
    >>> mixture = sp.Circuit(0.5 * sp.Normal(x, 0, 1) + 0.5 * sp.Normal(x, 50, 1))
    >>> prune(mixture, [[0.3], [-1.2]]).expectation("x")
    0.0
    """
    require_circuits(circuit)
    if not (isinstance(fraction, Real) and 0 <= fraction < 1):
        raise InputError(f"The fraction to prune must be at least 0 and below 1, not {fraction!r}.")
    a = circuit.graph.arrays
    if ((a.kind == INPUT) & (a.variable == NONE)).any():
        raise StructureError("The circuit has constants, as a compiled network does, so its sums cannot be pruned.")
    bound = Rows(rows, circuit.schema)
    flows, logs = _flows(circuit, bound)
    pruned = _sparse(circuit, _kept_weights(circuit, flows, fraction))
    if len(lost := np.flatnonzero((pruned.log_prob(rows) == -np.inf) & (logs > -np.inf))):
        raise InputError(f"Pruning {fraction:.0%} would give row {bound.index[lost[0]]} probability zero; prune less.")
    return pruned


def _flows(circuit: Circuit, rows: Rows) -> tuple[Floats, Floats]:
    """Return the total flow through each parameter, and the log-probability of each row."""
    if not rows.count:
        raise InputError("The table has no rows to judge the edges by.")
    counter, logs = Counter(circuit.evaluator), np.empty(rows.count)
    step = max(_CHUNK_CELLS // len(circuit.schema), 1024)
    for start in range(0, rows.count, step):
        cells = rows.cells(start, start + step)
        logs[start : start + step] = counter.add(circuit.evaluator, cells, np.ones(cells.shape[1]))
    return counter.counts().weights, logs


def _kept_weights(circuit: Circuit, flows: Floats, fraction: float) -> Floats:
    """Return the parameters, with zero for each pruned weight and the others scaled up to make good the loss."""
    starts, lengths = circuit.evaluator.layout.weight_rows
    index, firsts, parameters = ranges(starts, lengths), starts_of(lengths)[:-1], circuit.parameters.copy()
    weights, ranks = parameters[index], np.empty(len(index), np.int64)
    ranks[np.lexsort((weights, flows[index]))] = np.arange(len(index))
    ranks[np.maximum.reduceat(ranks, firsts).repeat(lengths) == ranks] = len(index)
    count = min(round(fraction * len(index)), len(index) - len(starts))
    kept = weights.copy()
    kept[np.argsort(ranks)[:count]] = 0.0
    before, after = (np.add.reduceat(values, firsts) for values in (weights, kept))
    parameters[index] = kept * np.repeat(before / np.where(after > 0, after, 1.0), lengths)
    return parameters


def _weight_rows(graph: Graph, node: int, parameters: Floats) -> tuple[Integers, Flags]:
    """Return, for each unit of a node, its row in the node's block and which of its terms it keeps."""
    a = graph.arrays
    rows = graph.mapped(a.row_map[node], a.width[node])
    if a.block[node] == NONE:
        return rows, np.ones((len(rows), len(graph.edges(node))), bool)
    weights = graph.block_of(node, parameters)[rows]
    return rows, (weights > 0) | ~weights.any(axis=1, keepdims=True)


def _live_units(graph: Graph, parameters: Floats) -> list[Flags]:
    a = graph.arrays
    live = [np.zeros(width, bool) for width in a.width]
    live[-1][0] = True
    for node in np.flatnonzero(a.kind != INPUT)[::-1]:
        reads = _weight_rows(graph, node, parameters)[1] & live[node][:, None]
        if a.kind[node] == DENSE:
            live[graph.children(node)[0]] |= reads.any(axis=0)
        else:
            for edge, readers in zip(graph.edges(node), reads.T, strict=True):
                live[a.edge_child[edge]][graph.child_units(edge)[readers]] = True
    return live


def _sparse(circuit: Circuit, parameters: Floats) -> Circuit:
    """Return a circuit with one node for each unit that the root reads through weights above zero."""
    graph, a, assembler = circuit.graph, circuit.graph.arrays, Assembler(circuit.schema)

    @functools.cache
    def block_row(block: int, row: int, is_leaf: bool) -> Block:
        values = parameters[a.block_start[block] + row * a.block_columns[block] :][: a.block_columns[block]]
        return assembler.block(values if is_leaf or not values.any() else values[values > 0])

    def leaf(node: int, unit: int) -> int:
        family = graph.families[a.family[node]]
        if isinstance(family, Indicator):
            return assembler.indicators(a.variable[node], family.first + unit, 1)
        return assembler.input(a.variable[node], family, block_row(a.block[node], unit, True))

    copies = [np.full(width, NONE) for width in a.width]
    for node, live in enumerate(_live_units(graph, parameters)):
        units = np.flatnonzero(live)
        if a.kind[node] == INPUT:
            copies[node][units] = [leaf(node, unit) for unit in units.tolist()]
            continue
        rows, keeps = _weight_rows(graph, node, parameters)
        if a.kind[node] == DENSE:
            terms = np.broadcast_to(copies[graph.children(node)[0]], keeps.shape)
        else:
            terms = np.column_stack([copies[a.edge_child[e]][graph.child_units(e)] for e in graph.edges(node)])
        for unit in units:
            children = terms[unit][keeps[unit]].tolist()
            weights = None if a.block[node] == NONE else block_row(a.block[node], rows[unit], False)
            is_product = a.kind[node] == PRODUCT
            copies[node][unit] = assembler.product(children) if is_product else assembler.sum(children, weights)
    return Circuit.from_graph(*assembler.finish(), circuit.notes)
