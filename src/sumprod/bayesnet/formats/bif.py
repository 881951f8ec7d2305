"""The Bayesian Interchange Format, as bnlearn and JavaBayes write it."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from sumprod.arrays import Floats
from sumprod.bayesnet.core.networks import PlainBayesianNetwork
from sumprod.bayesnet.core.tables import describe_row
from sumprod.bayesnet.formats.draft import Draft, rows_as_text, shape_of
from sumprod.bayesnet.formats.scanner import Scanner, without_comments
from sumprod.data.variables import Discrete
from sumprod.decoding import plain_text
from sumprod.errors import suggestion

COMMENT = "// {}"
LEGAL_NAME = LEGAL_STATE = re.compile(r'[^"\x00-\x1f]+')

_BARE = re.compile(r"(?:[\w.<>=+%-]|/(?![/*]))+")
_COMMENTS = re.compile(r'("[^"]*"|/\*(?!.*?\*/).*)|/(?:(?<!:/)/[^\n]*|\*.*?\*/)', re.DOTALL)  # an open one stays
_NAME = re.compile(r'"([^"]*)"|([^\s,|"]+)')
_JOINT = re.compile(r'\s*+(?:"[^"]*"|[^\s,|"]++)[\s,]*+(?:"[^"]*"|[^\s,|"]++)(?:"[^"]*"|[^|"])*+\|')
_NETWORK = re.compile(r'network\b(?:"[^"]*"|[^{};"]++)*+\{')
_VARIABLE = re.compile(r'variable\b\s*+(?:"([^"]*)"\s*|([^{};"]++))\{')
_TYPE = re.compile(r'type\s+discrete\s*\[\s*(\d{1,18})\s*\]\s*\{((?:"[^"]*"|[^{};"]++)*+)\}\s*;?\s*')
_OTHER_TYPE = re.compile(r"type\s+(?!discrete)(\w+)")
_PROBABILITY = re.compile(r'probability\s*\(((?:"[^"]*"|[^(){};"]++)*+)\)\s*\{')
_PROPERTY = re.compile(r'property\b(?:"[^"]*"|[^;"]++)*+;\s*')
_ENTRY = re.compile(r'(?:\(((?:"[^"]*"|[^();"]++)*+)\)|(table|default)\b)([^;(){}]*+);\s*')
_END = re.compile(r"\}\s*;?")


def parse(data: bytes, source: str) -> Draft:
    """Return the network in a file."""
    text = plain_text(data)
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
    statements = scanner.accept_all(statement)
    while not scanner.accept(_END):
        if found := scanner.accept(_OTHER_TYPE):
            scanner.draft.fail(f"The type {found[1]!r} is not supported; variables must be discrete.", found.start())
        scanner.expect(_PROPERTY, f"{what} or '}}'")
        statements += scanner.accept_all(statement)
    return statements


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
    if _JOINT.match(header[1]):
        draft.fail("A joint table, with several variables before '|', is not supported.", header.start())
    *parents, child = scope = draft.scope([*names[1:], names[0]], header.start())
    height, width = math.prod(shape_of(parents)), len(child.states)
    rows: dict[int | str, re.Match[str]] = {}
    for row, entry in zip(_row_numbers(draft, entries, parents), entries, strict=True):
        if rows.setdefault(row, entry) is not entry:
            second = repr(row) if isinstance(row, str) else f"row{describe_row(parents, row)}"
            draft.fail(f"{child.name} has a second {second}.", entry.start())
    whole, default = rows.pop("table", None), rows.pop("default", None)
    if not whole and not default and len(rows) < height:
        missing = next(row for row in range(height) if row not in rows)
        draft.fail(f"The row of {child.name}{describe_row(parents, missing)} is missing.", header.start())

    def numbers(listed: Collection[re.Match[str]], count: int, what: str) -> Floats:
        texts, places = [entry[3].replace(",", " ") for entry in listed], [entry.start() for entry in listed]
        return draft.numbers(texts, count, f"The {what} of {child.name}", places)

    table = np.empty((height, width))
    if default:
        table[:] = numbers([default], width, "default")
    if whole:
        table[:] = numbers([whole], table.size, "table").reshape(width, height).T
    if rows:
        table[np.fromiter(rows, int)] = numbers(rows.values(), width, "row")
    draft.define(scope, table, header.start(), lambda row: (rows.get(row) or whole or default or header).start())


def _row_numbers(draft: Draft, entries: Sequence[re.Match[str]], parents: Sequence[Discrete]) -> list[int | str]:
    """Return the row that each entry is for, or else its keyword."""
    cells = [{str(state): cell for cell, state in enumerate(parent.states)} for parent in parents]
    # Labels as nearly all files spell them are looked up, if listing them all costs about as much as the text.
    usual, length = {}, entries[-1].end() - entries[0].start() if entries else 0
    if math.prod(shape_of(parents)) * sum(2 + max(map(len, own)) for own in cells) <= 4 * length:
        usual = dict(zip(map(", ".join, itertools.product(*cells)), itertools.count()))

    def parsed(entry: re.Match[str]) -> int:
        labels, row = _names(entry[1], len(parents)), 0
        if len(labels) != len(parents):
            draft.fail(f"The row names {len(labels)} states, but there are {len(parents)} parents.", entry.start())
        for label, parent, own in zip(labels, parents, cells, strict=True):
            if label not in own:
                draft.fail(f"{parent.name} has no state {label!r}. {suggestion(label, own)}", entry.start())
            row = row * len(own) + own[label]
        return row

    return [usual[entry[1]] if entry[1] in usual else entry[2] or parsed(entry) for entry in entries]


def lines(network: PlainBayesianNetwork) -> Iterator[str]:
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
