"""The product of two circuits (Vergari et al. 2021).

Each pair of nodes that meet becomes one node with a unit for each pair of units. Sums are expanded one side at a time,
so two dense sums of K units cost 2K³ edges and no new weights. Products match their children by scope.
"""

from typing import NamedTuple

import numpy as np

from sumprod.algebra.leaf_products import Leaves, leaf_product
from sumprod.algebra.operands import joint_schema, require_circuits
from sumprod.algebra.sides import Side
from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.errors import InputError, LimitError, StructureError
from sumprod.graph.assembler import View
from sumprod.graph.branching import branches_on_a_variable
from sumprod.graph.editing import Writer, kronecker
from sumprod.graph.graph import DENSE, INPUT, NONE, SUM, Graph
from sumprod.graph.recursion import Pair, Steps, working_out
from sumprod.leaves import Constant, Indicator
from sumprod.limits import require_size

MAX_PAIRS = 1_000_000  # of nodes
_SMALL_LEAVES = 5000  # parameters of one node; chosen by hand
_LEAST_PRODUCT = 1e-300  # of two parameters, that keeps all its digits
_LARGEST_FACTOR = 1e150  # two numbers within this factor of 1 have such a product


def multiply(first: Circuit, second: Circuit) -> Circuit:
    """Return the product of two circuits, over the variables of both. Its `log_partition` is the log of its total mass.

    They must be compatible: wherever both can be positive, they split the variables that they share in the same way.

    >>> import sumprod as sp
    >>> coin = sp.Binary("coin")
    >>> product = multiply(sp.Circuit(sp.Bernoulli(coin, 0.8)), sp.Circuit(sp.Bernoulli(coin, 0.4)))
    >>> float(np.exp(product.log_partition).round(6)), round(product.prob({"coin": 1}), 4)
    (0.44, 0.7273)
    """
    require_circuits(first, second)
    product = product_or_none(first, second)
    if product is None:
        raise InputError("The product is zero everywhere: no row is possible under both circuits.")
    return product


def product_or_none(first: Circuit, second: Circuit) -> Circuit | None:
    """Return the product of two circuits, or None if it is plainly zero everywhere."""
    if first.graph.equals(second.graph) and _selects_one_tree(first.graph):
        with np.errstate(over="ignore"):
            parameters = first.parameters * second.parameters
        is_zero = (first.parameters == 0) | (second.parameters == 0)
        if (is_zero | ((parameters > _LEAST_PRODUCT) & (parameters < np.inf))).all():
            return first.with_parameters(parameters, {}, precision="float64")
    product = multiply_graphs(first.graph, first.parameters, second.graph, second.parameters)
    return None if product is None else Circuit.from_graph(*product)


def _selects_one_tree(graph: Graph) -> bool:
    """Return whether a row's value is the product of the parameters on a tree that the graph alone decides."""
    if not all(isinstance(group.family, Indicator | Constant) for group in graph.leaf_groups):
        return False
    sums = np.flatnonzero(np.isin(graph.arrays.kind, (SUM, DENSE))).tolist()
    return all(branches_on_a_variable(graph, node) for node in sums)


def multiply_graphs(
    first: Graph, first_parameters: Floats, second: Graph, second_parameters: Floats, may_round: bool = True
) -> tuple[Graph, Floats] | None:
    """Return the product of two graphs, or None for zero. Weights may have any sign.

    They are only copied, except that two matrices over the same indicators become one if the product `may_round`.
    """
    schema = joint_schema(first.schema, second.schema)

    def attempt(is_trial: bool) -> tuple[Graph, Floats] | None:
        writer = Writer(schema)
        sides = Side(first, first_parameters, writer), Side(second, second_parameters, writer)
        multiplication = _Multiplication(writer, *sides, is_trial=is_trial, may_round=may_round)
        root = multiplication.run()
        if root is None:
            return None
        graph, parameters = writer.below(root)
        require_size(graph.size + len(parameters) + multiplication.postponed_parameters, "The product")
        return attempt(is_trial=False) if multiplication.postponed_parameters else (graph, parameters)

    return attempt(is_trial=True)


class _Match(NamedTuple):
    """Factors of the first and of the second side that are together over a scope."""

    scope: int
    ours: list[View]
    theirs: list[View]


class _Multiplication:
    """Inner nodes take no memory per unit, and a trial only counts large leaves, so the size is known beforehand.

    A pair has a `left` node of the first side and a `right` node of the second, where NONE is the constant 1. The
    methods yield the pairs that they need and are sent their products, of which None is zero.
    """

    def __init__(self, writer: Writer, first: Side, second: Side, *, is_trial: bool, may_round: bool) -> None:
        self.writer = writer
        self.first = first
        self.second = second
        self.is_trial = is_trial
        self.may_round = may_round
        self.postponed_parameters = 0

    def run(self) -> int | None:
        """Return the product of the two roots."""
        roots = self.first.graph.root, self.second.graph.root
        products: dict[Pair, int | None] = {}
        for _ in working_out(roots, self._pair, products):
            if len(products) > MAX_PAIRS:
                raise LimitError(f"The product would have more than {MAX_PAIRS:,} nodes, which is the limit.")
        return products[roots]

    def _pair(self, left: int, right: int) -> Steps[int]:
        """Return the product of two nodes (Vergari et al. 2021).

        Nodes over disjoint variables are just multiplied, and leaves give a leaf. A sum distributes over the other
        side, (Σ w·a)·b = Σ w·(a·b), and two products match their factors by scope.
        """
        if right == NONE and self.first.is_old(left):
            return self.first.copied(left)
        if left == NONE and self.second.is_old(right):
            return self.second.copied(right)
        ours = self.first.nodes[left]
        theirs = self.second.nodes[right]
        if NONE not in (left, right) and not ours.scope & theirs.scope:
            our_copy = yield left, NONE
            their_copy = yield NONE, right
            return None if our_copy is None or their_copy is None else kronecker(self.writer, our_copy, their_copy)
        if ours.kind == theirs.kind == INPUT:
            return self._leaves(left, right)
        if self.may_round and ours.kind == theirs.kind == DENSE:
            table = self._table(left, right)
            if table is not None:
                return table
        # A sum waits while the other side is a product with only one child that it needs to meet.
        if ours.kind in (SUM, DENSE) and not self.second.has_one_factor_over(right, ours.scope):
            return (yield from self._sum(left, right, expands_first=True))
        if theirs.kind in (SUM, DENSE) and not self.first.has_one_factor_over(left, theirs.scope):
            return (yield from self._sum(left, right, expands_first=False))
        return (yield from self._product(left, right))

    def _leaves(self, left: int, right: int) -> int | None:
        ours = Leaves.of(self.first.graph, left, self.first.copier.parameters)
        theirs = Leaves.of(self.second.graph, right, self.second.copier.parameters)
        position = self.first.nodes[left].scope.bit_length() - 1
        width = len(ours.rows) * len(theirs.rows)
        size = width * min(ours.rows.shape[1], theirs.rows.shape[1])
        if self.is_trial and size > _SMALL_LEAVES:
            self.postponed_parameters += size
            return self.writer.indicators(position, 0, width)  # a stand-in of the right width
        return leaf_product(self.writer, position, ours, theirs)

    def _table(self, left: int, right: int) -> int | None:
        """Add the product of two matrices over the same indicators, or return None if they are not that.

        One side at a time, it would grow with the square of the states.
        """
        states, ours = self.first.table(left)
        their_states, theirs = self.second.table(right)
        if states is None or states != their_states or min(len(ours), len(theirs)) > len(states):
            return None
        sizes = np.abs(np.append(ours, theirs))
        if sizes.min(where=sizes > 0, initial=1.0) <= 1 / _LARGEST_FACTOR or sizes.max() >= _LARGEST_FACTOR:
            return None
        require_size(len(ours) * theirs.size, "The product")
        position = self.first.nodes[left].scope.bit_length() - 1
        indicators = self.writer.indicators(position, states.start, len(states))
        return self.writer.dense(indicators, ours[:, None] * theirs)

    def _view(self, product: int, ours: View, theirs: View) -> View:
        """Return the view of the product of two nodes that reads each pair of units that two views of them read."""
        fast = self.second.nodes[theirs.node].width
        axes = (*((size, stride * fast) for size, stride in ours.axes), *theirs.axes)
        return View(product, axes, ours.offset * fast + theirs.offset)

    def _sum(self, left: int, right: int, expands_first: bool) -> Steps[int]:
        """Distribute the other node over the terms of one side's sum."""
        side = self.first if expands_first else self.second
        other_side = self.second if expands_first else self.first
        node, other = (left, right) if expands_first else (right, left)
        other_width = other_side.nodes[other].width
        if side.nodes[node].kind == DENSE and other_width == 1:  # it stays dense
            (child,) = side.graph.children(node)
            product = yield (child, other) if expands_first else (other, child)
            return None if product is None else side.copier.copy(node, {child: product})

        whole = View(other, ((other_width, 1),))
        terms = side.terms(node)
        views = []
        kept_columns = []
        for column, term in enumerate(terms):
            if term is None:
                continue
            ours, theirs = (term, whole) if expands_first else (whole, term)
            product = yield ours.node, theirs.node
            if product is not None:
                views.append(self._view(product, ours, theirs))
                kept_columns.append(column)
        if not views:
            return None
        old_rows = side.copier.rows(node)
        rows = (*old_rows, (other_width, 0)) if expands_first else ((other_width, 0), *old_rows)
        if len(kept_columns) == len(terms) or side.graph.arrays.block[node] == NONE:
            return self.writer.sum(views, side.copier.block(node), rows)
        return self.writer.sum(views, side.copier.matrix(node)[:, kept_columns], rows)

    def _product(self, left: int, right: int) -> Steps[int]:
        """Multiply the factors of two nodes scope by scope."""
        first = self.first
        second = self.second
        matches = self._matches(left, right)
        if len(matches) == 1 and len(matches[0].ours) > 1 and len(matches[0].theirs) > 1:
            flattened = first.flattened(left), second.flattened(right)
            if flattened != (left, right):
                return (yield flattened)
            raise StructureError(
                "The circuits are not compatible, which needs them to be structured decomposable along one tree of "
                f"variables: one has a product of {first.describe(left)} where the other has {second.describe(right)}."
            )
        factors = []
        is_scalar = first.nodes[left].width == second.nodes[right].width == 1
        for match in matches:
            if is_scalar and len(match.ours) + len(match.theirs) == 1:  # most factors meet nothing, and are only copied
                side = first if match.ours else second
                (view,) = match.ours or match.theirs
                if side.is_old(view.node):
                    factors.append(View(side.copied(view.node), (), view.offset))
                    continue
            ours = first.grouped(match.ours, first.nodes[left].width)
            theirs = second.grouped(match.theirs, second.nodes[right].width)
            product = yield ours.node, theirs.node
            if product is None:
                return None
            factors.append(self._view(product, ours, theirs))
        return self.writer.joined(factors)

    def _matches(self, left: int, right: int) -> list[_Match]:
        """Return the smallest groups of both sides' factors that share no variable, those with few variables first."""
        constants = []
        by_scope: dict[int, _Match] = {}
        for view in () if left == NONE else self.first.factors(left):
            match = _Match(self.first.nodes[view.node].scope, [view], [])
            if match.scope:
                by_scope[match.scope] = match
            else:
                constants.append(match)
        for view in () if right == NONE else self.second.factors(right):
            scope = self.second.nodes[view.node].scope
            match = _Match(scope, [], [view])
            if not scope:
                constants.append(match)
                continue
            overlapping = [scope] if scope in by_scope else [other for other in by_scope if other & scope]
            for met in map(by_scope.pop, overlapping):
                match = _Match(match.scope | met.scope, match.ours + met.ours, met.theirs + match.theirs)
            by_scope[match.scope] = match
        return constants + sorted(by_scope.values(), key=lambda match: match.scope.bit_count())
