"""XMLBIF 0.3, the XML form of the Bayesian Interchange Format."""

import re
from collections.abc import Iterator
from html import escape

from sumprod.bayesnet.core.networks import PlainBayesianNetwork
from sumprod.bayesnet.formats.draft import Draft, rows_as_text
from sumprod.bayesnet.formats.markup import Document

COMMENT = "<!-- {} -->"
LEGAL_NAME = LEGAL_STATE = re.compile(r"(?!\s).+(?<!\s)")


def parse(data: bytes, source: str) -> Draft:
    """Return the network in a file."""
    document = Document(data, source, "BIF")
    document.allow(document.root, ["NETWORK"])
    network = document.only(document.root, "NETWORK")
    document.allow(network, ["NAME", "PROPERTY", "VARIABLE", "DEFINITION"])
    for element in network.findall("VARIABLE"):
        document.allow(element, ["NAME", "OUTCOME", "PROPERTY"])
        name = document.text(document.only(element, "NAME"))
        kind = element.get("TYPE", element.get("type", "nature"))
        if kind.lower() not in ("nature", "chance", "discrete"):
            document.draft.fail(f"{name} is of the type {kind!r}, which is not supported; only 'nature' is.", element)
        document.draft.declare(name, list(map(document.text, element.findall("OUTCOME"))), element)
    for element in network.findall("DEFINITION"):
        document.allow(element, ["FOR", "GIVEN", "TABLE", "PROPERTY"])
        names = list(map(document.text, [*element.findall("GIVEN"), document.only(element, "FOR")]))
        document.define(document.draft.scope(names, element), document.only(element, "TABLE"))
    return document.draft


def lines(network: PlainBayesianNetwork) -> Iterator[str]:
    """Yield the lines of a network's file."""
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<BIF VERSION="0.3">\n<NETWORK>\n<NAME>unknown</NAME>'
    for variable in network.variables:
        yield f'<VARIABLE TYPE="nature">\n  <NAME>{escape(variable.name)}</NAME>'
        yield from (f"  <OUTCOME>{escape(str(state))}</OUTCOME>" for state in variable.states)
        yield "</VARIABLE>"
    for name, parents in network.parents.items():
        yield f"<DEFINITION>\n  <FOR>{escape(name)}</FOR>"
        yield from (f"  <GIVEN>{escape(parent)}</GIVEN>" for parent in parents)
        yield f"  <TABLE>{' '.join(rows_as_text(network.table(name)))}</TABLE>\n</DEFINITION>"
    yield "</NETWORK>\n</BIF>"
