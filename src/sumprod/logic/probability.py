"""The probability of a formula under a circuit.

Two assignments to the variables of a node are alike if they leave the same remainder of the formula. Each node passes
up its mass for each remainder, so the cost is the circuit's size times the square of their number. That needs neither
a compiled formula nor a structured circuit. There are at most k + 1 remainders for "exactly k", under any circuit.
"""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sumprod.algebra.operands import require_circuits
from sumprod.algebra.restriction import marginalize
from sumprod.arrays import Floats, log, log_sum
from sumprod.circuit import Circuit
from sumprod.data.conditions import is_value
from sumprod.data.evidence import Conditions
from sumprod.data.schema import Schema
from sumprod.errors import ImpossibleEvidenceError, LimitError
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT
from sumprod.leaves import Indicator
from sumprod.logic.formulas import Formula, as_formula
from sumprod.logic.gates import ATOM, NO, Gates

_MOST_ROWS = 4096  # up to so many assignments, the compiled engine is quicker at trying each
_MOST_STEPS, _MOST_NUMBERS, _MOST_AT_ONCE, _MOST_SCOPE_BITS = 30_000_000, 10**9, 50_000_000, 4 * 10**9


def prob(model: Circuit, formula: Formula, given: Formula | Conditions = None) -> float:
    """Return P(formula | given) under a model, where `given` is another formula or any conditions that `prob` takes.

    The problem is #P-hard in general. Where it is out of reach, this raises `LimitError` within seconds.

    >>> import sumprod as sp
    >>> coins = sp.Circuit(sp.Product(sp.Bernoulli(sp.Binary(name), 0.5) for name in "abc"))
    >>> round(prob(coins, sp.logic.at_least(2, ["a", "b", "c"]), given=sp.logic.any_of("a", "b")), 4)
    0.6667
    """
    return math.exp(log_prob(model, formula, given))


def log_prob(model: Circuit, formula: Formula, given: Formula | Conditions = None) -> float:
    """Return ln P(formula | given), for formulas too unlikely for `prob`."""
    require_circuits(model)
    formula = as_formula(formula)
    if not isinstance(given, Formula):
        return min(_log_prob(model, formula, given), 0.0)
    if (evidence := _log_prob(model, given, None)) == -math.inf:
        raise ImpossibleEvidenceError("The given formula has probability zero under the model, so nothing follows.")
    return min(_log_prob(model, formula & given, None) - evidence, 0.0)


def _log_prob(model: Circuit, formula: Formula, given: Conditions) -> float:
    gates = Gates(model.schema)
    root = gates.add(formula)
    if len(gates.gates) * len(model.schema) > _MOST_SCOPE_BITS:
        raise _intractable()
    model.log_prob_of({}, given)  # raises if the conditions are wrong or impossible
    conditions: Mapping[Any, Any] = {} if given is None else dict(given.items())
    for name, value in conditions.items():
        position = model.schema.positions.get(getattr(name, "name", str(name)), NONE)
        if position in gates.order and is_value(value) and (cell := model.variables[position].encode_one(value)) >= 0:
            root = gates.given(root, {position: int(cell)}, 1 << position)
    positions = [position for position in gates.order if gates.scope(root) >> position & 1]
    if not positions:
        return -math.inf if root == NO else 0.0
    if math.prod(model.schema.state_counts[positions].tolist()) <= _MOST_ROWS:
        return _by_rows(model, gates, root, positions, given)
    rest = marginalize(
        model, [own for place, own in enumerate(model.variables) if not gates.scope(root) >> place & 1], given
    )
    return _Remainders(rest, gates, root).log_mass() - rest.log_partition


def _by_rows(model: Circuit, gates: Gates, root: int, positions: list[int], given: Conditions) -> float:
    states = np.indices(model.schema.state_counts[positions].tolist()).reshape(len(positions), -1)
    column, truths = dict(zip(positions, states, strict=True)), list[Any]()
    for low, high, children in gates.gates[: root + 1]:
        if low == ATOM:
            allowed = [children >> state & 1 for state in range(model.schema.state_counts[high])]
            truths.append(np.array(allowed, bool)[column.get(high, 0)])
        else:
            count = sum((truths[child] for child in children), np.zeros(states.shape[1], int))
            truths.append((low <= count) & (count <= high))
    if not truths[root].any():
        return -math.inf
    rows = Schema(model.variables[position] for position in positions).to_frame(states[:, truths[root]].astype(float))
    rows = rows.reindex(columns=pd.Index(model.schema.names))
    return float(log_sum(model.log_prob(rows, given)))


class _Masses(NamedTuple):
    """The log-mass of the units of a node, for each remainder of the formula other than false."""

    scope: int
    remainders: list[int]
    logs: Floats  # remainders by units


class _Remainders:
    """One upward pass over a circuit whose variables all occur in a formula."""

    def __init__(self, circuit: Circuit, gates: Gates, root: int) -> None:
        self.graph, self.parameters, self.gates, self.root = circuit.graph, circuit.parameters, gates, root
        self.positions = gates.schema.find_all(circuit.schema.names)
        self.examples: dict[tuple[int, int], dict[int, int]] = {(0, root): {}}  # an assignment, by scope and remainder
        self.numbers = 0
        self._joined: dict[tuple[int, int, int, int], int] = {}

    def log_mass(self) -> float:
        """Return the log of the mass of the rows that satisfy the formula."""
        graph, a, masses = self.graph, self.graph.arrays, dict[int, _Masses]()
        readers = Counter(a.edge_child.tolist())
        for node, kind in enumerate(a.kind.tolist()):
            children = graph.children(node)
            if kind == INPUT:
                masses[node] = self._leaf(node)
            elif kind == DENSE:
                child, weights = masses[children[0]], log(graph.sum_weights(node, self.parameters))
                self._spend(len(child.logs) * weights.size)
                masses[node] = child._replace(logs=log_sum(child.logs[:, None] + weights, 2))
            else:
                self._spend(sum(len(masses[child].logs) for child in children) * int(a.width[node]))
                read = [
                    masses[child]._replace(logs=masses[child].logs[:, graph.child_units(edge)])
                    for edge, child in zip(graph.edges(node), children, strict=True)
                ]
                masses[node] = self._product(read) if kind == PRODUCT else self._sum(node, read)
            readers.subtract(children)
            for done in {child for child in children if not readers[child]}:
                del masses[done]
        return float(log_sum(masses[graph.root].logs[:, 0]))

    def _leaf(self, node: int) -> _Masses:
        graph, a = self.graph, self.graph.arrays
        if a.variable[node] == NONE:
            return _Masses(0, [self.root], log(graph.block_of(node, self.parameters).T))
        position, family = self.positions[a.variable[node]], graph.families[a.family[node]]
        if isinstance(family, Indicator):
            self._spend(int(a.width[node]) ** 2)
            first, table = family.first, np.eye(a.width[node])
        else:
            first, table = 0, graph.block_of(node, self.parameters).T
        remainders = [
            self._join(0, self.root, 1 << position, ~state, {position: state})
            for state in range(first, first + len(table))
        ]
        return _gathered(1 << position, remainders, log(table))

    def _sum(self, node: int, children: list[_Masses]) -> _Masses:
        weights = log(self.graph.sum_weights(node, self.parameters)).T
        logs = np.concatenate([child.logs + own for child, own in zip(children, weights, strict=True)])
        return _gathered(children[0].scope, [gate for child in children for gate in child.remainders], logs)

    def _product(self, children: list[_Masses]) -> _Masses:
        total, *others = sorted(children, key=lambda child: (-child.scope.bit_count(), child.scope))
        for other in others:
            self._spend(total.logs.size * len(other.logs))
            examples = [(gate, self.examples[other.scope, gate]) for gate in other.remainders]
            remainders = [
                self._join(total.scope, gate, other.scope, *own) for gate in total.remainders for own in examples
            ]
            logs = (total.logs[:, None] + other.logs).reshape(len(remainders), total.logs.shape[1])
            total = _gathered(total.scope | other.scope, remainders, logs)
        return total

    def _join(self, scope: int, gate: int, more: int, name: int, states: dict[int, int]) -> int:
        """Return the remainder after some more variables get the states that `name` stands for: a gate, or ~state."""
        self.gates.work += 2
        if (key := (scope, gate, more, name)) not in self._joined:
            rest = self._joined[key] = self.gates.given(gate, states, more)
            if (scope | more, rest) not in self.examples:
                self.examples[scope | more, rest] = self.examples[scope, gate] | states
                self.gates.work += (scope | more).bit_count()
        if self.gates.work > _MOST_STEPS:
            raise _intractable()
        return self._joined[key]

    def _spend(self, numbers: int) -> None:
        self.numbers += numbers
        if self.numbers > _MOST_NUMBERS or numbers > _MOST_AT_ONCE:
            raise _intractable()


def _gathered(scope: int, remainders: list[int], logs: Floats) -> _Masses:
    """Return the total mass of each remainder, without those that are false or have no mass."""
    gates = np.array(remainders, np.int64)
    kept = np.flatnonzero((gates != NO) & (logs > -np.inf).any(axis=1))
    kept = kept[np.argsort(gates[kept])]
    firsts = np.flatnonzero(np.diff(gates[kept], prepend=NO))
    return _Masses(scope, gates[kept[firsts]].tolist(), np.logaddexp.reduceat(logs[kept], firsts))


def _intractable() -> LimitError:
    return LimitError(
        "The probability of this formula is not tractable under this model: the formula ties together too many of the "
        "variables that the model's parts keep apart. Estimate it from samples of the model instead."
    )
