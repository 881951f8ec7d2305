"""Boxes and arrows as SVG, which needs no other program, or as PNG and PDF, which need only Matplotlib."""

import unicodedata
from html import escape
from pathlib import Path
from typing import NamedTuple

from sumprod.errors import InputError, MissingExtraError, suggestion
from sumprod.files import PathLike, as_path, replacing

ENDINGS = (".svg", ".png", ".pdf")
BOX_HEIGHT, _FONT_SIZE = 26, 12  # in pixels
_INK, _LINE, _FILL = "#1b2733", "#5b6b7b", "#e6eff8"

Point = tuple[float, float]


class Box(NamedTuple):
    """A label, with the centre and the width of its frame."""

    label: str
    x: float
    y: float
    width: float
    is_latent: bool


class Picture(NamedTuple):
    """Boxes and arrows, placed in pixels from the top left."""

    width: float
    height: float
    boxes: list[Box]
    curves: list[list[Point]]  # a start, then three points for each cubic piece
    heads: list[list[Point]]


def save(picture: Picture, path: PathLike) -> None:
    """Write a picture as SVG, PNG or PDF."""
    ending = as_path(path).suffix.lower()
    if ending not in ENDINGS:
        raise InputError(f"The ending of {path} names no kind of picture. {suggestion(None, ENDINGS)}")
    with replacing(path) as scratch:
        if ending == ".svg":
            scratch.write_text(svg_of(picture), encoding="utf-8")
        else:
            _plot(picture, scratch)


def svg_of(picture: Picture) -> str:
    """Return any picture as SVG."""
    width, height, boxes, curves, heads = picture

    def listed(points: list[Point]) -> str:
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)

    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" font-family="Helvetica, Arial, sans-serif" font-size="{_FONT_SIZE}">',
        '<rect width="100%" height="100%" fill="white"/>',
        *(f'<path d="M{listed(curve[:1])} C{listed(curve[1:])}" fill="none" stroke="{_LINE}"/>' for curve in curves),
        *(f'<polygon points="{listed(head)}" fill="{_LINE}"/>' for head in heads),
    ]
    for label, x, y, size, is_latent in boxes:
        paint = 'fill="white" stroke-dasharray="4 3"' if is_latent else f'fill="{_FILL}"'
        lines += [
            f'<rect x="{x - size / 2:.1f}" y="{y - BOX_HEIGHT / 2:.1f}" width="{size:.1f}" height="{BOX_HEIGHT}" '
            f'rx="7" stroke="{_LINE}" {paint}/>',
            f'<text x="{x:.1f}" y="{y + 4:.1f}" text-anchor="middle" fill="{_INK}">{escape(label)}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])


def box_width(label: str) -> float:
    """Return a width that holds the label in any common sans-serif font."""
    ems = sum(
        1.05 if letter in "MWmw@%" or unicodedata.east_asian_width(letter) in "WF" else 0.7 if letter.isupper() else 0.6
        for letter in label
    )
    return _FONT_SIZE * ems + 16


def _plot(picture: Picture, path: Path) -> None:
    try:
        from matplotlib import figure, patches
        from matplotlib.path import Path as Outline
    except ImportError:
        raise MissingExtraError("PNG and PDF need Matplotlib: pip install 'sumprod[plot]'. SVG does not.") from None

    width, height, boxes, curves, heads = picture
    canvas = figure.Figure((width / 72, height / 72))
    axes = canvas.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    for curve, head in zip(curves, heads, strict=True):
        outline = Outline(curve, [Outline.MOVETO] + [Outline.CURVE4] * (len(curve) - 1))
        axes.add_artist(patches.PathPatch(outline, fill=False, edgecolor=_LINE))
        axes.add_artist(patches.Polygon(head, facecolor=_LINE))
    for label, x, y, size, is_latent in boxes:
        corner, shape = (x - size / 2, y - BOX_HEIGHT / 2), "round,pad=0,rounding_size=7"
        box = patches.FancyBboxPatch(corner, size, BOX_HEIGHT, boxstyle=shape, edgecolor=_LINE)
        box.set(facecolor="white" if is_latent else _FILL, linestyle="--" if is_latent else "-")
        axes.add_artist(box)
        axes.text(x, y + 4, label, ha="center", size=_FONT_SIZE, color=_INK, parse_math=False, usetex=False)
    # Twice the screen's resolution, less where that would pass 50 million pixels or the width that PNG allows.
    canvas.savefig(path, dpi=72 * min(2, (5e7 / (width * height)) ** 0.5, 6e4 / max(width, height)))
