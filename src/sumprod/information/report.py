"""Which questions a circuit answers exactly at a cost that its size alone bounds."""

from sumprod.algebra.operands import require_circuits
from sumprod.circuit import Circuit
from sumprod.graph.properties import Verdict
from sumprod.leaves import Spline


def tractability(circuit: Circuit) -> dict[str, Verdict]:
    """Return, for each kind of question, whether it is exact in linear time (squares: quadratic), and if not, why.

    A verdict holds None where a property was not proved, or where it depends on the variables that are asked about.

    >>> import sumprod as sp
    >>> coin = sp.Binary("coin")
    >>> tractability(sp.Circuit(0.5 * sp.Bernoulli(coin, 0.9) + 0.5 * sp.Bernoulli(coin, 0.5)))["entropy"].reason
    'The circuit is not deterministic: exact for few outcomes, and otherwise sampled on request.'
    """
    require_circuits(circuit)

    def needing(name: str, method: str, otherwise: str) -> Verdict:
        holds = circuit.properties[name].holds
        if holds:
            return Verdict(True, f"The circuit is {name}: {method}.")
        negation = "not known to be" if holds is None else "not"
        return Verdict(holds, f"The circuit is {negation} {name}: {otherwise}.")

    search = "an exact search, with a time limit"
    listing = "exact for few outcomes, and otherwise sampled on request"
    entropy = needing("deterministic", "one pass", listing)
    if entropy and any(isinstance(group.family, Spline) for group in circuit.graph.leaf_groups):
        entropy = Verdict(False, "A spline leaf has no closed form: sampled on request.")
    marginal_map = Verdict(None, f"It needs sums that branch on the chosen variables alone; otherwise {search}.")
    return {
        "probabilities, marginals, moments and samples": needing("decomposable", "one or two passes", ""),
        "conditioning, marginalizing and mixing": needing("decomposable", "one pass", ""),
        "most probable row": needing("deterministic", "one pass", search),
        "most probable values of some variables": marginal_map,
        "entropy": entropy,
        "KL divergence between two sets of its parameters": entropy,
        "mutual information": Verdict(None, f"It needs deterministic marginals; otherwise {listing}."),
        "square": needing("structured decomposable", "quadratic in its size", "refused where two splits conflict"),
    }
