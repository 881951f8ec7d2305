"""The Bayesian Interchange Format, as bnlearn and JavaBayes write it."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from sumprod.bayesnet.formats.draft import Draft, rows_as_text, shape_of
from sumprod.bayesnet.formats.scanner import Scanner, decode, without_comments
from sumprod.bayesnet.network import BayesianNetwork
from sumprod.bayesnet.tables import describe_row
from sumprod.data.variables import Discrete
from sumprod.errors import suggestion

COMMENT = "// {}"
LEGAL_NAME = LEGAL_STATE = re.compile(r'[^"\x00-\x1f]+')

_BARE = re.compile(r"(?:[\w.<>=+%-]|/(?![/*]))+")
_COMMENTS = re.compile(r'("[^"]*")|/(?:(?<!:/)/[^\n]*|\*.*?(?:\*/|\Z))', re.DOTALL)
_NAME = re.compile(r'"([^"]*)"|([^\s,|"]+)')
_NETWORK = re.compile(r'network\b(?:"[^"]*"|[^{};"]++)*+\{')
_VARIABLE = re.compile(r'variable\b\s*(?:"([^"]*)"\s*|([^{};"]++))\{')
_TYPE = re.compile(r'type\s+discrete\s*\[\s*(\d{1,18})\s*\]\s*\{((?:"[^"]*"|[^{};"]++)*+)\}\s*;?')
_OTHER_TYPE = re.compile(r"type\s+(?!discrete)(\w+)")
_PROBABILITY = re.compile(r'probability\s*\(((?:"[^"]*"|[^(){};"]++)*+)\)\s*\{')
_PROPERTY = re.compile(r'property\b(?:"[^"]*"|[^;"]++)*+;')
_ENTRY = re.compile(r'(?:\(((?:"[^"]*"|[^();"]++)*+)\)|(table|default)\b)([^;(){}]*+);')
_END = re.compile(r"\}\s*;?")


def parse(data: bytes, source: str) -> Draft:
    """Return the network in a file."""
    text = decode(data, source)
    scanner = Scanner(without_comments(text, _COMMENTS) if "//" in text or "/*" in text else text, source)
    families = []
    while not scanner.is_done:
        if header := scanner.accept(_PROBABILITY):
            families.append((header, _block(scanner, _ENTRY, "a row such as '(yes) 0.2, 0.8;', 'table', 'default'")))
        elif header := scanner.accept(_VARIABLE):
            _declare(scanner.draft, header, _block(scanner, _TYPE, "'type discrete [ 2 ] { yes, no };'"))
        else:
            scanner.expect(_NETWORK, "'network', 'variable' or 'probability'")
            _block(scanner, _PROPERTY, "'property'")
    for header, entries in families:
        _define(scanner.draft, header, entries)
    return scanner.draft


def _block(scanner: Scanner, statement: re.Pattern[str], what: str) -> list[re.Match[str]]:
    """Return the statements up to a closing brace, without the properties."""
    statements = []
    while True:
        while found := scanner.accept(statement):
            statements.append(found)
        if scanner.accept(_END):
            return statements
        if found := scanner.accept(_OTHER_TYPE):
            scanner.draft.fail(f"The type {found[1]!r} is not supported; variables must be discrete.", found.start())
        scanner.expect(_PROPERTY, f"{what} or '}}'")


def _names(text: str, count: int | None = None) -> list[str]:
    """Return the names in a list. Commas are optional, but if there are `count - 1`, bare names may hold spaces."""
    if count and text.count(",") == count - 1 and '"' not in text and all(names := [*map(str.strip, text.split(","))]):
        return names
    return [quoted or bare for quoted, bare in _NAME.findall(text)]


def _declare(draft: Draft, header: re.Match[str], types: Sequence[re.Match[str]]) -> None:
    name = header[2].strip() if header[1] is None else header[1]
    if len(types) != 1:
        draft.fail(f"{name} needs one 'type' statement, but has {len(types)}.", header.start())
    count = int(types[0][1])
    states = _names(types[0][2], count)
    if len(states) != count:
        draft.fail(f"{name} is said to have {count} states, but lists {len(states)}.", types[0].start())
    draft.declare(name, states, types[0].start())


def _define(draft: Draft, header: re.Match[str], entries: Sequence[re.Match[str]]) -> None:
    names = _names(header[1])
    if not names:
        draft.fail("The probability block names no variable.", header.start())
    *parents, child = scope = draft.scope([*names[1:], names[0]], header.start())
    height, width = math.prod(shape_of(parents)), len(child.states)
    what = f"The row of {child.name}"
    cells = [{state: cell for cell, state in enumerate(parent.states)} for parent in parents]

    rows: dict[int | str, re.Match[str]] = {}
    for entry in entries:
        row = entry[2] or _row_number(draft, entry, parents, cells)
        if rows.setdefault(row, entry) is not entry:
            second = repr(row) if isinstance(row, str) else f"row{describe_row(parents, row)}"
            draft.fail(f"{child.name} has a second {second}.", entry.start())
    whole, default = rows.pop("table", None), rows.pop("default", None)
    if not whole and not default and len(rows) < height:
        missing = next(row for row in range(height) if row not in rows)
        draft.fail(f"The row of {child.name}{describe_row(parents, missing)} is missing.", header.start())

    table = np.empty((height, width))
    if default:
        table[:] = draft.numbers(_words(default), width, what, default.start())
    if whole:
        numbers = draft.numbers(_words(whole), table.size, f"The table of {child.name}", whole.start())
        table[:] = numbers.reshape(width, height).T
    for row, entry in rows.items():
        table[row] = draft.numbers(_words(entry), width, what, entry.start())
    draft.define(scope, table, header.start(), lambda row: (rows.get(row) or whole or default or header).start())


def _words(entry: re.Match[str]) -> list[str]:
    return entry[3].replace(",", " ").split()


def _row_number(draft: Draft, entry: re.Match[str], parents: Sequence[Discrete], cells: Sequence[dict]) -> int:
    labels = _names(entry[1], len(parents))
    if len(labels) != len(parents):
        draft.fail(f"The row names {len(labels)} states, but there are {len(parents)} parents.", entry.start())
    row = 0
    for label, parent, own in zip(labels, parents, cells, strict=True):
        if label not in own:
            draft.fail(f"{parent.name} has no state {label!r}. {suggestion(label, own)}", entry.start())
        row = row * len(own) + own[label]
    return row


def lines(network: BayesianNetwork) -> Iterator[str]:
    """Yield the lines of a network's file."""
    yield "network unknown {\n}"
    states = {variable.name: [_quoted(str(state)) for state in variable.states] for variable in network.variables}
    for name, own in states.items():
        yield f"variable {_quoted(name)} {{\n  type discrete [ {len(own)} ] {{ {', '.join(own)} }};\n}}"
    for name, parents in network.parents.items():
        yield f"probability ( {_quoted(name)}{' | ' if parents else ''}{', '.join(map(_quoted, parents))} ) {{"
        contexts = itertools.product(*(states[parent] for parent in parents))
        for context, row in zip(contexts, rows_as_text(network.table(name), ", "), strict=True):
            yield f"  ({', '.join(context)}) {row};" if parents else f"  table {row};"
        yield "}"


def _quoted(name: str) -> str:
    return name if _BARE.fullmatch(name) else f'"{name}"'
