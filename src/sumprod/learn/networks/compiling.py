"""Compiling a learned network by variable elimination with children first, which keeps every sum a distribution."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Integers
from sumprod.circuit import Circuit
from sumprod.graph.assembler import Assembler, View
from sumprod.learn.networks.contexts import MergedTable
from sumprod.learn.ranges import Ranges

Arc = tuple[int, int]  # a parent and its child


class Plan(NamedTuple):
    """An order of elimination, and what it costs."""

    order: list[int]  # children first
    dropped: set[Arc]
    size: int  # the number of branches of all sums, before equal ones are merged


def affordable_plan(sizes: list[int], strengths: dict[Arc, float], max_size: float) -> Plan:
    """Return a plan that drops the weakest arcs, if it must, to stay within a size."""
    widest = max_size
    while True:
        plan = _greedy_plan(sizes, strengths, widest)
        if plan.size <= max_size:
            return plan
        widest /= 2


def _greedy_plan(sizes: list[int], strengths: dict[Arc, float], widest: float) -> Plan:
    """Eliminate the childless variable of the smallest product in turn, dropping arcs where that exceeds `widest`.

    Only the scopes of the factors matter here. A scope maps each variable in it to the children that put it there.
    """
    table_scopes: list[dict[int, list[int]]] = [{} for _ in sizes]
    children_left = [0] * len(sizes)
    for parent, child in strengths:
        table_scopes[child][parent] = [child]
        children_left[parent] += 1
    scopes_with = [[scope] for scope in table_scopes]  # by variable; a scope that is used up is emptied

    def width(variable: int) -> int:
        return math.prod(sizes[other] for other in {variable}.union(*scopes_with[variable]))

    ready = {variable: width(variable) for variable, count in enumerate(children_left) if not count}
    order = []
    dropped: set[Arc] = set()
    size = 0
    while ready:
        variable = min(ready, key=ready.__getitem__)
        del ready[variable]
        order.append(variable)
        for parent in table_scopes[variable]:
            children_left[parent] -= 1
        joined: dict[int, list[int]] = {}
        for scope in scopes_with[variable]:
            for other in scope.keys() - {variable}:
                joined.setdefault(other, []).extend(scope[other])
            scope.clear()
        affected = list(joined)

        while joined and sizes[variable] * math.prod(sizes[other] for other in joined) > widest:
            weakest = min(joined, key=lambda other: sum(strengths[other, child] for child in joined[other]))
            dropped |= {(weakest, child) for child in joined.pop(weakest)}
        if joined:
            size += sizes[variable] * math.prod(sizes[other] for other in joined)
        for other in joined:
            scopes_with[other].append(joined)
        ready |= {other: width(other) for other in affected if not children_left[other]}
    return Plan(order, dropped, size)


class _Factor(NamedTuple):
    """A number for each joint state of some variables: a node of the circuit, or for a table its class."""

    scope: list[int]
    entries: Integers

    def over(self, scope: list[int], shape: list[int]) -> Integers:
        """Return the entries for each joint state of a larger scope, flattened."""
        axes = np.argsort([scope.index(variable) for variable in self.scope])
        with_gaps = [size if variable in self.scope else 1 for variable, size in zip(scope, shape, strict=True)]
        return np.broadcast_to(self.entries.transpose(axes).reshape(with_gaps), shape).ravel()


def compiled(ranges: Ranges, tables: Sequence[MergedTable], order: list[int]) -> tuple[Circuit, Flags]:
    """Return the circuit of a network by bucket elimination, and whether each parameter is the weight of a sum.

    Products with the same children are one node, and so are sums with the same children and class.
    """
    assembler = Assembler(ranges.data.schema)
    selectors = [ranges.add_selector(assembler, variable) for variable in range(len(tables))]
    sizes = [table.counts.shape[1] for table in tables]
    step_of = np.argsort(order).tolist()
    buckets: list[list[_Factor]] = [[] for _ in order]  # a factor waits for the first of its variables to go
    components = []  # the nodes of factors that have no variables left
    for variable, bucket in zip(order, buckets, strict=True):
        factor = _summed_out(assembler, variable, selectors[variable], tables[variable], bucket, sizes)
        if factor.scope:
            buckets[min(step_of[other] for other in factor.scope)].append(factor)
        else:
            components.append(int(factor.entries))
    assembler.product(components)
    graph, parameters = assembler.finish()
    selector_parameters = sum(shape.size for shape in ranges.shapes.values())  # they come first
    return Circuit.from_graph(graph, parameters), np.arange(len(parameters)) >= selector_parameters


def _summed_out(
    assembler: Assembler, variable: int, selector: int, table: MergedTable, bucket: list[_Factor], sizes: list[int]
) -> _Factor:
    """Add the node Σ_x P(x | u) [X = x] Π_bucket factor(x, u) for each joint state u of the other variables."""
    scope = sorted(set(table.parents).union(*(factor.scope for factor in bucket)) - {variable})
    whole_scope = [*scope, variable]
    shape = [sizes[other] for other in whole_scope]
    state_count = sizes[variable]

    states = np.arange(math.prod(shape)) % state_count
    children = [factor.over(whole_scope, shape) for factor in bucket]
    branch_keys, branch_of = _distinct(np.column_stack([states, *children]))
    branches = [assembler.product([View(selector, (), state), *nodes]) for state, *nodes in branch_keys]

    classes = _Factor(table.parents, table.classes).over(whole_scope, shape)[::state_count]
    branches_by_context = np.take(branches, branch_of).reshape(-1, state_count)
    sum_keys, sum_of = _distinct(np.column_stack([classes, branches_by_context]))
    weights_by_class = list(map(assembler.block, table.probabilities))
    sums = np.array([assembler.sum(nodes, weights_by_class[context_class]) for context_class, *nodes in sum_keys])
    return _Factor(scope, sums[sum_of].reshape(shape[:-1]))


def _distinct(rows: Integers) -> tuple[list[tuple[int, ...]], list[int]]:
    """Return the distinct rows, and the place of each row among them. Most are too few to repay a sort in NumPy."""
    place_of: dict[tuple[int, ...], int] = {}
    places = [place_of.setdefault(row, len(place_of)) for row in map(tuple, rows.tolist())]
    return list(place_of), places
