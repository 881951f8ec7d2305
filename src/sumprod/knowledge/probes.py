"""Asking a circuit for the distribution of an effect given its causes, and for the gradient of a penalty.

The engine's *atoms* are the distinct leaves of a variable. Soft evidence, or a *tilt*, gives each atom a log-value of
its own in a row, such as its log-mass within one level of the variable.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Floats, log
from sumprod.circuit import Circuit
from sumprod.data.conditions import Region, applicable_region
from sumprod.data.evidence import Evidence
from sumprod.engine.atoms import NumberAtoms
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.inputs import Inputs
from sumprod.engine.program.steps import WEIGHTS_TAIL
from sumprod.errors import InputError
from sumprod.knowledge import monotonicity
from sumprod.knowledge.influences import Influence
from sumprod.knowledge.orders import Levels
from sumprod.leaves import Histogram

_MOST_COMBINATIONS = 1 << 22  # of the levels in one statement
_TAILS = np.array([1e-4, 3e-4, 1e-3, 3e-3])
_QUANTILES = np.concatenate([_TAILS, np.arange(1, 100) / 100, 1 - _TAILS])  # that cut a column with smooth leaves


def level_masses(model: Circuit, position: int, levels: Levels | None) -> Floats:
    """Return the log-mass of each atom of a variable in each of its levels, from low to high, as atoms by levels.

    The cell that says that the variable does not apply is neither low nor high, so it is in no level.
    """
    variable = model.variables[position]
    if levels is not None:
        table = membership(levels)
        table[np.arange(len(table)) == variable.absent_cell] = 0.0
        return log(table[:, table.any(axis=0)])
    least = applicable_region(variable).lows[0]
    cuts = _cuts(model, position)
    cuts = cuts[cuts > least]
    just_below_cuts = cuts - 1 if variable.whole else np.nextafter(cuts, -np.inf)
    lows = np.append(least, cuts)
    highs = np.append(just_below_cuts, np.inf)
    atoms = model.evaluator.atoms(position)
    assert isinstance(atoms, NumberAtoms)
    return atoms.log_masses_by_range(Region(lows, highs, np.ones(len(lows))))


def membership(levels: Levels) -> Floats:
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
    variable = model.variables[position]
    groups = [group for group in model.graph.leaf_groups if group.variable == position]
    inner_edges = [group.family.bins[0][1:] for group in groups if isinstance(group.family, Histogram)]
    if len(groups) > 1 or not inner_edges:
        quantiles = [variable.position(value) + variable.whole for value in model.quantile(variable, _QUANTILES)]
        return np.unique(np.concatenate([quantiles, *inner_edges]))
    masses = model.parameters[model.graph.parameter_index(groups[0].nodes)]  # bins by leaves
    possible_bins = np.flatnonzero(masses.any(axis=1))
    proportions = masses[possible_bins] / masses[possible_bins].sum(axis=1, keepdims=True)
    differs_from_previous = (np.abs(np.diff(proportions, axis=0)) > 1e-9 * proportions[:-1]).any(axis=1)
    return inner_edges[0][possible_bins[1:][differs_from_previous] - 1]


def tilted_inputs(model: Circuit, count: int, tilts: dict[int, Floats]) -> Inputs:
    """Return the engine's inputs for rows that observe nothing but the tilts, as atoms by rows, of some variables."""
    return model.evaluator.prepare(Evidence(np.full((len(model.schema), count), np.nan), {}), tilts).inputs


def _parameter_flows(evaluator: Evaluator, inputs: Inputs, row_weights: Floats) -> Floats:
    """Return Σ_rows weight × ∂ln p(row)/∂ln θ for each parameter θ."""
    machine = evaluator.machine(look_up=False)
    counts = np.zeros(len(evaluator.weights), machine.weights.fast.dtype)
    machine.flows(inputs, np.zeros(0, np.int64), row_weights, counts)
    return counts[: -len(WEIGHTS_TAIL)].astype(float)


def expected_flows(model: Circuit) -> Floats:
    """Return the flow through each parameter, in expectation under the model itself."""
    return _parameter_flows(model.evaluator, tilted_inputs(model, 1, {}), np.ones(1))


class _Question(NamedTuple):
    """The rows of a probe that serve one statement."""

    influence: Influence
    rows: range  # one for each combination of the causes' levels
    shape: tuple[int, ...]  # the number of levels of each cause, and then of the effect
    effect: int
    effect_masses: Floats  # atoms by levels


class Probe:
    """One row of evidence for each combination of the causes' levels in each statement. It serves any parameters."""

    def __init__(self, model: Circuit, influences: Sequence[Influence]) -> None:
        self._model = model
        masses_by_statement = [_level_masses_of(model, influence) for influence in influences]
        self._questions: list[_Question] = []
        row_count = 0
        for influence, masses in zip(influences, masses_by_statement, strict=True):
            shape = tuple(logs.shape[1] for logs in masses.values())
            if math.prod(shape) > _MOST_COMBINATIONS:
                raise InputError(f"Cannot use '{influence}': {math.prod(shape):,} combinations of values are too many.")
            rows = range(row_count, row_count + math.prod(shape[:-1]))
            effect = model.schema.find(influence.effect)
            self._questions.append(_Question(influence, rows, shape, effect, np.exp(masses[effect])))
            row_count = rows.stop

        self._tilts: dict[int, Floats] = {}  # by variable; 0, which sums it out, except in the rows where it is a cause
        for question, masses in zip(self._questions, masses_by_statement, strict=True):
            for position, logs in masses.items():
                self._tilts.setdefault(position, np.zeros((len(logs), row_count)))
            causes = list(masses)[:-1]
            for cause, levels in zip(causes, np.indices(question.shape[:-1]), strict=True):
                self._tilts[cause][:, question.rows.start : question.rows.stop] = masses[cause][:, levels.ravel()]
        self._inputs = tilted_inputs(model, row_count, self._tilts)
        effects = list(dict.fromkeys(question.effect for question in self._questions))
        self._effect_atoms, places = model.evaluator.layout.atoms_of(effects)
        self._atom_places = dict(zip(effects, places, strict=True))  # of each effect, within `_effect_atoms`

    def findings(self, parameters: Floats) -> list[monotonicity.Finding]:
        """Return how each statement fares under some parameters."""
        conditionals = self._conditionals(self._evaluator(parameters))
        return [
            monotonicity.finding(question.influence, conditional)
            for question, conditional in zip(self._questions, conditionals, strict=True)
        ]

    def penalty(self, parameters: Floats) -> tuple[float, Floats]:
        """Return ζ and ∂ζ/∂ln θ.

        With g = ∂ζ/∂P(level | row) and m = −min g, a row adds m times the change in its flows when the effect's levels
        are weighted by g + m. That takes two passes for a row, however many levels the effect has.
        """
        evaluator = self._evaluator(parameters)
        total = 0.0
        gradients = []  # g, for each statement as rows by levels
        for question, conditional in zip(self._questions, self._conditionals(evaluator), strict=True):
            value, gradient = monotonicity.penalty(question.influence, conditional)
            total += value
            gradients.append(gradient.reshape(len(question.rows), -1))
        shifts = -np.concatenate([gradient.min(axis=1) for gradient in gradients])  # m
        rows = np.flatnonzero(shifts > 0)
        if not len(rows):
            return total, np.zeros(len(parameters))

        tilts = {position: tilt[:, rows] for position, tilt in self._tilts.items()}
        for question, gradient in zip(self._questions, gradients, strict=True):
            is_asked = (question.rows.start <= rows) & (rows < question.rows.stop)
            asked = rows[is_asked]
            level_weights = gradient[asked - question.rows.start].T / shifts[asked] + 1
            tilts[question.effect][:, is_asked] = log(question.effect_masses @ level_weights)
        plain_inputs = self._inputs._replace(features=self._inputs.features.take(rows, axis=1))
        plain_flows = _parameter_flows(evaluator, plain_inputs, shifts[rows])
        tilted_flows = _parameter_flows(evaluator, tilted_inputs(self._model, len(rows), tilts), shifts[rows])
        return total, tilted_flows - plain_flows

    def _evaluator(self, parameters: Floats) -> Evaluator:
        return Evaluator(self._model.evaluator.layout, np.concatenate([parameters, WEIGHTS_TAIL]))

    def _conditionals(self, evaluator: Evaluator) -> list[Floats]:
        """Return P(effect | causes) for each statement, by levels; 0 where the causes are impossible."""
        atom_flows = evaluator.machine(look_up=False).flows(self._inputs, self._effect_atoms).atoms
        conditionals = []
        for question in self._questions:
            flows = atom_flows[self._atom_places[question.effect], question.rows.start : question.rows.stop]
            conditionals.append((flows.T @ question.effect_masses).reshape(question.shape))
        return conditionals


def _level_masses_of(model: Circuit, influence: Influence) -> dict[int, Floats]:
    """Return `level_masses` by position, for each cause of a statement and then for its effect."""
    schema = model.schema
    return {
        position: level_masses(model, position, influence.levels(schema, schema.names[position]))
        for position in schema.find_all(influence.names)
    }
