"""Bayesian networks over discrete variables.

Files, drawings and conversions build on this class, so the methods that offer them import them on use.
"""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, cast

import pandas as pd
from numpy.typing import ArrayLike

from sumprod.arrays import Floats, Seed
from sumprod.bayesnet import arcs, drawing
from sumprod.bayesnet.compilation import Order, compile_network
from sumprod.bayesnet.sampling import ancestral_sample
from sumprod.bayesnet.tables import by_name, checked_parents, checked_table, discrete_schema, labelled
from sumprod.circuit import Circuit, Names
from sumprod.data.evidence import Conditions
from sumprod.data.rows import Table
from sumprod.data.schema import Name
from sumprod.data.variables import Discrete
from sumprod.errors import InputError
from sumprod.files import PathLike


class BayesianNetwork:
    """The distribution P(x) = Π_i P(x_i | parents of i). It never changes.

    `parents` may leave out the variables that have none. A table has its parents' axes first, in their order, and the
    variable's own last; one with labels, as `frame` gives, is read by them. `causal` says that the arrows are causes,
    so that the compiled circuit allows interventions.

    >>> import sumprod as sp
    >>> rain, wet = sp.Binary("rain"), sp.Discrete("grass", ["dry", "wet"])
    >>> tables = {"rain": [0.8, 0.2], "grass": [[0.9, 0.1], [0.2, 0.8]]}
    >>> network = BayesianNetwork([rain, wet], {"grass": ["rain"]}, tables)
    >>> round(network.compile().prob({"rain": 1}, given={"grass": "wet"}), 4)
    0.6667
    """

    def __init__(
        self,
        variables: Iterable[Discrete],
        parents: Mapping[str, Sequence[str]],
        tables: Mapping[str, ArrayLike],
        causal: bool = True,
    ) -> None:
        self.schema = discrete_schema(variables)
        self.variables = cast(tuple[Discrete, ...], self.schema.variables)
        self.parents = MappingProxyType(checked_parents(self.schema, parents))
        self.order = arcs.topological_order(self.parents)
        self.causal = bool(causal)
        given, checked = by_name(self.schema, tables, "table"), {}
        for name, own in self.parents.items():
            if name not in given:
                raise arcs.FamilyError(f"{name} has no table.", name)
            checked[name] = checked_table(given[name], list(map(self.variable, own)), self.variable(name))
        self.tables = MappingProxyType(checked)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError(f"A network never changes; build a new one with another {name!r}.")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return BayesianNetwork, (self.variables, dict(self.parents), dict(self.tables), self.causal)

    def __repr__(self) -> str:
        entries = sum(table.size for table in self.tables.values())
        return f"<BayesianNetwork: {len(self.variables):,} variables, {len(self.arcs):,} arcs, {entries:,} entries>"

    def _repr_svg_(self) -> str | None:
        return drawing.thumbnail(self.parents)

    @property
    def arcs(self) -> list[tuple[str, str]]:
        """Each parent with its child."""
        return arcs.arcs_of(self.parents)

    @property
    def factors(self) -> tuple[tuple[tuple[str, ...], Floats], ...]:
        """Each table, after the names of its axes."""
        return tuple(((*self.parents[name], name), table) for name, table in self.tables.items())

    def variable(self, name: Name) -> Discrete:
        """Return the variable of a name."""
        return self.variables[self.schema.find(name)]

    def table(self, name: Name) -> Floats:
        """Return P(name | parents), with the parents' axes first and the variable's own last."""
        return self.tables[self.variable(name).name]

    def frame(self, name: Name) -> pd.DataFrame:
        """Return a table with labels: a row for each joint state of the parents, and a column for each state."""
        variable = self.variable(name)
        return labelled(self.table(name), list(map(self.variable, self.parents[variable.name])), variable)

    def compile(self, order: Order = "smallest", **options: Any) -> Circuit:
        """Return the circuit. `order` is "smallest", "topological" or the variables in the order of elimination."""
        return compile_network(self.schema, self.parents, self.tables, order, self.causal, **options)

    def d_separated(self, first: Names, second: Names, given: Names = ()) -> bool:
        """Return whether the arrows alone make some variables independent of others, once `given` is observed."""
        groups = list(map(self.schema.names_of, (first, second, given)))
        if shared := set(groups[0]) & set(groups[1]):
            raise InputError(f"{min(shared)} cannot be on both sides of an independence.")
        return arcs.d_separated(self.parents, *groups)

    def sample(self, count: int, given: Conditions = None, seed: Seed = None) -> pd.DataFrame:
        """Return independent rows drawn from the network. With conditions, it is compiled first."""
        if given is not None:
            return self.compile().sample(count, given, seed)
        return self.schema.to_frame(ancestral_sample(self.schema, self.parents, self.tables, self.order, count, seed))

    def fit(self, rows: Table, **options: Any) -> "BayesianNetwork":
        """Return a network with the same arcs and tables fitted to rows. `sumprod.bayesnet.fit` lists the options."""
        from sumprod.bayesnet.fitting import fit

        return fit(rows, self, **options)

    def save(self, path: PathLike, format: str | None = None) -> None:
        """Write the network to a file whose ending names the format, such as `.bif`, `.xdsl` or `.net.gz`."""
        from sumprod.bayesnet.formats import write

        write(self, path, format)

    def draw(self, path: PathLike) -> None:
        """Write a picture of the arcs to a `.svg`, `.png`, `.pdf` or `.dot` file."""
        drawing.draw(self.parents, path)

    def to_networkx(self) -> Any:
        """Return a `DiGraph` whose nodes have the attributes "states", "parents" and "table"."""
        from sumprod.bayesnet.conversions import to_networkx

        return to_networkx(self)

    def to_pgmpy(self) -> Any:
        """Return a pgmpy `DiscreteBayesianNetwork`."""
        from sumprod.bayesnet.conversions import to_pgmpy

        return to_pgmpy(self)

    def to_pyagrum(self) -> Any:
        """Return a pyAgrum `BayesNet`, whose states are text."""
        from sumprod.bayesnet.conversions import to_pyagrum

        return to_pyagrum(self)
