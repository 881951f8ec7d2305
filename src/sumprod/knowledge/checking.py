"""Which influences hold in a model, with all other variables summed out."""

from numbers import Real

import numpy as np

from sumprod.arrays import Floats, Integers, starts_of
from sumprod.circuit import Circuit, Names
from sumprod.errors import InputError, require_type
from sumprod.knowledge.influences import (
    Decreases,
    Increases,
    Knowledge,
    checked,
    given_levels,
    is_ordered,
    natural_levels,
    orders_of,
    stated,
)
from sumprod.knowledge.probes import Probe, inputs_for, level_masses
from sumprod.knowledge.shapes import TOLERANCE, Finding, at_most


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
    from scipy import sparse

    require_type("min_strength", min_strength, Real, "a number")
    orders, schema, evaluator = orders_of(model), model.schema, model.evaluator
    levels = {position: natural_levels(own) for position, own in enumerate(model.variables) if is_ordered(own)}
    levels |= {schema.find(name): given_levels(schema.variable(name), own) for name, own in orders.items()}
    causes = sorted(levels)
    targets = causes if effects is None else schema.find_all(effects)
    if unordered := [schema.names[position] for position in targets if position not in causes]:
        raise InputError(f"The states of {unordered[0]} have no order; check a statement that gives them one.")
    if not targets:
        return []
    masses = {position: level_masses(model, position, levels[position]) for position in causes}
    # One batch gives a variable's joint with all others, so it is the targets that take turns.
    atoms, sizes = evaluator.layout.atoms_of(causes)[0], [masses[cause].shape[1] for cause in causes]
    to_levels = sparse.block_diag([sparse.csr_array(np.exp(masses[cause]).T) for cause in causes], "csr")
    places = np.minimum(np.arange(max(sizes))[:, None], np.subtract(sizes, 1)) + starts_of(sizes)[:-1]
    found = []
    for target in targets:
        inputs = inputs_for(model, masses[target].shape[1], {target: masses[target]})
        logs, flows = evaluator.machine(look_up=False).flows(inputs, atoms)
        below = at_most(to_levels @ (flows * np.exp(logs - logs.max())))
        down, up = _largest_moves(below, places)
        for kind, against, along in ((Increases, down, up), (Decreases, up, down)):
            for place in np.flatnonzero((against <= TOLERANCE) & (along >= min_strength) & (along > TOLERANCE)):
                if causes[place] != target:
                    names = schema.names[causes[place]], schema.names[target]
                    influence = kind(*names, order={name: orders[name] for name in names if name in orders})
                    found.append(Finding(influence, float(against[place]), float(along[place])))
    return sorted(found, key=lambda finding: -finding.strength)


def _largest_moves(below: Floats, places: Integers) -> tuple[Floats, Floats]:
    """Return how far P(effect <= c) rises and falls at most along each cause, whose rows are a column of `places`."""
    least = greatest = below[places[0]]
    rises = falls = np.zeros(least.shape)
    for level in map(below.__getitem__, places[1:]):
        least, greatest = np.fmin(least, level), np.fmax(greatest, level)
        rises, falls = np.fmax(rises, level - least), np.fmax(falls, greatest - level)
    return rises.max(axis=1, initial=0.0), falls.max(axis=1, initial=0.0)
