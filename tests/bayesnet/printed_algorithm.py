"""Algorithm 1 of Papantonis and Belle (2023) as printed, with induced subtrees: an oracle and a baseline.

It takes any number of states, and reads "S0 ≠ S1" as "their weights differ", as the paper's Figure 3 requires.
"""

import functools
import itertools
from collections import defaultdict

from sumprod.graph.graph import INPUT, PRODUCT


def printed_arcs(circuit):
    """Return the (parent, child) arcs of a circuit of indicators, products and weighted sums."""
    graph, a = circuit.graph, circuit.graph.arrays
    children, weights, indicator = {}, {}, {}
    for node in range(len(graph)):
        reads = [(int(a.edge_child[edge]), graph.child_units(edge).tolist()) for edge in graph.edges(node)]
        rows = None if a.kind[node] in (INPUT, PRODUCT) else graph.sum_weights(node, circuit.parameters).tolist()
        for unit in range(a.width[node]):
            children[node, unit] = [(child, units[unit]) for child, units in reads]
            if a.kind[node] == INPUT:
                indicator[node, unit] = (int(a.variable[node]), graph.families[a.family[node]].first + unit)
            elif rows is not None:
                weights[node, unit] = rows[unit]

    represents, distribution = {}, {}
    for unit, row in weights.items():
        marks = [dict(indicator[u] for u in (c, *children[c]) if u in indicator) for c in children[unit]]
        sizes = circuit.schema.state_counts
        represents[unit] = v = next(v for v in marks[0] if len({m.get(v) for m in marks}) == len(marks) == sizes[v])
        distribution[unit] = tuple(sorted(zip([m[v] for m in marks], (round(w, 12) for w in row), strict=True)))

    def subtrees(unit, target):
        """Return the units of each induced subtree below a unit, which stops at the sums of the target."""
        if unit in indicator or represents.get(unit) == target:
            return [(unit,)]
        below = [subtrees(child, target) for child in children[unit]]
        if unit in weights:
            return [(unit, *tree) for trees in below for tree in trees]
        return [sum(trees, (unit,)) for trees in itertools.product(*below)]

    @functools.cache
    def represented_below(unit):
        return {represents.get(unit)}.union(*map(represented_below, children[unit]))

    arcs = set()
    for target in set(represents.values()):
        ancestors = {v for unit, v in represents.items() if v != target and target in represented_below(unit)}
        trees = [
            (
                set(tree),
                [indicator[u] for u in tree if u in indicator],
                next(u for u in tree if represents.get(u) == target),
            )
            for tree in (subtrees((graph.root, 0), target) if ancestors else ())
        ]
        for ancestor, unit in ((v, unit) for unit, v in represents.items() if v in ancestors):
            paired = defaultdict(set)
            for units, marks, end in trees if (ancestor, target) not in arcs else ():
                if unit in units:
                    paired[frozenset(mark for mark in marks if mark[0] != ancestor)].add(distribution[end])
            if any(len(ends) > 1 for ends in paired.values()):
                arcs.add((ancestor, target))
    return {(circuit.schema.names[parent], circuit.schema.names[child]) for parent, child in arcs}
