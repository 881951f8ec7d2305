"""XMLBIF 0.3, the XML form of the Bayesian Interchange Format."""

import re
from collections.abc import Iterator
from html import escape

from sumprod.bayesnet.core.networks import PlainBayesianNetwork
from sumprod.bayesnet.formats import markup
from sumprod.bayesnet.formats.draft import rows_as_text

COMMENT = markup.COMMENT
LEGAL_NAME = LEGAL_STATE = re.compile(r"(?!\s).+(?<!\s)")  # space at the ends would be lost


def parse(text: str, source: str) -> PlainBayesianNetwork:
    """Return the network in a file."""
    document = markup.Document(text, source, root_tag="BIF")
    draft = document.draft
    document.allow(document.root, ["NETWORK"])
    network = document.only(document.root, "NETWORK")
    document.allow(network, ["NAME", "PROPERTY", "VARIABLE", "DEFINITION"])
    for variable in network.findall("VARIABLE"):
        document.allow(variable, ["NAME", "OUTCOME", "PROPERTY"])
        name = document.text(document.only(variable, "NAME"))
        kind = variable.get("TYPE", variable.get("type", "nature"))
        if kind.lower() not in ("nature", "chance", "discrete"):
            draft.fail(f"{name} is of the type {kind!r}, which is not supported; only 'nature' is.", variable)
        draft.declare(name, list(map(document.text, variable.findall("OUTCOME"))), variable)
    for definition in network.findall("DEFINITION"):
        document.allow(definition, ["FOR", "GIVEN", "TABLE", "PROPERTY"])
        family = [*definition.findall("GIVEN"), document.only(definition, "FOR")]
        scope = draft.scope(list(map(document.text, family)), definition)
        document.define(scope, document.only(definition, "TABLE"))
    return draft.network()


def lines(network: PlainBayesianNetwork) -> Iterator[str]:
    """Yield the lines of a network's file."""
    yield markup.DECLARATION
    yield '<BIF VERSION="0.3">\n<NETWORK>\n<NAME>unknown</NAME>'
    for variable in network.variables:
        yield '<VARIABLE TYPE="nature">'
        yield f"  <NAME>{escape(variable.name)}</NAME>"
        yield from (f"  <OUTCOME>{escape(str(state))}</OUTCOME>" for state in variable.states)
        yield "</VARIABLE>"
    for child, parents in network.parents.items():
        yield "<DEFINITION>"
        yield f"  <FOR>{escape(child)}</FOR>"
        yield from (f"  <GIVEN>{escape(parent)}</GIVEN>" for parent in parents)
        yield f"  <TABLE>{' '.join(rows_as_text(network.table(child)))}</TABLE>"
        yield "</DEFINITION>"
    yield "</NETWORK>\n</BIF>"
