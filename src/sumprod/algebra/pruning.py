"""Pruning by circuit flows: dropping the edges that the data hardly uses (Dang, Liu and Van den Broeck 2022)."""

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
_LEAST_CHUNK_ROWS = 1024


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
    lost = np.flatnonzero((pruned.log_prob(rows) == -np.inf) & (logs > -np.inf))
    if len(lost):
        raise InputError(f"Pruning {fraction:.0%} would give row {bound.index[lost[0]]} probability zero; prune less.")
    return pruned


def _flows(circuit: Circuit, rows: Rows) -> tuple[Floats, Floats]:
    """Return the total flow through each parameter, and the log-probability of each row."""
    if not rows.count:
        raise InputError("The table has no rows to judge the edges by.")
    counter = Counter(circuit.evaluator)
    logs = np.empty(rows.count)
    step = max(_CHUNK_CELLS // len(circuit.schema), _LEAST_CHUNK_ROWS)
    for start in range(0, rows.count, step):
        cells = rows.cells(start, start + step)
        logs[start : start + step] = counter.add(circuit.evaluator, cells, np.ones(cells.shape[1]))
    return counter.counts().weights, logs


def _kept_weights(circuit: Circuit, flows: Floats, fraction: float) -> Floats:
    """Return the parameters, with zero for each pruned weight and the others scaled up to make good the loss."""
    starts, lengths = circuit.evaluator.layout.weight_rows
    index = ranges(starts, lengths)
    row_starts = starts_of(lengths)[:-1]
    weights = circuit.parameters[index]
    ranks = np.empty(len(index), np.int64)
    ranks[np.lexsort((weights, flows[index]))] = np.arange(len(index))  # by flow, and among equal flows by weight
    is_busiest = ranks == np.maximum.reduceat(ranks, row_starts).repeat(lengths)
    ranks[is_busiest] = len(index)
    pruned_count = min(round(fraction * len(index)), len(index) - len(starts))
    kept = weights.copy()
    kept[np.argsort(ranks)[:pruned_count]] = 0.0

    old_totals = np.add.reduceat(weights, row_starts)
    kept_totals = np.add.reduceat(kept, row_starts)
    parameters = circuit.parameters.copy()
    parameters[index] = kept * np.repeat(old_totals / np.where(kept_totals > 0, kept_totals, 1.0), lengths)
    return parameters


def _sparse(circuit: Circuit, parameters: Floats) -> Circuit:
    """Return a circuit with one node for each unit that the root reads through weights above zero."""
    graph = circuit.graph
    old = graph.arrays
    node = np.arange(len(graph)).repeat(old.width)  # by unit, like the arrays below
    place = ranges(np.zeros_like(old.width), old.width)
    is_leaf = old.kind[node] == INPUT

    terms = terms_of(graph, np.flatnonzero(old.kind != INPUT), starts_of(old.width))
    fan_in = np.zeros(len(node), np.int64)
    is_kept, fan_in[~is_leaf] = _above_zero(np.append(parameters, 1.0)[terms.weight], terms.counts)
    children = terms.unit[is_kept].astype(np.int64)

    row_lengths = graph.row_lengths[node]
    row_starts = np.append(old.block_start[:-1], NONE)[old.block[node]] + place * row_lengths
    row_starts[~is_leaf] = terms.weight[starts_of(terms.counts)[:-1]]
    block, block_columns, values = _row_blocks(parameters, row_starts, row_lengths, is_leaf)
    families, family = _unit_families(graph, node, place)
    arrays = old._replace(
        kind=np.minimum(old.kind[node], SUM),  # a unit of a dense sum is an ordinary one
        width=np.ones_like(node),
        variable=old.variable[node],
        family=family,
        block=block,
        row_map=np.full_like(node, IDENTITY),
        edge_start=starts_of(fan_in),
        edge_child=children,
        edge_map=np.full_like(children, IDENTITY),
        edge_offset=np.zeros_like(children),
        block_start=starts_of(block_columns),
        block_columns=block_columns,
    )
    units = Graph(graph.schema, families, arrays)
    return circuit.with_graph(*trimmed(units, values, units.root))


def _row_blocks(
    parameters: Floats, row_starts: Integers, row_lengths: Integers, is_leaf: Flags
) -> tuple[Integers, Integers, Floats]:
    """Make a block of each distinct row of parameters, without the weights that are zero.

    Return the block of each unit, the length of each block, and the parameters of all.
    """
    block = np.full(len(row_starts), NONE)
    units = np.flatnonzero(row_starts != NONE)
    starts, firsts, block[units] = np.unique(row_starts[units], return_index=True, return_inverse=True)
    first_users = units[firsts]
    lengths = row_lengths[first_users]
    values = parameters[ranges(starts, lengths)]
    is_stored, stored_lengths = _above_zero(np.where(is_leaf[first_users].repeat(lengths), 1.0, values), lengths)
    return block, stored_lengths, values[is_stored]


def _unit_families(graph: Graph, node: Integers, place: Integers) -> tuple[tuple[Family, ...], Integers]:
    """Return the families of single units, and each unit's among them. Each state's indicator is a family."""
    old = graph.arrays
    numbers: dict[Family, int] = {}
    new_families = np.array([*(numbers.setdefault(known, len(numbers)) for known in graph.families), NONE])
    family = new_families[old.family[node]]
    is_indicator = (old.kind == INPUT) & (old.block == NONE)
    for unit in np.flatnonzero(is_indicator[node] & (place > 0)).tolist():
        indicators = graph.families[old.family[node[unit]]]
        assert isinstance(indicators, Indicator)
        family[unit] = numbers.setdefault(Indicator(indicators.first + int(place[unit])), len(numbers))
    return tuple(numbers), family


def _above_zero(values: Floats, lengths: Integers) -> tuple[Flags, Integers]:
    """Return which values of some rows are above zero, and how many in each. A row of zeros stays whole."""
    counts = np.add.reduceat(values > 0, starts_of(lengths)[:-1], dtype=np.int64)
    return (values > 0) | (counts == 0).repeat(lengths), np.where(counts > 0, counts, lengths)
