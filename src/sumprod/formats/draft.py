"""What every reader shares: the nodes found so far, and errors that say where in the file they were found."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NoReturn, TypeVar

from sumprod import leaves
from sumprod.data.variables import Variable
from sumprod.errors import FileFormatError, InputError, LimitError
from sumprod.formats.units import LOG_RANGE, Unit
from sumprod.graph.graph import INPUT, NONE, PRODUCT, SUM

CATEGORICAL = leaves.Categorical()
_CONSTANT = leaves.Constant()

# How far a total may miss 1 because the file has few digits. Both were chosen by hand.
_ROUNDING = 1e-3
_RESCALED_ROUNDING = 1e-5  # the weights of a sum are then divided by their total

_Id = TypeVar("_Id")


class Draft:
    """The nodes of a circuit as a reader finds them, children first. Each method that adds one returns its number.

    The file numbers its variables from `first`. A reader keeps `place` up to date, and `where` puts it into words.
    """

    def __init__(self, source: str, first: int = 0, where: Callable[[Any], str] = "line {}".format) -> None:
        self.source = source
        self.first = first
        self.place: Any = 1
        self.nodes: list[Unit] = []
        self.variables: dict[int, str | Variable] = {}  # by number, as far as the file describes them
        # What it means that a sum is not smooth: a variable that a branch lacks may count as 1 or as 1 / states.
        self.gaps: Literal["refused", "free", "uniform"] = "refused"
        self.notice: str | None = None  # the first thing to warn of
        self._where = where
        self._indicators: dict[tuple[int, int], int] = {}

    def fail(self, problem: str, kind: type[InputError] = FileFormatError) -> NoReturn:
        """Raise an error that gives the current place."""
        raise kind(f"{problem} ({self.source}, {self._where(self.place)})") from None

    def require_few(self, count: int, limit: int, what: str) -> None:
        """Raise if a size that the file merely states is past a limit."""
        if count > limit:
            self.fail(f"The circuit would have {count:,} {what}, and the limit is {limit:,}.", LimitError)

    def exp(self, logs: Iterable[str | float]) -> list[float]:
        """Return the weights that some natural logarithms stand for."""
        numbers = list(map(float, logs))
        for number in numbers:
            if not number < LOG_RANGE:
                self.fail("A log-probability is too large, or is not a number.")
            if -math.inf < number < -LOG_RANGE:
                self._take_notice("has weights below 1e-304, which lose digits or count as 0")
        return list(map(math.exp, numbers))

    def leaf(self, variable: int, family: leaves.Family, parameters: Sequence[float]) -> int:
        """Add a leaf."""
        if variable < self.first:
            self.fail(f"Variables are numbered from {self.first}, so there is no variable {variable}.")
        return self._add(Unit(INPUT, (), parameters, variable, family, self.place))

    def indicator(self, variable: int, state: int) -> int:
        """Add the indicator of the state at a position, unless it is there already."""
        if (variable, state) not in self._indicators:
            if state < 0:
                self.fail(f"States are numbered from 0, so there is no state {state}.")
            self._indicators[variable, state] = self.leaf(variable, leaves.Indicator(state), ())
        return self._indicators[variable, state]

    def literal(self, literal: int) -> int:
        """Add the indicator that a variable is 1 or, for its negated number, 0."""
        return self.indicator(abs(literal), int(literal > 0))

    def histogram(self, variable: int, edges: list[float], heights: list[float], whole: bool) -> tuple[int, float]:
        """Add a histogram scaled to a mass of 1. Return it with the mass that it had."""
        widths = [high - low for low, high in pairwise(edges)]
        if len(heights) != len(widths) or not all(0 < width < math.inf for width in widths):
            self.fail("A histogram needs finite, rising breaks, and one density fewer than it has breaks.")
        masses = [height * width for height, width in zip(heights, widths, strict=True)]
        total = sum(masses)
        if not 0 < total < math.inf:
            self.fail("A histogram needs finite densities, and some above 0.")
        family = leaves.Histogram(tuple(edges), whole=whole)
        return self.leaf(variable, family, [mass / total for mass in masses]), total

    def categorical(self, variable: int, probabilities: Sequence[float]) -> int:
        """Add a leaf with a probability for each state from 0."""
        total = sum(probabilities)
        if not abs(total - 1) <= _ROUNDING:
            self.fail(f"The probabilities of a leaf must sum to 1, not to {total:.6g}.")
        if total != 1:
            probabilities = [probability / total for probability in probabilities]
        return self.leaf(variable, CATEGORICAL, probabilities)

    def constant(self, value: float) -> int:
        """Add a number that depends on no variable."""
        return self._add(Unit(INPUT, (), (value,), NONE, _CONSTANT, self.place))

    def product(self, children: Sequence[int]) -> int:
        """Add a product. That of one child is the child."""
        if not children:
            self.fail("A product needs at least one child.")
        if len(children) == 1:
            return children[0]
        return self._add(Unit(PRODUCT, children, (), NONE, None, self.place))

    def sum(self, children: Sequence[int], weights: Sequence[float] | None = None) -> int:
        """Add a weighted sum, or with no weights a plain one."""
        if not children:
            self.fail("A sum needs at least one child.")
        if weights is not None:
            if len(weights) != len(children):
                self.fail(f"A sum has {len(children)} children but {len(weights)} weights.")
            total = sum(weights)
            miss = abs(total - 1)
            if miss > _ROUNDING:
                self._take_notice(
                    f"has weights or densities that total {total:.4g}, not 1. All answers are normalised; a row's "
                    "log_prob plus log_partition is the log of the file's own value"
                )
            elif 0 < miss < _RESCALED_ROUNDING:
                weights = [weight / total for weight in weights]
        if len(children) == 1 and (weights is None or weights[0] == 1):
            return children[0]
        return self._add(Unit(SUM, children, weights or (), NONE, None, self.place))

    def bottom_up(self, root: _Id, children: Mapping[_Id, Sequence[_Id]], places: Mapping[_Id, object]) -> list[_Id]:
        """Return the ids from a root down, each after its children, for a file that lists its nodes in any order.

        The order is depth first, which keeps each subcircuit together.
        """
        finished: dict[_Id, None] = {}
        entered = {root}
        path = [(root, iter(children[root]))]
        while path:
            node, unvisited = path[-1]
            for child in unvisited:
                if not children[child]:
                    finished[child] = None
                elif child not in finished:
                    if child in entered:
                        self.place = places[child]
                        self.fail(f"The node {child} lies below itself.")
                    entered.add(child)
                    path.append((child, iter(children[child])))
                    break
            else:
                finished[node] = None
                path.pop()
        if len(finished) < len(children):
            for node in children.keys() - finished.keys():
                if children[node]:
                    self.place = places[node]
                    self.fail(f"The node {node} is not below the root. Is the file cut short?")
        return list(finished)

    def _add(self, node: Unit) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _take_notice(self, what: str) -> None:
        if self.notice is None:
            self.notice = f"{self.source} ({self._where(self.place)}) {what}."
