"""Markov networks (Markov random fields) over discrete variables."""

from sumprod.bayesnet.compilation.elimination import Order, compile_factors
from sumprod.bayesnet.core.networks import PlainMarkovNetwork
from sumprod.bayesnet.formats import dispatch
from sumprod.circuit import Circuit
from sumprod.files import PathLike
from sumprod.limits import MAX_SIZE


class MarkovNetwork(PlainMarkovNetwork):
    """The distribution P(x) = Π_f f(x) / Z. A factor is the names of its variables, and an array with an axis for each.

    >>> import sumprod as sp
    >>> network = MarkovNetwork([sp.Binary("a"), sp.Binary("b")], [(("a", "b"), [[3, 1], [1, 3]])])
    >>> round(network.compile().prob({"a": 1}, given={"b": 1}), 4)
    0.75
    """

    def __repr__(self) -> str:
        return f"<MarkovNetwork: {len(self.variables):,} variables, {len(self.factors):,} factors>"

    def compile(self, order: Order = "smallest", *, max_size: float = MAX_SIZE) -> Circuit:
        """Return the arithmetic circuit of the network, whose `log_partition` is ln Z, as `BayesianNetwork` does."""
        return compile_factors(self, order, max_size)

    def save(self, path: PathLike) -> None:
        """Write the network to a `.uai` file, which `read_markov` reads."""
        dispatch.write(self, path)
