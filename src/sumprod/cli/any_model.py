"""Opening any kind of model, for the commands that only ask questions and so need no plain circuit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sumprod as sp
from sumprod.cli.loading import read_foreign
from sumprod.errors import InputError

_NOT_FOR_QUESTIONS = {
    "conditional circuit": "whose answers depend on inputs. Ask it from Python, or save model(x).circuit(row)",
    "interventional circuit": "whose answers depend on actions. Ask it from Python",
    "guide": "which is for the command generate",
}


def load_any_model(path: Path, mentions: Sequence[str] | None = None) -> "sp.Model":
    """Return the model in a file.

    `mentions` are the variables and conditions of one question, as they were typed. A hidden Markov model is unrolled
    as far as they reach.
    """
    from sumprod import storage

    foreign = read_foreign(path)
    if foreign is not None:
        return foreign
    kind = storage.kind_of(path)
    if kind in _NOT_FOR_QUESTIONS:
        raise InputError(f"{path} holds a sumprod {kind}, {_NOT_FOR_QUESTIONS[kind]}.")
    saved: Any = sp.load(path)
    if kind == "hidden Markov model":
        return saved.to_circuit(_length_for(path, mentions), hidden=True)
    return saved.to_circuit() if kind == "knowledge graph" else saved


def _length_for(path: Path, mentions: Sequence[str] | None) -> int:
    from sumprod.cli.conditions import OPERATOR
    from sumprod.sequences.steps import length_covering

    if mentions is None:
        raise InputError(
            f"{path} holds a hidden Markov model, whose sequences have any length, and this command needs fixed "
            "columns. From Python, save model.to_circuit(length)."
        )
    return length_covering(OPERATOR.split(text)[0].strip() for text in mentions)
