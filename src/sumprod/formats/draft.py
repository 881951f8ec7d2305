"""What every reader shares: the nodes found so far, and errors that say where in the file they were found."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NoReturn

from sumprod import leaves
from sumprod.algebra.smoothing import smooth_graph
from sumprod.circuit import Circuit
from sumprod.data.schema import Schema
from sumprod.data.variables import Binary, Count, Discrete, Integer, Real, Variable
from sumprod.errors import FileFormatError, InputError, LimitError, StructureError, warn
from sumprod.formats.units import Unit, below, graph_of_units
from sumprod.graph.graph import INPUT, NONE, PRODUCT, SUM, Graph
from sumprod.limits import MAX_ENTRIES, MAX_STATES, MAX_VARIABLES

ROUNDING = 1e-3  # how far a total may miss 1 because the file has few digits

CATEGORICAL, _CONSTANT = leaves.Categorical(), leaves.Constant()
Names = Sequence[str | Variable]


class Draft:
    """The nodes of a circuit as a reader finds them, children first. Each method that adds one returns its number."""

    def __init__(self, source: str, first: int = 0, where: Callable[[Any], str] = "line {}".format) -> None:
        self.source, self.first, self.where = source, first, where
        self.place: Any = 1  # where the reader is; `where` puts it into words
        self.nodes: list[Unit] = []
        self.variables: dict[int, str | Variable] = {}  # by number, as far as the file describes them
        self.gaps: Literal["refused", "free", "uniform"] = "refused"  # the meaning of a variable that a branch lacks
        self._indicators: dict[tuple[int, int], int] = {}
        self._notice: str | None = None

    def fail(self, problem: str, kind: type[InputError] = FileFormatError) -> NoReturn:
        """Raise an error that gives the current place."""
        raise kind(f"{problem} ({self.source}, {self.where(self.place)})") from None

    def require_few(self, count: int, limit: int, what: str) -> None:
        """Raise if a size that the file merely states is past a limit."""
        if count > limit:
            self.fail(f"The circuit would have {count:,} {what}, and the limit is {limit:,}.", LimitError)

    def exp(self, logs: Iterable[Any]) -> list[float]:
        """Return the weights that some natural logarithms stand for."""
        numbers = list(map(float, logs))
        for number in numbers:
            if not number < 700:
                self.fail("A log-probability is too large, or is not a number.")
            if -math.inf < number < -700:
                self._note("has weights below 1e-304, which lose digits or count as 0")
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
        if not 0 < (total := sum(masses)) < math.inf:
            self.fail("A histogram needs finite densities, and some above 0.")
        return self.leaf(variable, leaves.Histogram(tuple(edges), whole=whole), [m / total for m in masses]), total

    def categorical(self, variable: int, probabilities: Sequence[float]) -> int:
        """Add a leaf with a probability for each state from 0."""
        if not abs((total := sum(probabilities)) - 1) <= ROUNDING:
            self.fail(f"The probabilities of a leaf must sum to 1, not to {total:.6g}.")
        return self.leaf(variable, CATEGORICAL, probabilities if total == 1 else [p / total for p in probabilities])

    def constant(self, value: float) -> int:
        """Add a number that depends on no variable."""
        return self._add(Unit(INPUT, (), (value,), NONE, _CONSTANT, self.place))

    def product(self, children: Sequence[int]) -> int:
        """Add a product. That of one child is the child."""
        if not children:
            self.fail("A product needs at least one child.")
        return children[0] if len(children) == 1 else self._add(Unit(PRODUCT, children, (), NONE, None, self.place))

    def sum(self, children: Sequence[int], weights: Sequence[float] | None = None) -> int:
        """Add a weighted sum, or with no weights a plain one."""
        if not children:
            self.fail("A sum needs at least one child.")
        if weights is not None:
            if len(weights) != len(children):
                self.fail(f"A sum has {len(children)} children but {len(weights)} weights.")
            if (miss := abs((total := sum(weights)) - 1)) > ROUNDING:
                self._note(
                    f"has weights or densities that total {total:.4g}, not 1. All answers are normalised; a row's "
                    "log_prob plus log_partition is the log of the file's own value"
                )
            elif 0 < miss < 1e-5:
                weights = [weight / total for weight in weights]
        if len(children) == 1 and (weights is None or weights[0] == 1):
            return children[0]
        return self._add(Unit(SUM, children, weights or (), NONE, None, self.place))

    def bottom_up(self, root: Any, children: Mapping[Any, Sequence[Any]], places: Mapping[Any, Any]) -> list[Any]:
        """Return the ids from a root down, each after its children, for a file that lists its nodes in any order."""
        done: dict[Any, None] = {}
        entered, stack = {root}, [(root, iter(children[root]))]
        while stack:
            for child in stack[-1][1]:
                if not children[child]:
                    done[child] = None
                elif child not in done:
                    if child in entered:
                        self.place = places[child]
                        self.fail(f"The node {child} lies below itself.")
                    entered.add(child)
                    stack.append((child, iter(children[child])))
                    break
            else:
                done[stack.pop()[0]] = None
        if len(done) < len(children):
            for node in children.keys() - done.keys():
                if children[node]:
                    self.place = places[node]
                    self.fail(f"The node {node} is not below the root. Is the file cut short?")
        return list(done)

    def circuit(self, root: int, names: Names | None = None) -> Circuit:
        """Return the checked circuit below a node. `names` replaces the file's variables, from its first number on."""
        nodes = below(self.nodes, root)
        graph, parameters = graph_of_units(*self._with_schema(nodes, names))
        try:
            circuit = Circuit.from_graph(graph, parameters)
        except InputError as error:
            if self.gaps == "refused" or not isinstance(error, StructureError):
                self._refuse(error, nodes)
            self._require_decomposable(graph, nodes)
            circuit = Circuit.from_graph(*smooth_graph(graph, parameters, uniform=self.gaps == "uniform"))
        if self._notice:
            warn(self._notice)
        return circuit

    def _add(self, node: Unit) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _note(self, what: str) -> None:
        self._notice = self._notice or f"{self.source} ({self.where(self.place)}) {what}."

    def _refuse(self, error: InputError, nodes: list[Unit]) -> NoReturn:
        """Raise an error about the graph, with the node that it names given by its place in the file."""
        found = re.search(r" node (\d+)", str(error))
        self.place = nodes[int(found[1]) if found else -1].place
        self.fail(str(error).replace(found[0], "", 1) if found else str(error), type(error))

    def _require_decomposable(self, graph: Graph, nodes: list[Unit]) -> None:
        for node in nodes:
            seen = 0
            for child in node.children if node.kind == PRODUCT else ():
                if twice := seen & graph.scopes[child]:
                    self.place, name = node.place, graph.names_in(twice)[0]
                    self.fail(f"A product is not decomposable: two of its children are over {name}.", StructureError)
                seen |= graph.scopes[child]

    def _with_schema(self, nodes: list[Unit], names: Names | None) -> tuple[list[Unit], Schema, list[int]]:
        """Return the nodes with every categorical leaf at its full length, and the variables with their numbers."""
        examples: dict[int, dict[Any, Unit]] = {number: {} for number in self.variables}
        # Most leaves share one family object, whose identity is much quicker to hash than its fields.
        for node in {(n.variable, id(n.family), len(n.parameters)): n for n in nodes if n.variable != NONE}.values():
            examples.setdefault(node.variable, {})[node.family, len(node.parameters)] = node
        if not examples:
            self.fail("The circuit has no variable.")
        self.require_few(len(examples), MAX_VARIABLES, "variables")
        numbers, states = sorted(examples), 0
        if names is not None and numbers[-1] - self.first >= len(names):
            raise InputError(f"{self.source} needs {numbers[-1] - self.first + 1} variables, not {len(names)}.")
        variables, counts = [], {}
        for number in numbers:
            own = list(examples[number].values())
            described = self.variables.get(number, str(number))
            variable = self._variable(
                described if names is None else _renamed(described, names[number - self.first]), own
            )
            variables.append(variable)
            if isinstance(variable, Discrete):
                self.require_few(states := states + len(variable.states), MAX_STATES, "states")
                if any(node.family is CATEGORICAL and len(node.parameters) < len(variable.states) for node in own):
                    counts[number] = len(variable.states)
        if counts:
            short = [node.family is CATEGORICAL and node.variable in counts for node in nodes]
            entries = sum(counts[node.variable] for node, is_short in zip(nodes, short, strict=True) if is_short)
            self.require_few(entries, MAX_ENTRIES, "probabilities")
            nodes = [
                _padded(n, counts[n.variable]) if is_short else n for n, is_short in zip(nodes, short, strict=True)
            ]
        return nodes, Schema(variables), numbers

    def _variable(self, variable: str | Variable, examples: list[Unit]) -> Variable:
        """Return the variable that suits some leaves; a bare name gets its kind from them."""
        if isinstance(variable, str):
            self.place, family = examples[0].place, examples[0].family
            if _states(examples[0]):
                widest = max(examples, key=_states)
                self.place, count = widest.place, _states(widest)
                self.require_few(count, MAX_STATES, "states")
                count = max(count, 1 + any(isinstance(node.family, leaves.Indicator) for node in examples))
                variable = Binary(variable) if count == 2 else Discrete(variable, count)
            elif isinstance(family, leaves.Histogram):
                variable = Integer(variable) if family.whole else Real(variable)
            else:
                variable = (
                    Count(variable) if isinstance(family, leaves.Distribution) and family.whole else Real(variable)
                )
        for node in examples:
            assert node.family is not None
            if not node.family.fits(variable) or _states(node) > len(getattr(variable, "states", ())):
                self.place = node.place
                self.fail(f"This {type(node.family).__name__} leaf does not fit the variable {variable!r}.")
        return variable


def _states(node: Unit) -> int:
    """Return how many states a leaf's variable must have, or 0 if it is not discrete."""
    if isinstance(node.family, leaves.Indicator):
        return node.family.first + 1
    return len(node.parameters) if node.family is CATEGORICAL else 0


def _padded(node: Unit, length: int) -> Unit:
    return node._replace(parameters=[*node.parameters, *[0.0] * (length - len(node.parameters))])


def _renamed(variable: str | Variable, name: str | Variable) -> str | Variable:
    """Return a user's variable, or the file's under the user's name for it."""
    return Discrete(name, variable.states) if isinstance(name, str) and isinstance(variable, Discrete) else name
