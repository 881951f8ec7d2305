"""Markov networks over discrete variables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from numpy.typing import ArrayLike

from sumprod.arrays import Floats
from sumprod.bayesnet.compilation import Order, compile_factors
from sumprod.bayesnet.tables import checked_factor, checked_scope, discrete_schema
from sumprod.circuit import Circuit
from sumprod.data.variables import Discrete
from sumprod.errors import InputError, require_type
from sumprod.files import PathLike


class MarkovNetwork:
    """The distribution P(x) = Π_f f(x) / Z. A factor is the names of its variables, and an array with an axis for each.

    >>> import sumprod as sp
    >>> network = MarkovNetwork([sp.Binary("a"), sp.Binary("b")], [(("a", "b"), [[3, 1], [1, 3]])])
    >>> round(network.compile().prob({"a": 1}, given={"b": 1}), 4)
    0.75
    """

    def __init__(self, variables: Iterable[Discrete], factors: Iterable[tuple[Sequence[str], ArrayLike]]) -> None:
        self.schema = discrete_schema(variables)
        self.variables = cast(tuple[Discrete, ...], self.schema.variables)
        require_type("The factors", factors, Iterable, "a list")
        pairs = list(factors.items() if isinstance(factors, Mapping) else factors)
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise InputError("Each factor is a pair: the names of its variables, and an array with an axis for each.")
        self.factors = tuple(self._checked(str(number), *pair) for number, pair in enumerate(pairs))

    def _checked(self, number: str, names: Sequence[str], values: ArrayLike) -> tuple[tuple[str, ...], Floats]:
        scope = checked_scope(self.schema, names, f"variables of factor {number}", number)
        variables = [self.variables[self.schema.positions[name]] for name in scope]
        return scope, checked_factor(values, variables, f"table of factor {number}", number)

    def __repr__(self) -> str:
        return f"<MarkovNetwork: {len(self.variables):,} variables, {len(self.factors):,} factors>"

    def compile(self, order: Order = "smallest", **options: Any) -> Circuit:
        """Return the circuit of the network, whose `log_partition` is ln Z."""
        return compile_factors(self.schema, self.factors, order, **options)

    def save(self, path: PathLike) -> None:
        """Write the network to a `.uai` file, which `read_markov` reads."""
        from sumprod.bayesnet import formats

        formats.write(self, path)
