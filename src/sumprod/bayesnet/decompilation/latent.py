"""The three decompilations that read sums as latent variables. They apply to every circuit.

- Zhao, Melibari and Poupart (2015): each sum is a latent without parents, and a parent of the variables in its scope.
- Peharz et al. (2016): each sum's latent also has those of the sums above it as parents.
- Butz, Oliveira and Peharz (2020): sums of equal depth and scope share a latent, which is a parent of whatever its
  choice bears on. A sum over the indicators of one variable is a leaf.

No arc leaves an observed variable, so interventions on those change nothing (Papantonis and Belle, Theorem 1).
"""

import itertools
from collections import defaultdict
from types import MappingProxyType
from typing import Literal

import numpy as np

from sumprod.arrays import Floats
from sumprod.bayesnet.core import drawing
from sumprod.bayesnet.decompilation.choices import Choices
from sumprod.bayesnet.decompilation.classes import check_table_size
from sumprod.bayesnet.network import BayesianNetwork
from sumprod.circuit import Circuit
from sumprod.data.schema import Name, Schema
from sumprod.data.variables import Discrete
from sumprod.errors import LimitError, StructureError
from sumprod.files import PathLike

LatentMethod = Literal["zhao", "peharz", "butz"]
LATENT_METHODS: tuple[LatentMethod, ...] = ("zhao", "peharz", "butz")
MAX_ARCS = 20_000_000


class LatentNetwork:
    """A network over a circuit's variables and the `latents` Z1, Z2 and so on, numbered from the root down.

    Summing out the latents gives the circuit's distribution. The graph is always there, in `parents`. Tables are made
    on request, because they grow exponentially with the number of parents.
    """

    def __init__(self, circuit: Circuit, method: LatentMethod) -> None:
        self.method = method
        self._choices = choices = Choices(circuit, terminal_sums_are_leaves=method == "butz")
        regions = defaultdict(list)
        for unit in choices.sums:
            regions[(choices.depth[unit], choices.scope[unit]) if method == "butz" else unit].append(unit)
        prefix = "Z"
        while any(name.removeprefix(prefix).isdigit() and name.startswith(prefix) for name in circuit.schema.names):
            prefix += "_"
        self._units = {f"{prefix}{number}": units for number, units in enumerate(regions.values(), 1)}
        self._latent_of = {unit: number for number, units in enumerate(regions.values()) for unit in units}
        self.latents = tuple(self._units)
        latents = [Discrete(name, max(len(choices.rows[u]) for u in units)) for name, units in self._units.items()]
        self._units |= dict(zip(circuit.schema.names, choices.leaves, strict=True))
        self.schema = Schema([*latents, *circuit.variables])
        self.variables = self.schema.variables
        parents, arcs = {}, 0
        for name in self.schema.names:
            parents[name] = self._parents(name)
            if (arcs := arcs + len(parents[name])) > MAX_ARCS:
                raise LimitError(f"The method {method!r} gives this circuit more than {MAX_ARCS:,} arcs, the limit.")
        self.parents = MappingProxyType(parents)

    def __repr__(self) -> str:
        arcs = sum(map(len, self.parents.values()))
        return (
            f"<LatentNetwork: {len(self.variables):,} variables, {len(self.latents):,} of them latent, {arcs:,} arcs>"
        )

    def _repr_svg_(self) -> str | None:
        return drawing.thumbnail(self.parents, self.latents)

    def draw(self, path: PathLike) -> None:
        """Write a picture of the arcs, with the latents dashed."""
        drawing.draw(self.parents, path, self.latents)

    def table(self, name: Name) -> Floats:
        """Return P(name | parents). A latent is uniform where its parents lead to none of its sums."""
        name = self.schema.names[self.schema.find(name)]
        shape, units = self._shape(name), self._units[name]
        if self._is_parentless(name):
            return self._choices.rows[units[0]].copy()
        start, tests = self._diagram(name)
        reached = np.array(start)
        for parent, size in zip(self.parents[name], shape, strict=False):
            moves = np.repeat(np.arange(len(units) + 1 + len(tests))[:, None], size, axis=1)
            for (latent, outcomes), node in tests.items():
                if self.latents[latent] == parent:
                    moves[node] = outcomes
            reached = moves[reached]
        rows = [np.pad(self._choices.rows[unit], (0, shape[-1] - len(self._choices.rows[unit]))) for unit in units]
        return np.array([*rows, np.full(shape[-1], 1 / shape[-1])])[reached]

    def to_network(self) -> BayesianNetwork:
        """Return the network with all its tables, if they fit. Its arrows are not causal."""
        for name in self.schema.names:
            self._shape(name)
        tables = {name: self.table(name) for name in self.schema.names}
        return BayesianNetwork(self.variables, self.parents, tables, causal=False)  # type: ignore[arg-type]

    def _shape(self, name: str) -> list[int]:
        shape = [int(self.schema.state_counts[self.schema.find(axis)]) for axis in (*self.parents[name], name)]
        if not shape[-1]:
            raise StructureError(f"{name} is not discrete, so it has no table. The graph is in `parents`.")
        check_table_size(name, shape)
        return shape

    def _is_parentless(self, name: str) -> bool:
        return self.method == "zhao" and self.schema.find(name) < len(self.latents)

    def _parents(self, name: str) -> tuple[str, ...]:
        if self._is_parentless(name):
            return ()
        if self.method == "butz":
            numbers = {latent for latent, _ in self._diagram(name)[1]}
        else:
            numbers = {self._latent_of[unit] for sums, _ in self._choices.routes(self._units[name])[1] for unit in sums}
        return tuple(self.latents[number] for number in sorted(numbers))

    def _diagram(self, name: str) -> tuple[int, dict[tuple[int, tuple[int, ...]], int]]:
        """Return the start and the tests of the reduced decision diagram that picks one of a variable's units.

        Its nodes are those units, then one for none of them, then the tests: a latent, and a node for each state.
        """
        units = self._units[name]
        top, routes = self._choices.routes(units)
        node_of: dict[int | None, int] = dict(zip([*units, None], itertools.count()))
        tests: dict[tuple[int, tuple[int, ...]], int] = {}
        for sums, route in routes:
            outcomes = [node_of[route.get(branch)] for branch in range(len(self._choices.rows[sums[0]]))]
            nodes = dict.fromkeys(map(self._latent_of.__getitem__, sums), outcomes[0])
            for latent in nodes if len(set(outcomes)) > 1 else ():
                spare = outcomes[:1] * (self.schema.state_counts[latent] - len(outcomes))  # states of no probability
                nodes[latent] = tests.setdefault((latent, (*outcomes, *spare)), len(units) + 1 + len(tests))
            node_of |= {unit: nodes[self._latent_of[unit]] for unit in sums}
        return node_of[top], tests
