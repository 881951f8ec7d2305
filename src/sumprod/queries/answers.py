"""One answer for each of several variables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from sumprod.data.schema import Name, name_of
from sumprod.data.variables import Variable
from sumprod.errors import InputError, suggestion

Answer = TypeVar("Answer")


class _NoAnswerError(InputError, KeyError):
    __str__ = InputError.__str__  # KeyError would put the message in quotes


class Answers(Mapping[str, Answer]):
    """A read-only dictionary by variable name. `wrap(i)` gives the answer for the i-th variable.

    All the numbers are computed at once. Each is wrapped for pandas only when it is looked up, because with hundreds of
    variables the wrapping takes longer than the inference.
    """

    def __init__(self, variables: Sequence[Variable], wrap: Callable[[int], Answer]) -> None:
        self._numbers = {variable.name: number for number, variable in enumerate(variables)}
        self._wrap = wrap
        self._wrapped: dict[str, Answer] = {}

    def __getitem__(self, variable: Name) -> Answer:
        name = name_of(variable)
        if name not in self._numbers:
            raise _NoAnswerError(f"{name!r} is not among the discrete variables asked for. {suggestion(name, self)}")
        if name not in self._wrapped:
            self._wrapped[name] = self._wrap(self._numbers[name])
        return self._wrapped[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[type, tuple[dict[str, Answer]]]:
        """Pickle as a plain dictionary, since `wrap` is a closure."""
        return dict, (dict(self),)
