"""Improving an elimination tree by simulated annealing.

In the tree, each variable hangs under the first variable of its context to be eliminated. A move swaps a variable with
its parent there, which changes the costs of only those two steps.
"""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.jit import helper, kernel

NO_VARIABLE = -1

# These were chosen by hand.
_ZERO_COST = 0.2  # of an entry that is zero: the plan skips it, but planning and elimination under evidence do not
_FIRST_TEMPERATURE = 0.3
_LAST_TEMPERATURE = 0.02
_MOVE_WORK = 8  # of trying a move, besides the variables that it visits


class Structure(NamedTuple):
    """What the search knows of a network. Each `*_start` array cuts the arrays after it into one list for each item."""

    sizes: Floats  # by variable
    neighbour_start: Integers  # by variable
    neighbour: Integers
    must_precede: Integers  # whether that neighbour has to be eliminated before the variable
    factor_start: Integers  # by variable: the factors with zeros whose last variable it is
    density: Floats  # the share of that factor's entries that are not zero
    member_start: Integers  # by factor with zeros
    member: Integers


class Tree(NamedTuple):
    """An elimination tree, by variable, with one more node on top that joins its disconnected parts."""

    parent: Integers
    first_child: Integers
    next_sibling: Integers
    width: Integers
    context: Integers  # a row for each variable, of which the first `width` are the variables of its context
    mark: Integers  # scratch: a variable is in the current set if its mark equals the last one


@kernel
def anneal(structure: Structure, tree: Tree, budget: float) -> tuple[float, Integers]:
    """Return the cost and the parents of the cheapest tree seen in `budget` units of work."""
    np.random.seed(0)  # noqa: NPY002 (Numba's own generator, which no other code sees)
    top = len(structure.sizes)
    costs = np.empty(top)
    lowered = np.empty(tree.context.shape[1] + 1, np.int64)
    for variable in range(top):
        costs[variable] = _step_cost(structure, tree.mark, variable, tree.context[variable], tree.width[variable])
    best_parents = tree.parent.copy()
    least_cost = costs.sum()
    work = 0
    while work < budget:
        temperature = _FIRST_TEMPERATURE * (_LAST_TEMPERATURE / _FIRST_TEMPERATURE) ** (work / budget)
        typical = 0.5 * costs.sum() / top  # a step far below this may grow freely, which makes room for the large ones
        for child in range(top):
            parent = tree.parent[child]
            work += 1
            if parent == top:
                continue
            width, effort = _lowered_context(structure, tree, child, parent, lowered)
            work += effort
            if width == NO_VARIABLE or width > tree.context.shape[1]:
                continue
            child_cost = _step_cost(structure, tree.mark, child, tree.context[parent], tree.width[parent])
            parent_cost = _step_cost(structure, tree.mark, parent, lowered, width)
            growth = (child_cost + parent_cost + typical) / (costs[child] + costs[parent] + typical)
            if growth <= 1 or np.random.random() < growth ** (-1 / temperature):  # noqa: NPY002
                costs[child] = child_cost
                costs[parent] = parent_cost
                _swap(tree, child, parent, lowered, width)
        if costs.sum() < least_cost:
            best_parents = tree.parent.copy()
            least_cost = costs.sum()
    return least_cost, best_parents


@helper
def _step_cost(structure: Structure, mark: Integers, variable: int, context: Integers, width: int) -> float:
    """Estimate the work of a query at one step, where each factor that lies within it removes its share of zeros."""
    mark[-1] += 1
    mark[variable] = mark[-1]
    units = 1.0
    density = 1.0
    for place in range(width):
        mark[context[place]] = mark[-1]
        units *= structure.sizes[context[place]]
    for place in range(width + 1):
        last_member = context[place] if place < width else variable
        for factor in range(structure.factor_start[last_member], structure.factor_start[last_member + 1]):
            is_within = True
            for member in range(structure.member_start[factor], structure.member_start[factor + 1]):
                is_within &= mark[structure.member[member]] == mark[-1]
            density *= structure.density[factor] if is_within else 1.0
    return units * (structure.sizes[variable] + 1) * (density + _ZERO_COST)


@helper
def _lowered_context(structure: Structure, tree: Tree, child: int, parent: int, lowered: Integers) -> tuple[int, int]:
    """Write the context that a parent would have under its child into `lowered`.

    Return its width, or NO_VARIABLE if the child must stay below, and the work that this took.
    """
    # Mark all that the parent would still meet: its neighbours, and the contexts of the subtrees that mention it.
    tree.mark[-1] += 1
    stamp = tree.mark[-1]
    effort = _MOVE_WORK + 2 * tree.width[parent]
    for edge in range(structure.neighbour_start[parent], structure.neighbour_start[parent + 1]):
        tree.mark[structure.neighbour[edge]] = stamp
        effort += 1
        if structure.neighbour[edge] == child and structure.must_precede[edge]:
            return NO_VARIABLE, effort
    for above in (parent, child):
        subtree = tree.first_child[above]
        while subtree != NO_VARIABLE:
            effort += tree.width[subtree]
            if subtree != child and _has_in_context(tree, subtree, parent):
                for place in range(tree.width[subtree]):
                    tree.mark[tree.context[subtree, place]] = stamp
            subtree = tree.next_sibling[subtree]
    # Keep the marked part of its context, without a branch: an unmarked variable is overwritten by the next.
    lowered[0] = child
    width = 1
    for place in range(tree.width[parent]):
        lowered[width] = tree.context[parent, place]
        width += tree.mark[lowered[width]] == stamp
    return width, effort


@helper
def _has_in_context(tree: Tree, variable: int, other: int) -> bool:
    found = False
    for place in range(tree.width[variable]):
        found |= tree.context[variable, place] == other
    return found


@helper
def _swap(tree: Tree, child: int, parent: int, lowered: Integers, width: int) -> None:
    """Move a parent under its child, with the context `lowered` and with the child's subtrees that mention it."""
    for place in range(tree.width[parent]):
        tree.context[child, place] = tree.context[parent, place]
    for place in range(width):
        tree.context[parent, place] = lowered[place]
    tree.width[child] = tree.width[parent]
    tree.width[parent] = width
    subtree = tree.first_child[child]
    while subtree != NO_VARIABLE:
        following = tree.next_sibling[subtree]
        if _has_in_context(tree, subtree, parent):
            _move_under(tree, subtree, parent)
        subtree = following
    _move_under(tree, child, tree.parent[parent])
    _move_under(tree, parent, child)


@helper
def _move_under(tree: Tree, variable: int, new_parent: int) -> None:
    sibling = tree.first_child[tree.parent[variable]]
    if sibling == variable:
        tree.first_child[tree.parent[variable]] = tree.next_sibling[variable]
    else:
        while tree.next_sibling[sibling] != variable:
            sibling = tree.next_sibling[sibling]
        tree.next_sibling[sibling] = tree.next_sibling[variable]
    tree.parent[variable] = new_parent
    tree.next_sibling[variable] = tree.first_child[new_parent]
    tree.first_child[new_parent] = variable
