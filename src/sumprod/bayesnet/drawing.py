"""A network's arcs as a layered picture, or in Graphviz's language."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping

from sumprod.bayesnet.arcs import Parents, arcs_of, topological_order
from sumprod.drawing import pictures
from sumprod.drawing.layout import MAX_STOPS, Routes, lay_out
from sumprod.drawing.pictures import BOX_HEIGHT, Box, Picture, Point, box_width
from sumprod.errors import InputError, LimitError, require_type, suggestion
from sumprod.files import PathLike, as_path, write_text
from sumprod.wording import one_line

ENDINGS = (*pictures.ENDINGS, ".dot", ".gv")

_MARGIN, _ARROW = 12, 8  # in pixels


def draw(parents: Parents, path: PathLike, latents: Collection[str] = ()) -> None:
    """Write a picture of each variable's parents, in the format that the ending names. Latent variables are dashed."""
    require_type("The parents", parents, Mapping, "a dictionary, such as a network's parents")
    require_type("latents", latents, Collection, "a list of names")
    ending = as_path(path).suffix.lower()
    if ending not in ENDINGS:
        raise InputError(f"The ending of {path} names no kind of picture. {suggestion(None, ENDINGS)}")
    if ending in pictures.ENDINGS:
        pictures.save(picture_of(parents, latents), path)
    else:
        write_text(path, dot(parents, latents))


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
    return '"' + one_line(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'


def svg(parents: Parents, latents: Collection[str] = (), max_stops: int = MAX_STOPS) -> str:
    """Return the picture as SVG."""
    return pictures.svg_of(picture_of(parents, latents, max_stops))


def thumbnail(parents: Parents, latents: Collection[str] = ()) -> str | None:
    """Return the SVG for a notebook to show unasked, or None if the picture is too large to take in."""
    try:
        return svg(parents, latents, max_stops=800)
    except LimitError:
        return None


def picture_of(
    parents: Parents, latents: Collection[str], max_stops: int = MAX_STOPS, labels: Mapping[str, str] | None = None
) -> Picture:
    """Return the layered picture of a graph. Each box shows its label, or else its name."""
    shown = {name: one_line(name if labels is None else labels[name]) for name in parents}
    topological_order(parents)  # refuses a cycle
    widths = {name: box_width(label) for name, label in shown.items()}
    places, routes = lay_out(parents, widths, max_stops)

    # An arc that travels far sideways needs room to slope.
    sideways = [0.0] * (1 + max(layer for _, layer in places.values()))
    for (parent, _), route in routes.items():
        for layer, (start, end) in enumerate(itertools.pairwise(route), places[parent][1]):
            sideways[layer] = max(sideways[layer], abs(end - start))
    steps = (BOX_HEIGHT + min(36 + distance / 12, 160) for distance in sideways)
    levels = list(itertools.accumulate(steps, initial=_MARGIN + BOX_HEIGHT / 2))

    curves, heads = [], []
    for (parent, _), route in _spread(routes, widths).items():
        curve: list[Point] = []
        for layer, (start, end) in enumerate(itertools.pairwise(route), places[parent][1]):
            left, right = start + _MARGIN, end + _MARGIN
            top, bottom = levels[layer] + BOX_HEIGHT / 2, levels[layer + 1] - BOX_HEIGHT / 2 - _ARROW
            curve += [(left, top)] * (3 if curve else 1)
            curve += [(left, (top + bottom) / 2), (right, (top + bottom) / 2), (right, bottom)]
        curves.append(curve)
        heads.append([(right - 3.2, bottom), (right + 3.2, bottom), (right, bottom + _ARROW)])
    boxes = [Box(shown[n], x + _MARGIN, levels[layer], widths[n], n in latents) for n, (x, layer) in places.items()]
    edge = max([*(box.x + box.width / 2 for box in boxes), *(x for curve in curves for x, _ in curve)])
    return Picture(edge + _MARGIN, levels[-2] + BOX_HEIGHT / 2 + _MARGIN, boxes, curves, heads)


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
