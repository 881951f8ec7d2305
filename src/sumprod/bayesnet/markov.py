"""Markov networks over discrete variables."""

from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from sumprod.bayesnet.tables import checked_factor, discrete_schema
from sumprod.circuit import Circuit
from sumprod.data.variables import Discrete


class MarkovNetwork:
    """A distribution proportional to a product of factors."""

    def __init__(self, variables: Iterable[Discrete], factors: Iterable[tuple[Sequence[str], ArrayLike]]) -> None:
        self.variables = tuple(variables)
        self.schema = discrete_schema(self.variables)
        self.factors = tuple(
            (tuple(scope), checked_factor(values, [self.variables[self.schema.find(n)] for n in scope], "factor"))
            for scope, values in factors
        )

    def compile(self, order: str | Sequence[str] = "smallest", **options: Any) -> Circuit:
        """Return the circuit of the network."""
        from sumprod.bayesnet.compilation import compile_factors

        return compile_factors(self.schema, self.factors, order, **options)
