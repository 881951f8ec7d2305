"""Stated influences in a network's tables, which must hold whatever the states of the other parents."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sumprod.arrays import Floats, starts_of
from sumprod.bayesnet.compilation.sites import find_tables
from sumprod.bayesnet.network import BayesianNetwork
from sumprod.data.rows import Table
from sumprod.errors import InputError
from sumprod.knowledge import monotonicity
from sumprod.knowledge.influences import Influence, Knowledge, checked
from sumprod.knowledge.probes import expected_flows, membership
from sumprod.knowledge.refitting import constrained, warn_of_failures


def check_influences(network: BayesianNetwork, knowledge: Knowledge) -> list[monotonicity.Finding]:
    """Return how each statement fares in its effect's table, in the worst state of the other parents."""
    influences = checked(knowledge, network.schema)
    return [_Table(network, [own]).findings(network.table(own.effect).ravel())[0] for own in influences]


def refit(network: BayesianNetwork, knowledge: Knowledge, rows: Table | None = None, **options: Any) -> BayesianNetwork:
    """Return the nearest network in whose tables the statements hold, with the other parents held fixed.

    With `rows`, the tables are first fitted to them, with the `options` of `fit`. Only the effects' tables then change.

    >>> import sumprod as sp
    >>> tables = {"dose": [0.5, 0.5], "cured": [[0.4, 0.6], [0.6, 0.4]]}
    >>> network = BayesianNetwork([sp.Binary("dose"), sp.Binary("cured")], {"cured": ["dose"]}, tables)
    >>> refit(network, sp.Increases("dose", "cured")).table("cured").round(2).tolist()
    [[0.5, 0.5], [0.5, 0.5]]
    """
    influences = checked(knowledge, network.schema, rows)
    if rows is not None or options:
        network = network.fit(rows, **options)
    effects = {own.effect: [other for other in influences if other.effect == own.effect] for own in influences}
    constraints = {effect: _Table(network, own) for effect, own in effects.items()}
    circuit, tables = network.compile(), dict(network.tables)
    flows = expected_flows(circuit)
    for effect, site in find_tables(circuit).items():
        if effect in constraints:
            table = tables[effect]
            lengths = np.full(table.size // table.shape[-1], table.shape[-1])
            own = constrained(
                table.ravel(), flows[site.index].ravel(), starts_of(lengths)[:-1], lengths, constraints[effect]
            )
            tables[effect] = own.reshape(table.shape)
    network = BayesianNetwork(network.variables, network.parents, tables, network.causal)
    warn_of_failures(check_influences(network, influences))
    return network


class _Table:
    """The statements about one effect, as functions of its flattened table. States that share a level count alike."""

    def __init__(self, network: BayesianNetwork, influences: Sequence[Influence]) -> None:
        table, effect = network.table(influences[0].effect), influences[0].effect
        family, self._shape, self._influences = [*network.parents[effect], effect], table.shape, influences
        for influence in influences:
            if strangers := [cause for cause in influence.causes if cause not in family]:
                raise InputError(f"Cannot use '{influence}' in a table: {strangers[0]} is not a parent of {effect}.")
        self._axes = [list(map(family.index, own.names)) for own in influences]
        self._levels = [
            [membership(own.levels(network.schema, name) or []) for name in own.names] for own in influences
        ]

    def findings(self, parameters: Floats) -> list[monotonicity.Finding]:
        """Return how each statement fares."""
        return list(map(monotonicity.finding, self._influences, self._joints(parameters)))

    def penalty(self, parameters: Floats) -> tuple[float, Floats]:
        """Return ζ and ∂ζ/∂ln θ."""
        total, slopes = 0.0, np.zeros(self._shape)
        penalties = map(monotonicity.penalty, self._influences, self._joints(parameters))
        for (value, gradient), axes, levels in zip(penalties, self._axes, self._levels, strict=True):
            total += value
            slopes += np.moveaxis(_mapped(gradient, [own.T for own in levels]), range(-len(axes), 0), axes)
        return total, slopes.ravel() * parameters

    def _joints(self, parameters: Floats) -> list[Floats]:
        moved = (np.moveaxis(parameters.reshape(self._shape), axes, range(-len(axes), 0)) for axes in self._axes)
        return list(map(_mapped, moved, self._levels))


def _mapped(table: Floats, matrices: Sequence[Floats]) -> Floats:
    """Return a table with each of its last axes multiplied by a matrix."""
    for matrix in matrices:
        table = np.tensordot(table, matrix, (-len(matrices), 0))
    return table
