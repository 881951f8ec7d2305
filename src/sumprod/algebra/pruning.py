"""Dropping the edges that the data hardly uses (Dang, Liu and Van den Broeck 2022)."""

from numbers import Real

import numpy as np

from sumprod.algebra.operands import require_circuits
from sumprod.arrays import Flags, Floats, Integers, ranges, starts_of
from sumprod.circuit import Circuit
from sumprod.data.rows import Rows, Table
from sumprod.engine.counts import Counter
from sumprod.errors import InputError, StructureError
from sumprod.graph.editing import trimmed
from sumprod.graph.graph import IDENTITY, INPUT, NONE, SUM, Graph
from sumprod.graph.units import terms_of
from sumprod.leaves import Family, Indicator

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
    if circuit.graph.is_constant.any():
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


def _sparse(circuit: Circuit, parameters: Floats) -> Circuit:
    """Return a circuit with one node for each unit that the root reads through weights above zero."""
    graph, a, first_unit = circuit.graph, circuit.graph.arrays, starts_of(circuit.graph.arrays.width)
    node, place = np.arange(len(graph)).repeat(a.width), ranges(np.zeros_like(a.width), a.width)
    terms, is_leaf = terms_of(graph, np.flatnonzero(a.kind != INPUT), first_unit), a.kind[node] == INPUT
    is_kept, kept_counts = _above_zero(np.append(parameters, 1.0)[terms.weight], terms.counts)
    fan_in, columns = np.zeros(len(node), np.int64), np.append(a.block_columns, 0)[a.block[node]]
    fan_in[~is_leaf], row_starts = kept_counts, np.append(a.block_start[:-1], NONE)[a.block[node]] + place * columns
    row_starts[~is_leaf] = terms.weight[starts_of(terms.counts)[:-1]]

    # Each distinct row of parameters becomes a block.
    block, users = np.full(len(node), NONE), np.flatnonzero(row_starts != NONE)
    starts, firsts, block[users] = np.unique(row_starts[users], return_index=True, return_inverse=True)
    values, lengths = parameters[ranges(starts, columns[users[firsts]])], columns[users[firsts]]
    is_stored, lengths = _above_zero(np.where(is_leaf[users[firsts]].repeat(lengths), 1.0, values), lengths)

    families: dict[Family, int] = {}
    family = np.array([*(families.setdefault(own, len(families)) for own in graph.families), NONE])[a.family[node]]
    for unit in np.flatnonzero(is_leaf & (row_starts == NONE) & (place > 0)).tolist():
        indicators = graph.families[a.family[node[unit]]]
        assert isinstance(indicators, Indicator)
        family[unit] = families.setdefault(Indicator(indicators.first + int(place[unit])), len(families))
    children = terms.unit[is_kept].astype(np.int64)
    arrays = a._replace(
        kind=np.minimum(a.kind[node], SUM),
        width=np.ones_like(node),
        variable=a.variable[node],
        family=family,
        block=block,
        row_map=np.full_like(node, IDENTITY),
        edge_start=starts_of(fan_in),
        edge_child=children,
        edge_map=np.full_like(children, IDENTITY),
        edge_offset=np.zeros_like(children),
        block_start=starts_of(lengths),
        block_columns=lengths,
    )
    units = Graph(graph.schema, tuple(families), arrays)
    return Circuit.from_graph(*trimmed(units, values[is_stored], units.root), circuit.notes)


def _above_zero(values: Floats, lengths: Integers) -> tuple[Flags, Integers]:
    """Return which values of some rows are above zero, and how many in each. A row of zeros stays whole."""
    counts = np.add.reduceat(values > 0, starts_of(lengths)[:-1], dtype=np.int64)
    return (values > 0) | (counts == 0).repeat(lengths), np.where(counts > 0, counts, lengths)
