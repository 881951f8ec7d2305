"""Answering each row by the plan or, in a large compiled network, by elimination under its evidence if that is faster.

The choice depends on the circuit and the rows alone, never on what was asked before.
"""

import math
from collections.abc import Callable, Collection
from weakref import WeakKeyDictionary

import numpy as np

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.data.evidence import Evidence, encode_evidence
from sumprod.engine.buffers import FULL_TILE
from sumprod.engine.counts import expected_counts
from sumprod.engine.elimination.buckets import BEST, DRAWS, POSTERIORS, eliminate
from sumprod.engine.elimination.factors import Factors, factors_of
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.inputs import Inputs
from sumprod.engine.machine import Flows
from sumprod.engine.simd.tallies import Pools
from sumprod.errors import StructureError
from sumprod.graph.graph import Graph
from sumprod.parallel import in_order

_LEAST_SIZE = 100_000  # of a graph; below this the plan is always fast
_QUICK_TO_PLAN, _SLOW_TO_PLAN = 5e6, 5e7  # sizes
_BATCH_NUMBERS = 1 << 23
_PROBE_ROWS = 32
# Rough times in nanoseconds. Only their ratios matter.
_PER_ENTRY, _PER_VARIABLE, _PER_PARAMETER = 3.0, 300.0, 0.7  # of elimination
_PER_OPERATION, _PER_OPERATION_IN_TILE = 2.2, 0.9  # of the plan
_PER_CHUNK = 1e9

_Part = tuple[Floats, Floats, Floats | float]  # for some rows: their logs, the entries that they need, and their counts

_factors: WeakKeyDictionary[Graph, Factors | None] = WeakKeyDictionary()
_densities: WeakKeyDictionary[Evaluator, float] = WeakKeyDictionary()
_log_partitions: WeakKeyDictionary[Evaluator, float] = WeakKeyDictionary()


def is_routed(evaluator: Evaluator) -> bool:
    """Return whether a graph is a large compiled network, whose plan may never be needed."""
    return _factors_of(evaluator.graph) is not None


def log_mass(evaluator: Evaluator, evidence: Evidence) -> Floats:
    """Return the log of the unnormalised probability of each row of some evidence."""
    if (factors := _factors_of(evaluator.graph)) is None:
        return evaluator.log_mass(evidence)
    inputs, log_scale = evaluator.prepare(evidence)

    def by_plan(rows: Inputs) -> Flows:
        logs = evaluator.machine(look_up=False).up(rows)
        return Flows(logs, np.empty((0, len(logs))))

    return _routed(evaluator, factors, inputs, np.empty(0, np.int64), by_plan).logs + log_scale


def log_partition(evaluator: Evaluator) -> float:
    """Return the log of the total mass."""
    if not is_routed(evaluator):
        return evaluator.log_partition
    if evaluator not in _log_partitions:
        total = float(log_mass(evaluator, encode_evidence(evaluator.schema, None))[0])
        _log_partitions[evaluator] = total if total > -np.inf else evaluator.log_partition  # which raises
    return _log_partitions[evaluator]


def atom_flows(evaluator: Evaluator, inputs: Inputs, atoms: Integers, pools: Pools | None = None) -> Flows:
    """Return the log of the root and the posteriors of some atoms, or their weighted sums in some pools, by row."""
    if (factors := _factors_of(evaluator.graph)) is None:
        return evaluator.machine_for(inputs).flows(inputs, atoms, pools=pools)
    logs, flows = _routed(evaluator, factors, inputs, atoms, lambda own: evaluator.machine_for(own).flows(own, atoms))
    if pools is not None:
        flows = np.add.reduceat(flows * pools.factors[:, None], starts_of(pools.sizes)[:-1])
    return Flows(logs, flows)


def best_atoms(
    evaluator: Evaluator, inputs: Inputs, select: Callable[[Inputs], tuple[Floats, Integers]]
) -> tuple[Floats, Integers]:
    """Return the log of the best joint state of all variables in each row, and its atoms, as `select` does."""
    if (factors := _factors_of(evaluator.graph)) is None:
        return select(inputs)
    inputs, copies = _distinct(inputs)
    states = np.zeros((inputs.features.shape[1], 1, len(factors.size)))
    logs, chosen = _selected(evaluator, factors, inputs, BEST, states, lambda own, _: select(own))
    return logs[copies], chosen[:, 0, copies]


def drawn_atoms(evaluator: Evaluator, inputs: Inputs, draws: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
    """Return the log of the root by row, and atoms drawn from the posterior, as variables by draws by rows."""
    rows = inputs.features.shape[1]
    seeds = rng.integers(2**64, size=(draws, rows), dtype=np.uint64)

    def select(own: Inputs, places: Integers | slice) -> tuple[Floats, Integers]:
        return evaluator.machine_for(own).select(own, seeds[:, places], evaluator.layout.channel_variable)

    if (factors := _factors_of(evaluator.graph)) is None:
        return select(inputs, slice(None))
    return _selected(evaluator, factors, inputs, DRAWS, rng.random((rows, draws, len(factors.size))), select)


def table_counts(evaluator: Evaluator, cells: Floats, row_weights: Floats) -> tuple[Floats, Floats]:
    """Return the log-probability of each row in a compiled Bayesian network, and each entry's expected count."""
    logs, counts = np.full(len(row_weights), np.nan), np.zeros(len(evaluator.parameters))
    if (factors := _factors_of(evaluator.graph)) is not None:

        def eliminated(rows: Integers, budget: float) -> _Part:
            inputs = evaluator.prepare(Evidence(cells.take(rows, axis=1), {})).inputs
            posteriors, own = np.zeros((len(rows), factors.size.sum())), np.zeros_like(counts)
            return *eliminate(
                factors, evaluator.weights, inputs, budget, posteriors, POSTERIORS, row_weights[rows], own
            ), own

        logs, found = _where_faster(evaluator, factors, len(logs), eliminated)
        counts += found
    if len(rest := np.flatnonzero(np.isnan(logs))):
        logs[rest], planned = expected_counts(evaluator, cells.take(rest, axis=1), row_weights[rest])
        counts += planned.weights
    return logs, counts


def in_batches(
    evaluator: Evaluator,
    count: int,
    function: Callable[[int, int], None],
    *,
    expanded: Collection[int] = (),
    numbers_per_row: int = 0,
) -> None:
    """Call `function(start, stop)` for parts of `count` rows, so that all cores share the calls above.

    `expanded` are the positions of the variables that will have regions or tilts.
    """
    if not is_routed(evaluator):
        numbers_per_row += sum(len(own.atoms) for p in expanded for own in evaluator.layout.channels_of[p])
        for _ in evaluator.in_chunks(count, function, evaluator.machine_of_rows(count, expanded), numbers_per_row):
            pass
    else:
        size = max(_BATCH_NUMBERS // (len(evaluator.schema) + numbers_per_row), 1)
        for start in range(0, count, size):
            function(start, min(start + size, count))


def _factors_of(graph: Graph) -> Factors | None:
    if graph.size < _LEAST_SIZE:
        return None
    if graph not in _factors:
        try:
            _factors[graph] = factors_of(graph)
        except StructureError:
            _factors[graph] = None
    return _factors[graph]


def _routed(
    evaluator: Evaluator, factors: Factors, inputs: Inputs, atoms: Integers, by_plan: Callable[[Inputs], Flows]
) -> Flows:
    inputs, copies = _distinct(inputs)
    count, atom_count = inputs.features.shape[1], int(factors.size.sum())
    flows = np.empty((len(atoms), count))

    def eliminated(rows: Integers, budget: float) -> _Part:
        posteriors = np.zeros((len(rows) if len(atoms) else 0, atom_count))
        own = eliminate(factors, evaluator.weights, _taking(inputs, rows), budget, posteriors)
        if len(atoms):
            flows[:, rows] = posteriors.T[atoms]
        return *own, 0.0

    def planned(rows: Integers) -> None:
        logs[rows], flows[:, rows] = by_plan(_taking(inputs, rows))

    logs, _ = _where_faster(evaluator, factors, count, eliminated)
    _plan_the_rest(evaluator, logs, planned, len(atoms))
    return Flows(logs[copies], flows[:, copies])


def _selected(
    evaluator: Evaluator,
    factors: Factors,
    inputs: Inputs,
    goal: int,
    states: Floats,
    select: Callable[[Inputs, Integers], tuple[Floats, Integers]],
) -> tuple[Floats, Integers]:
    """Return the logs and the chosen atoms. `states` is what `eliminate` fills, as rows by draws by variables."""
    flat, starts = states.reshape(len(states), math.prod(states.shape[1:])), evaluator.layout.atom_start[:-1]

    def eliminated(rows: Integers, budget: float) -> _Part:
        logs, entries = eliminate(factors, evaluator.weights, _taking(inputs, rows), budget, own := flat[rows], goal)
        flat[rows] = own
        return logs, entries, 0.0

    def planned(rows: Integers) -> None:
        logs[rows], chosen = select(_taking(inputs, rows), rows)
        states[rows] = np.maximum(chosen.T.reshape(len(rows), -1, len(starts)) - starts, 0)

    logs, _ = _where_faster(evaluator, factors, len(states), eliminated)
    _plan_the_rest(evaluator, logs, planned, flat.shape[1])
    return logs, (states.astype(np.int64) + starts).T


def _plan_the_rest(evaluator: Evaluator, logs: Floats, planned: Callable[[Integers], None], numbers: int) -> None:
    """Call `planned(rows)` for the rows that elimination left as NaN, each of which needs so many numbers."""
    if len(rest := np.flatnonzero(np.isnan(logs))):
        machine = evaluator.machine(look_up=False)
        list(evaluator.in_chunks(len(rest), lambda start, stop: planned(rest[start:stop]), machine, numbers))


def _where_faster(
    evaluator: Evaluator, factors: Factors, count: int, eliminated: Callable[[Integers, float], _Part]
) -> tuple[Floats, Floats | float]:
    """Call `eliminated(rows, budget)` where it beats the plan. Return the logs, NaN elsewhere, and the total counts."""
    logs, entries = np.full(count, np.nan), np.full(count, np.inf)
    counts: Floats | float = 0.0
    if not count:
        return logs, counts

    def attempt(rows: Integers, budget: float, time_of_row: float) -> None:
        nonlocal counts
        size = int(max(min(len(rows) / 8, _PER_CHUNK / time_of_row), 1))
        chunks = [rows[start : start + size] for start in range(0, len(rows), size)]
        for own, part in zip(chunks, in_order(lambda own: eliminated(own, budget), chunks), strict=True):
            logs[own], entries[own], counts = part[0], part[1], counts + part[2]

    time_of_row = _plan_time(evaluator, count, count) / count
    setup = _PER_VARIABLE * len(factors.size) + _PER_PARAMETER * len(evaluator.parameters)
    if (budget := (time_of_row - setup) / _PER_ENTRY) > 0:
        # Finding that a row is too large takes time too, so a sample decides whether to try them all.
        probed = np.arange(count) % -(-count // _PROBE_ROWS) == 0
        attempt(np.flatnonzero(probed), budget, time_of_row)
        if not np.isnan(logs[probed]).all():
            attempt(np.flatnonzero(~probed), budget, time_of_row)
    rest = np.flatnonzero(np.isnan(logs))
    if len(rest) and _PER_ENTRY * entries[rest].sum() + setup * len(rest) < _plan_time(evaluator, count, len(rest)):
        attempt(rest, np.inf, _PER_ENTRY * entries[rest].max() + setup)  # too few are left to fill a tile
    return logs, counts


def _taking(inputs: Inputs, rows: Integers) -> Inputs:
    return inputs._replace(features=inputs.features.take(rows, axis=1))


def _distinct(inputs: Inputs) -> tuple[Inputs, Integers | slice]:
    """Return the distinct rows of some inputs, and the place of each row among them."""
    if (features := inputs.features).shape[1] > 1:
        keys = np.ascontiguousarray(features.T).view((np.void, features.itemsize * len(features)))
        _, first, places = np.unique(keys.ravel(), return_index=True, return_inverse=True)
        if len(first) < len(places):
            return _taking(inputs, first), places
    return inputs, slice(None)


def _plan_time(evaluator: Evaluator, asked: int, rows: int) -> float:
    """Estimate the plan's time for some of the rows that were asked, without making a plan that may not repay it."""
    size = evaluator.graph.size
    is_worth_making = size <= (_QUICK_TO_PLAN if asked < FULL_TILE else _SLOW_TO_PLAN)
    cost = evaluator.machine(look_up=False).plan.cost if is_worth_making else 0.8 * size * _density(evaluator)
    running = cost * (_PER_OPERATION * rows if rows < 4 else _PER_OPERATION_IN_TILE * (rows + -rows % FULL_TILE))
    return running + (2.0 * size if size > _SLOW_TO_PLAN else 0.0)


def _density(evaluator: Evaluator) -> float:
    if evaluator not in _densities:
        _densities[evaluator] = np.count_nonzero(evaluator.parameters) / len(evaluator.parameters)
    return _densities[evaluator]
