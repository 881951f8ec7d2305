"""The reason for each arc."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sumprod.bayesnet.decompilation.methods import network_of
from sumprod.bayesnet.network import BayesianNetwork
from sumprod.circuit import Circuit
from sumprod.data.variables import State


class Witness(NamedTuple):
    """Two settings of a variable's parents that differ in one parent, and the variable's distribution in each."""

    contexts: tuple[dict[str, State], dict[str, State]]
    distributions: tuple[pd.Series, pd.Series]

    def __str__(self) -> str:
        pairs = list(zip(*self.distributions, strict=True))
        digits = next((n for n in range(4, 17) if any(f"{p:.{n}g}" != f"{q:.{n}g}" for p, q in pairs)), 17)
        sides = []
        for context, distribution in zip(self.contexts, self.distributions, strict=True):
            given = ", ".join(f"{name}={state}" for name, state in context.items())
            sides.append(f"P({distribution.name} | {given}) = ({', '.join(f'{p:.{digits}g}' for p in distribution)})")
        return ", but ".join(sides)


def witnesses(model: Circuit | BayesianNetwork) -> dict[tuple[str, str], Witness]:
    """Return a witness for each (parent, child) arc that matters: where the parent moves a probability the most.

    >>> import sumprod as sp
    >>> tables = {"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.2, 0.8]]}
    >>> circuit = BayesianNetwork([sp.Binary("rain"), sp.Binary("wet")], {"wet": ["rain"]}, tables).compile()
    >>> print(witnesses(circuit)["rain", "wet"])
    P(wet | rain=0) = (0.9, 0.1), but P(wet | rain=1) = (0.2, 0.8)
    """
    network, found = network_of(model), {}
    for child, parents in network.parents.items():
        table, labels = network.table(child), network.variable(child).labels
        for axis, parent in enumerate(parents):
            spread = np.ptp(table, axis=axis, keepdims=True)
            if not spread.any():
                continue
            place = tuple(np.unravel_index(spread.argmax(), spread.shape))
            moved = table[(*place[:axis], slice(None), *place[axis + 1 :])]
            rows = [(*place[:axis], end, *place[axis + 1 : -1]) for end in sorted([moved.argmin(), moved.argmax()])]
            one, other = ({p: network.variable(p).states[i] for p, i in zip(parents, row, strict=True)} for row in rows)
            first, second = (pd.Series(table[row], labels, name=child, copy=True) for row in rows)
            found[parent, child] = Witness((one, other), (first, second))
    return found
