"""Trees that are given as the parent of each variable."""

from collections.abc import Sequence

from sumprod.arrays import Integers


def parents_first(parents: Sequence[int] | Integers) -> tuple[list[int], dict[int, list[int]]]:
    """Return the variables of a forest from its roots down, and the children of each. The roots are those of -1.

    A variable in or below a cycle is not reached.

    >>> parents_first([2, -1, 1])
    ([1, 2, 0], {-1: [1], 0: [], 1: [2], 2: [0]})
    """
    children: dict[int, list[int]] = {variable: [] for variable in range(-1, len(parents))}
    for variable, parent in enumerate(parents):
        children.get(parent, []).append(variable)
    order = list(children[-1])
    for variable in order:  # which grows as it is read
        order += children[variable]
    return order, children
