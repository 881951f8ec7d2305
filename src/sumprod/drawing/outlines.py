"""The picture of a tree as an indented outline, with a row of boxes on each line."""

from collections.abc import Sequence
from typing import NamedTuple

from sumprod.drawing.pictures import BOX_HEIGHT, MARGIN, Arrow, Box, Picture, box_width

# Lengths are in pixels, and were chosen by eye.
_INDENT = 34
_LINE_HEIGHT = 32
_GAP = 6  # between the boxes of a line
_STEM_INSET = 12  # from the left edge of the parent's box
_BEND = 8
_HEAD_LENGTH = 7
_HEAD_HALF_WIDTH = 3


class Line(NamedTuple):
    """Some labels, of which the first is dashed, and the number of the earlier line that they hang from, if any."""

    labels: Sequence[str]
    parent: int | None = None


def outline(lines: Sequence[Line]) -> Picture:
    """Return the picture of some lines, each one indented under its parent."""
    boxes: list[Box] = []
    arrows: list[Arrow] = []
    first_boxes: list[Box] = []
    depths: list[int] = []
    for number, (labels, parent) in enumerate(lines):
        depths.append(0 if parent is None else depths[parent] + 1)
        row = _row(labels, left=MARGIN + depths[-1] * _INDENT, y=MARGIN + BOX_HEIGHT / 2 + number * _LINE_HEIGHT)
        if parent is not None:
            arrows.append(_elbow(first_boxes[parent], row[0]))
        first_boxes.append(row[0])
        boxes += row
    return Picture.around(boxes, arrows)


def _row(labels: Sequence[str], left: float, y: float) -> list[Box]:
    boxes: list[Box] = []
    for label in labels:
        width = box_width(label)
        boxes.append(Box(label, left + width / 2, y, width, is_dashed=not boxes))
        left += width + _GAP
    return boxes


def _elbow(parent: Box, child: Box) -> Arrow:
    """Return an arrow that goes down from one box, and then right to another."""
    stem = parent.left + _STEM_INSET
    neck = child.left - _HEAD_LENGTH
    down = [(stem, parent.bottom), *[(stem, child.y - _BEND)] * 3]
    right = [(stem, child.y), (stem, child.y), (neck, child.y)]
    head = [(neck, child.y - _HEAD_HALF_WIDTH), (neck, child.y + _HEAD_HALF_WIDTH), (child.left, child.y)]
    return Arrow(down + right, head)
