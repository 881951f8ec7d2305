"""The circuits of a semantic layer: a constraint's own, with weights placed on it in one of two ways.

Every unit of the constraint becomes a node of `replicas` × `copies` units, the copies of a replica side by side.
Replicas meet only at the root. Copies of a sum mix the copies of its children.
"""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.graph.assembler import Block, View
from sumprod.graph.editing import Writer
from sumprod.limits import require_size
from sumprod.logic.constraint import Constraint
from sumprod.logic.diagrams import TRUE

_FIRST_LABEL = 2.0  # weights that total 1 would be put through a softmax by a module, each block by itself


class Product(NamedTuple):
    """The product q·c, whose parameters are only labels, and the labels of q's distributions."""

    circuit: Circuit
    rows: list[Floats]  # for each length, a row for each distribution; a state that no model has is not in the circuit


def one_circuit(constraint: Constraint, replicas: int, copies: int) -> Circuit:
    """Return the constraint with a distribution over the terms of each sum, and over the pairs of their copies."""
    require_size(constraint.size * replicas * copies**3, "The layer's circuit")
    writer = Writer(constraint.schema)
    # Each unit has a list of alternatives, which are its copies unless it has no choice to make.
    units = [[View(writer.indicators(*literal, 1), ((replicas, 0),))] for literal in constraint.literals]
    for terms in constraint.units[len(units) :]:
        choices = []
        for left, right in terms:
            pairs = [] if right == TRUE else [[a, b] for a in units[left] for b in units[right]]
            choices += [View(writer.product(pair), ((replicas, 1),)) for pair in pairs] or units[left]
        if len(choices) > 1 and (len(terms) > 1 or len(choices) > copies):
            own = 1 if len(units) + 1 == len(constraint.units) else copies
            weights = np.full((replicas * own, len(choices)), 1 / len(choices))
            node = writer.sum([view._replace(axes=(*view.axes, (own, 0))) for view in choices], weights)
            choices = [View(node, ((replicas, own),), copy) for copy in range(own)]
        units.append(choices)
    roots = [
        View(view.node, (), view.offset + replica * view.axes[0][1])
        for view in units[-1]
        for replica in range(replicas)
    ]
    root = writer.sum(roots, np.full(len(roots), 1 / len(roots))) if len(roots) > 1 else writer.product(roots)
    return Circuit.from_graph(*writer.below(root))


def two_circuits(constraint: Constraint, replicas: int, copies: int) -> Product:
    """Return the product of the constraint with a circuit q that splits the variables in the same way.

    q is a mixture of `replicas` trees of hidden variables with `copies` states. With one state, a tree is a product of
    independent variables. All units of the constraint that are over the same variables share q's weights for those.
    """
    require_size(constraint.size * replicas * copies**2, "The layer's circuit")
    writer, width = Writer(constraint.schema), replicas * copies
    rows: dict[int, list[Floats]] = {}
    label = _FIRST_LABEL

    def distributions(count: int, length: int) -> Floats:
        nonlocal label
        labels = np.arange(label, label + count * length, dtype=np.float64).reshape(count, length)
        rows.setdefault(length, []).append(labels)
        label += labels.size
        return labels

    leaves = [column for variable in constraint.variables for column in distributions(width, len(variable.states)).T]
    nodes = [
        writer.sum([View(writer.indicators(*literal, 1), ((width, 0),))], column[:, None])
        for literal, column in zip(constraint.literals, leaves, strict=True)
    ]
    regions = [(position, 1) for position, _ in constraint.literals]  # scopes nest, so first and size tell them apart
    transitions: dict[tuple[int, int], Block] = {}
    for terms in constraint.units[len(nodes) :]:
        own = [nodes[left] if right == TRUE else writer.product([nodes[left], nodes[right]]) for left, right in terms]
        node, parts = own[0] if len(own) == 1 else writer.sum(own, None), [regions[u] for u in terms[0] if u != TRUE]
        regions.append(region := (min(parts)[0], sum(size for _, size in parts)))
        if copies > 1 and len(parts) > 1 and region[1] < len(constraint.variables):
            if region not in transitions:
                transitions[region] = writer.block(distributions(width, copies))
            node = writer.sum(
                [View(node, ((replicas, copies), (copies, 0)), c) for c in range(copies)], transitions[region]
            )
        nodes.append(node)
    root = writer.dense(nodes[-1], distributions(1, width)) if width > 1 else nodes[-1]
    return Product(Circuit.from_graph(*writer.below(root)), [np.concatenate(own) for own in rows.values()])
