"""Asking a circuit for the distribution of an effect given its causes, and for its gradient."""

from collections.abc import Sequence

import numpy as np

from sumprod.arrays import Floats, Integers, log, starts_of
from sumprod.circuit import Circuit
from sumprod.data.conditions import Region
from sumprod.data.evidence import Evidence
from sumprod.engine.atoms import NumberAtoms
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.inputs import Inputs
from sumprod.engine.program.steps import WEIGHTS_TAIL
from sumprod.errors import InputError
from sumprod.knowledge import shapes
from sumprod.knowledge.influences import Influence
from sumprod.leaves import Histogram

_MOST_COMBINATIONS = 1 << 22  # of the levels in one statement
_TAILS = np.array([1e-4, 3e-4, 1e-3, 3e-3])
_QUANTILES = np.concatenate([_TAILS, np.arange(1, 100) / 100, 1 - _TAILS])  # that cut a column with smooth leaves


def level_masses(model: Circuit, position: int, levels: list[list[int]] | None) -> Floats:
    """Return the log-mass of each atom of a variable in each of its levels, from low to high, as atoms by levels."""
    if levels is not None:
        return log(membership(levels))
    cuts, whole = _cuts(model, position), model.variables[position].whole
    lows, highs = np.append(-np.inf, cuts), np.append(cuts - 1 if whole else np.nextafter(cuts, -np.inf), np.inf)
    atoms = model.evaluator.atoms(position)
    assert isinstance(atoms, NumberAtoms)
    return atoms.log_masses_by_range(Region(lows, highs, np.ones(len(lows))))


def membership(levels: list[list[int]]) -> Floats:
    """Return 1 where a state is in a level, as states by levels."""
    table = np.zeros((sum(map(len, levels)), len(levels)))
    for level, states in enumerate(levels):
        table[states, level] = 1.0
    return table


def _cuts(model: Circuit, position: int) -> Floats:
    """Return where each level but the first begins.

    Among the bins of one kind of histogram, that is wherever the leaves change their proportions, so that no answer
    varies within a level. Other leaves vary smoothly, and are cut at quantiles.
    """
    graph, variable = model.graph, model.variables[position]
    groups = [group for group in graph.leaf_groups if group.variable == position]
    starts = [group.family.bins[0][1:] for group in groups if isinstance(group.family, Histogram)]
    if len(groups) > 1 or not starts:
        quantiles = [variable.position(value) + variable.whole for value in model.quantile(variable, _QUANTILES)]
        return np.unique(np.concatenate([quantiles, *starts]))
    masses = model.parameters[graph.parameter_index(groups[0].nodes)]
    bins = np.flatnonzero(masses.any(axis=1))
    shares = masses[bins] / masses[bins].sum(axis=1, keepdims=True)
    return starts[0][bins[1:][(np.abs(np.diff(shares, axis=0)) > 1e-9 * shares[:-1]).any(axis=1)] - 1]


def inputs_for(model: Circuit, count: int, tilts: dict[int, Floats]) -> Inputs:
    """Return the engine's inputs for rows that observe nothing but the log-masses of some variables' atoms."""
    return model.evaluator.prepare(Evidence(np.full((len(model.schema), count), np.nan), {}), tilts).inputs


def weight_flows(evaluator: Evaluator, inputs: Inputs, row_weights: Floats) -> Floats:
    """Return Σ_rows weight × ∂ln p(row)/∂ln θ for each parameter θ."""
    machine = evaluator.machine(look_up=False)
    counts = np.zeros(len(evaluator.weights), machine.weights.fast.dtype)
    machine.flows(inputs, np.zeros(0, np.int64), row_weights, counts)
    return counts[: -len(WEIGHTS_TAIL)].astype(float)


def own_flows(model: Circuit) -> Floats:
    """Return the share of the model's own rows that passes through each parameter."""
    return weight_flows(model.evaluator, inputs_for(model, 1, {}), np.ones(1))


class Probe:
    """One row of evidence for each combination of the causes' levels in each statement. It serves any parameters."""

    def __init__(self, model: Circuit, influences: Sequence[Influence]) -> None:
        schema, self._model, self._influences = model.schema, model, influences
        positions = [schema.find_all(influence.names) for influence in influences]
        masses = [
            [level_masses(model, position, influence.levels(schema, schema.names[position])) for position in own]
            for influence, own in zip(influences, positions, strict=True)
        ]
        self._shapes = [[table.shape[1] for table in own] for own in masses]
        for influence, shape in zip(influences, self._shapes, strict=True):
            if np.prod(shape) > _MOST_COMBINATIONS:
                raise InputError(f"Cannot use '{influence}': {np.prod(shape):,} combinations of values are too many.")
        self._starts, self._tilts = starts_of([np.prod(shape[:-1]) for shape in self._shapes]), dict[int, Floats]()
        for start, own, tables, shape in zip(self._starts, positions, masses, self._shapes, strict=False):
            for position, table in zip(own, tables, strict=True):
                self._tilts.setdefault(position, np.zeros((len(table), self._starts[-1])))
            for position, table, levels in zip(own, tables, np.indices(shape[:-1]), strict=False):
                self._tilts[position][:, start : start + levels.size] = table[:, levels.ravel()]
        self._inputs = inputs_for(model, int(self._starts[-1]), self._tilts)
        self._effects = [(own[-1], np.exp(tables[-1])) for own, tables in zip(positions, masses, strict=True)]
        effects = list(dict(self._effects))
        self._atoms, parts = model.evaluator.layout.atoms_of(effects)
        self._parts = dict(zip(effects, parts, strict=True))

    def findings(self, parameters: Floats) -> list[shapes.Finding]:
        """Return how each statement fares under some parameters."""
        return list(map(shapes.finding, self._influences, self._conditionals(self._bound(parameters))))

    def penalty(self, parameters: Floats) -> tuple[float, Floats]:
        """Return ζ and ∂ζ/∂ln θ.

        With g = ∂ζ/∂P(level | row) and m = −min g, a row adds m times the change in its flows when the effect's levels
        are weighted by g + m. That takes two passes for a row, however many levels the effect has.
        """
        conditionals = self._conditionals(evaluator := self._bound(parameters))
        values, gradients = zip(*map(shapes.penalty, self._influences, conditionals), strict=True)
        gradients = tuple(own.reshape(-1, own.shape[-1]) for own in gradients)
        shifts = -np.concatenate([own.min(axis=1) for own in gradients])
        if not len(rows := np.flatnonzero(shifts > 0)):
            return sum(values), np.zeros(len(parameters))
        tilts = {position: tilt[:, rows] for position, tilt in self._tilts.items()}
        for (effect, masses), own, start in zip(self._effects, gradients, self._starts, strict=False):
            mine = (start <= rows) & (rows < start + len(own))
            tilts[effect][:, mine] = log(masses @ (own[rows[mine] - start].T / shifts[rows[mine]] + 1))
        tilted = weight_flows(evaluator, inputs_for(self._model, len(rows), tilts), shifts[rows])
        return sum(values), tilted - weight_flows(evaluator, self._some_inputs(rows), shifts[rows])

    def _some_inputs(self, rows: Integers) -> Inputs:
        return self._inputs._replace(features=self._inputs.features.take(rows, axis=1))

    def _bound(self, parameters: Floats) -> Evaluator:
        return Evaluator(self._model.evaluator.layout, np.concatenate([parameters, WEIGHTS_TAIL]))

    def _conditionals(self, evaluator: Evaluator) -> list[Floats]:
        """Return P(effect | causes) for each statement, by levels; 0 where the causes are impossible."""
        flows = np.split(evaluator.machine(look_up=False).flows(self._inputs, self._atoms).atoms, self._starts[1:-1], 1)
        tables = (
            own[self._parts[effect]].T @ masses for own, (effect, masses) in zip(flows, self._effects, strict=True)
        )
        return list(map(np.reshape, tables, self._shapes))
