"""The circuits of a semantic layer: a constraint's own, with weights placed on it in one of two ways.

Every unit of the constraint becomes a node of `replicas` × `copies` units, the copies of a replica side by side.
Replicas meet only at the root. Copies of a sum mix the copies of its children.
"""

import itertools
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.graph.assembler import Block, View
from sumprod.graph.editing import Writer
from sumprod.limits import require_size
from sumprod.logic.compilation.ddnnf import DDNNF, write_sum
from sumprod.logic.compilation.diagrams import TRUE

_FIRST_LABEL = 2.0  # weights that total 1 would be put through a softmax by a module, each block by itself


class LabelledProduct(NamedTuple):
    """The product q·c, whose parameters are not weights but labels, by which a layer finds where each weight goes."""

    circuit: Circuit
    distributions: list[Floats]  # q's labels: a matrix for each length of distribution, and a row for each of them


def one_circuit(constraint: DDNNF, replicas: int, copies: int) -> Circuit:
    """Return the constraint with a distribution over the terms of each sum, and over the pairs of their copies."""
    require_size(constraint.size * replicas * copies**3, "The layer's circuit")
    writer = Writer(constraint.schema)
    # For each unit of the constraint, a view of each of its copies. A unit that has no choice to make is not copied.
    copies_of = [[View(writer.indicators(*literal, 1), ((replicas, 0),))] for literal in constraint.literals]
    for unit, terms in constraint.sums():
        choices = []
        for left, right in terms:
            if right == TRUE:
                choices += copies_of[left]
            else:
                pairs = itertools.product(copies_of[left], copies_of[right])
                choices += [View(writer.product(list(pair)), ((replicas, 1),)) for pair in pairs]
        if len(terms) > 1 or len(choices) > copies:
            count = 1 if unit == constraint.root else copies
            weights = np.full((replicas * count, len(choices)), 1 / len(choices))
            node = writer.sum([view._replace(axes=(*view.axes, (count, 0))) for view in choices], weights)
            choices = [View(node, ((replicas, count),), copy) for copy in range(count)]
        copies_of.append(choices)

    roots = []
    for view in copies_of[constraint.root]:
        _, replica_stride = view.axes[0]
        roots += [View(view.node, (), view.offset + replica * replica_stride) for replica in range(replicas)]
    root = writer.sum(roots, np.full(len(roots), 1 / len(roots))) if len(roots) > 1 else writer.product(roots)
    return Circuit.from_graph(*writer.below(root))


def two_circuits(constraint: DDNNF, replicas: int, copies: int) -> LabelledProduct:
    """Return the product of the constraint with a circuit q that has the same vtree, and so is compatible with it.

    q is a mixture of `replicas` trees of hidden variables with `copies` states. With one state, a tree is a product of
    independent variables. All units of the constraint that are over the same variables share q's weights for those.
    """
    require_size(constraint.size * replicas * copies**2, "The layer's circuit")
    writer = Writer(constraint.schema)
    width = replicas * copies
    labels = _Labels()

    nodes = []  # by unit of the constraint
    scopes = []
    for position, variable in enumerate(constraint.variables):
        emissions = labels.distributions(width, len(variable.states))
        for state in range(len(variable.states)):
            indicator = View(writer.indicators(position, state, 1), ((width, 0),))
            nodes.append(writer.sum([indicator], emissions[:, state, None]))
            scopes.append(_Scope(first=position, size=1))

    transitions: dict[_Scope, Block] = {}
    for _, terms in constraint.sums():
        node = write_sum(writer, nodes, terms)
        parts = [scopes[child] for child in terms[0] if child != TRUE]
        scope = _Scope(first=min(part.first for part in parts), size=sum(part.size for part in parts))
        has_hidden_variable = copies > 1 and len(parts) > 1 and scope.size < len(constraint.variables)
        if has_hidden_variable:
            if scope not in transitions:
                transitions[scope] = writer.block(labels.distributions(width, copies))
            by_state = [View(node, ((replicas, copies), (copies, 0)), copy) for copy in range(copies)]
            node = writer.sum(by_state, transitions[scope])
        nodes.append(node)
        scopes.append(scope)

    root = writer.dense(nodes[-1], labels.distributions(1, width)) if width > 1 else nodes[-1]
    return LabelledProduct(Circuit.from_graph(*writer.below(root)), labels.by_length())


class _Scope(NamedTuple):
    """The variables of a unit. Scopes nest, so the first variable and the size tell them apart."""

    first: int
    size: int


class _Labels:
    """Hands out distinct numbers to stand in the places of weights."""

    def __init__(self) -> None:
        self._next = _FIRST_LABEL
        self._matrices: dict[int, list[Floats]] = {}

    def distributions(self, count: int, length: int) -> Floats:
        labels = self._next + np.arange(count * length, dtype=np.float64).reshape(count, length)
        self._next += labels.size
        self._matrices.setdefault(length, []).append(labels)
        return labels

    def by_length(self) -> list[Floats]:
        return [np.concatenate(matrices) for matrices in self._matrices.values()]
