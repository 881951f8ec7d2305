"""Which influences hold in a model, with all other variables summed out."""

from collections.abc import Iterator
from numbers import Real

import numpy as np
import scipy

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.circuit import Circuit
from sumprod.data.schema import Names
from sumprod.errors import InputError, require_type
from sumprod.knowledge.influences import Decreases, Increases, Knowledge, checked, orders_of, stated
from sumprod.knowledge.monotonicity import TOLERANCE, Finding, distribution_function
from sumprod.knowledge.orders import given_levels, is_ordered, natural_levels
from sumprod.knowledge.probes import Probe, level_masses, tilted_inputs


def check(model: Circuit, knowledge: Knowledge | None = None) -> list[Finding]:
    """Return how each statement fares in a model; by default, each that it was fitted with.

    >>> import sumprod as sp
    >>> model = sp.fit({"smokes": [0, 0, 1, 1] * 20, "coughs": [0, 0, 0, 1] * 20}, method="chow-liu", pseudocount=0)
    >>> print(*check(model, [sp.Increases("smokes", "coughs")]))
    smokes increases coughs: holds, moving a probability by up to 0.500
    """
    influences = checked(stated(model) if knowledge is None else knowledge, model.schema, orders=orders_of(model))
    return Probe(model, influences).findings(model.parameters) if influences else []


def implied(model: Circuit, effects: Names | None = None, min_strength: float = 0.05) -> list[Finding]:
    """Return each `Increases` and `Decreases` between ordered columns that holds in a model, strongest first.

    One counts only if it moves some probability by `min_strength`. `effects` narrows the list to some columns.
    """
    require_type("min_strength", min_strength, Real, "a number")
    orders = orders_of(model)
    schema = model.schema
    levels = {
        position: natural_levels(variable) for position, variable in enumerate(model.variables) if is_ordered(variable)
    }
    levels |= {schema.find(name): given_levels(schema.variable(name), order) for name, order in orders.items()}
    ordered = sorted(levels)
    effect_positions = ordered if effects is None else schema.find_all(effects)
    for position in effect_positions:
        if position not in levels:
            name = schema.names[position]
            raise InputError(f"The states of {name} have no order; check a statement that gives them one.")
    if not effect_positions:
        return []

    masses = {position: level_masses(model, position, levels[position]) for position in ordered}
    findings = []
    for effect, rises, falls in _largest_moves(model, masses, effect_positions):
        for kind, violations, strengths in ((Increases, rises, falls), (Decreases, falls, rises)):
            holds = (violations <= TOLERANCE) & (strengths >= min_strength) & (strengths > TOLERANCE)
            for place in np.flatnonzero(holds):
                if ordered[place] != effect:
                    names = schema.names[ordered[place]], schema.names[effect]
                    influence = kind(*names, order={name: orders[name] for name in names if name in orders})
                    findings.append(Finding(influence, float(violations[place]), float(strengths[place])))
    return sorted(findings, key=lambda finding: -finding.strength)


def _largest_moves(
    model: Circuit, masses: dict[int, Floats], effects: list[int]
) -> Iterator[tuple[int, Floats, Floats]]:
    """Yield each effect, and how far P(effect ≤ c | cause) rises and falls at most along each cause in `masses`.

    One batch, with a row for each level of an effect, gives the effect's joint with every other variable.
    """
    evaluator = model.evaluator
    atoms, _ = evaluator.layout.atoms_of(list(masses))
    levels_by_atoms = scipy.sparse.block_diag(
        [scipy.sparse.csr_array(np.exp(logs).T) for logs in masses.values()], "csr"
    )
    level_counts = np.array([logs.shape[1] for logs in masses.values()])
    # Row k has the place of each cause's level k among all levels. A cause that has fewer repeats its last.
    level_places = np.minimum(np.arange(level_counts.max())[:, None], level_counts - 1) + starts_of(level_counts)[:-1]
    for effect in effects:
        inputs = tilted_inputs(model, masses[effect].shape[1], {effect: masses[effect]})
        logs, flows = evaluator.machine(look_up=False).flows(inputs, atoms)
        joints = levels_by_atoms @ (flows * np.exp(logs - logs.max()))
        yield effect, *_rises_and_falls(distribution_function(joints), level_places)


def _rises_and_falls(cumulative: Floats, level_places: Integers) -> tuple[Floats, Floats]:
    least = greatest = cumulative[level_places[0]]
    rises = falls = np.zeros(least.shape)
    for places in level_places[1:]:
        current = cumulative[places]
        least = np.fmin(least, current)
        greatest = np.fmax(greatest, current)
        rises = np.fmax(rises, current - least)
        falls = np.fmax(falls, greatest - current)
    return rises.max(axis=1, initial=0.0), falls.max(axis=1, initial=0.0)
