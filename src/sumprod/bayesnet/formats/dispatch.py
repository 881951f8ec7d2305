"""Reading and writing a network in the format that the ending of its file names."""

import codecs
from types import ModuleType
from typing import Any

from sumprod import limits
from sumprod.bayesnet.core.networks import PlainBayesianNetwork, PlainMarkovNetwork
from sumprod.bayesnet.formats import bif, hugin, notes, uai, xdsl, xmlbif
from sumprod.errors import InputError, suggestion
from sumprod.files import PathLike, ending_of, read_bytes, write_text

# By name, and by the ending of a file.
FORMATS: dict[str, ModuleType] = {
    "bif": bif,
    "xmlbif": xmlbif,
    "bifxml": xmlbif,
    "xml": xmlbif,
    "hugin": hugin,
    "net": hugin,
    "xdsl": xdsl,
    "uai": uai,
}


def is_network_file(path: PathLike) -> bool:
    """Return whether the ending of a file names a network format."""
    return ending_of(path)[1:] in FORMATS


def read_bayesian(path: PathLike, format: str | None = None) -> PlainBayesianNetwork:
    """Return the network in a BIF, XMLBIF, Hugin, XDSL or UAI file, gzipped or not. The ending tells the format."""
    module, data = _module(path, format), _contents(path)
    if module is bif and data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):  # Weka gives XMLBIF this ending
        module = xmlbif
    return notes.restored(module.parse(data, str(path)).network(), data, str(path))


def read_markov(path: PathLike) -> PlainMarkovNetwork:
    """Return the product of the tables in a UAI file, MARKOV or BAYES. Variables are "0", "1", ...; states 0, 1, ..."""
    return uai.parse_markov(_contents(path), str(path))


def holds_markov_network(path: PathLike) -> bool:
    """Return whether a file says that it holds a Markov network."""
    return ending_of(path) == ".uai" and uai.is_markov(_contents(path), str(path))


def read_evidence(path: PathLike) -> dict[str, int]:
    """Return the observations in a UAI evidence file, as conditions for a query."""
    return uai.parse_evidence(_contents(path), str(path))


def write(network: PlainBayesianNetwork | PlainMarkovNetwork, path: PathLike, format: str | None = None) -> None:
    """Write a network with all its digits, gzipped if the path ends in ".gz". Only UAI holds Markov networks."""
    module = _module(path, format)
    if not isinstance(network, PlainBayesianNetwork | PlainMarkovNetwork):
        raise InputError(f"Expected a network and then a path, not {type(network).__name__}.")
    note: dict[str, Any] = {}
    if isinstance(network, PlainBayesianNetwork):
        if module is not uai:
            network, note = notes.with_legal_names(network, module.LEGAL_NAME, module.LEGAL_STATE)
        note |= {} if network.causal else {"causal": False}
    elif module is not uai:
        raise InputError(f"Cannot write {path}: only the UAI format holds Markov networks.")
    comments = [module.COMMENT.format(notes.as_text(note))] if note else []
    write_text(path, "\n".join([*module.lines(network), *comments, ""]))


def _module(path: PathLike, format: str | None) -> ModuleType:
    name = ending_of(path)[1:] if format is None else format
    if not isinstance(name, str) or name not in FORMATS:
        problem = f"The ending of {path} names no network format" if format is None else f"{format!r} is not a format"
        raise InputError(f"{problem}. {suggestion(None, FORMATS)}")
    return FORMATS[name]


def _contents(path: PathLike) -> bytes:
    return read_bytes(path, limits.MAX_MODEL_BYTES)
