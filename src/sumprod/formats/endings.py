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


def format_to_read(path: PathLike, format: str | None) -> str:
    """Return the format that is given or that the ending names, if it can be read."""
    if not format and ending_of(path) in FORMULA_READERS:
        reader = FORMULA_READERS[ending_of(path)]
        raise InputError(f"{path} holds a logical constraint, which sumprod.logic.{reader} reads.")
    return _chosen_format(path, format, READABLE, "read")


def format_to_write(path: PathLike, format: str | None) -> str:
    """Return the format that is given or that the ending names, if it can be written."""
    return _chosen_format(path, format, WRITABLE, "written")


def _chosen_format(path: PathLike, format: str | None, choices: tuple[str, ...], participle: str) -> str:
    name = format or format_of(path)
    if name is None:
        raise InputError(f"The ending of {path} names no format of circuits, so give one. {suggestion(None, choices)}")
    if name not in choices:
        raise InputError(f"The format {name!r} cannot be {participle}. {suggestion(name, choices)}")
    return name
