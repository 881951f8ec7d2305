"""The Bayesian Interchange Format (BIF), as bnlearn and JavaBayes write it.

    variable wet { type discrete [ 2 ] { no, yes }; }
    probability ( wet | rain ) { (no) 0.9, 0.1; default 0.2, 0.8; }

A CPT is given by labelled rows, by a `default` row, or as a whole `table` in which the child changes slowest.
"""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from sumprod.arrays import Floats
from sumprod.bayesnet.core.networks import PlainBayesianNetwork
from sumprod.bayesnet.core.tables import describe_row, size_of
from sumprod.bayesnet.formats.draft import NetworkDraft, rows_as_text
from sumprod.data.variables import Discrete
from sumprod.errors import suggestion
from sumprod.scanner import Scanner, without_comments

COMMENT = "// {}"
LEGAL_NAME = LEGAL_STATE = re.compile(r'[^"\x00-\x1f]+')

# Repeats are possessive (*+ and ++), so that a damaged file cannot make a pattern backtrack for ever.
_QUOTED = r'"[^"]*"'
_WORD = rf'(?:{_QUOTED}|[^\s,|"]++)'
_UNCLOSED_COMMENT = r"/\*(?!.*?\*/).*"  # it stays in the text, to be refused
_LINE_COMMENT = r"/(?<!:/)/[^\n]*"  # but not the // of a URL
_COMMENTS = re.compile(rf"({_QUOTED}|{_UNCLOSED_COMMENT})|{_LINE_COMMENT}|/\*.*?\*/", re.DOTALL)
_NEEDS_NO_QUOTES = re.compile(r"(?:[\w.<>=+%-]|/(?![/*]))+")
_NAME = re.compile(r'"([^"]*)"|([^\s,|"]+)')
_SEVERAL_CHILDREN = re.compile(rf'\s*+{_WORD}[\s,]*+{_WORD}(?:{_QUOTED}|[^|"])*+\|')
_NETWORK = re.compile(rf'network\b(?:{_QUOTED}|[^{{}};"]++)*+\{{')
_VARIABLE = re.compile(r'variable\b\s*+(?:"(?P<quoted>[^"]*)"\s*|(?P<bare>[^{};"]++))\{')
_TYPE = re.compile(
    rf'type\s+discrete\s*\[\s*(?P<count>\d{{1,18}})\s*\]\s*\{{(?P<states>(?:{_QUOTED}|[^{{}};"]++)*+)\}}\s*;?\s*'
)
_OTHER_TYPE = re.compile(r"type\s+(?!discrete)(\w+)")
_PROBABILITY = re.compile(rf'probability\s*\((?P<family>(?:{_QUOTED}|[^(){{}};"]++)*+)\)\s*\{{')
_PROPERTY = re.compile(rf'property\b(?:{_QUOTED}|[^;"]++)*+;\s*')
_ENTRY = re.compile(
    rf'(?:\((?P<labels>(?:{_QUOTED}|[^();"]++)*+)\)|(?P<keyword>table|default)\b)(?P<numbers>[^;(){{}}]*+);\s*'
)
_END = re.compile(r"\}\s*;?")

_Match = re.Match[str]


def parse(text: str, source: str) -> PlainBayesianNetwork:
    """Return the network in a file."""
    if "//" in text or "/*" in text:
        text = without_comments(text, _COMMENTS)
    scanner = Scanner(text, source)
    draft = NetworkDraft(source, scanner.line_of)
    cpts = []  # they may come before their variables
    while not scanner.is_done:
        if header := scanner.accept(_PROBABILITY):
            entries = _block(scanner, draft, _ENTRY, "a row such as '(yes) 0.2, 0.8;', 'table', 'default'")
            cpts.append((header, entries))
        elif header := scanner.accept(_VARIABLE):
            _declare(draft, header, _block(scanner, draft, _TYPE, "'type discrete [ 2 ] { yes, no };'"))
        else:
            scanner.expect(_NETWORK, "'network', 'variable' or 'probability'")
            _block(scanner, draft, _PROPERTY, "'property'")
    for header, entries in cpts:
        _define(draft, header, entries)
    return draft.network()


def _block(scanner: Scanner, draft: NetworkDraft, statement: re.Pattern[str], what: str) -> list[_Match]:
    """Return the statements up to a closing brace, without the properties."""
    statements = scanner.accept_all(statement)
    while not scanner.accept(_END):
        if other := scanner.accept(_OTHER_TYPE):
            draft.fail(f"The type {other[1]!r} is not supported; variables must be discrete.", other.start())
        scanner.expect(_PROPERTY, f"{what} or '}}'")
        statements += scanner.accept_all(statement)
    return statements


def _names(text: str, count: int | None = None) -> list[str]:
    """Return the names in a list. Commas are optional, but if there are `count - 1`, bare names may hold spaces."""
    if count and text.count(",") == count - 1 and '"' not in text:
        names = [name.strip() for name in text.split(",")]
        if all(names):
            return names
    return [quoted or bare for quoted, bare in _NAME.findall(text)]


def _declare(draft: NetworkDraft, header: _Match, types: Sequence[_Match]) -> None:
    name = header["bare"].strip() if header["quoted"] is None else header["quoted"]
    if len(types) != 1:
        draft.fail(f"{name} needs one 'type' statement, but has {len(types)}.", header.start())
    (statement,) = types
    count = int(statement["count"])
    states = _names(statement["states"], count)
    if len(states) != count:
        draft.fail(f"{name} is said to have {count} states, but lists {len(states)}.", statement.start())
    draft.declare(name, states, statement.start())


def _define(draft: NetworkDraft, header: _Match, entries: Sequence[_Match]) -> None:
    """Add a CPT. Labelled rows take precedence over a `table`, and that over a `default`."""
    scope = _scope(draft, header)
    *parents, child = scope
    height = size_of(parents)
    width = len(child.states)

    keys = _row_keys(draft, entries, parents)
    rows = dict(zip(keys, entries, strict=True))
    if len(rows) < len(entries):
        repeated, _ = Counter(keys).most_common(1)[0]
        what = repr(repeated) if isinstance(repeated, str) else f"row{describe_row(parents, repeated)}"
        draft.fail(f"{child.name} has a second {what}.", rows[repeated].start())
    whole = rows.pop("table", None)
    default = rows.pop("default", None)
    if not whole and len(rows) < height:
        if not default:
            missing = next(row for row in range(height) if row not in rows)
            draft.fail(f"The row of {child.name}{describe_row(parents, missing)} is missing.", header.start())
        draft.imply((height - len(rows)) * width, default.start())

    # All numbers are read before the table is made, since a short `table` may claim to be a huge one.
    parts: list[tuple[slice | np.ndarray, Floats]] = []
    if default:
        parts.append((slice(None), _numbers(draft, [default], width, f"The default of {child.name}")))
    if whole:
        numbers = _numbers(draft, [whole], height * width, f"The table of {child.name}")
        parts.append((slice(None), numbers.reshape(width, height).T))
    if rows:
        parts.append((np.fromiter(rows, int), _numbers(draft, rows.values(), width, f"The row of {child.name}")))
    table = np.empty((height, width))
    for selected, values in parts:
        table[selected] = values
    draft.define(scope, table, header.start(), lambda row: (rows.get(row) or whole or default or header).start())


def _scope(draft: NetworkDraft, header: _Match) -> list[Discrete]:
    """Return the parents that a probability block names, and then the child."""
    names = _names(header["family"])
    if not names:
        draft.fail("The probability block names no variable.", header.start())
    if _SEVERAL_CHILDREN.match(header["family"]):
        draft.fail("A joint table, with several variables before '|', is not supported.", header.start())
    child, *parents = names
    return draft.scope([*parents, child], header.start())


def _numbers(draft: NetworkDraft, entries: Collection[_Match], count: int, what: str) -> Floats:
    texts = [entry["numbers"].replace(",", " ") for entry in entries]
    return draft.numbers(texts, count, what, [entry.start() for entry in entries])


def _row_keys(draft: NetworkDraft, entries: Sequence[_Match], parents: Sequence[Discrete]) -> list[int | str]:
    """Return the number of the row that each entry is for, or else its keyword."""
    if not entries:
        return []
    cells = [{str(state): cell for cell, state in enumerate(parent.states)} for parent in parents]

    # Nearly all files spell labels as "a, b". Looking those up is faster than parsing them, provided that listing all
    # of them costs about as much as the text.
    usual_spellings = {}
    longest_label = sum(2 + max(map(len, states)) for states in cells)
    if size_of(parents) * longest_label <= 4 * (entries[-1].end() - entries[0].start()):
        usual_spellings = dict(zip(map(", ".join, itertools.product(*cells)), itertools.count()))

    def parsed_row(entry: _Match) -> int:
        labels = _names(entry["labels"], len(parents))
        if len(labels) != len(parents):
            draft.fail(f"The row names {len(labels)} states, but there are {len(parents)} parents.", entry.start())
        row = 0
        for label, parent, cell_of in zip(labels, parents, cells, strict=True):
            if label not in cell_of:
                draft.fail(f"{parent.name} has no state {label!r}. {suggestion(label, cell_of)}", entry.start())
            row = row * len(cell_of) + cell_of[label]
        return row

    usual_rows = [usual_spellings.get(entry["labels"]) for entry in entries]
    return [
        (entry["keyword"] or parsed_row(entry)) if row is None else row
        for row, entry in zip(usual_rows, entries, strict=True)
    ]


def lines(network: PlainBayesianNetwork) -> Iterator[str]:
    """Yield the lines of a network's file."""
    yield "network unknown {\n}"
    states_of = {variable.name: [_quoted(str(state)) for state in variable.states] for variable in network.variables}
    for name, states in states_of.items():
        yield f"variable {_quoted(name)} {{"
        yield f"  type discrete [ {len(states)} ] {{ {', '.join(states)} }};"
        yield "}"
    for child, parents in network.parents.items():
        rows = rows_as_text(network.table(child), ", ")
        if parents:
            yield f"probability ( {_quoted(child)} | {', '.join(map(_quoted, parents))} ) {{"
            contexts = itertools.product(*(states_of[parent] for parent in parents))
            for context, row in zip(contexts, rows, strict=True):
                yield f"  ({', '.join(context)}) {row};"
        else:
            yield f"probability ( {_quoted(child)} ) {{"
            yield f"  table {rows[0]};"
        yield "}"


def _quoted(name: str) -> str:
    return name if _NEEDS_NO_QUOTES.fullmatch(name) else f'"{name}"'
