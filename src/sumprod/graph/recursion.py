"""Memoised recursion over pairs of nodes, to any depth."""

from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

Answer = TypeVar("Answer")
Pair = tuple[int, int]
Steps = Generator[Pair, Answer | None, Answer | None]  # yields the pairs that it needs, and is sent their answers


def working_out(
    pair: Pair, steps_of: Callable[[int, int], Steps[Answer]], known: dict[Pair, Answer | None]
) -> Iterator[None]:
    """Put the answer for a pair into `known`, with those that it needs. Yield before each step, so a caller can stop.

    >>> def paths(across, down):
    ...     return (yield across - 1, down) + (yield across, down - 1) if across and down else 1
    >>> known = {}
    >>> steps = list(working_out((5000, 1), paths, known))
    >>> known[5000, 1]
    5001
    """
    stack = [(pair, steps_of(*pair))]
    answer = None
    while stack:
        yield
        current, steps = stack[-1]
        try:
            needed = steps.send(answer)
        except StopIteration as stop:
            answer = known[current] = stop.value
            stack.pop()
            continue
        answer = known.get(needed)
        if answer is None and needed not in known:
            stack.append((needed, steps_of(*needed)))
