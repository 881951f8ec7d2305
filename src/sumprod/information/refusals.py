"""Trying the exact methods in turn, and saying why none applies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sumprod.errors import LimitError, StructureError

ADVICE = "Pass samples=10_000 for an estimate with its standard error."


@contextmanager
def advising(measure: str) -> Iterator[None]:
    """Add to a refusal what was refused, and what to do instead."""
    try:
        yield
    except (StructureError, LimitError) as error:
        raise type(error)(f"The {measure} cannot be computed exactly. {error} {ADVICE}") from None


def first_that_works(*ways: Callable[[], float]) -> float:
    """Return the answer of the first way that does not refuse, or refuse with the reasons of all."""
    errors = []
    for way in ways:
        try:
            return way()
        except (StructureError, LimitError) as error:
            errors.append(error)
    raise type(errors[0])(" ".join(map(str, errors)))
