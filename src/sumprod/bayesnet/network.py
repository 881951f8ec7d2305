"""Bayesian networks over discrete variables."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from numpy.typing import ArrayLike

from sumprod.arrays import Floats
from sumprod.bayesnet import arcs
from sumprod.bayesnet.tables import checked_table, discrete_schema
from sumprod.circuit import Circuit
from sumprod.data.schema import Name
from sumprod.data.variables import Discrete


class BayesianNetwork:
    """A directed acyclic graph with a table P(variable | parents) for each variable. It never changes."""

    def __init__(
        self,
        variables: Iterable[Discrete],
        parents: Mapping[str, Sequence[str]],
        tables: Mapping[str, ArrayLike],
        causal: bool = True,
    ) -> None:
        self.variables = tuple(variables)
        self.schema = discrete_schema(self.variables)
        self.parents = MappingProxyType({name: tuple(parents.get(name, ())) for name in self.schema.names})
        self.order = arcs.topological_order(self.parents)
        self.causal = bool(causal)
        self.tables = MappingProxyType(
            {
                name: checked_table(tables[name], list(map(self.variable, own)), self.variable(name))
                for name, own in self.parents.items()
            }
        )

    def variable(self, name: Name) -> Discrete:
        """Return the variable of a name."""
        return self.variables[self.schema.find(name)]

    def table(self, name: Name) -> Floats:
        """Return P(name | parents), with the parents' axes first and the variable's own last."""
        return self.tables[self.variable(name).name]

    def compile(self, order: str | Sequence[str] = "smallest", **options: Any) -> Circuit:
        """Return the circuit of the network."""
        from sumprod.bayesnet.compilation import compile_network

        return compile_network(self.schema, self.parents, self.tables, order, self.causal, **options)
