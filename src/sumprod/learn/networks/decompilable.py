"""Learning a circuit with Properties 1 and 2 of Papantonis and Belle, so that it decompiles with no hidden variable.

Each variable gets parents, and the contexts of those parents that the data cannot tell apart share one row of weights.
Sums that have the same row and the same children are then one node.
"""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.circuit import Circuit
from sumprod.data.schema import Name, Schema
from sumprod.errors import InputError, suggestion
from sumprod.graph.assembler import Assembler, View
from sumprod.learn.job import Job
from sumprod.learn.networks.search import PRIOR, Families, Family, search_order
from sumprod.learn.parameters.expectation_maximization import em_with_prior
from sumprod.learn.ranges import Ranges
from sumprod.parallel import in_order

_SEARCHES = {"fast": (1, 1e9), "normal": (4, 5e9), "best": (16, 1e11)}  # starts, and cells counted
_SIZES = {"fast": 2e4, "normal": 1e5, "best": 1e6}
_FEW_ROWS, _MOST_CLASSES = 5, 200


class _Table(NamedTuple):
    """A variable's distribution in each class of contexts."""

    parents: list[int]
    classes: Integers  # one axis for each parent
    counts: Floats  # classes by states


class _Part(NamedTuple):
    """The nodes of one variable, and the one that each joint state of some earlier variables leads to."""

    scope: list[int]
    nodes: Integers


def decompilable(
    job: Job, order: Iterable[Name] | None = None, ranges: int | None = None, max_size: Any = None, **unknown: Any
) -> Circuit:
    """Return a circuit whose arcs all follow `order`, parents first; without one, the order is searched for.

    >>> import sumprod as sp
    >>> table = {"rain": [0, 1] * 40, "wet": [0, 1] * 40, "coin": [0, 0, 1, 1] * 20}
    >>> sp.bayesnet.decompile(sp.fit(table, method="decompilable", order=["coin", "rain", "wet"])).arcs
    [('rain', 'wet')]
    """
    for name in unknown:
        known = ["order", "ranges", "max_size", "bins"]
        raise InputError(f"This method has no option {name!r}. {suggestion(name, known)}")
    for name, value, least in (("ranges", ranges, 2), ("max_size", max_size, 1)):
        if value is not None and not (isinstance(value, Real) and least <= float(value) < np.inf):
            raise InputError(f"{name} must be a number from {least} up, not {value!r}.")
    schema = job.data.schema
    given = None if order is None else _positions(schema, order)
    coarse = Ranges.of(job.data, ranges and int(ranges))
    families = Families(coarse.coarse(job.data))
    positions = given or search_order(families, job.rng, *_SEARCHES[job.effort])
    job.report(0.6)
    ranks = np.argsort(positions).tolist()
    found = list(in_order(lambda child: families.best(child, ranks)[1], range(len(schema))))
    parents, steps = _affordable(families, found, max_size or _SIZES[job.effort])
    tables = [_merged(families, child, sorted(own)) for child, own in enumerate(parents)]
    model, is_weight = _assemble(coarse, tables, steps)
    if (job.data.codes == job.data.sizes).any():
        model = _after_em(model, job, is_weight)
    settings = {
        "order": [schema.names[position] for position in positions],
        "contexts": sum(table.classes.size for table in tables),
        "classes": sum(len(table.counts) for table in tables),
        "arcs_dropped": sum(map(len, found)) - sum(map(len, parents)),
    }
    return model.with_parameters(model.parameters, {"settings": settings})


def _positions(schema: Schema, order: Iterable[Name]) -> list[int]:
    if not isinstance(order, Iterable) or isinstance(order, str | set | frozenset):
        raise InputError(f"The order must be a list of columns, parents first, not {order!r}.")
    positions = [schema.find(name) for name in order if str(name) not in schema.left_out]
    for name, uses in zip(schema.names, np.bincount(np.array(positions, int), minlength=len(schema)), strict=True):
        if uses != 1:
            raise InputError(f"The order must name each column once, and it names {name} {uses} times.")
    return positions


def _affordable(families: Families, parents: list[Family], max_size: float) -> tuple[list[Family], list[int]]:
    """Return the parents without the weak arcs that make the circuit too large, and an order of elimination."""
    strengths = {
        (parent, child): families.score(child, own) - families.score(child, own - {parent})
        for child, own in enumerate(parents)
        for parent in own
    }
    widest = max_size
    while True:
        steps, dropped, size = _eliminate(families.sizes.tolist(), strengths, widest)
        if size <= max_size:
            return [Family(u for u in own if (u, child) not in dropped) for child, own in enumerate(parents)], steps
        widest /= 2


def _eliminate(
    sizes: list[int], strengths: dict[tuple[int, int], float], widest: float
) -> tuple[list[int], set[tuple[int, int]], int]:
    """Return an order with children first, the arcs to drop so that no step is wider than `widest`, and the size."""
    # An open part maps each variable that it depends on to the children below it that have that parent.
    own: list[dict[int, list[int]]] = [{} for _ in sizes]
    waiting = [0] * len(sizes)
    for parent, child in strengths:
        own[child][parent] = [child]
        waiting[parent] += 1
    parts = [[part] for part in own]  # by variable: the open parts that depend on it

    def width(variable: int) -> int:
        return math.prod(sizes[other] for other in {variable}.union(*parts[variable]))

    ready = {variable: width(variable) for variable, count in enumerate(waiting) if not count}
    steps, dropped, total = [], set(), 0
    while ready:
        variable = min(ready, key=ready.__getitem__)
        del ready[variable]
        freed, joined = list(own[variable]), dict[int, list[int]]()
        for part in parts[variable]:
            for other in part.keys() - {variable}:
                joined.setdefault(other, []).extend(part[other])
            part.clear()
        touched = list(joined)
        while joined and sizes[variable] * math.prod(sizes[other] for other in joined) > widest:
            weakest = min(joined, key=lambda other: sum(strengths[other, child] for child in joined[other]))
            dropped |= {(weakest, child) for child in joined.pop(weakest)}
        total += sizes[variable] * math.prod(sizes[other] for other in joined) if joined else 0
        for other in joined:
            parts[other].append(joined)
        for parent in freed:
            waiting[parent] -= 1
        ready |= {other: width(other) for other in touched if not waiting[other]}
        steps.append(variable)
    return steps, dropped, total


def _merged(families: Families, child: int, parents: list[int]) -> _Table:
    """Return a table in which classes of contexts are joined for as long as that makes the data more probable."""
    from scipy.special import gammaln

    def evidence(rows: Floats) -> Floats:
        states = (gammaln(rows + PRIOR) - gammaln(PRIOR)).sum(axis=-1)
        return states + gammaln(PRIOR * size) - gammaln(rows.sum(axis=-1) + PRIOR * size)

    table, size = families.counts(child, parents), families.sizes[child]
    counts = table.reshape(-1, size)
    largest = np.argsort(-counts.sum(axis=1), kind="stable")[:_MOST_CLASSES]
    common = largest[: max(np.count_nonzero(counts[largest].sum(axis=1) >= _FEW_ROWS), 1)]
    pooled, labels = counts[common], np.arange(len(common))
    own = evidence(pooled)
    together = [evidence(pooled + pooled[start : start + 16, None]) for start in range(0, len(pooled), 16)]
    gains = np.concatenate(together) - own - own[:, None]
    np.fill_diagonal(gains, -np.inf)
    while gains.max() > 0:
        kept, gone = divmod(int(gains.argmax()), len(gains))
        pooled[kept] += pooled[gone]
        labels[labels == gone], own[kept], own[gone] = kept, evidence(pooled[kept]), np.inf
        gains[kept] = gains[:, kept] = evidence(pooled + pooled[kept]) - own - own[kept]
        gains[gone] = gains[:, gone] = gains[kept, kept] = -np.inf

    # A rare context joins the class that best fits its own rows and the contexts that differ from it in one parent.
    alive, labels = np.unique(labels, return_inverse=True)
    beside = table + sum(table.sum(axis, keepdims=True) for axis in range(len(parents))) + _shares(counts.sum(axis=0))
    likely = counts + _FEW_ROWS * _shares(beside.reshape(-1, size))
    classes = (likely @ np.log(_shares(pooled[alive])).T).argmax(axis=1)
    classes[common] = labels
    totals = np.zeros((len(alive), size))
    np.add.at(totals, classes, counts)
    return _Table(parents, classes.reshape(table.shape[:-1]), totals)


def _shares(counts: Floats) -> Floats:
    return (counts + PRIOR) / (counts + PRIOR).sum(axis=-1, keepdims=True)


def _assemble(ranges: Ranges, tables: Sequence[_Table], steps: list[int]) -> tuple[Circuit, Floats]:
    """Return the circuit, and 1 for each parameter that is a weight."""
    assembler, data = Assembler(ranges.data.schema), ranges.data
    sizes, ranks = [table.counts.shape[1] for table in tables], np.argsort(steps).tolist()
    selectors = [
        assembler.input(v, data.families[v], ranges.shapes[v]) if v in ranges.shapes else assembler.indicators(v)
        for v in range(len(tables))
    ]
    buckets: list[list[_Part]] = [[] for _ in range(len(steps) + 1)]  # the last holds finished parts
    for variable, below in zip(steps, buckets, strict=False):
        table = tables[variable]
        parts = [_Part(table.parents, table.classes), *below]
        scope = sorted({other for part in parts for other in part.scope} - {variable})
        shape = [sizes[other] for other in (*scope, variable)]
        classes, *children = (_spread(part, [*scope, variable], shape).ravel() for part in parts)
        states = np.arange(len(classes)) % shape[-1]
        kinds, branch_of = _distinct(np.column_stack([states, *children]))
        branches = [assembler.product([View(selectors[variable], (), s), *rest]) for s, *rest in kinds]
        signatures = np.column_stack([classes[:: shape[-1]], np.take(branches, branch_of).reshape(-1, shape[-1])])
        kinds, sum_of = _distinct(signatures)
        rows = list(map(assembler.block, _shares(table.counts)))
        sums = np.array([assembler.sum(own, rows[row]) for row, *own in kinds])
        buckets[min(map(ranks.__getitem__, scope), default=-1)].append(_Part(scope, sums[sum_of].reshape(shape[:-1])))
    assembler.product([int(part.nodes) for part in buckets[-1]])
    graph, parameters = assembler.finish()
    is_weight = np.arange(len(parameters)) >= sum(shape.size for shape in ranges.shapes.values())
    return Circuit.from_graph(graph, parameters), is_weight.astype(float)


def _distinct(rows: Integers) -> tuple[list[tuple[int, ...]], list[int]]:
    """Return the distinct rows, and the place of each row among them. Most are too few to repay a sort in NumPy."""
    places: dict[tuple[int, ...], int] = {}
    found = [places.setdefault(row, len(places)) for row in map(tuple, rows.tolist())]
    return list(places), found


def _spread(part: _Part, scope: list[int], shape: list[int]) -> Integers:
    """Return a part's array over a larger scope."""
    axes = np.argsort([scope.index(variable) for variable in part.scope])
    own = [size if variable in part.scope else 1 for variable, size in zip(scope, shape, strict=True)]
    return np.broadcast_to(part.nodes.transpose(axes).reshape(own), shape)


def _after_em(model: Circuit, job: Job, is_weight: Floats) -> Circuit:
    """Return the circuit after EM on its weights, through which rows with gaps count in every table."""
    return em_with_prior(model, job.data.sample, lambda counts: np.where(is_weight, counts + PRIOR, model.parameters))
