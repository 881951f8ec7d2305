"""Hugin's NET language."""

import itertools
import math
import re
from collections.abc import Iterator

import numpy as np

from sumprod.bayesnet.core.networks import PlainBayesianNetwork
from sumprod.bayesnet.formats.draft import Draft, rows_as_text, shape_of, word_start
from sumprod.bayesnet.formats.scanner import Scanner, without_comments
from sumprod.decoding import plain_text

COMMENT = "% {}"
LEGAL_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
LEGAL_STATE = re.compile(r'[^"\\\x00-\x1f]+')

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_COMMENTS = re.compile(rf'({_STRING}|".*)|%[^\n]*', re.DOTALL)
_STATE = re.compile(rf"{_STRING}|[^\s(),]+", re.DOTALL)
_NET = re.compile(r"net\s*\{")
_NODE = re.compile(r'(?:discrete\s+)?node\s+([^\s{}()|;"]+)\s*\{')
_POTENTIAL = re.compile(r"potential\s*\(([^(){}|]*+)\|?([^(){}|]*+)\)\s*\{")
_UNSUPPORTED = re.compile(r"(?:discrete\s+)?(continuous|decision|utility|function|class|instance|temporal)\b")
_ATTRIBUTE = re.compile(rf'(\w++)\s*+=((?:[^;"{{}}]++|{_STRING})*+);', re.DOTALL)
_END = re.compile(r"\}")

Attributes = dict[str, re.Match[str]]


def parse(data: bytes, source: str) -> Draft:
    """Return the network in a file."""
    text = plain_text(data)
    scanner = Scanner(without_comments(text, _COMMENTS) if "%" in text else text, source)
    draft, potentials = scanner.draft, []
    while not scanner.is_done:
        if header := scanner.accept(_POTENTIAL):
            potentials.append((header, _attributes(scanner)))
        elif header := scanner.accept(_NODE):
            _declare(draft, header, _attributes(scanner))
        elif header := scanner.accept(_UNSUPPORTED):
            draft.fail(f"{header[1]!r} blocks are not supported, only discrete chance nodes.", header.start())
        else:
            scanner.expect(_NET, "'net', 'node' or 'potential'")
            _attributes(scanner)
    for header, attributes in potentials:
        _define(draft, header, attributes)
    return draft


def _attributes(scanner: Scanner) -> Attributes:
    attributes: Attributes = {}
    while not scanner.accept(_END):
        found = scanner.expect(_ATTRIBUTE, "'name = value;' or '}'")
        if attributes.setdefault(found[1], found) is not found and found[1] in ("states", "data", "model_data"):
            scanner.draft.fail(f"{found[1]!r} is given twice.", found.start())
    return attributes


def _values(attribute: re.Match[str]) -> str:
    """Return a nested list with spaces for its punctuation, since only the order of the values counts."""
    return attribute[2].replace("(", " ").replace(")", " ").replace(",", " ")


def _declare(draft: Draft, header: re.Match[str], attributes: Attributes) -> None:
    if "states" not in attributes:
        draft.fail(f"The node {header[1]} has no 'states'.", header.start())
    words = _STATE.findall(attributes["states"][2])
    states = [re.sub(r'\\(["\\])', r"\1", word[1:-1]) if word[0] == '"' else word for word in words]
    if not any(states) and "state_values" in attributes:  # numbered and interval nodes may leave their labels empty
        values = _values(attributes["state_values"]).split()
        states = values if len(values) == len(states) else list(map(" - ".join, itertools.pairwise(values)))
    draft.declare(header[1], states, attributes["states"].start())


def _define(draft: Draft, header: re.Match[str], attributes: Attributes) -> None:
    children, parents = (names.replace(",", " ").split() for names in header.groups())
    if len(children) != 1:
        draft.fail(f"A potential over {len(children)} nodes before '|' is not supported.", header.start())
    scope = draft.scope([*parents, *children], header.start())
    size, width = math.prod(shape_of(scope)), len(scope[-1].states)
    model, data = attributes.get("model_data"), attributes.get("data")
    if model and _values(model).strip():
        draft.fail(f"The expressions in 'model_data' are not supported; give {children[0]} a table.", model.start())
    if not model and not data:
        draft.fail(f"The potential of {children[0]} has no 'data'.", header.start())
    text, start = (_values(data), data.start(2)) if data else ("", header.start())
    table = draft.numbers([text], size, f"The table of {children[0]}", [start]) if data else np.ones(size)
    rows = table.reshape(-1, width)
    if (unset := (rows == 1).all(axis=1, keepdims=True)).any():  # Hugin saves a row that was never filled in as ones
        rows = np.where(unset, 1 / width, rows)
    draft.define(scope, rows, header.start(), lambda row: start + word_start(text, row * width))


def lines(network: PlainBayesianNetwork) -> Iterator[str]:
    """Yield the lines of a network's file."""
    yield "net\n{\n}"
    for variable in network.variables:
        states = " ".join(f'"{state}"' for state in variable.states)
        yield f"node {variable.name}\n{{\n  states = ({states});\n}}"
    for name, parents in network.parents.items():
        table = network.table(name)
        lists = [f"({row})" for row in rows_as_text(table)]
        for size in reversed(table.shape[:-1]):
            lists = ["(" + "\n    ".join(lists[start : start + size]) + ")" for start in range(0, len(lists), size)]
        yield f"potential ({name}{' | ' if parents else ''}{' '.join(parents)})\n{{\n  data = {lists[0]};\n}}"
