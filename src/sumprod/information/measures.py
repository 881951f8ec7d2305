"""Entropy and the measures that are made of it. Over real variables they are differential."""

import math
from typing import overload

from sumprod.algebra.operands import require_circuits, same_schema
from sumprod.algebra.restriction import marginal_of
from sumprod.arrays import Floats, Seed
from sumprod.circuit import Circuit
from sumprod.data.schema import Names
from sumprod.errors import InputError, StructureError
from sumprod.information import flows
from sumprod.information.enumeration import Grid
from sumprod.information.estimates import Estimate, Score, estimate
from sumprod.information.refusals import advising, first_that_works
from sumprod.leaves import Histogram


@overload
def entropy(circuit: Circuit, variables: Names | None = None, *, samples: None = None, seed: Seed = None) -> float: ...
@overload
def entropy(circuit: Circuit, variables: Names | None = None, *, samples: int, seed: Seed = None) -> Estimate: ...
def entropy(
    circuit: Circuit, variables: Names | None = None, *, samples: int | None = None, seed: Seed = None
) -> float | Estimate:
    """Return H = −E[ln p] of all variables or of some. With `samples`, return an `Estimate`, which any circuit allows.

    It is exact if the circuit over those variables is deterministic, or if they have few outcomes.

    >>> import sumprod as sp
    >>> round(entropy(sp.Circuit(sp.Bernoulli(sp.Binary("coin"), 0.5))), 4)
    0.6931
    """
    require_circuits(circuit)
    names = circuit.schema.names if variables is None else circuit.schema.names_of(variables)
    if samples is not None:
        return estimate(circuit, lambda score: -score(circuit, names), samples, seed)
    with advising("entropy"):
        return _entropy(circuit, names)


@overload
def cross_entropy(p: Circuit, q: Circuit, *, samples: None = None, seed: Seed = None) -> float: ...
@overload
def cross_entropy(p: Circuit, q: Circuit, *, samples: int, seed: Seed = None) -> Estimate: ...
def cross_entropy(p: Circuit, q: Circuit, *, samples: int | None = None, seed: Seed = None) -> float | Estimate:
    """Return −E_p[ln q] for circuits over the same variables, which is infinite if q rules out a row that p allows.

    It is exact if q is a compiled network, if q is deterministic and compatible with p, or if there are few outcomes.
    """
    require_circuits(p, q)
    names = same_schema(p, q).names
    if _has_a_mass_on_a_density(p, q):
        return math.inf if samples is None else Estimate(math.inf, 0.0)
    if samples is not None:
        return estimate(p, lambda score: -score(q, names), samples, seed)
    with advising("cross-entropy"):
        return _cross_entropy(p, q)


@overload
def kl_divergence(p: Circuit, q: Circuit, *, samples: None = None, seed: Seed = None) -> float: ...
@overload
def kl_divergence(p: Circuit, q: Circuit, *, samples: int, seed: Seed = None) -> Estimate: ...
def kl_divergence(p: Circuit, q: Circuit, *, samples: int | None = None, seed: Seed = None) -> float | Estimate:
    """Return KL(p ‖ q) = E_p[ln p − ln q]. It is exact where the cross-entropy and the entropy of p both are.

    >>> import sumprod as sp
    >>> x = sp.Real("x")
    >>> round(kl_divergence(sp.Circuit(sp.Normal(x, 0, 1)), sp.Circuit(sp.Normal(x, 1, 1))), 6)
    0.5
    """
    require_circuits(p, q)
    names = same_schema(p, q).names
    if _has_a_mass_on_a_density(p, q):
        return math.inf if samples is None else Estimate(math.inf, 0.0)
    if samples is not None:
        return estimate(p, lambda score: score(p, names) - score(q, names), samples, seed)
    if p.graph.equals(q.graph) and (p.parameters == q.parameters).all():
        return 0.0
    with advising("KL divergence"):
        cross = _cross_entropy(p, q)
        return cross if cross == math.inf else max(cross - _entropy(p, names), 0.0)


@overload
def mutual_information(
    circuit: Circuit, first: Names, second: Names, *, samples: None = None, seed: Seed = None
) -> float: ...
@overload
def mutual_information(
    circuit: Circuit, first: Names, second: Names, *, samples: int, seed: Seed = None
) -> Estimate: ...
def mutual_information(
    circuit: Circuit, first: Names, second: Names, *, samples: int | None = None, seed: Seed = None
) -> float | Estimate:
    """Return I(X; Y) = H(X) + H(Y) − H(X, Y) for two separate sets of variables. It is exact where all three are.

    >>> import sumprod as sp
    >>> x, y = sp.Binary("x"), sp.Binary("y")
    >>> copies = 0.5 * sp.Indicator(x, 0) * sp.Indicator(y, 0) + 0.5 * sp.Indicator(x, 1) * sp.Indicator(y, 1)
    >>> round(mutual_information(sp.Circuit(copies), "x", "y"), 4)
    0.6931
    """
    require_circuits(circuit)
    ours = circuit.schema.names_of(first)
    theirs = circuit.schema.names_of(second)
    shared = [name for name in ours if name in theirs]
    if shared:
        raise InputError(f"The two sets of variables must be separate, and both hold {shared[0]}.")

    def term(score: Score) -> Floats:
        return score(circuit, ours + theirs) - score(circuit, ours) - score(circuit, theirs)

    if samples is not None:
        return estimate(circuit, term, samples, seed)
    with advising("mutual information"):
        joint = _entropy(circuit, ours + theirs)
        return max(_entropy(circuit, ours) + _entropy(circuit, theirs) - joint, 0.0)


def _has_a_mass_on_a_density(p: Circuit, q: Circuit) -> bool:
    """Return whether p has a point mass where q has only a density, which gives that point no probability."""
    unmatched = _point_masses(p) - _point_masses(q)
    return any(p.log_prob_of({name: point}) > -math.inf for name, point in unmatched)


def _point_masses(circuit: Circuit) -> set[tuple[str, float]]:
    return {
        (circuit.schema.names[channel.variable], point)
        for channel in circuit.evaluator.layout.channels
        if isinstance(channel.family, Histogram)
        for point in channel.family.points
    }


def _require_deterministic(circuit: Circuit, subject: str) -> None:
    verdict = circuit.properties["deterministic"]
    if not verdict:
        negation = "not known to be" if verdict.holds is None else "not"
        raise StructureError(f"{subject} is {negation} deterministic. {verdict.reason}")


def _entropy(circuit: Circuit, names: list[str]) -> float:
    """Return the entropy of some variables, by flows in a deterministic circuit or by listing their outcomes."""

    def by_flows() -> float:
        marginal = marginal_of(circuit, names)
        _require_deterministic(marginal, "The circuit" if marginal is circuit else "The marginal")
        result = flows.on_one_graph(marginal, marginal)
        assert result is not None
        is_discrete = all(variable.whole for variable in marginal.variables)
        return max(result, 0.0) if is_discrete else result

    def by_listing() -> float:
        return Grid(names, circuit).surprise(0)

    if len(names) == len(circuit.schema):
        return first_that_works(by_flows, by_listing)
    return first_that_works(by_listing, by_flows)


def _cross_entropy(p: Circuit, q: Circuit) -> float:
    """Return -E_p[ln q], by flows if q is deterministic, or else by listing the outcomes."""

    def by_flows() -> float:
        _require_deterministic(q, "The second circuit")
        for shortcut in (flows.on_one_graph, flows.by_tables):
            answer = shortcut(p, q)
            if answer is not None:
                return answer
        return flows.by_product(p, q)

    def by_listing() -> float:
        return Grid(p.schema.names, p, q).surprise(1)

    return first_that_works(by_flows, by_listing)
