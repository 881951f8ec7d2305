"""Building a circuit by hand, from leaves, sums and products.

>>> from sumprod import Binary, Circuit
>>> x, y = Binary("x"), Binary("y")
>>> mixture = 0.3 * Bernoulli(x, 0.9) * Bernoulli(y, 0.2) + 0.7 * Bernoulli(x, 0.1) * Bernoulli(y, 0.6)
>>> round(Circuit(mixture).prob({"x": 1, "y": 1}), 6)
0.096
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real as Number
from typing import Any, Self

import numpy as np

from sumprod import leaves
from sumprod.arrays import Floats
from sumprod.data.variables import Discrete, Variable
from sumprod.errors import InputError, require_type

TOLERANCE = 1e-5  # how far typed probabilities may miss a total of 1


def probabilities_of(values: Any, count: int, what: str) -> Floats:
    """Return `count` typed probabilities, scaled so that rounding in the last digits leaves a total of exactly 1."""
    numbers = _weights_of(values, count, what)
    if abs(numbers.sum() - 1) > TOLERANCE:
        raise InputError(f"{what} must sum to 1, but {numbers[:12].tolist()} sum to {numbers.sum():.6g}.")
    return numbers / numbers.sum()


def numbers_of(values: Any, count: int, what: str) -> Floats:
    """Return `count` typed numbers, all finite."""
    try:
        numbers = np.array(values, float)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be numbers, not {values!r}.") from None
    if numbers.shape != (count,) or not np.isfinite(numbers).all():
        raise InputError(f"{what} must be {count} finite numbers, not {values!r}.")
    return numbers


def _weights_of(values: Any, count: int, what: str) -> Floats:
    numbers = numbers_of(values, count, what)
    if (numbers < 0).any():
        raise InputError(f"{what} cannot be negative, as {numbers.min()} is.")
    return numbers


class Node:
    """A part of a circuit under construction. A node that is used in several places is shared, not copied."""

    children: tuple["Node", ...] = ()
    parameters: Floats | None = None  # nodes that hold the very same array are tied
    __array_ufunc__ = None  # so that a NumPy number times a node comes to __rmul__

    def __mul__(self, other: "Node | float") -> "Node":
        if isinstance(other, Number):
            return _Terms((float(other),), (self,))
        if isinstance(other, _Terms) and len(other.children) == 1:
            return _Terms(other.weights, (self * other.children[0],))
        return _Factors(self, other) if isinstance(other, Node) else NotImplemented

    def __rmul__(self, weight: float) -> "Node":
        return self * weight

    def __add__(self, other: "Node | int") -> "Node":
        if isinstance(other, int) and other == 0:  # where the built-in sum starts
            return self
        if not (isinstance(self, _Terms) and isinstance(other, _Terms)):
            raise InputError("Each part of a mixture needs a weight, as in 0.3 * a + 0.7 * b.")
        return _Terms(self.weights + other.weights, self.children + other.children)

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"{type(self).__name__} of {len(self.children)} nodes"


def nodes_of(children: Iterable[Node], what: str) -> tuple[Node, ...]:
    """Return the children of a new node, which must be one or more nodes."""
    nodes = tuple(children) if isinstance(children, Iterable) else ()
    if not nodes or not all(isinstance(child, Node) for child in nodes):
        raise InputError(f"{what} needs a list of one or more nodes, not {children!r}.")
    return nodes


class Product(Node):
    """The product of nodes over separate variables."""

    def __init__(self, children: Iterable[Node]) -> None:
        self.children = nodes_of(children, "A product")


class _Factors(Product):
    """A chain of `*`, which grows as one product."""

    def __init__(self, *factors: Node) -> None:
        self.children = sum((node.children if isinstance(node, _Factors) else (node,) for node in factors), ())


class Sum(Node):
    """A mixture of nodes over the same variables. The weights must sum to 1, unless `normalized` is False."""

    def __init__(self, children: Iterable[Node], weights: Sequence[float] | Floats, *, normalized: bool = True) -> None:
        self.children = nodes_of(children, "A sum")
        checked = probabilities_of if normalized else _weights_of
        self.parameters = checked(weights, len(self.children), "The weights of a sum")

    def tied(self, children: Iterable[Node]) -> "Sum":
        """Return a sum of other children that shares these weights, in learning too."""
        twin = copy.copy(self)
        twin.children = nodes_of(children, "A sum")
        if len(twin.children) != len(self.children):
            raise InputError(f"A tied sum needs {len(self.children)} children, not {len(twin.children)}.")
        return twin


class _Terms(Node):
    """Weighted nodes joined by `+`. It becomes a sum once it is complete."""

    def __init__(self, weights: tuple[float, ...], children: tuple[Node, ...]) -> None:
        self.weights = weights
        self.children = children

    def __mul__(self, other: Node | float) -> Node:
        if len(self.children) > 1:
            return super().__mul__(other)
        if isinstance(other, Number):
            return _Terms((self.weights[0] * float(other),), self.children)
        return self.children[0] * other * self.weights[0]

    @property
    def parameters(self) -> Floats:  # type: ignore[override]
        return probabilities_of(self.weights, len(self.children), "The weights of a sum")


class Leaf(Node):
    """A distribution of one variable, from any family."""

    def __init__(self, variable: Variable, family: leaves.Family, parameters: Any = None) -> None:
        name = type(self).__name__
        if not isinstance(variable, Variable):
            raise InputError(f"{name} needs a variable such as Binary('x') or Real('y') first, not {variable!r}.")
        if not family.fits(variable):
            raise InputError(f"{name} cannot model {variable!r}.")
        self.variable = variable
        self.family = family
        if parameters is not None:
            self.parameters = numbers_of(parameters, family.size(variable), f"The parameters of {self!r}")
            if not family.is_valid(self.parameters[:, None]).all():
                raise InputError(f"{self!r} needs {family.requirement}, not {self.parameters.tolist()}.")

    def tied(self, variable: Variable) -> Self:
        """Return the same leaf over another variable, sharing its parameters, in learning too."""
        if not self.family.fits(variable) or self.family.size(variable) != self.family.size(self.variable):
            raise InputError(f"{self!r} cannot be tied to {variable!r}.")
        twin = copy.copy(self)
        twin.variable = variable
        return twin

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.variable.name})"


def _discrete(variable: Variable, leaf: str) -> Discrete:
    if not isinstance(variable, Discrete):
        raise InputError(f"{leaf} needs a Binary or Discrete variable, not {variable!r}.")
    return variable


def _state_position(variable: Discrete, state: Any) -> int:
    cell = variable.encode_one(state)
    if np.isnan(cell):
        raise InputError(f"A state of {variable.name} cannot be {state!r}.")
    return int(cell)


class Indicator(Leaf):
    """1 where a discrete variable is in a state, and 0 elsewhere."""

    def __init__(self, variable: Variable, state: Any) -> None:
        super().__init__(variable, leaves.Indicator(_state_position(_discrete(variable, "Indicator"), state)))


class Categorical(Leaf):
    """A probability for each state, as a list in the order of the states or as a dictionary."""

    def __init__(self, variable: Variable, probabilities: Sequence[float] | Floats | Mapping[Any, float]) -> None:
        variable = _discrete(variable, type(self).__name__)
        if hasattr(probabilities, "items"):
            by_position = {_state_position(variable, state): p for state, p in probabilities.items()}
            probabilities = [by_position.get(position, 0.0) for position in range(len(variable.states))]
        checked = probabilities_of(probabilities, len(variable.states), f"The probabilities of {variable.name}")
        super().__init__(variable, leaves.Categorical(), checked)


class Bernoulli(Categorical):
    """A variable with two states, which is in its second (or 1, if they are 0 and 1) with probability `p`."""

    def __init__(self, variable: Variable, p: float) -> None:
        states = _discrete(variable, "Bernoulli").states
        if len(states) != 2 or not (isinstance(p, Number) and 0 <= p <= 1):
            raise InputError(f"Bernoulli needs two states and a probability from 0 to 1, not {variable!r} and {p!r}.")
        lists_one_first = states[0] == 1 and states[1] == 0
        super().__init__(variable, [p, 1 - p] if lists_one_first else [1 - p, p])


class Binomial(Leaf):
    """The number of successes in `trials` tries, each with probability `p`."""

    def __init__(self, variable: Variable, trials: int, p: float) -> None:
        super().__init__(variable, leaves.Binomial(), [trials, p])


class Poisson(Leaf):
    """A count with mean `rate`."""

    def __init__(self, variable: Variable, rate: float) -> None:
        super().__init__(variable, leaves.Poisson(), [rate])


class NegativeBinomial(Leaf):
    """The number of failures before `successes` successes, each try succeeding with probability `p`."""

    def __init__(self, variable: Variable, successes: float, p: float) -> None:
        super().__init__(variable, leaves.NegativeBinomial(), [successes, p])


class Normal(Leaf):
    """The normal distribution with a mean and a standard deviation."""

    def __init__(self, variable: Variable, mean: float, std: float) -> None:
        super().__init__(variable, leaves.Normal(), [mean, std])


class LogNormal(Leaf):
    """A positive variable whose logarithm is normal, with mean `mu` and standard deviation `sigma`."""

    def __init__(self, variable: Variable, mu: float, sigma: float) -> None:
        super().__init__(variable, leaves.LogNormal(), [mu, sigma])


class Exponential(Leaf):
    """The exponential distribution, with mean `1 / rate`."""

    def __init__(self, variable: Variable, rate: float) -> None:
        super().__init__(variable, leaves.Exponential(), [rate])


class Gamma(Leaf):
    """The gamma distribution, with mean `shape / rate`."""

    def __init__(self, variable: Variable, shape: float, rate: float) -> None:
        super().__init__(variable, leaves.Gamma(), [shape, rate])


def _cells(variable: Variable, values: Iterable[Any]) -> list[float]:
    if not isinstance(variable, Variable) or isinstance(variable, Discrete):
        raise InputError(f"Expected a numeric variable such as Real('y'), not {variable!r}.")
    return [variable.position(value) for value in values]


class Uniform(Leaf):
    """A flat distribution from `low` to `high`, both included, over real numbers, whole numbers or dates."""

    def __init__(self, variable: Variable, low: Any, high: Any) -> None:
        ends = _cells(variable, [low, high])
        super().__init__(variable, leaves.Ramp(variable.whole), [*ends, 0.0])  # a ramp with no slope


class Histogram(Leaf):
    """A mass for each bin between rising edges. Bins include their lower edge."""

    def __init__(self, variable: Variable, edges: Iterable[Any], masses: Sequence[float] | Floats) -> None:
        require_type("The edges of a histogram", edges, Iterable, "a list")
        family = leaves.Histogram(tuple(_cells(variable, edges)), whole=variable.whole)
        probabilities = probabilities_of(masses, family.size(variable), f"The masses of {variable.name}")
        super().__init__(variable, family, probabilities)
