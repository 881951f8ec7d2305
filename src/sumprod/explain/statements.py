"""A tree of context-specific independences, as sentences, a table and a picture."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from sumprod.drawing import pictures
from sumprod.explain.rules import Rule, joined
from sumprod.files import PathLike
from sumprod.wording import clipped, listed

_MOST_LINES, _MOST_BLOCKS = 40, 6  # of a picture
_INDENT, _LINE, _GAP = 34, 32, 6  # in pixels


@dataclass(frozen=True, eq=False)
class Statement:
    """That some blocks of columns are independent of each other, where a rule and all those above it hold."""

    parent: "Statement | None" = field(repr=False)
    rule: Rule
    blocks: tuple[tuple[str, ...], ...]
    precision: float  # among the parent's rows: of those that meet the rule, the share that the model sends here
    recall: float  # of those that the model sends here, the share that meet the rule
    support: int  # the number of rows that the model sends here, and that meet all the rules down to here
    refuted: bool  # whether the rows that meet the context show a dependence between the blocks
    fixed: frozenset[str]  # the columns that have one value in those rows, or none

    def meets(self, min_precision: float, min_recall: float, min_support: float) -> bool:
        """Return whether the figures reach some bounds."""
        return self.precision >= min_precision and self.recall >= min_recall and self.support >= min_support

    @cached_property
    def path(self) -> list["Statement"]:
        """The statements from the top down to this one."""
        path = [self]
        while path[-1].parent is not None:
            path.append(path[-1].parent)
        return path[::-1]

    @cached_property
    def context(self) -> tuple[Rule, ...]:
        """Rules that all hold: the plain conditions on the path as one, and then each rule with alternatives."""
        rules = [own.rule for own in self.path]
        plain = joined(condition for rule in rules if len(rule.clauses) == 1 for condition in rule.clauses[0])
        return tuple([Rule((plain,))] * bool(plain) + [rule for rule in rules if len(rule.clauses) > 1])

    @cached_property
    def free_blocks(self) -> list[list[str]]:
        """The blocks without the fixed columns, whose independence goes without saying or cannot be checked."""
        return [free for block in self.blocks if (free := [name for name in block if name not in self.fixed])]

    @property
    def says_something(self) -> bool:
        """Whether two blocks are left; otherwise the statement only narrows the context for those below it."""
        return len(self.free_blocks) > 1

    @property
    def where(self) -> str:
        """The context in words."""
        is_nested = len(self.context) > 1
        return " and ".join(f"({r})" if is_nested and len(r.clauses) > 1 else str(r) for r in self.context)

    def __str__(self) -> str:
        opening = f"Where {self.where}" if self.context else "In all rows"
        if not self.says_something:
            return f"{opening}: no columns come apart."
        blocks = [own[0] if len(own) == 1 else f"the group ({listed(own, 8, ', ')})" for own in self.free_blocks]
        subject = listed(blocks, 12)
        if self.refuted:
            return f"{opening}: this part of the model treats {subject} as independent, but the table disagrees."
        return f"{opening}: {subject} are independent."


@dataclass(frozen=True, repr=False)
class ContextTree:
    """The statements of one component of a model, each before those below it, and how many rows they come from."""

    statements: tuple[Statement, ...]
    rows: int
    component: int = 0
    components: int = 1

    def compressed(self, min_precision: float = 0.7, min_recall: float = 0.7, min_support: float = 0) -> "ContextTree":
        """Return the tree without the statements that fall short, and without all those below them."""
        kept: dict[Statement | None, None] = {None: None}
        for own in self.statements:
            if own.meets(min_precision, min_recall, min_support) and own.parent in kept:
                kept[own] = None
        return replace(self, statements=tuple(own for own in kept if own is not None))

    def sentences(self) -> list[str]:
        """Return each independence that the table does not refute."""
        return [str(own) for own in self.statements if own.says_something and not own.refuted]

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each statement. `parent` is the number of another row."""
        numbers = {own: number for number, own in enumerate(self.statements)}
        figures = ["blocks", "precision", "recall", "support", "refuted"]
        records = [
            [own.parent and numbers[own.parent], str(own.rule), *(getattr(own, name) for name in figures), str(own)]
            for own in self.statements
        ]
        return pd.DataFrame(records, columns=["parent", "rule", *figures, "sentence"]).astype({"parent": "Int64"})

    def draw(self, path: PathLike) -> None:
        """Write a picture of the 40 statements with the most rows, as SVG, PNG or PDF."""
        pictures.save(self._picture(), path)

    def _repr_svg_(self) -> str:
        return pictures.svg_of(self._picture())

    def __repr__(self) -> str:
        part = f", component {self.component} of {self.components}" if self.components > 1 else ""
        return f"<ContextTree: {len(self.statements):,} statements from {self.rows:,} rows{part}>"

    def __str__(self) -> str:
        lines = [
            f"{'  ' * (len(own.path) - 1)}{own} [{own.support:,} rows, precision {own.precision:.2f}, "
            f"recall {own.recall:.2f}]"
            for own in self._telling()
        ]
        return "\n".join([repr(self), *lines])

    def _telling(self) -> list[Statement]:
        """Return the statements that say something, or that lead to one that does."""
        needed = {step for own in self.statements if own.says_something for step in own.path}
        return [own for own in self.statements if own in needed]

    def _picture(self) -> pictures.Picture:
        """Return an outline: on each line a rule, dashed, and then the blocks that are independent where it holds."""
        telling = self._telling()
        largest = set(sorted(telling, key=lambda own: -own.support)[:_MOST_LINES])
        boxes = _line([f"all {self.rows:,} rows"], 0, 0)
        rules: dict[Statement | None, pictures.Box] = {None: boxes[0]}
        curves, heads = [], []
        for own in filter(largest.__contains__, telling):
            labels = [f"{clipped(own.rule, 70)} · {own.support:,} rows"]
            if own.says_something and not own.refuted:
                blocks = [listed([clipped(name, 24) for name in block], 1, ", ") for block in own.free_blocks]
                hidden = len(blocks) - _MOST_BLOCKS
                labels += blocks if hidden < 2 else [*blocks[:_MOST_BLOCKS], f"{hidden:,} more"]
            line, above = _line(labels, len(own.path), len(rules)), rules[own.parent]
            left, x, y = line[0].x - line[0].width / 2, above.x - above.width / 2 + 12, line[0].y
            curves.append([(x, above.y + 13), *[(x, y - 8)] * 3, (x, y), (x, y), (left - 7, y)])
            heads.append([(left - 7, y - 3), (left - 7, y + 3), (left, y)])
            rules[own] = line[0]
            boxes += line
        if len(largest) < len(telling):
            boxes += _line([f"{len(telling) - len(largest):,} smaller contexts are not drawn"], 0, len(rules))
        return pictures.Picture(max(b.x + b.width / 2 for b in boxes) + 12, boxes[-1].y + 25, boxes, curves, heads)


def _line(labels: Sequence[str], depth: int, number: int) -> list[pictures.Box]:
    boxes: list[pictures.Box] = []
    left = 12.0 + depth * _INDENT
    for label in labels:
        width = pictures.box_width(label)
        boxes.append(pictures.Box(label, left + width / 2, 25 + number * _LINE, width, not boxes))
        left += width + _GAP
    return boxes
