"""XML as a tree of elements, and errors that give an element's line. Entities are refused, never expanded."""

import contextlib
import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from sumprod.bayesnet.formats.draft import Draft, shape_of, word_start
from sumprod.data.variables import Discrete
from sumprod.decoding import plain_text


class _Stop(Exception):
    """Ends a scan early."""


class Document:
    """A parsed file and the network found in it so far. A place is a line, an element, or an element and a word."""

    def __init__(self, data: bytes, source: str, root: str) -> None:
        from bs4.dammit import EncodingDetector

        whole = plain_text(data, EncodingDetector.find_declared_encoding(data))
        self._body = whole.lstrip()  # XML forbids space before the declaration, but real files have it
        skipped = whole.count("\n", 0, len(whole) - len(self._body))
        self.draft = Draft(source, lambda place: skipped + self._line(place))
        try:
            line, entity = self._scan(0)
            if entity is None:
                self.root = ElementTree.fromstring(self._body)
        except (expat.ExpatError, ElementTree.ParseError) as error:
            line = error.lineno if isinstance(error, expat.ExpatError) else error.position[0]
            self.draft.fail(f"The XML is damaged: {expat.ErrorString(error.code)}.", line)
        except UnicodeError:
            self.draft.fail("The text does not fit the encoding that it declares. Save the file as UTF-8.", 1)
        if entity is not None:
            self.draft.fail(f"XML entities such as {entity!r} are not supported.", line)
        for element in self.root.iter() if "}" in self.root.tag else ():
            element.tag = element.tag.rpartition("}")[2]  # a namespace says nothing that the root's name does not
        if self.root.tag != root:
            self.draft.fail(f"Expected the root element <{root}>, but found <{self.root.tag}>.", self.root)

    def _scan(self, elements: int) -> tuple[int, str | None]:
        """Return the line of the element that follows so many others, or the line and name of an earlier entity."""
        parser, counts = expat.ParserCreate(), itertools.count()
        met: list[tuple[int, str | None]] = []

        def stop(entity: str | None, *_: Any) -> None:
            met.append((parser.CurrentLineNumber, entity))
            raise _Stop

        parser.EntityDeclHandler = stop
        parser.StartElementHandler = lambda *_: stop(None) if next(counts) == elements else None
        with contextlib.suppress(_Stop):
            parser.Parse(self._body, True)
        return met[0]

    def _line(self, place: int | Element | tuple[Element, int]) -> int:
        if isinstance(place, int):
            return max(place, 1)
        if isinstance(place, Element):
            return self._scan(list(self.root.iter()).index(place))[0]
        text = place[0].text or ""
        return self._line(place[0]) + text.count("\n", 0, word_start(text, place[1]))

    def allow(self, element: Element, tags: Collection[str]) -> None:
        """Refuse, by name, any child with another tag."""
        for child in element:
            if child.tag not in tags:
                named = f' id="{child.get("id")}"' if child.get("id") else ""
                self.draft.fail(f"<{child.tag}{named}> is not supported inside <{element.tag}>.", child)

    def only(self, element: Element, tag: str) -> Element:
        """Return the one child with a tag."""
        found = element.findall(tag)
        if len(found) != 1:
            self.draft.fail(f"<{element.tag}> needs one <{tag}>, but has {len(found)}.", element)
        return found[0]

    def text(self, element: Element) -> str:
        """Return the text of an element that holds nothing else."""
        self.allow(element, ())
        return (element.text or "").strip()

    def define(self, scope: Sequence[Discrete], element: Element) -> None:
        """Add the table that an element lists, with the last variable of the scope changing fastest."""
        size, width = math.prod(shape_of(scope)), len(scope[-1].states)
        table = self.draft.numbers([self.text(element)], size, f"The table of {scope[-1].name}", [element])
        self.draft.define(scope, table, element, lambda row: (element, row * width))
