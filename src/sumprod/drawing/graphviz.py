"""Graphs in Graphviz's DOT language."""

from collections.abc import Collection

from sumprod.drawing.layout import Parents
from sumprod.wording import one_line

ENDINGS = (".dot", ".gv")


def dot(parents: Parents, dashed: Collection[str] = ()) -> str:
    """Return a graph in DOT, given the parents of every node.

    >>> dot({"rain": [], "wet": ["rain"]}).splitlines()[2:-1]
    ['  n0 [label="rain"];', '  n1 [label="wet"];', '  n0 -> n1;']
    """
    ids = {name: f"n{number}" for number, name in enumerate(parents)}
    lines = ["digraph {", '  node [shape=box, style=rounded, fontname="Helvetica"];']
    for name in parents:
        style = ', style="rounded,dashed"' if name in dashed else ""
        lines.append(f"  {ids[name]} [label={dot_label(name)}{style}];")
    for child in parents:
        lines += [f"  {ids[parent]} -> {ids[child]};" for parent in parents[child]]
    return "\n".join([*lines, "}\n"])


def dot_label(text: str) -> str:
    """Return text quoted for Graphviz, so that no quote, escape or entity in it has a meaning."""
    escaped = one_line(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return f'"{escaped}"'
