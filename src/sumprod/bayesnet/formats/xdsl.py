"""XDSL, the format of GeNIe and SMILE."""

import math
import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from sumprod.bayesnet.core.networks import PlainBayesianNetwork
from sumprod.bayesnet.formats.draft import Draft, rows_as_text, shape_of
from sumprod.bayesnet.formats.markup import Document
from sumprod.data.variables import Discrete
from sumprod.errors import suggestion

COMMENT = "<!-- {} -->"
LEGAL_NAME = re.compile(r"[^\W\d]\w*")
LEGAL_STATE = re.compile(r"\w+")

_TABLE_TAGS = {"cpt": "probabilities", "deterministic": "resultingstates"}


def parse(data: bytes, source: str) -> Draft:
    """Return the network in a file."""
    document = Document(data, source, "smile")
    document.allow(document.root, ["nodes", "extensions", "properties", "cases", "observationcost"])
    nodes = document.only(document.root, "nodes")
    document.allow(nodes, _TABLE_TAGS)
    for node in nodes:
        document.allow(node, ["state", "parents", "property", _TABLE_TAGS[node.tag]])
        if "dynamic" in node.attrib:
            document.draft.fail(f"{_id(document, node)} is a 'dynamic' node, which is not supported.", node)
        states = [_id(document, state) for state in node.findall("state")]
        document.draft.declare(_id(document, node), states, node)
    is_by_agrum = any("aGrUM" in genie.get("app", "") for genie in document.root.findall("extensions/genie"))
    for node in nodes:
        parents = [name for element in node.findall("parents") for name in document.text(element).split()]
        if is_by_agrum and len(parents) > 1:
            document.draft.fail(
                "This file is from pyAgrum, which as of 3.3 writes a table's parents in reverse. Save the network as "
                'BIF instead, or remove app="aGrUM" if the tables do follow their parents.',
                node,
            )
        scope = document.draft.scope([*parents, _id(document, node)], node)
        table = document.only(node, _TABLE_TAGS[node.tag])
        if node.tag == "cpt":
            document.define(scope, table)
        else:
            _define_function(document, scope, table)
    return document.draft


def _id(document: Document, element: Element) -> str:
    return element.get("id") or document.draft.fail(f"<{element.tag}> needs an id.", element)


def _define_function(document: Document, scope: Sequence[Discrete], element: Element) -> None:
    *parents, child = scope
    results, height = document.text(element).split(), math.prod(shape_of(parents))
    if len(results) != height:
        document.draft.fail(f"{child.name} needs {height:,} resulting states, but has {len(results):,}.", element)
    cells = {state: cell for cell, state in enumerate(child.states)}
    table = np.zeros((height, len(cells)))
    for row, result in enumerate(results):
        if result not in cells:
            document.draft.fail(f"{child.name} has no state {result!r}. {suggestion(result, cells)}", element)
        table[row, cells[result]] = 1
    document.draft.define(scope, table, element, lambda _: element)


def lines(network: PlainBayesianNetwork) -> Iterator[str]:
    """Yield the lines of a network's file. SMILE needs parents before their children."""
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<smile version="1.0" id="unknown" numsamples="10000">\n  <nodes>'
    for name in network.order:
        yield f'    <cpt id="{name}">'
        yield from (f'      <state id="{state}" />' for state in network.variable(name).states)
        if network.parents[name]:
            yield f"      <parents>{' '.join(network.parents[name])}</parents>"
        yield f"      <probabilities>{' '.join(rows_as_text(network.table(name)))}</probabilities>\n    </cpt>"
    yield '  </nodes>\n  <extensions>\n    <genie version="1.0" name="unknown">'
    for place, name in enumerate(network.order):
        left, top = 20 + 140 * (place % 8), 20 + 90 * (place // 8)
        yield f'      <node id="{name}">\n        <name>{name}</name>'
        yield '        <interior color="e5f6f7" />\n        <outline color="000080" />'
        yield '        <font color="000000" name="Arial" size="8" />'
        yield f"        <position>{left} {top} {left + 110} {top + 40}</position>\n      </node>"
    yield "    </genie>\n  </extensions>\n</smile>"
