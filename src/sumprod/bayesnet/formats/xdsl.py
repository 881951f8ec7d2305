"""XDSL, the format of GeNIe and SMILE."""

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from sumprod.bayesnet.core.networks import PlainBayesianNetwork
from sumprod.bayesnet.core.tables import size_of
from sumprod.bayesnet.formats import markup
from sumprod.bayesnet.formats.draft import NetworkDraft, rows_as_text
from sumprod.data.variables import Discrete
from sumprod.errors import suggestion

COMMENT = markup.COMMENT
LEGAL_NAME = re.compile(r"[^\W\d]\w*")
LEGAL_STATE = re.compile(r"\w+")

_TABLE_TAGS = {"cpt": "probabilities", "deterministic": "resultingstates"}  # by the kind of node
_FROM_PYAGRUM = (
    "This file is from pyAgrum, which as of 3.3 writes a table's parents in reverse. Save the network as "
    'BIF instead, or remove app="aGrUM" if the tables do follow their parents.'
)
_NODES_PER_ROW = 8  # of the grid on which GeNIe shows them


def parse(text: str, source: str) -> PlainBayesianNetwork:
    """Return the network in a file."""
    document = markup.Document(text, source, root_tag="smile")
    draft = document.draft
    document.allow(document.root, ["nodes", "extensions", "properties", "cases", "observationcost"])
    nodes = document.only(document.root, "nodes")
    document.allow(nodes, _TABLE_TAGS)
    for node in nodes:
        document.allow(node, ["state", "parents", "property", _TABLE_TAGS[node.tag]])
        if "dynamic" in node.attrib:
            draft.fail(f"{_id(draft, node)} is a 'dynamic' node, which is not supported.", node)
        states = [_id(draft, state) for state in node.findall("state")]
        draft.declare(_id(draft, node), states, node)

    is_from_pyagrum = any("aGrUM" in genie.get("app", "") for genie in document.root.findall("extensions/genie"))
    for node in nodes:
        parents = [name for element in node.findall("parents") for name in document.text(element).split()]
        if is_from_pyagrum and len(parents) > 1:
            draft.fail(_FROM_PYAGRUM, node)
        scope = draft.scope([*parents, _id(draft, node)], node)
        table = document.only(node, _TABLE_TAGS[node.tag])
        if node.tag == "cpt":
            document.define(scope, table)
        else:
            _define_deterministic(draft, scope, document.text(table).split(), table)
    return draft.network()


def _id(draft: NetworkDraft, element: Element) -> str:
    return element.get("id") or draft.fail(f"<{element.tag}> needs an id.", element)


def _define_deterministic(draft: NetworkDraft, scope: Sequence[Discrete], results: list[str], place: Element) -> None:
    """Add the CPT of a function, given its result for each joint state of the parents."""
    *parents, child = scope
    height = size_of(parents)
    if len(results) != height:
        draft.fail(f"{child.name} needs {height:,} resulting states, but has {len(results):,}.", place)
    draft.imply(size_of(scope) - height, place)
    cells = {state: cell for cell, state in enumerate(child.states)}
    table = np.zeros((height, len(cells)))
    for row, result in enumerate(results):
        if result not in cells:
            draft.fail(f"{child.name} has no state {result!r}. {suggestion(result, cells)}", place)
        table[row, cells[result]] = 1
    draft.define(scope, table, place, lambda _: place)


def lines(network: PlainBayesianNetwork) -> Iterator[str]:
    """Yield the lines of a network's file. SMILE needs parents before their children."""
    yield markup.DECLARATION
    yield '<smile version="1.0" id="unknown" numsamples="10000">'
    yield "  <nodes>"
    for name in network.order:
        yield f'    <cpt id="{name}">'
        yield from (f'      <state id="{state}" />' for state in network.variable(name).states)
        if network.parents[name]:
            yield f"      <parents>{' '.join(network.parents[name])}</parents>"
        yield f"      <probabilities>{' '.join(rows_as_text(network.table(name)))}</probabilities>"
        yield "    </cpt>"
    yield "  </nodes>"
    yield "  <extensions>"
    yield '    <genie version="1.0" name="unknown">'
    for number, name in enumerate(network.order):
        yield from _appearance(name, *divmod(number, _NODES_PER_ROW))
    yield "    </genie>"
    yield "  </extensions>"
    yield "</smile>"


def _appearance(name: str, row: int, column: int) -> Iterator[str]:
    """Yield the lines that tell GeNIe how to show a node, in pixels."""
    left = 20 + 140 * column
    top = 20 + 90 * row
    yield f'      <node id="{name}">'
    yield f"        <name>{name}</name>"
    yield '        <interior color="e5f6f7" />'
    yield '        <outline color="000080" />'
    yield '        <font color="000000" name="Arial" size="8" />'
    yield f"        <position>{left} {top} {left + 110} {top + 40}</position>"
    yield "      </node>"
