"""XML as a tree of elements that know their lines. Entities are refused, never expanded."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from sumprod.bayesnet.formats.draft import Draft, shape_of, word_start
from sumprod.data.variables import Discrete
from sumprod.errors import InputError


class Document:
    """A parsed file, with its tags in the same case as `root`, and the network found in it so far."""

    def __init__(self, data: bytes, source: str, root: str) -> None:
        body = data.lstrip()  # XML forbids space before the declaration, but real files have it
        skipped = data.count(b"\n", 0, len(data) - len(body))
        self.draft = Draft(source, lambda line: max(line, 1) + skipped)
        self.lines: dict[Element, int] = {}
        parser, builder = expat.ParserCreate(), TreeBuilder()
        fold = str.upper if root.isupper() else str.lower

        def start(tag: str, attributes: dict[str, str]) -> None:
            self.lines[builder.start(fold(tag), attributes)] = parser.CurrentLineNumber

        def refuse_entity(name: str, *_: Any) -> None:
            self.draft.fail(f"XML entities such as {name!r} are not supported.", parser.CurrentLineNumber)

        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = start, builder.end
        parser.CharacterDataHandler = builder.data
        parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
        try:
            parser.Parse(body, True)
        except expat.ExpatError as error:
            self.draft.fail(f"The XML is damaged: {expat.ErrorString(error.code)}.", error.lineno)
        except (LookupError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            self.draft.fail(f"The declared encoding cannot be read: {error}. Save the file as UTF-8.", 1)
        self.root = builder.close()
        if self.root.tag != root:
            self.fail(f"Expected the root element <{root}>, but found <{self.root.tag}>.", self.root)

    def fail(self, problem: str, element: Element) -> NoReturn:
        """Raise an error that gives an element's line."""
        self.draft.fail(problem, self.lines[element])

    def allow(self, element: Element, tags: Collection[str]) -> None:
        """Refuse, by name, any child with another tag."""
        for child in element:
            if child.tag not in tags:
                named = f' id="{child.get("id")}"' if child.get("id") else ""
                self.fail(f"<{child.tag}{named}> is not supported inside <{element.tag}>.", child)

    def only(self, element: Element, tag: str) -> Element:
        """Return the one child with a tag."""
        found = element.findall(tag)
        if len(found) != 1:
            self.fail(f"<{element.tag}> needs one <{tag}>, but has {len(found)}.", element)
        return found[0]

    def text(self, element: Element) -> str:
        """Return the text of an element that holds nothing else."""
        self.allow(element, ())
        return (element.text or "").strip()

    def define(self, scope: Sequence[Discrete], element: Element) -> None:
        """Add the table that an element lists, with the last variable of the scope changing fastest."""
        line, text, width = self.lines[element], element.text or "", len(scope[-1].states)
        what = f"The table of {scope[-1].name}"
        table = self.draft.numbers([self.text(element)], math.prod(shape_of(scope)), what, [line])
        self.draft.define(scope, table, line, lambda row: line + text.count("\n", 0, word_start(text, row * width)))
