"""The pieces of a self-contained HTML page, which has no script and loads nothing. All text is escaped here."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

_STYLE = """
body { font: 15px/1.5 system-ui, Helvetica, Arial, sans-serif; color: #1b2733; max-width: 1080px; margin: 24px auto;
       padding: 0 20px; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 26px } h2 { margin: 28px 0 2px; font-size: 19px; border-bottom: 1px solid #d5dde5 }
p { margin: 4px 0 10px; color: #4a5866 } text { fill: #1b2733 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, 240px); gap: 12px 36px } figure { margin: 0 }
figure svg { overflow: visible } figcaption { font-weight: 600 }
.wide { overflow: auto; max-height: 90vh } pre { font-size: 13px }
table { border-collapse: collapse; font-size: 14px; margin-top: 8px; overflow-wrap: break-word }
th, td { text-align: left; vertical-align: top; padding: 3px 18px 3px 0; border-bottom: 1px solid #edf1f5 }
"""


def document(title: str, introduction: str, sections: Mapping[str, str]) -> str:
    """Return a whole page, given the HTML of its introduction and of each section by its heading."""
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{escape(title)}</h1>",
        introduction,
        *(f"<h2>{escape(heading)}</h2>\n{body}" for heading, body in sections.items()),
        "</body>\n</html>\n",
    ]
    return "\n".join(lines)


def paragraph(text: str) -> str:
    """Return a paragraph."""
    return f"<p>{escape(text)}</p>"


def preformatted(text: str) -> str:
    """Return text with its own line breaks and indents."""
    return f'<pre class="wide">{escape(text)}</pre>'


def figure(caption: str, svg: str) -> str:
    """Return a small picture under its caption."""
    return f"<figure><figcaption>{escape(caption)}</figcaption>{svg}</figure>"


def scrolling(html: str) -> str:
    """Return something large in a box that scrolls."""
    return f'<div class="wide">{html}</div>'


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table."""
    lines = [_table_row("th", header), *(_table_row("td", row) for row in rows)]
    return scrolling("\n".join(["<table>", *lines, "</table>"]))


def _table_row(tag: str, cells: Sequence[object]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"
