"""Reading the text of a rule. Python's parser builds its syntax tree, and nothing in it is ever evaluated."""

import ast
import keyword
import math
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from sumprod.data.conditions import Interval, Not
from sumprod.errors import InputError, suggestion

_LONGEST = 2000  # characters
_DEEPEST = 300  # operators in a part, each of which is a level of recursion
_QUOTED = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*\"""")
_IMPLICATION = re.compile(r"\s*if\b(.*?)\bthen\b(.*)|(.*?)(?:\bimplies\b|->|=>)(.*)", re.DOTALL)
_APPLICABILITY = re.compile(r"(.*?)\bapplies only if\b(.*)", re.DOTALL)
_SYMBOLS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Test(NamedTuple):
    """A condition on one column."""

    name: str
    condition: Any


class Comparison(NamedTuple):
    """Σ coefficient · column + constant, over several columns, in a relation to zero."""

    coefficients: dict[str, float]
    constant: float
    relation: str


class Connective(NamedTuple):
    """The "and" or the "or" of some formulas, or the "not" of one."""

    word: str
    parts: list["Formula"]


Formula = Test | Comparison | Connective


class Parsed(NamedTuple):
    """A formula that every row makes true; or, with `dependent`, the rows to which that column applies."""

    text: str
    formula: Formula
    dependent: str | None = None


def parse(text: str, names: Collection[str]) -> Parsed:
    """Return a rule over some columns.

    >>> parse("`end` - start <= 30", ["start", "end"]).formula
    Comparison(coefficients={'end': 1.0, 'start': -1.0}, constant=-30.0, relation='<=')
    """
    if not isinstance(text, str) or len(text) > _LONGEST:
        raise InputError(f"A rule is a text of at most {_LONGEST:,} characters, such as 'start <= end'.")
    reader = _Reader(text, names)
    outline = _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), text)  # words within quotes are no keywords
    if found := _APPLICABILITY.fullmatch(outline):
        dependent = reader.column(reader.tree(*found.span(1)))
        return Parsed(text, reader.formula(reader.tree(*found.span(2))), dependent)
    if found := _IMPLICATION.fullmatch(outline):
        first = 1 if found[1] is not None else 3
        premise = reader.formula(reader.tree(*found.span(first)))
        conclusion = reader.formula(reader.tree(*found.span(first + 1)))
        return Parsed(text, Connective("or", [Connective("not", [premise]), conclusion]))
    return Parsed(text, reader.formula(reader.tree(0, len(text))))


def quoted(name: str) -> str:
    """Return a column's name as a rule spells it."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


class _Reader:
    """Turns one part of a rule at a time into a formula, and says where it fails."""

    def __init__(self, text: str, names: Collection[str]) -> None:
        self._text = text
        self._names = names
        self._source = ""  # the current part, with an identifier of the same length for each name in backticks
        self._offset = 0

    def tree(self, start: int, stop: int) -> ast.expr:
        """Return the syntax tree of a part of the text, which becomes the current one."""
        part = self._text[start:stop].replace("\n", " ")
        self._offset = start + len(part) - len(part.lstrip())
        self._source = _QUOTED.sub(lambda found: "_" * len(found[0]) if found[0][0] == "`" else found[0], part.strip())
        if "#" in _QUOTED.sub("", self._source):  # Python would drop the rest as a comment
            raise self._error(self._source.index("#"), "a name with # in it needs `backticks`")
        if len(re.findall(r"[-+*/(]|\bnot\b", self._source)) > _DEEPEST:
            raise self._error(0, f"it has more than {_DEEPEST} operators")
        try:
            return ast.parse(self._source, mode="eval").body
        except SyntaxError as error:
            has_lone_equals = re.search(r"(?<![<>=!])=(?!=)", self._source)
            hint = "equality is written ==" if has_lone_equals else "a name with spaces, or `class`, needs backticks"
            place = error.offset - 1 if error.offset else len(self._source)
            raise self._error(place, f"that is not part of a rule ({hint})") from None
        except (ValueError, MemoryError):
            raise self._error(0, "it is nested too deeply, or holds a character that no rule has") from None

    def formula(self, node: ast.expr) -> Formula:
        """Return the formula of a syntax tree."""
        if isinstance(node, ast.BoolOp):
            return Connective("and" if isinstance(node.op, ast.And) else "or", list(map(self.formula, node.values)))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return Connective("not", [self.formula(node.operand)])
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            parts = list(map(self._comparison, sides, node.ops, sides[1:]))
            return Connective("and", parts) if len(parts) > 1 else parts[0]
        if isinstance(node, ast.Name | ast.Attribute):
            return Test(self.column(node), True)
        raise self._error_at(node, "a comparison is needed, such as a <= b")

    def column(self, node: ast.expr) -> str:
        """Return the column that a node names."""
        start, stop = self._span(node)
        name = self._text[self._offset + start : self._offset + stop].strip("`")
        if not isinstance(node, ast.Name | ast.Attribute):
            raise self._error_at(node, "the name of a column is needed")
        if name not in self._names:
            advice = suggestion(name, self._names)
            raise self._error_at(node, f"the model has no column {name!r}, and a state needs 'quotes'. {advice}")
        return name

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Formula:
        if isinstance(operator, ast.In | ast.NotIn):
            if not isinstance(right, ast.List | ast.Tuple | ast.Set):
                raise self._error_at(right, "a list of values is needed, such as ['a', 'b']")
            values = [self._value(element) for element in right.elts]
            return Test(self.column(left), values if isinstance(operator, ast.In) else Not(values))
        if type(operator) not in _SYMBOLS:
            raise self._error_at(right, "equality is written ==")
        relation = _SYMBOLS[type(operator)]
        for name, value, symbol in ((left, right, relation), (right, left, _MIRRORED[relation])):
            if isinstance(value, ast.Constant) and isinstance(value.value, str | bool):
                return Test(self.column(name), _condition(symbol, value.value))

        terms = _combined(self._terms(left), self._terms(right), -1.0)
        constant = terms.pop(None, 0.0)
        coefficients = {str(name): coefficient for name, coefficient in terms.items() if coefficient}
        if not coefficients or not all(map(math.isfinite, [constant, *coefficients.values()])):
            raise self._error_at(left, "a comparison needs a column, and finite numbers")
        if len(coefficients) > 1:
            return Comparison(coefficients, constant, relation)
        ((column, coefficient),) = coefficients.items()
        bound = -constant / coefficient + 0.0
        return Test(column, _condition(relation if coefficient > 0 else _MIRRORED[relation], bound))

    def _value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bool):
            return node.value
        terms = self._terms(node)
        if set(terms) != {None}:
            raise self._error_at(node, "a number or a state in 'quotes' is needed")
        return terms[None]

    def _terms(self, node: ast.expr) -> dict[str | None, float]:
        """Return the coefficient of each column in a linear expression, and under None its constant."""
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float) and abs(node.value) < 1e300:
            return {None: float(node.value)}
        if isinstance(node, ast.Name | ast.Attribute):
            return {self.column(node): 1.0}
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.UAdd):
            return _combined({}, self._terms(node.operand), -1.0 if isinstance(node.op, ast.USub) else 1.0)
        if isinstance(node, ast.BinOp):
            left = self._terms(node.left)
            right = self._terms(node.right)
            if isinstance(node.op, ast.Add | ast.Sub):
                return _combined(left, right, 1.0 if isinstance(node.op, ast.Add) else -1.0)
            if isinstance(node.op, ast.Mult) and set(left) == {None}:
                return _combined({}, right, left[None])
            if isinstance(node.op, ast.Mult) and set(right) == {None}:
                return _combined({}, left, right[None])
            if isinstance(node.op, ast.Div) and set(right) == {None} and right[None]:
                return _combined({}, left, 1 / right[None])
        raise self._error_at(node, "only sums of columns times numbers can be compared")

    def _span(self, node: ast.expr) -> tuple[int, int]:
        """Return where a node lies in the current part, in characters. The parser counts bytes."""
        encoded = self._source.encode()
        return len(encoded[: node.col_offset].decode()), len(encoded[: node.end_col_offset].decode())

    def _error_at(self, node: ast.expr, problem: str) -> InputError:
        return self._error(self._span(node)[0], problem)

    def _error(self, place: int, problem: str) -> InputError:
        where = f"character {self._offset + place + 1}"
        return InputError(f"The rule {self._text!r} cannot be read at {where}: {problem.removesuffix('.')}.")


def _combined(
    first: dict[str | None, float], second: dict[str | None, float], factor: float
) -> dict[str | None, float]:
    """Return the terms of `first + factor · second`."""
    return {name: first.get(name, 0.0) + factor * second.get(name, 0.0) for name in first | second}


def _condition(relation: str, value: Any) -> Any:
    if relation in ("==", "!="):
        return value if relation == "==" else Not(value)
    if relation in ("<", "<="):
        return Interval(high=value, include_high=relation == "<=")
    return Interval(low=value, include_low=relation == ">=")
