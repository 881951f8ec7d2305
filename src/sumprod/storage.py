"""The `.spc` file: a graph and its parameters as safetensors, with a JSON description. Nothing in it is ever run."""

import dataclasses
import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from sumprod import leaves
from sumprod.arrays import Floats
from sumprod.data.schema import Schema
from sumprod.data.variables import Binary, Count, Date, Discrete, Integer, Real, Variable
from sumprod.errors import FileFormatError, InputError
from sumprod.files import PathLike, as_path, replacing
from sumprod.graph.graph import Arrays, Graph

VERSION = 1
SQUARE = "signed square"  # a kind of file

_LOADERS = {
    "model": "sumprod.load",
    SQUARE: "sumprod.algebra.SquaredCircuit.load",
    "hidden Markov model": "sumprod.structures.HMM.load",
    "guide": "sumprod.nn.Guide.load",
    "knowledge graph": "sumprod.nn.KnowledgeGraph.load",
}
_DAMAGE = (
    safetensors.SafetensorError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    RecursionError,
)
_VARIABLES = {kind.__name__: kind for kind in (Binary, Count, Date, Discrete, Integer, Real)}
_FAMILIES = {name: getattr(leaves, name) for name in leaves.__all__}


def write(path: PathLike, graph: Graph, parameters: Floats, notes: Mapping[str, Any], kind: str = "model") -> None:
    """Save a circuit. The file is replaced only once the new one is complete."""
    description = {
        "variables": [_describe(variable, _VARIABLES) for variable in graph.schema.variables],
        "left_out": graph.schema.left_out,
        "families": [_describe(family, _FAMILIES) for family in graph.families],
        "notes": dict(notes),
    }
    tensors = {name: _narrowed(array) for name, array in graph.arrays._asdict().items()}
    write_tensors(path, kind, {**tensors, "parameters": parameters}, description)


def read(path: PathLike, kind: str = "model") -> tuple[Graph, Floats, dict[str, Any]]:
    """Return the graph, parameters and notes in a file. They are checked when they become a circuit."""
    with reading(path, kind) as (tensors, description):
        _check_states(description["variables"])
        variables = [_VARIABLES[fields.pop("type")](**fields) for fields in description["variables"]]
        families = tuple(_FAMILIES[fields.pop("type")](**fields) for fields in description["families"])
        arrays = Arrays._make(tensors[name].astype(np.int64, casting="safe") for name in Arrays._fields)
        graph = Graph(Schema(variables, map(str, description["left_out"])), families, arrays)
        return graph, tensors["parameters"].astype(np.float64, casting="equiv", copy=False), dict(description["notes"])


def write_tensors(path: PathLike, kind: str, arrays: Mapping[str, np.ndarray], description: Any) -> None:
    """Save arrays and a JSON description under a checksum. `kind` says what they are, such as "checkpoint"."""
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    tensors["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    metadata = {"sumprod": json.dumps({"version": VERSION, "kind": kind, "checksum": _checksum(tensors)})}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(tensors, metadata))


@contextmanager
def reading(path: PathLike, kind: str) -> Iterator[tuple[dict[str, np.ndarray], Any]]:
    """Yield the arrays and the description in a file. A block that cannot use them is reported as a damaged file."""
    if not as_path(path).is_file():
        raise InputError(f"There is no {kind} file {path}.")
    try:
        with safetensors.safe_open(as_path(path), "numpy") as file:
            header = json.loads((file.metadata() or {})["sumprod"])
            if header["version"] > VERSION:
                raise FileFormatError(f"{path} has format version {header['version']}; upgrade sumprod to open it.")
            if (found := header.get("kind", "model")) != kind:
                advice = f" {_LOADERS[found]} reads it." if found in _LOADERS else ""
                raise FileFormatError(f"{path} holds a sumprod {found}, not a {kind}.{advice}")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(tensors) != header["checksum"]:
            raise FileFormatError(f"{path} is damaged: its contents do not match its checksum.")
        yield tensors, json.loads(tensors["description"].tobytes())
    except FileFormatError:
        raise
    except _DAMAGE as error:
        raise FileFormatError(f"{path} is not a sumprod {kind}, or is cut short or damaged ({error}).") from None


def _check_states(variables: list[dict[str, Any]]) -> None:
    """Raise for what JSON can spell but no table holds: half a character, or a number beyond the range of floats."""
    json.dumps(variables, ensure_ascii=False).encode()
    for fields in variables:  # this also refuses a count of states, which would take memory that the file does not
        np.array([state for state in fields.get("states", ()) if isinstance(state, int)], float)


def _describe(item: Variable | leaves.Family, known: Mapping[str, type]) -> dict[str, Any]:
    name = type(item).__name__
    if known.get(name) is not type(item):
        raise InputError(f"A circuit with a {name} cannot be saved, because sumprod could not open it again.")
    fields = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    return {"type": name, **({"name": item.name} if isinstance(item, Binary) else fields)}


def _narrowed(array: np.ndarray) -> np.ndarray:
    """Return integers from -1 up in the smallest signed type that holds them."""
    return array.astype(np.min_scalar_type(-1 - int(array.max(initial=0))))


def _checksum(tensors: Mapping[str, np.ndarray]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].data, checksum)
    return checksum
