"""The product of two circuits (Vergari et al. 2021).

Each pair of nodes that meet becomes one node with a unit for each pair of units. Sums are expanded one side at a time,
so two dense sums of K units cost 2K³ edges and no new weights. Products match their children by scope.
"""

import numpy as np

from sumprod.algebra.leaf_products import Leaves, leaf_product
from sumprod.algebra.operands import joint_schema, require_circuits
from sumprod.algebra.sides import ONE, Node, Side
from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.errors import InputError, LimitError, StructureError
from sumprod.graph.assembler import View
from sumprod.graph.branching import branches_on_a_variable
from sumprod.graph.editing import Writer, kronecker
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, SUM, Graph
from sumprod.graph.recursion import Pair, Steps, working_out
from sumprod.leaves import Constant, Indicator
from sumprod.limits import require_size

MAX_PAIRS = 1_000_000  # of nodes
_SMALL_LEAVES = 5000  # parameters of one node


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
    if (product := product_or_none(first, second)) is None:
        raise InputError("The product is zero everywhere: no row is possible under both circuits.")
    return product


def product_or_none(first: Circuit, second: Circuit) -> Circuit | None:
    """Return the product of two circuits, or None if it is plainly zero everywhere."""
    if first.graph.equals(second.graph) and _selects_one_tree(first.graph):
        with np.errstate(over="ignore"):
            parameters = first.parameters * second.parameters
        is_zero = (first.parameters == 0) | (second.parameters == 0)
        if (is_zero | ((parameters > 1e-300) & (parameters < np.inf))).all():
            return first.with_parameters(parameters, {})
    product = multiply_graphs(first.graph, first.parameters, second.graph, second.parameters)
    return None if product is None else Circuit.from_graph(*product)


def _selects_one_tree(graph: Graph) -> bool:
    """Return whether a row's value is the product of the parameters on a tree that the graph alone decides."""
    if not all(isinstance(group.family, Indicator | Constant) for group in graph.leaf_groups):
        return False
    sums = np.flatnonzero(graph.arrays.kind >= SUM).tolist()
    return all(branches_on_a_variable(graph, node) for node in sums)


def multiply_graphs(
    first: Graph, ours: Floats, second: Graph, theirs: Floats, may_round: bool = True
) -> tuple[Graph, Floats] | None:
    """Return the product of two graphs, or None for zero. Weights may have any sign.

    They are only copied, except that two matrices over the same indicators become one if the product `may_round`.
    """
    schema = joint_schema(first.schema, second.schema)

    def attempt(is_trial: bool) -> tuple[Graph, Floats] | None:
        writer = Writer(schema)
        sides = Side(first, ours, writer), Side(second, theirs, writer)
        multiplication = _Multiplication(writer, *sides, is_trial, may_round)
        if (root := multiplication.run()) is None:
            return None
        graph, parameters = writer.below(root)
        require_size(graph.size + len(parameters) + multiplication.put_off, "The product")
        return attempt(is_trial=False) if multiplication.put_off else (graph, parameters)

    return attempt(is_trial=True)


class _Multiplication:
    """Inner nodes take no memory per unit, and a trial only counts large leaves, so the size is known beforehand."""

    def __init__(self, writer: Writer, first: Side, second: Side, is_trial: bool, may_round: bool) -> None:
        self.writer, self.first, self.second, self.is_trial = writer, first, second, is_trial
        self.may_round, self.put_off = may_round, 0  # parameters of leaves

    def run(self) -> int | None:
        """Return the root. A pair has a node of each side, where NONE is the constant 1; its answer None is zero."""
        root = self.first.graph.root, self.second.graph.root
        made: dict[Pair, int | None] = {}
        for _ in working_out(root, self._pair, made):
            if len(made) > MAX_PAIRS:
                raise LimitError(f"The product would have more than {MAX_PAIRS:,} nodes, which is the limit.")
        return made[root]

    def _pair(self, left: int, right: int) -> Steps[int]:
        first, second, writer = self.first, self.second, self.writer
        one, two = first.nodes[left], second.nodes[right]
        if NONE in (left, right) and (side := first if right == NONE else second).is_old(node := max(left, right)):
            return side.copied(node)
        if NONE not in (left, right) and not one.scope & two.scope:
            ours, theirs = (yield left, NONE), (yield NONE, right)
            return None if ours is None or theirs is None else kronecker(writer, ours, theirs)
        if one.kind == two.kind == INPUT:
            sides = (first, left), (second, right)
            leaves = [Leaves.of(side.graph, node, side.source.parameters) for side, node in sides]
            position, width = one.scope.bit_length() - 1, one.width * two.width
            if self.is_trial and (size := width * min(own.rows.shape[1] for own in leaves)) > _SMALL_LEAVES:
                self.put_off += size
                return writer.indicators(position, 0, width)
            return leaf_product(writer, position, *leaves)
        if self.may_round and one.kind == two.kind == DENSE and (table := self._table(left, right)) is not None:
            return table
        # A sum waits while the other side is a product with only one child that it needs to meet.
        if one.kind >= SUM and not _passes_down(second, two, one.scope):
            return (yield from self._sum(left, right, True))
        if two.kind >= SUM and not _passes_down(first, one, two.scope):
            return (yield from self._sum(left, right, False))
        return (yield from self._product(left, right))

    def _table(self, left: int, right: int) -> int | None:
        """Add the product of two matrices over the same indicators. One side at a time, it would grow with states²."""
        (states, ours), (their_states, theirs) = self.first.table(left), self.second.table(right)
        if states is None or states != their_states or min(len(ours), len(theirs)) > len(states):
            return None
        sizes = np.abs(np.append(ours, theirs))
        if not 1e-150 < sizes.min(where=sizes > 0, initial=1.0) <= sizes.max(initial=1.0) < 1e150:
            return None
        require_size(len(ours) * theirs.size, "The product")
        indicators = self.writer.indicators(self.first.nodes[left].scope.bit_length() - 1, states.start, len(states))
        return self.writer.dense(indicators, ours[:, None] * theirs)

    def _view(self, node: int, ours: View, theirs: View) -> View:
        fast = self.second.nodes[theirs.node].width
        axes = (*((size, stride * fast) for size, stride in ours.axes), *theirs.axes)
        return View(node, axes, ours.offset * fast + theirs.offset)

    def _sum(self, left: int, right: int, is_first: bool) -> Steps[int]:
        side, node, other = (self.first, left, right) if is_first else (self.second, right, left)
        graph = side.graph
        other_width = (self.second if is_first else self.first).nodes[other].width
        if side.nodes[node].kind == DENSE and other_width == 1:
            child = graph.children(node)[0]
            copy = yield (child, other) if is_first else (other, child)
            return None if copy is None else side.source.copy(node, {child: copy})
        whole, views, kept = View(other, ((other_width, 1),)), [], []
        for column, term in enumerate(terms := side.terms(node)):
            ours, theirs = (term, whole) if is_first else (whole, term)
            if term is not ONE and (copy := (yield ours.node, theirs.node)) is not None:
                views.append(self._view(copy, ours, theirs))
                kept.append(column)
        if not views:
            return None
        own = side.source.rows(node)
        rows = (*own, (other_width, 0)) if is_first else ((other_width, 0), *own)
        if len(kept) == len(terms) or graph.arrays.block[node] == NONE:
            return self.writer.sum(views, side.source.block(node), rows)
        return self.writer.sum(views, side.source.matrix(node)[:, kept], rows)

    def _product(self, left: int, right: int) -> Steps[int]:
        first, second = self.first, self.second
        groups = self._matched(left, right)
        if len(groups) == 1 and all(len(views) > 1 for views in groups[0][1:]):
            if (flat := (first.flattened(left), second.flattened(right))) != (left, right):
                return (yield flat)
            raise StructureError(
                "The circuits are not compatible, which needs them to be structured decomposable along one tree of "
                f"variables: one has a product of {first.describe(left)} where the other has {second.describe(right)}."
            )
        factors = []
        is_scalar = first.nodes[left].width == second.nodes[right].width == 1
        for _, our_views, their_views in groups:
            if is_scalar and len(our_views) + len(their_views) == 1:  # most factors meet nothing, and are only copied
                side, (node, _, offset) = (first, our_views[0]) if our_views else (second, their_views[0])
                if side.is_old(node):
                    factors.append(View(side.copied(node), (), offset))
                    continue
            ours = first.grouped(our_views, first.nodes[left].width)
            theirs = second.grouped(their_views, second.nodes[right].width)
            if (copy := (yield ours.node, theirs.node)) is None:
                return None
            factors.append(self._view(copy, ours, theirs))
        return self.writer.joined(factors)

    def _matched(self, left: int, right: int) -> list[tuple[int, list[View], list[View]]]:
        """Return the smallest groups of both sides' factors that share no variable, those with few variables first."""
        ours, theirs = (() if n == NONE else side.factors(n) for side, n in ((self.first, left), (self.second, right)))
        groups, alone = dict[int, tuple[list[View], list[View]]](), list[tuple[int, list[View], list[View]]]()
        for view in ours:
            if scope := self.first.nodes[view.node].scope:
                groups[scope] = [view], []
            else:
                alone.append((0, [view], []))
        for view in theirs:
            if not (scope := self.second.nodes[view.node].scope):
                alone.append((0, [], [view]))
                continue
            group: tuple[list[View], list[View]] = [], [view]
            for met in [scope] if scope in groups else [other for other in groups if other & scope]:
                scope, (more_ours, more_theirs) = scope | met, groups.pop(met)
                group = group[0] + more_ours, more_theirs + group[1]
            groups[scope] = group
        return sorted([*alone, *((scope, *group) for scope, group in groups.items())], key=lambda g: g[0].bit_count())


def _passes_down(side: Side, node: Node, scope: int) -> bool:
    return node.kind == PRODUCT and sum(bool(side.nodes[view.node].scope & scope) for view in node.views) == 1
