"""Reading a circuit in any format."""

from collections.abc import Iterable

from sumprod import limits
from sumprod.circuit import Circuit
from sumprod.data.variables import Variable
from sumprod.errors import FileFormatError, InputError
from sumprod.files import PathLike, beside, ending_of, read_bytes, without_gz
from sumprod.formats import ace, ddnnf, deeprob, jpc, nnf, psdd, spflow
from sumprod.formats.endings import format_to_read
from sumprod.formats.finishing import GivenVariables, finished_circuit

Variables = int | Iterable[str | Variable] | None

_PICKLE_STARTS = (b"\x80", b"PK\x03\x04")  # protocol 2 and later, and the zip file in which PyTorch wraps one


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

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "either.nnf")
    ...     _ = path.write_text("nnf 5 4 3\\nL 1\\nL -1\\nL 2\\nA 2 1 2\\nO 1 2 0 3")
    ...     round(read(path, variables=["p", "q", "r"]).prob({"p": 1}), 4), count_models(path)
    (0.6667, 6)
    """
    data = _contents(path)
    has_options = any(option is not None for option in (format, variables, vtree, lmap))
    if _is_spc(data) and not has_options:
        return Circuit.load(path)
    format = format_to_read(path, format)
    source = str(path)
    count, given = _count_and_list(variables)
    for option, is_given, its_format in (
        ("vtree", vtree is not None, "psdd"),
        ("lmap", lmap is not None, "ace"),
        ("A count of variables", count is not None and given is None, "nnf"),
    ):
        if is_given and format != its_format:
            raise InputError(f"{option} applies only to the format {its_format!r}, and {path} is read as {format!r}.")

    if format == "nnf":
        return ddnnf.uniform_on_models(nnf.parse(data, source, count), given, is_count_given=count is not None)
    if format == "ace":
        draft, root = ace.parse(data, source, _literal_map(path, lmap))
    elif format == "psdd":
        draft, root = psdd.parse(data, source, _vtree(path, vtree))
    elif format == "spflow":
        draft, root = spflow.parse(data, source, given)
    elif format == "jpc":
        draft, root = jpc.parse(data, source)
    else:
        draft, root = deeprob.parse(data, source)
    return finished_circuit(draft, root, given)


def count_models(path: PathLike, variables: Variables = None) -> int:
    """Return the exact model count (#SAT) of the d-DNNF in a file of c2d or d4.

    d4 does not record how many `variables` there are; by default, the last is the largest in the file.
    """
    count, _ = _count_and_list(variables)
    return ddnnf.model_count(nnf.parse(_contents(path), str(path), count))


def _is_spc(data: bytes) -> bool:
    """Return whether a file is one of our own under another ending: a length in eight bytes, and then JSON."""
    return data[4:9] == b"\0\0\0\0{"


def _literal_map(circuit_path: PathLike, path: PathLike | None) -> ace.LiteralMap:
    path = path or beside(circuit_path, ".lmap")
    if path is None:
        expected = without_gz(circuit_path).with_suffix(".lmap")
        raise InputError(f"{circuit_path} needs Ace's literal map: {expected}, or `lmap`.")
    return ace.LiteralMap(_contents(path), str(path))


def _vtree(circuit_path: PathLike, path: PathLike | None) -> dict[int, psdd.Region] | None:
    path = path or beside(circuit_path, ".vtree")
    return None if path is None else psdd.parse_vtree(_contents(path), str(path))


def _count_and_list(variables: Variables) -> tuple[int | None, GivenVariables | None]:
    """Return how many variables the user gave and, unless that was all, the variables or their names."""
    if variables is None:
        return None, None
    if isinstance(variables, Iterable):
        given = list(variables)
        if not isinstance(variables, str | set) and all(isinstance(name, str | Variable) for name in given):
            return len(given), given
    elif hasattr(variables, "__index__") and variables >= 0:
        return int(variables), None
    raise InputError(f"variables must be a list of names or variables, or a count, not {variables!r}.")


def _contents(path: PathLike) -> bytes:
    data = read_bytes(path, limits.MAX_MODEL_BYTES)
    if data.startswith(_PICKLE_STARTS) or ending_of(path) in (".pkl", ".pickle"):
        raise FileFormatError(f"{path} is a pickle or an archive. It is not opened, because a pickle can run any code.")
    return data
