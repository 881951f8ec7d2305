"""Two mends that let MkDocs show the pages and the docstrings as they are written."""

import re

import griffe


def on_page_markdown(markdown: str, **_: object) -> str:
    """Drop the backslash that GitHub needs before a bar in a table's code, and that MkDocs would show."""
    return re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)


class FenceExamples(griffe.Extension):
    """Marks the doctests in docstrings as code, since Markdown takes `>>>` for a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^>>> .*(?:\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value)
