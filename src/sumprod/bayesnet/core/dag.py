"""A directed acyclic graph (DAG) that is given as each variable's parents."""

import graphlib
import heapq
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from sumprod.errors import InputError

if TYPE_CHECKING:
    import networkx

Parents = Mapping[str, Sequence[str]]

_MOST_NAMES_SHOWN = 10  # of a cycle


class FamilyError(InputError):
    """The parents or the table of the variable `name` cannot be used. `row` counts the rows of its table from 0."""

    def __init__(self, problem: str, name: str = "", row: int | None = None) -> None:
        super().__init__(problem)
        self.name = name
        self.row = row


def arcs_of(parents: Parents) -> list[tuple[str, str]]:
    """Return each parent with its child."""
    return [(parent, child) for child in parents for parent in parents[child]]


def topological_order(parents: Parents) -> tuple[str, ...]:
    """Return the names with parents before their children, and otherwise as they were given.

    Seeded samples follow this order. It comes from `graphlib`, so that reading a network need not import NetworkX.

    >>> topological_order({"wet": ["rain"], "rain": [], "sun": []})
    ('rain', 'wet', 'sun')
    """
    sorter = graphlib.TopologicalSorter(parents)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]  # with its first variable again at the end
        if len(cycle) > _MOST_NAMES_SHOWN + 2:
            cycle = [*cycle[:_MOST_NAMES_SHOWN], "...", cycle[-1]]
        raise FamilyError(f"The arcs form a cycle: {' -> '.join(cycle)}.", cycle[0]) from None
    positions = {name: position for position, name in enumerate(parents)}
    ready: list[tuple[int, str]] = []
    order = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (positions[name], name))
        _, earliest = heapq.heappop(ready)
        order.append(earliest)
        sorter.done(earliest)
    return tuple(order)


def digraph(parents: Parents) -> "networkx.DiGraph":
    """Return the DAG for NetworkX's algorithms."""
    import networkx

    graph = networkx.DiGraph()
    graph.add_nodes_from(parents)
    graph.add_edges_from(arcs_of(parents))
    return graph
