"""Finding each table among the parameters of a circuit that was compiled in any order.

The states that hold on every path to a parameter are those of one family, so each block gives one set of variables. A
set with exactly one variable that has no table yet is that variable's family, and repeating this orients the graph.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from sumprod.arrays import Integers
from sumprod.bayesnet.compilation.causal_claim import assume_causal, is_causal
from sumprod.circuit import Circuit
from sumprod.engine.elimination.factors import read_tables
from sumprod.errors import StructureError
from sumprod.graph.graph import Graph

ROUNDING = 1e-12  # rows that miss a total of 1 by less are taken as they are


class Site(NamedTuple):
    """Where a variable's table lies: `circuit.parameters[index]` has the parents' axes first and the child's last."""

    parents: tuple[str, ...]
    index: Integers  # type: ignore[assignment]


_sites: WeakKeyDictionary[Graph, dict[str, Site]] = WeakKeyDictionary()


def find_tables(circuit: Circuit) -> Mapping[str, Site]:
    """Return the site of each table in a compiled network. A variable with one state has none, and is no parent."""
    graph = circuit.graph
    if graph not in _sites:
        _sites[graph] = _oriented(graph)
    for name, site in _sites[graph].items():
        if np.abs(circuit.parameters[site.index].sum(axis=-1) - 1).max() > ROUNDING:
            raise _not_compiled(f"the rows of the table of {name} do not sum to 1")
    return _sites[graph]


def has_tables(circuit: Circuit) -> bool:
    """Return whether a circuit is a compiled network."""
    try:
        find_tables(circuit)
    except StructureError:
        return False
    return True


def with_tables(circuit: Circuit, tables: Mapping[str, ArrayLike]) -> Circuit:
    """Return a compiled network with some tables replaced, each in the layout of its site, and the same arrows."""
    sites, parameters = find_tables(circuit), circuit.parameters.copy()
    for name, table in tables.items():
        if circuit.schema.state_counts[circuit.schema.find(name)] > 1:
            parameters[sites[name].index] = np.reshape(table, sites[name].index.shape)
    changed = circuit.with_parameters(parameters)
    return assume_causal(changed) if is_causal(circuit) else changed


def _not_compiled(reason: str) -> StructureError:
    return StructureError(f"The circuit is not a compiled Bayesian network: {reason}.")


def _oriented(graph: Graph) -> dict[str, Site]:
    blocks = read_tables(graph).blocks
    if len(blocks) > len(graph.arrays.block_columns):
        raise _not_compiled("some of its tables are tied")
    names, sizes = graph.schema.names, graph.schema.state_counts.tolist()
    unclaimed = [set(scope) for scope, _ in blocks]
    blocks_of: list[list[int]] = [[] for _ in names]
    for block, (scope, _) in enumerate(blocks):
        for variable in scope:
            blocks_of[variable].append(block)
    sites, ready = {}, [block for block, scope in enumerate(unclaimed) if len(scope) == 1]
    for block in ready:
        if not unclaimed[block]:
            break
        (child,), (scope, start) = unclaimed[block], blocks[block]
        shape = [sizes[variable] for variable in scope]
        index = np.moveaxis(np.arange(start, start + math.prod(shape)).reshape(shape), scope.index(child), -1)
        index.flags.writeable = False
        sites[child] = Site(tuple(names[variable] for variable in scope if variable != child), index)
        for other in blocks_of[child]:
            unclaimed[other].remove(child)
            if len(unclaimed[other]) == 1:
                ready.append(other)
    if not len(sites) == len(blocks) == sum(size > 1 for size in sizes):
        raise _not_compiled("its factors are not one table for each variable, given its parents")
    return {names[child]: sites[child] for child in sorted(sites)}
