"""Pictures of a network's arcs. SVG and DOT need no other program, and PNG and PDF need only Matplotlib."""

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from html import escape
from pathlib import Path
from typing import NamedTuple

from sumprod.bayesnet.arcs import Parents, arcs_of, topological_order
from sumprod.bayesnet.layout import MAX_STOPS, Routes, lay_out
from sumprod.errors import InputError, LimitError, MissingExtraError, require_type, suggestion
from sumprod.files import PathLike, as_path, replacing

_DRAWN = (".svg", ".png", ".pdf")
ENDINGS = (*_DRAWN, ".dot", ".gv")

_FONT_SIZE, _BOX_HEIGHT, _MARGIN, _ARROW = 12, 26, 12, 8  # in pixels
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


def draw(parents: Parents, path: PathLike, latents: Collection[str] = ()) -> None:
    """Write a picture of each variable's parents, in the format that the ending names. Latent variables are dashed."""
    require_type("The parents", parents, Mapping, "a dictionary, such as a network's parents")
    require_type("latents", latents, Collection, "a list of names")
    ending = as_path(path).suffix.lower()
    if ending not in ENDINGS:
        raise InputError(f"The ending of {path} names no kind of picture. {suggestion(None, ENDINGS)}")
    if ending in _DRAWN:
        save(picture_of(parents, latents), path)
    else:
        with replacing(path) as scratch:
            scratch.write_text(dot(parents, latents), encoding="utf-8")


def save(picture: Picture, path: PathLike) -> None:
    """Write a picture as SVG, PNG or PDF."""
    ending = Path(path).suffix.lower()
    if ending not in _DRAWN:
        raise InputError(f"The ending of {path} names no kind of picture. {suggestion(None, _DRAWN)}")
    with replacing(path) as scratch:
        if ending == ".svg":
            scratch.write_text(svg_of(picture), encoding="utf-8")
        else:
            _plot(picture, scratch)


def dot(parents: Parents, latents: Collection[str] = ()) -> str:
    """Return the graph in Graphviz's language.

    >>> dot({"rain": [], "wet": ["rain"]}).splitlines()[2:-1]
    ['  n0 [label="rain"];', '  n1 [label="wet"];', '  n0 -> n1;']
    """
    nodes = {name: f"n{number}" for number, name in enumerate(parents)}
    lines = ["digraph {", '  node [shape=box, style=rounded, fontname="Helvetica"];']
    for name, node in nodes.items():
        style = ', style="rounded,dashed"' if name in latents else ""
        lines.append(f"  {node} [label={dot_label(name)}{style}];")
    lines += [f"  {nodes[parent]} -> {nodes[child]};" for parent, child in arcs_of(parents)]
    return "\n".join([*lines, "}\n"])


def dot_label(text: str) -> str:
    """Return text quoted for Graphviz, so that no quote, escape or entity in it has a meaning."""
    return '"' + _label(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'


def svg(parents: Parents, latents: Collection[str] = (), max_stops: int = MAX_STOPS) -> str:
    """Return the picture as SVG."""
    return svg_of(picture_of(parents, latents, max_stops))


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
            f'<rect x="{x - size / 2:.1f}" y="{y - _BOX_HEIGHT / 2:.1f}" width="{size:.1f}" height="{_BOX_HEIGHT}" '
            f'rx="7" stroke="{_LINE}" {paint}/>',
            f'<text x="{x:.1f}" y="{y + 4:.1f}" text-anchor="middle" fill="{_INK}">{escape(label)}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])


def thumbnail(parents: Parents, latents: Collection[str] = ()) -> str | None:
    """Return the SVG for a notebook to show unasked, or None if the picture is too large to take in."""
    try:
        return svg(parents, latents, max_stops=800)
    except LimitError:
        return None


def _label(name: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in name)


def box_width(label: str) -> float:
    """Return a width that holds the label in any common sans-serif font."""
    ems = sum(
        1.05 if letter in "MWmw@%" or unicodedata.east_asian_width(letter) in "WF" else 0.7 if letter.isupper() else 0.6
        for letter in label
    )
    return _FONT_SIZE * ems + 16


def picture_of(
    parents: Parents, latents: Collection[str], max_stops: int = MAX_STOPS, labels: Mapping[str, str] | None = None
) -> Picture:
    """Return the layered picture of a graph. Each box shows its label, or else its name."""
    shown = {name: _label(name if labels is None else labels[name]) for name in parents}
    topological_order(parents)  # refuses a cycle
    widths = {name: box_width(label) for name, label in shown.items()}
    places, routes = lay_out(parents, widths, max_stops)

    # An arc that travels far sideways needs room to slope.
    sideways = [0.0] * (1 + max(layer for _, layer in places.values()))
    for (parent, _), route in routes.items():
        for layer, (start, end) in enumerate(itertools.pairwise(route), places[parent][1]):
            sideways[layer] = max(sideways[layer], abs(end - start))
    steps = (_BOX_HEIGHT + min(36 + distance / 12, 160) for distance in sideways)
    levels = list(itertools.accumulate(steps, initial=_MARGIN + _BOX_HEIGHT / 2))

    curves, heads = [], []
    for (parent, _), route in _spread(routes, widths).items():
        curve: list[Point] = []
        for layer, (start, end) in enumerate(itertools.pairwise(route), places[parent][1]):
            left, right = start + _MARGIN, end + _MARGIN
            top, bottom = levels[layer] + _BOX_HEIGHT / 2, levels[layer + 1] - _BOX_HEIGHT / 2 - _ARROW
            curve += [(left, top)] * (3 if curve else 1)
            curve += [(left, (top + bottom) / 2), (right, (top + bottom) / 2), (right, bottom)]
        curves.append(curve)
        heads.append([(right - 3.2, bottom), (right + 3.2, bottom), (right, bottom + _ARROW)])
    boxes = [Box(shown[n], x + _MARGIN, levels[layer], widths[n], n in latents) for n, (x, layer) in places.items()]
    edge = max([*(box.x + box.width / 2 for box in boxes), *(x for curve in curves for x, _ in curve)])
    return Picture(edge + _MARGIN, levels[-2] + _BOX_HEIGHT / 2 + _MARGIN, boxes, curves, heads)


def _spread(routes: Routes, widths: dict[str, float]) -> Routes:
    """Return the routes with their ends side by side along each box, in an order that does not cross."""
    spread = {arc: list(route) for arc, route in routes.items()}
    for end, inward in ((0, 1), (-1, -2)):
        meeting = defaultdict(list)
        for _, arc in sorted((route[inward], arc) for arc, route in routes.items()):
            meeting[arc[end]].append(arc)
        for name, arcs in meeting.items():
            step = min((widths[name] - 10) / len(arcs), 16)
            for rank, arc in enumerate(arcs):
                spread[arc][end] += step * (rank - (len(arcs) - 1) / 2)
    return spread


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
        corner, shape = (x - size / 2, y - _BOX_HEIGHT / 2), "round,pad=0,rounding_size=7"
        box = patches.FancyBboxPatch(corner, size, _BOX_HEIGHT, boxstyle=shape, edgecolor=_LINE)
        box.set(facecolor="white" if is_latent else _FILL, linestyle="--" if is_latent else "-")
        axes.add_artist(box)
        axes.text(x, y + 4, label, ha="center", size=_FONT_SIZE, color=_INK, parse_math=False, usetex=False)
    # Twice the screen's resolution, less where that would pass 50 million pixels or the width that PNG allows.
    canvas.savefig(path, dpi=72 * min(2, (5e7 / (width * height)) ** 0.5, 6e4 / max(width, height)))
