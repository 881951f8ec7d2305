"""Hierarchies and permutations, whose compact circuits are known and so are built directly."""

from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from numbers import Integral
from typing import Any

import pandas as pd

from sumprod.data.schema import refuse_duplicates
from sumprod.data.variables import Binary
from sumprod.errors import InputError, require_type
from sumprod.logic.compilation.ddnnf import DDNNF
from sumprod.logic.compilation.diagrams import Diagram, require_few_terms
from sumprod.logic.formulas import Between, Constraint, Formula, var


def hierarchy(parents: Mapping[str, str | Iterable[str] | None]) -> Formula:
    """Return the formula that each label implies its parent, or all of a list of parents. A root has None.

    The variables are the keys in order, followed by the parents that are not keys. Where no label has two parents, the
    result is already compiled, with about four terms for each label.

    >>> hierarchy({"animal": None, "cat": "animal", "dog": "animal", "plant": None}).count_models()
    10
    """
    require_type("parents", parents, Mapping, "a dictionary from each label to its parent")
    parents_of = {label: _listed(given) for label, given in parents.items()}
    parents_of |= {parent: [] for listed in parents_of.values() for parent in listed if parent not in parents_of}
    variables = tuple(map(Binary, parents_of))
    order = _top_down(parents_of)
    if any(len(listed) > 1 for listed in parents_of.values()):
        rules = tuple(var(label).implies(parent) for label, listed in parents_of.items() for parent in listed)
        return Between(len(rules), len(rules), rules, variables)

    children_of: dict[str, list[str]] = {label: [] for label in parents_of}
    for label, listed in parents_of.items():
        for parent in listed:
            children_of[parent].append(label)
    positions = {label: position for position, label in enumerate(parents_of)}
    diagram = Diagram(variables)
    # Two units for the subtree of each label: that it obeys the hierarchy, and that all its labels are 0.
    valid: dict[str, int] = {}
    all_off: dict[str, int] = {}
    for label in reversed(order):
        children_valid = diagram.product([valid[child] for child in children_of[label]])
        children_off = diagram.product([all_off[child] for child in children_of[label]])
        off = diagram.indicator(positions[label], 0)
        on = diagram.indicator(positions[label], 1)
        valid[label] = diagram.sum([(off, children_off), (on, children_valid)])
        all_off[label] = diagram.sum([(off, children_off)])
    roots = [label for label, listed in parents_of.items() if not listed]
    return Constraint(DDNNF(diagram, diagram.product([valid[label] for label in roots])))


def permutation(items: int | Iterable[str]) -> Constraint:
    """Return the constraint that a square of binary variables has a single 1 in each row and in each column.

    Rows are items, given by name or counted from 0, and columns are places. Row by row, "tea@2" says that tea has the
    place 2. The circuit has n·2ⁿ⁻¹ terms.

    >>> ranking = permutation(["tea", "milk", "juice"])
    >>> ranking.count_models(), ranking.schema.names[:4]
    (6, ['tea@0', 'tea@1', 'tea@2', 'milk@0'])
    """
    names = []
    if isinstance(items, Integral):
        names = [str(number) for number in range(min(int(items), 64))]  # 64 is past the limit too
    elif isinstance(items, Iterable) and not isinstance(items, str | set | frozenset):
        names = [str(item) for item in items]
    if not names:
        raise InputError(f"items must be a whole number from 1 up or a list of names, not {items!r}.")
    count = len(names)
    require_few_terms(count * 2 ** (count - 1))
    refuse_duplicates(names, "items")
    diagram = Diagram(Binary(f"{name}@{place}") for name in names for place in range(count))
    one_hot = [tuple(int(column == place) for column in range(count)) for place in range(count)]

    def moves(_item: int, taken: int) -> Iterator[tuple[tuple[int, ...], int]]:
        """The state has a bit for each place that is taken."""
        return ((one_hot[place], taken | 1 << place) for place in range(count) if not taken >> place & 1)

    rows = [range(item * count, (item + 1) * count) for item in range(count)]
    return Constraint(DDNNF(diagram, diagram.unrolled(rows, 0, moves)))


def _listed(parents: Any) -> list[str]:
    """Return the parents of a label as a list, in an order that is the same in every run."""
    if isinstance(parents, Iterable) and not isinstance(parents, str):
        listed = list(parents)
    elif pd.isna(parents) or parents == "":  # an empty cell
        listed = []
    else:
        listed = [parents]
    for parent in listed:
        require_type("A parent", parent, str, "the name of a label")
    return sorted(listed) if isinstance(parents, set | frozenset) else list(dict.fromkeys(listed))


def _top_down(parents_of: dict[str, list[str]]) -> list[str]:
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(parents_of, ()))  # this fixes the roots' order
    for label, parents in parents_of.items():
        sorter.add(label, *parents)
    try:
        return list(sorter.static_order())
    except CycleError as error:
        _, cycle = error.args
        raise InputError(f"The hierarchy has a cycle through {cycle[0]!r}. A root's parent is None.") from None
