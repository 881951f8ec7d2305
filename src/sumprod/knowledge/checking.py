"""Which influences hold in a model, with all other variables summed out."""

from numbers import Real

import numpy as np

from sumprod.arrays import starts_of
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
from sumprod.knowledge.shapes import TOLERANCE, Finding, largest_rises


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
    orders, schema, evaluator = orders_of(model), model.schema, model.evaluator
    levels = {position: natural_levels(own) for position, own in enumerate(model.variables) if is_ordered(own)}
    levels |= {schema.find(name): given_levels(model.variables[schema.find(name)], own) for name, own in orders.items()}
    causes = sorted(levels)
    targets = causes if effects is None else schema.find_all(effects)
    if unordered := [schema.names[position] for position in targets if position not in causes]:
        raise InputError(f"The states of {unordered[0]} have no order; check a statement that gives them one.")
    if not targets:
        return []
    masses = {position: level_masses(model, position, levels[position]) for position in causes}
    atoms, parts = evaluator.layout.atoms_of(targets)
    cumulated = [np.exp(masses[target]).cumsum(axis=1) for target in targets]
    firsts, found = starts_of([own.shape[1] for own in cumulated])[:-1], []
    for cause in causes:
        inputs = inputs_for(model, masses[cause].shape[1], {cause: masses[cause]})
        flows = evaluator.machine(look_up=False).flows(inputs, atoms)
        posteriors = np.where(flows.logs > -np.inf, flows.atoms, np.nan).T  # of the targets' atoms, at each level
        at_most = np.hstack([posteriors[:, part] @ below for part, below in zip(parts, cumulated, strict=True)])
        down, up = (np.maximum.reduceat(largest_rises(sign * at_most).max(axis=0), firsts) for sign in (1, -1))
        for kind, against, along in ((Increases, down, up), (Decreases, up, down)):
            for place in np.flatnonzero((against <= TOLERANCE) & (along >= min_strength) & (along > TOLERANCE)):
                if targets[place] != cause:
                    names = schema.names[cause], schema.names[targets[place]]
                    influence = kind(*names, order={name: orders[name] for name in names if name in orders})
                    found.append(Finding(influence, float(against[place]), float(along[place])))
    return sorted(found, key=lambda finding: -finding.strength)
