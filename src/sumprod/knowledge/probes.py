"""Asking a circuit for the joint distribution of some causes and an effect, and for its gradient."""

from collections.abc import Sequence

import numpy as np

from sumprod.arrays import Floats, log, starts_of
from sumprod.circuit import Circuit
from sumprod.data.conditions import Region
from sumprod.data.evidence import Evidence
from sumprod.engine.inputs import Inputs
from sumprod.engine.lowering import WEIGHTS_TAIL
from sumprod.knowledge import shapes
from sumprod.knowledge.influences import Influence
from sumprod.leaves import Histogram
from sumprod.queries.evaluator import Evaluator

MOST_LEVELS = 16  # of one column; more states or bins than this are compared in runs


def level_masses(model: Circuit, position: int, levels: list[list[int]] | None) -> Floats:
    """Return the log-mass of each atom of a variable in each of its levels, from low to high, as atoms by levels."""
    if levels is not None:
        runs = np.array_split(np.arange(len(levels)), min(len(levels), MOST_LEVELS))
        return log(membership([[state for level in run for state in levels[level]] for run in runs]))
    cuts, whole = _cuts(model, position), model.variables[position].whole
    lows, highs = np.append(-np.inf, cuts), np.append(cuts - 1 if whole else np.nextafter(cuts, -np.inf), np.inf)
    atoms = model.evaluator.atoms(position)
    return np.column_stack([atoms.log_masses(Region.of(low, high)) for low, high in zip(lows, highs, strict=True)])


def membership(levels: list[list[int]]) -> Floats:
    """Return 1 where a state is in a level, as states by levels."""
    table = np.zeros((sum(map(len, levels)), len(levels)))
    for level, states in enumerate(levels):
        table[states, level] = 1.0
    return table


def _cuts(model: Circuit, position: int) -> Floats:
    """Return where each level but the first begins: at the bins that the leaves tell apart, or else at quantiles."""
    graph, variable = model.graph, model.variables[position]
    (_, family, nodes), *others = (group for group in graph.leaf_groups if group.variable == position)
    if others or not isinstance(family, Histogram):
        quantiles = model.quantile(variable, np.arange(1, MOST_LEVELS) / MOST_LEVELS)
        return np.unique([variable.position(value) + variable.whole for value in quantiles])
    masses = model.parameters[graph.parameter_index(nodes)]
    bins = np.flatnonzero(masses.any(axis=1))
    shares = masses[bins] / masses[bins].sum(axis=1, keepdims=True)
    firsts = bins[1:][np.abs(np.diff(shares, axis=0)).max(axis=1) > 1e-9]
    if len(firsts) >= MOST_LEVELS:
        firsts = firsts[np.arange(1, MOST_LEVELS) * len(firsts) // MOST_LEVELS]
    return family.bins[0][firsts]


def inputs_for(model: Circuit, count: int, tilts: dict[int, Floats]) -> Inputs:
    """Return the engine's inputs for rows that observe nothing but the log-masses of some variables' atoms."""
    return model.evaluator.prepare(Evidence(np.full((len(model.schema), count), np.nan), {}), tilts).inputs


def weight_flows(evaluator: Evaluator, inputs: Inputs, row_weights: Floats) -> Floats:
    """Return Σ_rows weight × ∂ln p(row)/∂ln θ for each parameter θ."""
    machine = evaluator.machine(look_up=False)
    counts = np.zeros((2, len(evaluator.weights)), machine.weights.fast.dtype)
    for own, signed in zip(counts, (row_weights, -row_weights), strict=True):  # the engine takes no negative weight
        if len(rows := np.flatnonzero(signed > 0)):
            machine.flows(Inputs(inputs.features[:, rows], *inputs[1:]), np.zeros(0, np.int64), signed[rows], own)
    return np.subtract(*counts, dtype=float)[: -len(WEIGHTS_TAIL)]


def own_flows(model: Circuit) -> Floats:
    """Return the share of the model's own rows that passes through each parameter."""
    return weight_flows(model.evaluator, inputs_for(model, 1, {}), np.ones(1))


class Probe:
    """One row of evidence for each combination of levels in each statement. It serves any weights and tables."""

    def __init__(self, model: Circuit, influences: Sequence[Influence]) -> None:
        schema, self._layout, self._influences = model.schema, model.evaluator.layout, influences
        positions = [schema.find_all(influence.names) for influence in influences]
        masses = [
            [level_masses(model, position, influence.levels(schema, schema.names[position])) for position in own]
            for influence, own in zip(influences, positions, strict=True)
        ]
        self._shapes = [[table.shape[1] for table in own] for own in masses]
        self._starts, tilts = starts_of(list(map(np.prod, self._shapes))), dict[int, Floats]()
        for start, own, tables, shape in zip(self._starts, positions, masses, self._shapes, strict=False):
            for position, table, levels in zip(own, tables, np.indices(shape).reshape(len(shape), -1), strict=True):
                tilt = tilts.setdefault(position, np.zeros((len(table), self._starts[-1])))
                tilt[:, start : start + len(levels)] = table[:, levels]
        self._inputs = inputs_for(model, int(self._starts[-1]), tilts)

    def findings(self, parameters: Floats) -> list[shapes.Finding]:
        """Return how each statement fares under some parameters."""
        return list(map(shapes.finding, self._influences, self._joints(self._bound(parameters))))

    def penalty(self, parameters: Floats) -> tuple[float, Floats]:
        """Return ζ and ∂ζ/∂ln θ. The latter is the flow of the rows, each weighted by ∂ζ/∂ln p(row)."""
        joints = self._joints(evaluator := self._bound(parameters))
        values, gradients = zip(*map(shapes.penalty, self._influences, joints), strict=True)
        row_weights = np.concatenate([(joint * own).ravel() for joint, own in zip(joints, gradients, strict=True)])
        return sum(values), weight_flows(evaluator, self._inputs, row_weights)

    def _bound(self, parameters: Floats) -> Evaluator:
        return Evaluator(self._layout, np.concatenate([parameters, WEIGHTS_TAIL]))

    def _joints(self, evaluator: Evaluator) -> list[Floats]:
        masses = np.exp(evaluator.machine(look_up=False).up(self._inputs) - evaluator.log_partition)
        return list(map(np.reshape, np.split(masses, self._starts[1:-1]), self._shapes))
