"""The three decompilations that read sums as latent variables. They apply to every circuit.

- Zhao, Melibari and Poupart (2015): each sum is a latent without parents, and a parent of the variables in its scope.
- Peharz et al. (2016): each sum's latent also has those of the sums above it as parents.
- Butz, Oliveira and Peharz (2020): sums of equal depth and scope share a latent, which is a parent of whatever its
  choice bears on. A sum over the indicators of one variable is a leaf.

No arc leaves an observed variable, so interventions on those change nothing (Papantonis and Belle, Theorem 1).
"""

from collections import defaultdict
from types import MappingProxyType
from typing import Literal, NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.bayesnet.core import drawing
from sumprod.bayesnet.decompilation.choices import Choices
from sumprod.bayesnet.decompilation.equivalence import check_table_size
from sumprod.bayesnet.network import BayesianNetwork
from sumprod.circuit import Circuit
from sumprod.data.schema import Name, Schema
from sumprod.data.variables import Discrete
from sumprod.errors import LimitError, StructureError
from sumprod.files import PathLike

LatentMethod = Literal["zhao", "peharz", "butz"]
LATENT_METHODS: tuple[LatentMethod, ...] = ("zhao", "peharz", "butz")
MAX_ARCS = 20_000_000


class _Diagram(NamedTuple):
    """A reduced decision diagram over latents, which picks one of a variable's units.

    Its nodes are numbered: those units, then one for none of them, and then the tests.
    """

    start: int
    tests: dict[tuple[int, tuple[int, ...]], int]  # by a latent and the node that each of its states leads to


class LatentNetwork:
    """A network over a circuit's variables and the `latents` Z1, Z2 and so on, numbered from the root down.

    Summing out the latents gives the circuit's distribution. The graph is always there, in `parents`. Tables are made
    on request, because they grow exponentially with the number of parents.
    """

    def __init__(self, circuit: Circuit, method: LatentMethod) -> None:
        self.method = method
        self._choices = Choices(circuit, terminal_sums_are_leaves=method == "butz")
        sums_by_latent = self._sums_by_latent()
        prefix = _unused_prefix(circuit.schema.names)
        self.latents = tuple(f"{prefix}{number}" for number in range(1, len(sums_by_latent) + 1))
        self._latent_of = {unit: latent for latent, sums in enumerate(sums_by_latent) for unit in sums}

        latent_variables = [
            Discrete(name, max(len(self._choices.rows[unit]) for unit in sums))
            for name, sums in zip(self.latents, sums_by_latent, strict=True)
        ]
        self.schema = Schema([*latent_variables, *circuit.variables])
        self.variables = self.schema.variables
        self._units = dict(zip(self.schema.names, [*sums_by_latent, *self._choices.leaves], strict=True))

        parents = {}
        arcs = 0
        for name in self.schema.names:
            parents[name] = self._find_parents(name)
            arcs += len(parents[name])
            if arcs > MAX_ARCS:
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
        """Return the CPT P(name | parents). A latent is uniform where its parents lead to none of its sums."""
        name = self.schema.variable(name).name
        *parent_sizes, states = self._checked_shape(name)
        rows = [self._choices.rows[unit] for unit in self._units[name]]
        if self._is_parentless(name):
            return rows[0].copy()
        rows = [np.pad(row, (0, states - len(row))) for row in rows]
        rows.append(np.full(states, 1 / states))

        # All joint states of the parents walk down the diagram together, gaining an axis at each parent.
        diagram = self._diagram(name)
        nodes = np.arange(len(rows) + len(diagram.tests))
        reached = np.array(diagram.start)
        for parent, size in zip(self.parents[name], parent_sizes, strict=True):
            moves = np.repeat(nodes[:, None], size, axis=1)  # a node that does not test this parent stays
            for (latent, outcomes), node in diagram.tests.items():
                if self.latents[latent] == parent:
                    moves[node] = outcomes
            reached = moves[reached]
        return np.array(rows)[reached]

    def to_network(self) -> BayesianNetwork:
        """Return the network with all its CPTs, if they fit. Its arrows are not causal."""
        for name in self.schema.names:  # so that a refusal comes before any work
            self._checked_shape(name)
        tables = {name: self.table(name) for name in self.schema.names}
        return BayesianNetwork(self.variables, self.parents, tables, causal=False)  # type: ignore[arg-type]

    def _sums_by_latent(self) -> list[list[int]]:
        choices = self._choices
        if self.method != "butz":
            return [[unit] for unit in choices.sums]
        regions = defaultdict(list)
        for unit in choices.sums:
            regions[choices.depth[unit], choices.scope[unit]].append(unit)
        return list(regions.values())

    def _checked_shape(self, name: str) -> list[int]:
        shape = self.schema.state_counts[self.schema.find_all([*self.parents[name], name])].tolist()
        if not shape[-1]:
            raise StructureError(f"{name} is not discrete, so it has no table. The graph is in `parents`.")
        check_table_size(name, shape)
        return shape

    def _is_parentless(self, name: str) -> bool:
        return self.method == "zhao" and self.schema.find(name) < len(self.latents)

    def _find_parents(self, name: str) -> tuple[str, ...]:
        if self._is_parentless(name):
            return ()
        if self.method == "butz":
            latents = {latent for latent, _ in self._diagram(name).tests}
        else:
            _, forks = self._choices.forks_above(self._units[name])
            latents = {self._latent_of[unit] for fork in forks for unit in fork.sums}
        return tuple(self.latents[latent] for latent in sorted(latents))

    def _diagram(self, name: str) -> _Diagram:
        """Return the diagram that picks a variable's unit, with a test for each choice above that matters to it."""
        units = self._units[name]
        top, forks = self._choices.forks_above(units)
        node_of: dict[int | None, int] = {unit: node for node, unit in enumerate([*units, None])}
        tests: dict[tuple[int, tuple[int, ...]], int] = {}
        for sums, next_unit in forks:
            branch_count = len(self._choices.rows[sums[0]])
            outcomes = [node_of[next_unit.get(branch)] for branch in range(branch_count)]
            if len(set(outcomes)) == 1:  # the choice makes no difference, so there is no test
                node_of.update(dict.fromkeys(sums, outcomes[0]))
                continue
            test_of = {}
            for latent in dict.fromkeys(self._latent_of[unit] for unit in sums):
                spare = outcomes[:1] * (self.schema.state_counts[latent] - branch_count)  # states of no probability
                test_of[latent] = tests.setdefault((latent, (*outcomes, *spare)), len(units) + 1 + len(tests))
            node_of.update({unit: test_of[self._latent_of[unit]] for unit in sums})
        return _Diagram(node_of[top], tests)


def _unused_prefix(names: list[str]) -> str:
    """Return "Z", with as many underscores as keep the latents' names apart from those given."""
    prefix = "Z"
    while any(name.startswith(prefix) and name.removeprefix(prefix).isdigit() for name in names):
        prefix += "_"
    return prefix
