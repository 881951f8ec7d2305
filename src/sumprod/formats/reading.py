"""Reading a circuit in any format."""

from collections.abc import Iterable

from sumprod import limits
from sumprod.circuit import Circuit
from sumprod.data.variables import Variable
from sumprod.errors import FileFormatError, InputError
from sumprod.files import PathLike, beside, ending_of, read_bytes, without_gz
from sumprod.formats import ace, deeprob, jpc, nnf, psdd, spflow
from sumprod.formats.draft import Draft, Names
from sumprod.formats.endings import READABLE, chosen_format

Variables = int | Iterable[str | Variable] | None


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
    if data[4:9] == b"\0\0\0\0{" and (format, variables, vtree, lmap) == (None,) * 4:  # our own, under another ending
        return Circuit.load(path)
    format, source = chosen_format(path, format, READABLE), str(path)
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
            raise InputError(f"{path} needs Ace's literal map: {without_gz(path).with_suffix('.lmap')}, or `lmap`.")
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


def _formula(draft: Draft, root: int, names: Names | None) -> Circuit:
    """Return the uniform distribution on the models of a formula."""
    if root == nnf.FALSE:
        raise InputError(f"The formula in {draft.source} has no model, so it is no distribution.")
    circuit = draft.circuit(root, names)
    nnf.require_deterministic(draft, root, circuit)
    return circuit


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
