"""The structural properties that decide which questions a circuit answers exactly in one pass."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from sumprod.arrays import Floats
from sumprod.graph.branching import branches_on_a_variable
from sumprod.graph.graph import DENSE, NONE, SUM, Graph, scope_key
from sumprod.graph.supports import Supports
from sumprod.leaves import LogQuadratic, Ramp, Table

# Beyond these, the search for a proof of determinism gives up.
_MOST_EDGES, _MOST_BITS, _MOST_STEPS = 500_000, 2e9, 200_000


@dataclass(frozen=True)
class Verdict:
    """Whether a property holds, or None if that was neither proved nor refuted. It is true only if it holds."""

    holds: bool | None
    reason: str

    def __bool__(self) -> bool:
        return self.holds is True


def structural_properties(graph: Graph, parameters: Floats) -> dict[str, Verdict]:
    """Return a verdict on each property of a circuit's graph, which was found smooth and decomposable when it was made.

    >>> import sumprod as sp
    >>> coin = sp.Binary("coin")
    >>> model = sp.Circuit(0.5 * sp.Bernoulli(coin, 0.9) + 0.5 * sp.Bernoulli(coin, 0.5))
    >>> structural_properties(model.graph, model.parameters)["deterministic"].reason
    'Two children of the sum node 2 (over coin) can be positive at once.'
    """
    return {
        "smooth": Verdict(True, "The children of each sum are over the same variables."),
        "decomposable": Verdict(True, "The children of each product share no variable."),
        "deterministic": determinism(graph, parameters),
        "structured decomposable": structured_decomposability(graph),
    }


def structured_decomposability(graph: Graph) -> Verdict:
    """Return whether all products follow one tree of variables: whether any two scopes nest or are disjoint."""
    nodes = {scope_key(scope): node for node, scope in reversed(list(enumerate(graph.scopes))) if scope & (scope - 1)}
    keys = sorted(nodes, key=lambda key: key[0])
    first, scopes = len(graph.schema), [key[2] for key in keys]
    above: dict[int, int] = {}  # for each variable, and after those each scope so far, a larger scope that holds it
    for number, scope in enumerate(scopes, first):
        rest = scope
        while rest:
            path = [rest.bit_length() - 1]
            while path[-1] in above:
                path.append(above[path[-1]])
            largest = scopes[path[-1] - first] if path[1:] else 1 << path[0]
            if largest & ~scope:
                one, two = (graph.describe(nodes[scope_key(own)]) for own in (largest, scope))
                return Verdict(False, f"The {one} and the {two} overlap, and neither holds the other.")
            above.update(dict.fromkeys(path, number))
            rest ^= largest
    return Verdict(True, "All products split their variables along one tree.")


def determinism(graph: Graph, parameters: Floats) -> Verdict:
    """Return whether no complete row makes two children of a sum positive. Parts that have no weight do not count."""
    a = graph.arrays
    terms = np.where(a.kind == SUM, np.diff(a.edge_start), 0)
    terms[a.kind == DENSE] = a.block_columns[a.block[a.kind == DENSE]]
    sums = np.flatnonzero(terms > 1).tolist()
    is_huge = len(a.edge_child) > _MOST_EDGES
    unproved = next((node for node in sums if is_huge or not branches_on_a_variable(graph, node)), None)
    if unproved is None:
        return Verdict(True, "Each sum branches on the states of a variable." if sums else "There is no sum.")
    if _is_positive_everywhere(graph, parameters):
        return _overlap(graph, unproved)
    if graph.size > _MOST_EDGES or float(a.width.sum()) * _bits_per_unit(graph) > _MOST_BITS:
        return Verdict(None, f"Not proved for the {graph.describe(unproved)}: the circuit is too large to examine.")
    return _by_supports(graph, Supports(graph, parameters, _MOST_STEPS))


def _by_supports(graph: Graph, supports: Supports) -> Verdict:
    reached, doubtful = {supports.root}, None
    for number, unit in reversed(list(enumerate(supports.units))):
        if number not in reached:
            continue
        reached.update(unit.children)
        if unit.is_sum and not supports.are_apart(unit.children):
            for pair in combinations(unit.children, 2):
                if meet := supports.meet(*pair):
                    return _overlap(graph, unit.node)
                if meet is None and doubtful is None:
                    doubtful = unit.node
                if meet is None and supports.steps_left < 0:
                    break
    if doubtful is None:
        return Verdict(True, "The children of each sum are never positive at once.")
    return Verdict(None, f"Not proved: two children of the {graph.describe(doubtful)} may be positive at once.")


def _overlap(graph: Graph, node: int) -> Verdict:
    return Verdict(False, f"Two children of the {graph.describe(node)} can be positive at once.")


def _is_positive_everywhere(graph: Graph, parameters: Floats) -> bool:
    """Return whether all units over a variable have the same support, as they do after learning with smoothing."""
    groups = graph.leaf_groups
    one_family_each = len(groups) == len({group.variable for group in groups})
    return bool(
        one_family_each and all(isinstance(own.family, Table | LogQuadratic) for own in groups) and parameters.all()
    )


def _bits_per_unit(graph: Graph) -> float:
    a = graph.arrays
    return sum(
        a.width[nodes].sum() if isinstance(family, Ramp) else max(a.block_columns[a.block[nodes[0]]], 2)
        for position, family, nodes in graph.leaf_groups
        if position != NONE and not graph.schema.state_counts[position]
    ) + float(graph.schema.state_counts.sum() + len(graph.schema))
