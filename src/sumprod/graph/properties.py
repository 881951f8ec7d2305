"""The structural properties that decide which questions a circuit answers exactly in one pass.

The definitions are those of Choi, Vergari and Van den Broeck (2020).
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from sumprod.arrays import Floats
from sumprod.graph.branching import branches_on_a_variable
from sumprod.graph.graph import DENSE, NONE, SUM, Graph, ScopeKey, scope_key
from sumprod.graph.supports import Supports
from sumprod.leaves import LogQuadratic, Ramp, Table

# Beyond these, the search for a proof of determinism gives up. They were chosen by hand.
_MOST_EDGES = 500_000
_MOST_BITS = 2e9
_MOST_STEPS = 200_000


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
    """Return whether all products follow one vtree: whether any two scopes nest or are disjoint.

    The tree is built from the smallest scope up. Each scope must be a union of the trees so far.
    """
    first_node: dict[ScopeKey, int] = {}
    for node, scope in reversed(list(enumerate(graph.scopes))):
        if scope.bit_count() > 1:
            first_node[scope_key(scope)] = node
    scopes = sorted((graph.scopes[node] for node in first_node.values()), key=int.bit_count)
    variable_count = len(graph.schema)  # the variables are numbered first, and the scopes after them
    above: dict[int, int] = {}  # by number: a larger scope that holds it
    for number, scope in enumerate(scopes, variable_count):
        uncovered = scope
        while uncovered:
            variable = uncovered.bit_length() - 1
            path = [variable]
            while path[-1] in above:
                path.append(above[path[-1]])
            largest = scopes[path[-1] - variable_count] if len(path) > 1 else 1 << variable
            if largest & ~scope:
                one = graph.describe(first_node[scope_key(largest)])
                other = graph.describe(first_node[scope_key(scope)])
                return Verdict(False, f"The {one} and the {other} overlap, and neither holds the other.")
            above.update(dict.fromkeys(path, number))
            uncovered ^= largest
    return Verdict(True, "All products split their variables along one tree.")


def determinism(graph: Graph, parameters: Floats) -> Verdict:
    """Return whether no complete row makes two children of a sum positive. Parts that have no weight do not count."""
    arrays = graph.arrays
    sums = np.flatnonzero(np.isin(arrays.kind, (SUM, DENSE)) & (graph.term_counts > 1)).tolist()
    if not sums:
        return Verdict(True, "There is no sum.")
    is_huge = len(arrays.edge_child) > _MOST_EDGES
    unproved = next((node for node in sums if is_huge or not branches_on_a_variable(graph, node)), None)
    if unproved is None:
        return Verdict(True, "Each sum branches on the states of a variable.")
    if _is_positive_everywhere(graph, parameters):
        return _overlap(graph, unproved)
    if graph.size > _MOST_EDGES or float(arrays.width.sum()) * _bits_per_unit(graph) > _MOST_BITS:
        return Verdict(None, f"Not proved for the {graph.describe(unproved)}: the circuit is too large to examine.")
    return _by_supports(graph, Supports(graph, parameters, _MOST_STEPS))


def _by_supports(graph: Graph, supports: Supports) -> Verdict:
    """Decide determinism by asking, of each sum that the root reaches, whether two children's supports meet."""
    reached = {supports.root}
    doubtful = None  # the first node for which it was not found out
    for number, unit in reversed(list(enumerate(supports.units))):
        if number not in reached:
            continue
        reached.update(unit.children)
        if not unit.is_sum or supports.are_apart(unit.children):
            continue
        for pair in combinations(unit.children, 2):
            meet = supports.meet(*pair)
            if meet:
                return _overlap(graph, unit.node)
            if meet is None:
                doubtful = unit.node if doubtful is None else doubtful
                if supports.steps_left < 0:
                    break
    if doubtful is None:
        return Verdict(True, "The children of each sum are never positive at once.")
    return Verdict(None, f"Not proved: two children of the {graph.describe(doubtful)} may be positive at once.")


def _overlap(graph: Graph, node: int) -> Verdict:
    return Verdict(False, f"Two children of the {graph.describe(node)} can be positive at once.")


def _is_positive_everywhere(graph: Graph, parameters: Floats) -> bool:
    """Return whether all units over a variable have the same support, as they do after learning with smoothing."""
    groups = graph.leaf_groups
    has_one_family_each = len(groups) == len({group.variable for group in groups})
    has_fixed_supports = all(isinstance(group.family, Table | LogQuadratic) for group in groups)
    return has_one_family_each and has_fixed_supports and bool(parameters.all())


def _bits_per_unit(graph: Graph) -> float:
    """Return about how many bits `Supports` needs for the box of one unit."""
    arrays = graph.arrays
    bits = float(graph.schema.state_counts.sum() + len(graph.schema))
    for position, family, nodes in graph.leaf_groups:
        if position == NONE or graph.schema.state_counts[position]:
            continue
        if isinstance(family, Ramp):
            bits += arrays.width[nodes].sum()
        else:
            bits += max(arrays.block_columns[arrays.block[nodes[0]]], 2)
    return bits
