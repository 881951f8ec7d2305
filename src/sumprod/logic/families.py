"""Hierarchies and permutations, whose compact circuits are known and so are built directly."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any

import pandas as pd

from sumprod.data.schema import refuse_duplicates
from sumprod.data.variables import Binary
from sumprod.errors import InputError, require_type
from sumprod.logic.constraint import Constraint
from sumprod.logic.diagrams import Diagram, require_few_terms
from sumprod.logic.formulas import Between, Formula, var


def hierarchy(parents: Mapping[str, str | Iterable[str] | None]) -> Formula:
    """Return the formula that each label implies its parent, or all of a list of parents. A root has None.

    The variables are the keys in order, followed by the parents that are not keys. Where no label has two parents, the
    result is already compiled, with about four terms for each label.

    >>> hierarchy({"animal": None, "cat": "animal", "dog": "animal", "plant": None}).count_models()
    10
    """
    require_type("parents", parents, Mapping, "a dictionary from each label to its parent")
    above = {label: _listed(own) for label, own in parents.items()}
    above |= {parent: [] for own in above.values() for parent in own if parent not in above}
    diagram, children = Diagram(map(Binary, above)), {label: list[str]() for label in above}
    for label, own in above.items():
        for parent in own:
            children[parent].append(label)
    order = _top_down(above, children)
    if any(len(own) > 1 for own in above.values()):
        rules = tuple(var(label).implies(parent) for label, own in above.items() for parent in own)
        return Between(len(rules), len(rules), rules, diagram.variables)
    positions, allowed, unset = {label: place for place, label in enumerate(above)}, dict[str, int](), dict[str, int]()
    for label in reversed(order):
        free, none = (diagram.product([units[child] for child in children[label]]) for units in (allowed, unset))
        off, on = (diagram.indicator(positions[label], state) for state in (0, 1))
        allowed[label], unset[label] = diagram.sum([(off, none), (on, free)]), diagram.sum([(off, none)])
    return Constraint(diagram, diagram.product([allowed[label] for label in above if not above[label]]))


def permutation(items: int | Iterable[str]) -> Constraint:
    """Return the constraint that a square of binary variables has a single 1 in each row and in each column.

    Rows are items, given by name or counted from 0, and columns are places. Row by row, "tea@2" says that tea has the
    place 2. The circuit has n·2ⁿ⁻¹ terms.

    >>> ranking = permutation(["tea", "milk", "juice"])
    >>> ranking.count_models(), ranking.schema.names[:4]
    (6, ['tea@0', 'tea@1', 'tea@2', 'milk@0'])
    """
    listed: Any = range(min(int(items), 64)) if isinstance(items, Integral) else ()  # 64 is past the limit too
    if isinstance(items, Iterable) and not isinstance(items, str | set | frozenset):
        listed = list(items)
    if not (count := len(listed)):
        raise InputError(f"items must be a whole number from 1 up or a list of names, not {items!r}.")
    require_few_terms(count << count - 1)
    refuse_duplicates(list(map(str, listed)), "items")
    diagram = Diagram(Binary(f"{item}@{place}") for item in listed for place in range(count))
    rows = [tuple(int(column == place) for column in range(count)) for place in range(count)]

    def moves(_item: int, taken: int) -> Iterator[tuple[tuple[int, ...], int]]:
        return ((rows[place], taken | 1 << place) for place in range(count) if not taken >> place & 1)

    return Constraint(diagram, diagram.unrolled([range(n * count, (n + 1) * count) for n in range(count)], 0, moves))


def _listed(parents: Any) -> list[str]:
    is_list = isinstance(parents, Iterable) and not isinstance(parents, str)
    own = list(parents) if is_list else [] if pd.isna(parents) or parents == "" else [parents]  # an empty cell
    for parent in own:
        require_type("A parent", parent, str, "the name of a label")
    return sorted(parents) if isinstance(parents, set | frozenset) else list(dict.fromkeys(own))


def _top_down(parents: dict[str, list[str]], children: dict[str, list[str]]) -> list[str]:
    waiting = Counter({label: len(own) for label, own in parents.items()})
    order = [label for label, own in parents.items() if not own]
    for label in order:
        waiting.subtract(children[label])
        order += [child for child in children[label] if not waiting[child]]
    if len(order) < len(parents):
        raise InputError(f"The hierarchy has a cycle, at or above {next(iter(+waiting))!r}. A root's parent is None.")
    return order
