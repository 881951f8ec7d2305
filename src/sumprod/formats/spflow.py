"""Reading the text of SPFlow 0.x, such as `(0.4*(Bernoulli(V0|p=0.2)) + 0.6*(Bernoulli(V0|p=0.9)))`."""

import re
from typing import NamedTuple

from sumprod import leaves
from sumprod.decoding import plain_text
from sumprod.errors import InputError, LimitError, suggestion
from sumprod.formats.draft import Draft
from sumprod.formats.finishing import GivenVariables
from sumprod.limits import MAX_NESTING
from sumprod.scanner import Scanner

# By SPFlow's name for a family: ours, and SPFlow's names for its parameters.
FAMILIES: dict[str, tuple[leaves.Family, tuple[str, ...]]] = {
    "Gaussian": (leaves.Normal(), ("mean", "stdev")),
    "LogNormal": (leaves.LogNormal(), ("mean", "stdev")),
    "Gamma": (leaves.Gamma(), ("alpha", "beta")),
    "Exponential": (leaves.Exponential(), ("l",)),
    "Poisson": (leaves.Poisson(), ("mean",)),
}

_NUMPY_WRAPPER = r"np\.float\d\d\("  # NumPy 2 prints a number in a list as np.float64(0.5)
_WEIGHT = rf"(?:{_NUMPY_WRAPPER})?(?P<weight>[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\)?\s*\*"
_OPEN = re.compile(rf"\((?:\s*{_WEIGHT})?")
_CLOSE = re.compile(r"\)")
_TIMES = re.compile(r"\*")
_PLUS = re.compile(rf"\+\s*{_WEIGHT}")
_LEAF = re.compile(r"(?P<kind>\w+)\s*\((?P<name>[^|()]+)\|(?P<parameters>[^()]*(?:\([^()]*\)[^()]*)*)\)")
_NAME = re.compile(r"\(([^|()]+)\|")
_NUMBERED_NAME = re.compile(r"V(0|[1-9][0-9]{0,8})")
_WRAPPING = re.compile(rf"{_NUMPY_WRAPPER}|[()]")


class _Bracket(NamedTuple):
    """A sum or, if it has no weights, a product that is not closed yet."""

    children: list[int]
    weights: list[float]
    place: int


def parse(data: bytes, source: str, given: GivenVariables | None = None) -> tuple[Draft, int]:
    """Return the nodes of a circuit and its root. `given` sets the order of the variables, if the text names them."""
    text = plain_text(data)
    scanner = Scanner(text, source)
    draft = Draft(source, where=lambda place: f"line {scanner.line_of(place)}")
    numbers = variable_numbers(text, source, given)
    brackets: list[_Bracket] = []
    while True:  # brackets open, a leaf follows, brackets close, and an operator leads on
        while opening := scanner.accept(_OPEN):
            weights = [float(opening["weight"])] if opening["weight"] else []
            brackets.append(_Bracket([], weights, opening.start()))
            if len(brackets) > MAX_NESTING:
                draft.place = opening.start()
                draft.fail(f"More brackets are open than the limit of {MAX_NESTING:,}.", LimitError)

        node = _leaf(draft, scanner.expect(_LEAF, "a bracket or a leaf such as Bernoulli(V0|p=0.5)"), numbers)

        while brackets and scanner.accept(_CLOSE):
            children, weights, draft.place = brackets.pop()
            children.append(node)
            node = draft.sum(children, weights) if weights else draft.product(children)
        if not brackets:
            break

        brackets[-1].children.append(node)
        if brackets[-1].weights:
            brackets[-1].weights.append(float(scanner.expect(_PLUS, "')', or '+' and a weight")["weight"]))
        else:
            scanner.expect(_TIMES, "')' or '*'")
    if not scanner.is_done:
        scanner.refuse("the end of the text")
    return draft, node


def variable_numbers(text: str, source: str = "", given: GivenVariables | None = None) -> dict[str, int]:
    """Return the number of each name: its place among those given, the number in it, or its order of appearance."""
    used = list(dict.fromkeys(name.strip() for name in _NAME.findall(text)))
    places = {name if isinstance(name, str) else name.name: place for place, name in enumerate(given or ())}
    absent = [name for name in used if name not in places]
    if not absent:
        return places
    if all(map(_NUMBERED_NAME.fullmatch, used)):
        return {name: int(name[1:]) for name in used}
    if given is not None:
        name = absent[0]
        raise InputError(f"{source} has the variable {name!r}, which is not listed. {suggestion(name, places)}")
    return {name: place for place, name in enumerate(used)}


def _leaf(draft: Draft, found: re.Match[str], numbers: dict[str, int]) -> int:
    kind = found["kind"]
    name = found["name"].strip()
    draft.place = found.start()
    draft.variables[numbers[name]] = name
    fields = _WRAPPING.sub("", found["parameters"]).split(";")
    try:
        if kind == "Histogram":
            return _histogram(draft, numbers[name], fields)
        return _parametric_leaf(draft, kind, numbers[name], fields)
    except InputError:
        raise
    except (ValueError, KeyError):
        draft.fail(f"The parameters of this {kind} leaf of {name} cannot be read: {found['parameters'][:60]!r}.")


def _histogram(draft: Draft, variable: int, fields: list[str]) -> int:
    edges, densities, *representatives = map(_number_list, fields)
    # SPFlow represents a bin of whole numbers by its lower edge, and any other by its middle.
    whole = representatives == [edges[:-1]] and all(edge.is_integer() for edge in edges)
    leaf, mass = draft.histogram(variable, edges, densities, whole)
    return draft.sum([leaf], [mass])


def _parametric_leaf(draft: Draft, kind: str, variable: int, fields: list[str]) -> int:
    """Add a leaf whose fields are `name=value`. A `ValueError` or `KeyError` means that they are wrong."""
    if kind not in FAMILIES and kind not in ("Bernoulli", "Categorical"):
        draft.fail(f"{kind} is not a kind of leaf that can be read.")
    family, names = FAMILIES.get(kind, (None, ("p",)))
    if len(fields) != len(names):
        raise ValueError
    values = {name.strip(): value for name, value in (field.split("=") for field in fields)}
    if family is not None:
        return draft.leaf(variable, family, [float(values[name]) for name in names])
    if kind == "Categorical":
        return draft.categorical(variable, _number_list(values["p"]))
    probability = float(values["p"])
    return draft.categorical(variable, (1 - probability, probability))


def _number_list(text: str) -> list[float]:
    return list(map(float, text.strip().removeprefix("[").removesuffix("]").replace(",", " ").split()))
