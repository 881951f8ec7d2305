"""Entropy and the measures that are made of it. Over real variables they are differential."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sumprod.algebra.operands import require_circuits, same_schema
from sumprod.algebra.restriction import marginalize
from sumprod.arrays import Floats, Seed
from sumprod.circuit import Circuit, Names
from sumprod.errors import InputError, LimitError, StructureError
from sumprod.information import flows
from sumprod.information.enumeration import Grid
from sumprod.information.estimates import ADVICE, Estimate, Score, estimate
from sumprod.leaves import Histogram


def entropy(circuit: Circuit, variables: Names | None = None, *, samples: int | None = None, seed: Seed = None) -> Any:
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


def cross_entropy(p: Circuit, q: Circuit, *, samples: int | None = None, seed: Seed = None) -> Any:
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


def kl_divergence(p: Circuit, q: Circuit, *, samples: int | None = None, seed: Seed = None) -> Any:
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


def mutual_information(
    circuit: Circuit, first: Names, second: Names, *, samples: int | None = None, seed: Seed = None
) -> Any:
    """Return I(X; Y) = H(X) + H(Y) − H(X, Y) for two separate sets of variables. It is exact where all three are.

    >>> import sumprod as sp
    >>> x, y = sp.Binary("x"), sp.Binary("y")
    >>> copies = 0.5 * sp.Indicator(x, 0) * sp.Indicator(y, 0) + 0.5 * sp.Indicator(x, 1) * sp.Indicator(y, 1)
    >>> round(mutual_information(sp.Circuit(copies), "x", "y"), 4)
    0.6931
    """
    require_circuits(circuit)
    ours, theirs = circuit.schema.names_of(first), circuit.schema.names_of(second)
    if shared := [name for name in ours if name in theirs]:
        raise InputError(f"The two sets of variables must be separate, and both hold {shared[0]}.")

    def term(score: Score) -> Floats:
        return score(circuit, ours + theirs) - score(circuit, ours) - score(circuit, theirs)

    if samples is not None:
        return estimate(circuit, term, samples, seed)
    with advising("mutual information"):
        joint = _entropy(circuit, ours + theirs)
        return max(_entropy(circuit, ours) + _entropy(circuit, theirs) - joint, 0.0)


@contextmanager
def advising(measure: str) -> Iterator[None]:
    """Add to a refusal what was refused, and what to do instead."""
    try:
        yield
    except (StructureError, LimitError) as error:
        raise type(error)(f"The {measure} cannot be computed exactly. {error} {ADVICE}") from None


def first_that_works(*ways: Callable[[], float]) -> float:
    """Return the answer of the first way that does not refuse, or refuse with the reasons of all."""
    errors = []
    for way in ways:
        try:
            return way()
        except (StructureError, LimitError) as error:
            errors.append(error)
    raise type(errors[0])(" ".join(map(str, errors)))


def _has_a_mass_on_a_density(p: Circuit, q: Circuit) -> bool:
    """Return whether p has a point mass where q has only a density, which gives that point no probability."""

    def points(circuit: Circuit) -> set[tuple[str, float]]:
        names, channels = circuit.schema.names, circuit.evaluator.layout.channels
        return {(names[c.variable], x) for c in channels if isinstance(c.family, Histogram) for x in c.family.points}

    return any(p.log_prob_of({name: x}) > -math.inf for name, x in points(p) - points(q))


def _entropy(circuit: Circuit, names: list[str]) -> float:
    def by_flows() -> float:
        part = marginalize(circuit, set(circuit.schema.names).difference(names))
        flows.require_deterministic(
            part.properties["deterministic"], "The circuit" if part is circuit else "The marginal"
        )
        result = flows.on_one_graph(part, part)
        assert result is not None
        return max(result, 0.0) if all(variable.whole for variable in part.variables) else result

    def by_listing() -> float:
        return Grid(names, circuit).surprise(0)

    return first_that_works(*((by_flows, by_listing) if len(names) == len(circuit.schema) else (by_listing, by_flows)))


def _cross_entropy(p: Circuit, q: Circuit) -> float:
    def by_flows() -> float:
        flows.require_deterministic(q.properties["deterministic"], "The second circuit")
        answers = (way(p, q) for way in (flows.on_one_graph, flows.by_tables, flows.by_product))
        return next(answer for answer in answers if answer is not None)

    return first_that_works(by_flows, lambda: Grid(p.schema.names, p, q).surprise(1))
