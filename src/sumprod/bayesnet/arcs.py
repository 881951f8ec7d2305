"""Algorithms on a directed graph that is given as each variable's parents."""

import heapq
from collections.abc import Iterable, Mapping, Sequence

from sumprod.errors import InputError

Parents = Mapping[str, Sequence[str]]


class FamilyError(InputError):
    """The parents or the table of the variable `name` cannot be used. `row` counts the rows of its table from 0."""

    def __init__(self, problem: str, name: str = "", row: int | None = None) -> None:
        super().__init__(problem)
        self.name, self.row = name, row


def arcs_of(parents: Parents) -> list[tuple[str, str]]:
    """Return each parent with its child."""
    return [(parent, name) for name, own in parents.items() for parent in own]


def children_of(parents: Parents) -> dict[str, list[str]]:
    """Return each variable's children."""
    children: dict[str, list[str]] = {name: [] for name in parents}
    for parent, name in arcs_of(parents):
        children[parent].append(name)
    return children


def topological_order(parents: Parents) -> tuple[str, ...]:
    """Return the names with parents before their children, and otherwise as they were given.

    >>> topological_order({"wet": ["rain"], "rain": [], "sun": []})
    ('rain', 'wet', 'sun')
    """
    names, children = list(parents), children_of(parents)
    positions = {name: position for position, name in enumerate(names)}
    waiting = {name: len(own) for name, own in parents.items()}
    ready = [positions[name] for name in names if not waiting[name]]
    order = []
    while ready:
        order.append(names[heapq.heappop(ready)])
        for child in children[order[-1]]:
            waiting[child] -= 1
            if not waiting[child]:
                heapq.heappush(ready, positions[child])
    if len(order) < len(names):
        cycle = _cycle({name: parents[name] for name in names if waiting[name]})
        shown = cycle if len(cycle) <= 12 else [*cycle[:10], "...", cycle[-1]]
        raise FamilyError(f"The arcs form a cycle: {' -> '.join(shown)}.", cycle[0])
    return tuple(order)


def _cycle(stuck: Parents) -> list[str]:
    """Return a cycle among variables that each have a parent among them, with its first variable again at the end."""
    path: dict[str, int] = {}
    name = next(iter(stuck))
    while name not in path:
        path[name] = len(path)
        name = next(parent for parent in stuck[name] if parent in stuck)
    return [name, *reversed(list(path)[path[name] :])]


def reachable(neighbours: Parents, starts: Iterable[str]) -> set[str]:
    """Return the starts with their ancestors, given parents, or with their descendants, given children."""
    found = set(starts)
    pending = list(found)
    while pending:
        new = set(neighbours[pending.pop()]) - found
        found |= new
        pending += new
    return found


def d_separated(parents: Parents, first: Iterable[str], second: Iterable[str], given: Iterable[str] = ()) -> bool:
    """Return whether `given` blocks every path between two sets of variables, in time linear in the graph.

    This is Shachter's Bayes ball: it passes through hidden variables, and bounces back up from observed ones.

    >>> collider = {"a": [], "b": [], "c": ["a", "b"]}
    >>> d_separated(collider, ["a"], ["b"]), d_separated(collider, ["a"], ["b"], ["c"])
    (True, False)
    """
    children, observed = children_of(parents), set(given)
    pending = [(name, True) for name in first]
    visited = set(pending)
    while pending:
        name, from_child = pending.pop()
        steps = set() if name in observed else {(child, False) for child in children[name]}
        if from_child != (name in observed):
            steps.update((parent, True) for parent in parents[name])
        pending += steps - visited
        visited |= steps
    return (set(second) - observed).isdisjoint(name for name, _ in visited)
