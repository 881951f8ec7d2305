"""Reading and writing other tools' circuits."""

import gzip
from collections.abc import Iterable
from pathlib import Path

from sumprod import limits
from sumprod.circuit import Circuit, load
from sumprod.data.variables import Variable
from sumprod.errors import FileFormatError, InputError, suggestion
from sumprod.files import PathLike, as_path, replacing
from sumprod.formats import ace, deeprob, dot, jpc, nnf, psdd, spflow
from sumprod.formats.draft import Draft, Names
from sumprod.tables.decoding import read_bytes

__all__ = ["count_models", "format_of", "read", "write"]

READABLE = ("spflow", "deeprob", "psdd", "jpc", "ace", "nnf")
WRITABLE = ("spflow", "jpc", "dot")
ENDINGS = {
    ".spflow": "spflow",
    ".txt": "spflow",
    ".json": "deeprob",
    ".psdd": "psdd",
    ".jpc": "jpc",
    ".ac": "ace",
    ".nnf": "nnf",
    ".dot": "dot",
    ".gv": "dot",
}
FORMULA_READERS = {".sdd": "read_sdd", ".cnf": "read_cnf", ".dimacs": "read_cnf"}  # in sumprod.logic

Variables = int | Iterable[str | Variable] | None


def format_of(path: PathLike) -> str | None:
    """Return the format that the ending of a file names, before any ".gz".

    >>> format_of("mnist.jpc.gz"), format_of("alarm.bif")
    ('jpc', None)
    """
    return ENDINGS.get(ending_of(path))


def ending_of(path: PathLike) -> str:
    """Return the ending of a file in lower case, before any ".gz"."""
    return _unzipped(path).suffix.lower()


def read(
    path: PathLike,
    format: str | None = None,
    *,
    variables: Variables = None,
    vtree: PathLike | None = None,
    lmap: PathLike | None = None,
) -> Circuit:
    """Return the circuit in a file of SPFlow, DeeProb-kit, a PSDD learner, Juice, Ace, c2d or d4, gzipped or not.

    Variables are ordered and named by the file's numbers. `variables` gives names or whole variables for them instead,
    or for an NNF file their count. A PSDD's `vtree` and Ace's `lmap` are by default the files of the same name.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "either.nnf")
    ...     _ = path.write_text("nnf 5 4 3\\nL 1\\nL -1\\nL 2\\nA 2 1 2\\nO 1 2 0 3")
    ...     round(read(path, variables=["p", "q", "r"]).prob({"p": 1}), 4), count_models(path)
    (0.6667, 6)
    """
    data = _contents(path)
    if data[4:9] == b"\0\0\0\0{" and (format, variables, vtree, lmap) == (None,) * 4:  # our own, under another ending
        return load(path)
    format, source = _format(path, format, READABLE), str(path)
    count, names = _count_and_names(variables)
    for option, is_given, own in (
        ("vtree", vtree is not None, "psdd"),
        ("lmap", lmap is not None, "ace"),
        ("A count of variables", count is not None and names is None, "nnf"),
    ):
        if is_given and format != own:
            raise InputError(f"{option} applies only to the format {own!r}, and {path} is read as {format!r}.")
    if format == "nnf":
        return _formula(*nnf.parse(data, source, count), names)
    if format == "ace":
        if (lmap := lmap or beside(path, ".lmap")) is None:
            raise InputError(f"{path} needs Ace's literal map: {_unzipped(path).with_suffix('.lmap')}, or `lmap`.")
        draft, root = ace.parse(data, source, ace.LiteralMap(_contents(lmap), str(lmap)))
        if root == nnf.FALSE:
            raise InputError(f"{path} is 0 everywhere, so it is no distribution.")
    elif format == "psdd":
        vtree = vtree or beside(path, ".vtree")
        draft, root = psdd.parse(data, source, psdd.parse_vtree(_contents(vtree), str(vtree)) if vtree else None)
    elif format == "spflow":
        draft, root = spflow.parse(data, source, names)
    else:
        draft, root = (jpc if format == "jpc" else deeprob).parse(data, source)
    return draft.circuit(root, names)


def count_models(path: PathLike, variables: Variables = None) -> int:
    """Return exactly how many assignments satisfy the formula in an NNF file of c2d or d4.

    d4 does not record how many `variables` there are; by default, the last is the largest in the file.
    """
    draft, root = nnf.parse(_contents(path), str(path), _count_and_names(variables)[0])
    if root == nnf.FALSE:
        return 0
    if draft.variables:
        _formula(draft, root, None)
    return nnf.model_count(draft, root)


def write(circuit: Circuit, path: PathLike, format: str | None = None, *, numbered: bool = False) -> None:
    """Write a circuit as SPFlow's text, Juice's .jpc or Graphviz's DOT, gzipped if the path ends in ".gz".

    What the format cannot hold is refused. SPFlow's text holds few names and no labels of states; with `numbered` it
    gets V0, V1, ... and the positions of the states.
    """
    if not isinstance(circuit, Circuit):
        raise InputError(f"Expected a circuit and then a path, not {type(circuit).__name__}.")
    format = _format(path, format, WRITABLE)
    if format == "spflow":
        text = spflow.text_of(circuit, numbered)
    elif numbered:
        raise InputError(f"numbered applies only to the format 'spflow', and {path} is written as {format!r}.")
    else:
        text = "\n".join([*(jpc if format == "jpc" else dot).lines(circuit), ""])
    with replacing(path) as scratch:
        scratch.write_bytes(
            text.encode() if _unzipped(path) == as_path(path) else gzip.compress(text.encode(), 6, mtime=0)
        )


def _formula(draft: Draft, root: int, names: Names | None) -> Circuit:
    """Return the uniform distribution on the models of a formula."""
    if root == nnf.FALSE:
        raise InputError(f"The formula in {draft.source} has no model, so it is no distribution.")
    circuit = draft.circuit(root, names)
    nnf.require_deterministic(draft, root, circuit)
    return circuit


def _format(path: PathLike, format: str | None, choices: tuple[str, ...]) -> str:
    name, verb = format or format_of(path), "read" if choices is READABLE else "written"
    if name is None and verb == "read" and (reader := FORMULA_READERS.get(ending_of(path))):
        raise InputError(f"{path} holds a logical constraint, which sumprod.logic.{reader} reads.")
    if name is None:
        raise InputError(f"The ending of {path} names no format of circuits, so give one. {suggestion(None, choices)}")
    if name not in choices:
        raise InputError(f"The format {name!r} cannot be {verb}. {suggestion(name, choices)}")
    return name


def _count_and_names(variables: Variables) -> tuple[int | None, Names | None]:
    if variables is None:
        return None, None
    if isinstance(variables, Iterable):
        names = list(variables)
        if not isinstance(variables, str | set) and all(isinstance(name, str | Variable) for name in names):
            return len(names), names
    elif hasattr(variables, "__index__") and variables >= 0:
        return int(variables), None
    raise InputError(f"variables must be a list of names or variables, or a count, not {variables!r}.")


def _contents(path: PathLike) -> bytes:
    data = read_bytes(path, limits.MAX_MODEL_BYTES)
    # From protocol 2 on a pickle starts with its version, and PyTorch wraps one in a zip file.
    if data.startswith((b"\x80", b"PK\x03\x04")) or ending_of(path) in (".pkl", ".pickle"):
        raise FileFormatError(f"{path} is a pickle or an archive. It is not opened, because a pickle can run any code.")
    return data


def _unzipped(path: PathLike) -> Path:
    whole = as_path(path)
    return whole.with_suffix("") if whole.suffix.lower() == ".gz" else whole


def beside(path: PathLike, ending: str) -> Path | None:
    """Return the file that differs from another only in its ending, gzipped or not, if there is one."""
    plain = _unzipped(path).with_suffix(ending)
    return next((option for option in (plain, Path(f"{plain}.gz")) if option.exists()), None)
