"""Files with one record on each line, whose nodes refer to earlier ones by id."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from sumprod.decoding import plain_text
from sumprod.errors import InputError
from sumprod.formats.draft import Draft

Item = TypeVar("Item")


def lines_of(data: bytes) -> list[str]:
    """Return the lines of a file."""
    return plain_text(data).split("\n")


def for_each_record(lines: list[str], draft: Draft, take: Callable[..., None], expected: str) -> None:
    """Call `take` with the fields of each line that is no comment. A ValueError or IndexError marks it as malformed."""
    for number, line in enumerate(lines, 1):
        fields = line.split()
        if not fields or fields[0][0] == "c":
            continue
        draft.place = number
        try:
            take(*fields)
        except InputError:
            raise
        except (ValueError, IndexError):
            draft.fail(f"Expected {expected}, but found {line.strip()[:60]!r}.")


def counted(fields: tuple[str, ...], size: int = 1) -> tuple[str, ...]:
    """Return the fields after the first, which must say how many groups of `size` they are."""
    if int(fields[0]) * size != len(fields) - 1:
        raise ValueError
    return fields[1:]


class Ids(Generic[Item]):
    """What each id in a file stands for. The last one to be defined is the root."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.items: dict[int, Item] = {}

    def define(self, name: str | int, item: Item) -> None:
        """Give an id its meaning."""
        number = int(name)
        if number in self.items:
            self.draft.fail(f"The id {number} is defined twice.")
        self.items[number] = item

    def find(self, names: Iterable[str]) -> list[Item]:
        """Return the meanings of some ids."""
        try:
            return [self.items[int(name)] for name in names]
        except KeyError as error:
            self.draft.fail(f"The id {error} is not defined on an earlier line.")

    def root(self, declared: int | None = None) -> Item:
        """Return the last item. A file that lacks its end still has one, so there must be as many as are declared."""
        if not self.items:
            self.draft.fail("The file holds no node.")
        if declared is not None and declared > len(self.items):
            self.draft.fail(f"The header announces {declared} nodes, but there are {len(self.items)}. Is it cut short?")
        return next(reversed(self.items.values()))
