"""Writing a circuit in any format."""

from sumprod.circuit import Circuit
from sumprod.errors import InputError
from sumprod.files import PathLike, write_text
from sumprod.formats import dot, jpc, spflow_writing
from sumprod.formats.endings import format_to_write


def write(circuit: Circuit, path: PathLike, format: str | None = None, *, numbered: bool = False) -> None:
    """Write a circuit as SPFlow's text, Juice's .jpc or Graphviz's DOT, gzipped if the path ends in ".gz".

    What the format cannot hold is refused. SPFlow's text holds few names and no labels of states; with `numbered` it
    gets V0, V1, ... and the positions of the states.
    """
    if not isinstance(circuit, Circuit):
        raise InputError(f"Expected a circuit and then a path, not {type(circuit).__name__}.")
    format = format_to_write(path, format)
    if numbered and format != "spflow":
        raise InputError(f"numbered applies only to the format 'spflow', and {path} is written as {format!r}.")
    if format == "spflow":
        lines = [spflow_writing.text_of(circuit, numbered)]
    elif format == "jpc":
        lines = list(jpc.lines(circuit))
    else:
        lines = list(dot.lines(circuit))
    write_text(path, "\n".join([*lines, ""]))
