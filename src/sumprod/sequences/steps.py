"""The names of a sequence's variables: x0, x1, ... for its tokens, and z0, z1, ... for its hidden states."""

import re
from collections.abc import Iterable

from sumprod.data.schema import name_of
from sumprod.errors import InputError

TOKEN = "x"
HIDDEN = "z"

_STEP_NAME = re.compile(rf"([{TOKEN}{HIDDEN}])(0|[1-9][0-9]*)")


def step_of(name: str, letters: str = TOKEN + HIDDEN) -> int | None:
    """Return the step that a name stands for, or None unless it is one of some letters and a number.

    >>> step_of("x12"), step_of("z3", TOKEN), step_of("age")
    (12, None, None)
    """
    match = _STEP_NAME.fullmatch(name)
    return int(match[2]) if match and match[1] in letters else None


def length_covering(variables: Iterable[object]) -> int:
    """Return the least length, from 1 up, of a sequence that has some variables."""
    length = 1
    for variable in variables:
        name = name_of(variable)  # type: ignore[arg-type]  # it takes anything as its text
        step = step_of(name)
        if step is None:
            raise InputError(
                f"The model has no variable {name!r}. Its tokens are x0, x1 and so on, and its hidden states z0, z1 "
                "and so on."
            )
        length = max(length, step + 1)
    return length
