"""The formats of circuits, and the endings of files that name them."""

from sumprod.errors import InputError, suggestion
from sumprod.files import PathLike, ending_of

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


def format_of(path: PathLike) -> str | None:
    """Return the format that the ending of a file names, before any ".gz".

    >>> format_of("mnist.jpc.gz"), format_of("alarm.bif")
    ('jpc', None)
    """
    return ENDINGS.get(ending_of(path))


def chosen_format(path: PathLike, format: str | None, choices: tuple[str, ...]) -> str:
    """Return the format that is given or that the ending names, if it is among the READABLE or the WRITABLE."""
    name, verb = format or format_of(path), "read" if choices is READABLE else "written"
    if name is None and verb == "read" and (reader := FORMULA_READERS.get(ending_of(path))):
        raise InputError(f"{path} holds a logical constraint, which sumprod.logic.{reader} reads.")
    if name is None:
        raise InputError(f"The ending of {path} names no format of circuits, so give one. {suggestion(None, choices)}")
    if name not in choices:
        raise InputError(f"The format {name!r} cannot be {verb}. {suggestion(name, choices)}")
    return name
