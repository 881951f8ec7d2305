"""Searching for an elimination order that gives a small circuit.

Two greedy passes give first elimination trees, in which each variable hangs under the next one that its result meets.
Simulated annealing then swaps variables with the one above them, which changes only those two steps' costs.
"""

import heapq
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.errors import LimitError
from sumprod.jit import helper, kernel

Scope = tuple[int, ...]  # the positions of some variables, each with two states or more

_WIDEST = 50  # variables in one step; no search would bring more than that down to what fits
_SMALL = 5_000  # entries; below this a search gains too little to be worth compiling its kernel
_MOST_WORK = 2e8  # about a second
_ZERO_COST = 0.2  # of an entry that is zero: the plan skips it, but planning and elimination under evidence do not
_HOT, _COLD = 0.3, 0.02
_NONE = -1


class _Problem(NamedTuple):
    sizes: Floats  # by variable
    neighbour_start: Integers
    neighbour: Integers
    must_precede: Integers  # by neighbour: whether it has to be eliminated before the variable
    factor_start: Integers  # by variable: the factors with zeros whose last variable it is
    density: Floats  # by factor with zeros
    member_start: Integers
    member: Integers


class _Tree(NamedTuple):
    above: Integers  # by variable
    first_below: Integers
    next_beside: Integers
    width: Integers
    context: Integers  # a row for each variable: the `width` variables that its result is over
    mark: Integers  # scratch


def search_order(
    sizes: Sequence[int], scopes: Sequence[Scope], densities: Sequence[float], *, topological: bool = False
) -> list[int]:
    """Return an elimination order of all variables. The search is longer for larger circuits, and is repeatable.

    `densities` are the fractions of each factor's entries that are not zero. With `topological`, the last variable of
    each scope is eliminated before the others.

    >>> search_order([2, 2, 2], [(0,), (0, 1), (1, 2)], [1, 1, 1], topological=True)
    [2, 1, 0]
    """
    neighbours: list[set[int]] = [set() for _ in sizes]
    earlier: list[set[int]] = [set() for _ in sizes]
    for scope in scopes:
        for variable in scope:
            neighbours[variable].update(other for other in scope if other != variable)
            if topological and variable != scope[-1]:
                earlier[variable].add(scope[-1])
    starts = [contexts for by_fill in (True, False) if (contexts := _greedy(sizes, neighbours, earlier, by_fill))]
    if not starts:
        raise LimitError(
            f"The best order found joins more than {_WIDEST} variables in one step, so the circuit would have a size "
            f"above {2.0**_WIDEST:.0e}. The network is too densely connected for exact inference."
        )
    entries = [sum(math.prod(float(sizes[u]) for u in (v, *own[v])) for v in own) for own in starts]
    if min(entries) < max(_SMALL, 20 * len(sizes)):
        return list(starts[np.argmin(entries)])
    sparse = [(scope, density) for scope, density in zip(scopes, densities, strict=True) if scope and density < 1]
    problem, budget = _problem(sizes, neighbours, earlier, sparse), min(3e4 * math.sqrt(min(entries)), _MOST_WORK)
    _, above = min((_anneal(problem, _tree(contexts), budget) for contexts in starts), key=lambda found: found[0])
    return _bottom_up(above.tolist())


def _greedy(
    sizes: Sequence[int], neighbours: list[set[int]], earlier: list[set[int]], by_fill: bool
) -> dict[int, set[int]] | None:
    """Return each variable's context, in order, or None if one is too wide.

    The next variable is the one that newly joins the fewest pairs of states, or else the one with the smallest step.
    """
    around = [set(own) for own in neighbours]
    waiting = [len(own) for own in earlier]

    def states(variables: set[int]) -> int:
        return sum(map(sizes.__getitem__, variables))

    # Kept up to date: the states of each variable's neighbours, and the pairs of those that no link joins.
    near = list(map(states, around))
    fill = [
        sum(sizes[u] * (total - sizes[u] - states(own & around[u])) for u in own) // 2
        for own, total in zip(around, near, strict=True)
    ]

    def score(variable: int) -> tuple[float, float, int]:
        own = around[variable]
        if len(own) > _WIDEST:
            return math.inf, len(own), variable
        entries = sizes[variable] * math.prod(map(sizes.__getitem__, own))
        return (fill[variable], entries, variable) if by_fill else (entries, fill[variable], variable)

    def link(first: int, second: int) -> set[int]:
        """Join two variables, and return those next to both."""
        common, pairs = around[first] & around[second], sizes[first] * sizes[second]
        for other in common:
            fill[other] -= pairs
        shared = states(common)
        for one, other in ((first, second), (second, first)):
            fill[one] += sizes[other] * (near[one] - shared)
            near[one] += sizes[other]
            around[one].add(other)
        return common

    scores = {variable: score(variable) for variable in range(len(sizes)) if not waiting[variable]}
    queue, contexts = sorted(scores.values()), {}
    while queue:
        best = heapq.heappop(queue)
        if scores.get(variable := best[-1]) != best:
            continue
        del scores[variable]
        own = contexts[variable] = around[variable]
        if len(own) > _WIDEST:
            return None
        changed = set(own)  # and all that lie next to both ends of a new link
        for other in own:
            for end in own - around[other] - {other}:
                common = link(other, end)
                changed.update(common if by_fill else ())
        for other in own:
            around[other].remove(variable)
            near[other] -= sizes[variable]
            fill[other] -= sizes[variable] * (near[other] + sizes[other] - near[variable])
            waiting[other] -= variable in earlier[other]
        for other in changed - {variable}:
            if not waiting[other]:
                scores[other] = score(other)
                heapq.heappush(queue, scores[other])
    return contexts


def _problem(
    sizes: Sequence[int], neighbours: list[set[int]], earlier: list[set[int]], sparse: list[tuple[Scope, float]]
) -> _Problem:
    sparse.sort(key=lambda factor: factor[0][-1])
    return _Problem(
        np.array(sizes, float),
        starts_of(list(map(len, neighbours))),
        np.fromiter(itertools.chain(*neighbours), np.int64),
        np.array([u in first for own, first in zip(neighbours, earlier, strict=True) for u in own], np.int64),
        np.searchsorted([scope[-1] for scope, _ in sparse], np.arange(len(sizes) + 1)),
        np.array([density for _, density in sparse], float),
        starts_of([len(scope) for scope, _ in sparse]),
        np.array([member for scope, _ in sparse for member in scope], np.int64),
    )


def _tree(contexts: dict[int, set[int]]) -> _Tree:
    """Return the elimination tree, with one more node on top that joins its disconnected parts."""
    top, rank = len(contexts), {variable: step for step, variable in enumerate(contexts)}
    above, first_below, next_beside, width, mark = np.full((5, top + 1), _NONE)
    table = np.zeros((top + 1, max(map(len, contexts.values())) + 16), np.int64)
    for variable, context in contexts.items():
        above[variable] = parent = min(context, key=rank.__getitem__, default=top)
        next_beside[variable], first_below[parent] = first_below[parent], variable
        width[variable], table[variable, : len(context)] = len(context), sorted(context)
    return _Tree(above, first_below, next_beside, width, table, mark)


def _bottom_up(above: list[int]) -> list[int]:
    below: list[list[int]] = [[] for _ in above]
    for variable, parent in enumerate(above[:-1]):
        below[parent].append(variable)
    order = below[-1]
    for variable in order:
        order += below[variable]
    return order[::-1]


@kernel
def _anneal(p: _Problem, t: _Tree, budget: float) -> tuple[float, Integers]:
    """Return the cost and `above` of the cheapest tree seen in `budget` units of work."""
    np.random.seed(0)  # noqa: NPY002 (Numba's own generator, which no other code sees)
    top = len(p.sizes)
    cost, lowered = np.empty(top), np.empty(t.context.shape[1] + 1, np.int64)
    for v in range(top):
        cost[v] = _step_cost(p, t.mark, v, t.context[v], t.width[v])
    best, least, work = t.above.copy(), cost.sum(), 0
    while work < budget:
        temperature = _HOT * (_COLD / _HOT) ** (work / budget)
        typical = 0.5 * cost.sum() / top  # a step far below this may grow freely, which makes room for the large ones
        for v in range(top):
            u = t.above[v]
            work += 1
            if u == top:
                continue
            width, effort = _lowered_context(p, t, v, u, lowered)
            work += effort
            if width == _NONE or width > t.context.shape[1]:
                continue
            cost_v = _step_cost(p, t.mark, v, t.context[u], t.width[u])
            cost_u = _step_cost(p, t.mark, u, lowered, width)
            growth = (cost_v + cost_u + typical) / (cost[v] + cost[u] + typical)
            if growth <= 1 or np.random.random() < growth ** (-1 / temperature):  # noqa: NPY002
                cost[v], cost[u] = cost_v, cost_u
                _swap(t, v, u, lowered, width)
        if cost.sum() < least:
            best, least = t.above.copy(), cost.sum()
    return least, best


@helper
def _step_cost(p: _Problem, mark: Integers, variable: int, context: Integers, width: int) -> float:
    """Estimate the work of a query at one step, where each factor that lies within it removes its share of zeros."""
    mark[-1] += 1
    mark[variable], units, density = mark[-1], 1.0, 1.0
    for place in range(width):
        mark[context[place]] = mark[-1]
        units *= p.sizes[context[place]]
    for place in range(width + 1):
        owner = context[place] if place < width else variable
        for factor in range(p.factor_start[owner], p.factor_start[owner + 1]):
            is_within = True
            for member in range(p.member_start[factor], p.member_start[factor + 1]):
                is_within &= mark[p.member[member]] == mark[-1]
            density *= p.density[factor] if is_within else 1.0
    return units * (p.sizes[variable] + 1) * (density + _ZERO_COST)


@helper
def _lowered_context(p: _Problem, t: _Tree, v: int, u: int, lowered: Integers) -> tuple[int, int]:
    """Write the context that u would have under v. Return its width, or _NONE if v must stay under u, and the work."""
    t.mark[-1] += 1
    stamp, effort = t.mark[-1], 8 + 2 * t.width[u]
    for link in range(p.neighbour_start[u], p.neighbour_start[u + 1]):
        t.mark[p.neighbour[link]], effort = stamp, effort + 1
        if p.neighbour[link] == v and p.must_precede[link]:
            return _NONE, effort
    for parent in (u, v):
        child = t.first_below[parent]
        while child != _NONE:
            effort += t.width[child]
            if child != v and _touches(t, child, u):
                for place in range(t.width[child]):
                    t.mark[t.context[child, place]] = stamp
            child = t.next_beside[child]
    lowered[0], width = v, 1
    for place in range(t.width[u]):
        lowered[width] = t.context[u, place]
        width += t.mark[lowered[width]] == stamp
    return width, effort


@helper
def _touches(t: _Tree, variable: int, other: int) -> bool:
    found = False
    for place in range(t.width[variable]):
        found |= t.context[variable, place] == other
    return found


@helper
def _swap(t: _Tree, v: int, u: int, lowered: Integers, width: int) -> None:
    for place in range(t.width[u]):
        t.context[v, place] = t.context[u, place]
    for place in range(width):
        t.context[u, place] = lowered[place]
    t.width[v], t.width[u] = t.width[u], width
    child = t.first_below[v]
    while child != _NONE:
        following = t.next_beside[child]
        if _touches(t, child, u):
            _hang(t, child, u)
        child = following
    _hang(t, v, t.above[u])
    _hang(t, u, v)


@helper
def _hang(t: _Tree, variable: int, parent: int) -> None:
    sibling = t.first_below[t.above[variable]]
    if sibling == variable:
        t.first_below[t.above[variable]] = t.next_beside[variable]
    else:
        while t.next_beside[sibling] != variable:
            sibling = t.next_beside[sibling]
        t.next_beside[sibling] = t.next_beside[variable]
    t.above[variable], t.next_beside[variable], t.first_below[parent] = parent, t.first_below[parent], variable
