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
    """A read-only dictionary by variable name.

    All the numbers are computed at once. Each is wrapped for pandas only when it is looked up, because with hundreds of
    variables the wrapping takes longer than the inference.
    """

    def __init__(self, variables: Sequence[Variable], wrap: Callable[[int], Answer]) -> None:
        self._places = {variable.name: place for place, variable in enumerate(variables)}
        self._wrap = wrap
        self._wrapped: dict[str, Answer] = {}

    def __getitem__(self, name: Name) -> Answer:
        text = name_of(name)
        if text not in self._places:
            raise _NoAnswerError(f"{text!r} is not among the discrete variables asked for. {suggestion(text, self)}")
        if text not in self._wrapped:
            self._wrapped[text] = self._wrap(self._places[text])
        return self._wrapped[text]

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[type, tuple[dict[str, Answer]]]:
        return dict, (dict(self),)
