"""Compiling networks by variable elimination.

The circuit is the network polynomial, Σ_x Π_i λ[x_i] θ[x_i | parents]. Each table is one block of parameters, and each
factor on the way is one vector node that reads the earlier ones through strides, so nothing is stored per entry.
"""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sumprod.arrays import Floats
from sumprod.bayesnet.compilation.causal_claim import assume_causal
from sumprod.bayesnet.compilation.ordering import Scope, search_order
from sumprod.bayesnet.core.networks import PlainBayesianNetwork, PlainMarkovNetwork
from sumprod.circuit import Circuit
from sumprod.data.schema import Name, Schema
from sumprod.errors import InputError, LimitError, require_type, suggestion
from sumprod.graph.assembler import Assembler, View
from sumprod.graph.graph import Axes
from sumprod.limits import MAX_SIZE

Order = str | Iterable[Name]

_UNIT_COST = 2  # of storing a product's unit, in multiplications


class Factor(NamedTuple):
    """A table over the variables at some positions, without the axes of variables that have one state."""

    scope: Scope
    values: Floats

    @staticmethod
    def of(schema: Schema, names: Iterable[Name], values: ArrayLike) -> "Factor":
        """Return the factor whose axes are the named variables."""
        scope = tuple(position for position in map(schema.find, names) if schema.state_counts[position] > 1)
        return Factor(scope, np.asarray(values, float).reshape(schema.state_counts[list(scope)]))


def compile_network(network: PlainBayesianNetwork, order: Order = "smallest", max_size: float = MAX_SIZE) -> Circuit:
    """Return the circuit of a Bayesian network. `order` is "smallest", "topological" or the order of elimination.

    If every variable is eliminated before its parents, each sum unit holds a row of a table as its weights. In any
    other order each table entry is a constant.
    """
    schema, parents, tables, causal = network.schema, network.parents, network.tables, network.causal
    names = [name for name, count in zip(schema.names, schema.state_counts, strict=True) if count > 1]
    factors = [Factor.of(schema, [*parents[name], name], tables[name]) for name in names]
    positions = choose_order(schema, factors, order, ("smallest", "topological"))
    rank = {position: step for step, position in enumerate(positions)}
    is_topological = all(min(scope, key=rank.__getitem__) == scope[-1] for scope, _ in factors)
    circuit = Elimination(schema, factors, positions, as_weights=is_topological).circuit(max_size)
    return assume_causal(circuit) if causal else circuit


def compile_factors(network: PlainMarkovNetwork, order: Order = "smallest", max_size: float = MAX_SIZE) -> Circuit:
    """Return the circuit of a product of tables, each given after the names of its axes."""
    schema, factors = network.schema, network.factors
    listed = [Factor.of(schema, names, values) for names, values in factors]
    return Elimination(schema, listed, choose_order(schema, listed, order)).circuit(max_size)


def choose_order(
    schema: Schema, factors: Sequence[Factor], order: Order = "smallest", searches: Sequence[str] = ("smallest",)
) -> list[int]:
    """Return the positions of all variables, in the order that is given or that one of some searches finds."""
    if isinstance(order, str):
        if order not in searches:
            raise InputError(
                f"The order is a list of variables or a search, not {order!r}. {suggestion(order, searches)}"
            )
        densities = [np.count_nonzero(values) / values.size for _, values in factors]
        scopes = [scope for scope, _ in factors]
        return search_order(schema.state_counts.tolist(), scopes, densities, topological=order == "topological")
    if not isinstance(order, Iterable) or isinstance(order, set | frozenset):
        raise InputError(f"The order must be a list of variables, not {order!r}.")
    positions = [schema.find(name) for name in order]
    uses = np.bincount(np.array(positions, int), minlength=len(schema))
    if len(wrong := np.flatnonzero(uses != 1)):
        name, count = schema.names[wrong[0]], uses[wrong[0]]
        raise InputError(f"The order must name each variable once, and it names {name} {count} times.")
    return positions


class _Part(NamedTuple):
    """A node with one unit for each joint state of its scope, the last variable fastest."""

    node: int
    scope: Scope
    is_table: bool = False


class Elimination:
    """The nodes that eliminate all variables in an order. Making them allocates nothing per entry.

    `size` is the number of edges between units that the circuit would have, and `steps` the scope of each product.
    """

    def __init__(self, schema: Schema, factors: Sequence[Factor], order: list[int], as_weights: bool = False) -> None:
        self.size = 0
        self.steps: list[Scope] = []
        self._assembler = assembler = Assembler(schema)
        self._sizes: list[int] = schema.state_counts.tolist()
        self._rank = {position: step for step, position in enumerate(order)}
        self._buckets: list[list[_Part]] = [[] for _ in range(len(order) + 1)]  # the last holds finished parts
        weights = {factor.scope[-1]: factor for factor in factors} if as_weights else {}
        for scope, values in () if as_weights else factors:
            self._file(_Part(assembler.constants(values), scope, True))
        for variable, bucket in zip(order, self._buckets, strict=False):
            indicators = assembler.indicators(variable)
            if self._sizes[variable] == 1:
                self._file(_Part(indicators, ()))
            else:
                self._file(self._sum_out(variable, [_Part(indicators, (variable,)), *bucket], weights.get(variable)))
        self._multiply(self._buckets[-1], ())

    def circuit(self, max_size: float = MAX_SIZE) -> Circuit:
        """Return the circuit, unless it is too large."""
        require_type("max_size", max_size, Real, "a number")
        if self.size > (limit := min(max_size, MAX_SIZE)):
            raise LimitError(
                f"In this order the circuit would have a size of {min(self.size, 1e300):.2g}, and the limit is "
                f"{limit:.2g}. Use order='smallest' if you have not, or sumprod.bayesnet.condition_on_cutset, which "
                "trades memory for time."
            )
        return Circuit.from_graph(*self._assembler.finish())

    def _file(self, part: _Part) -> None:
        self._buckets[min(map(self._rank.__getitem__, part.scope), default=-1)].append(part)

    def _sum_out(self, variable: int, parts: list[_Part], weights: Factor | None) -> _Part:
        scope = self._joint_scope(parts if weights is None else [*parts, weights])
        self.steps.append(scope)
        apart = int(weights is not None)  # Property 1 has the indicator, which is first, at most one product down
        parts = parts[:apart] + self._grouped(parts[apart:], self._entries(scope))
        product = self._multiply(parts, self._joint_scope(parts))
        rest = scope[:-1]
        axes = self._axes(product.scope, rest)
        branches = [View(product.node, axes, state) for state in range(self._sizes[variable])]
        self.size += self._entries(scope)
        if weights is None:
            return _Part(self._assembler.sum(branches, None), rest)
        return _Part(self._assembler.sum(branches, weights.values, self._axes(weights.scope[:-1], rest)), rest)

    def _grouped(self, parts: list[_Part], entries: int) -> list[_Part]:
        """Multiply small parts together first, wherever that saves work in a product with so many entries."""
        while len(parts) > 1:
            scopes = sorted({frozenset(part.scope) for part in parts}, key=lambda s: (self._entries(s), sorted(s)))
            best, gain = None, 0
            for union in dict.fromkeys(small | other for small in scopes[:3] for other in scopes[:12]):
                inside = [part for part in parts if union.issuperset(part.scope)]
                outside = [part for part in parts if not union.issuperset(part.scope)]
                saved = entries * (_operands(parts) - _operands(outside) - 1)
                saved -= self._entries(union) * (_operands(inside) + _UNIT_COST)
                if saved > gain:
                    best, gain = (inside, outside), saved
            if best is None:
                break
            inside, outside = best
            scope = self._joint_scope(inside)
            parts = [self._multiply(self._grouped(inside, self._entries(scope)), scope), *outside]
        return parts

    def _multiply(self, parts: list[_Part], scope: Scope) -> _Part:
        if len(parts) == 1 and parts[0].scope == scope:
            return parts[0]
        self.size += len(parts) * self._entries(scope)
        return _Part(self._assembler.product([View(part.node, self._axes(part.scope, scope)) for part in parts]), scope)

    def _joint_scope(self, parts: Iterable[_Part | Factor]) -> Scope:
        """Return the variables of some parts. The next to be eliminated is last, so each sum reads neighbours."""
        return tuple(sorted({v for part in parts for v in part.scope}, key=self._rank.__getitem__, reverse=True))

    def _entries(self, scope: Iterable[int]) -> int:
        return math.prod(map(self._sizes.__getitem__, scope))

    def _axes(self, scope: Scope, reader: Scope) -> Axes:
        strides, stride = {}, 1
        for variable in reversed(scope):
            strides[variable], stride = stride, stride * self._sizes[variable]
        return tuple((self._sizes[variable], strides.get(variable, 0)) for variable in reader)


def _operands(parts: list[_Part]) -> int:
    """Count the multiplications for one entry of a product. The engine takes one table entry as the term's weight."""
    return len(parts) - any(part.is_table for part in parts)
