"""XML as a tree of elements, and errors that give an element's line. Entities are refused, never expanded."""

import itertools
from collections.abc import Collection, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from sumprod.bayesnet.core.tables import size_of
from sumprod.bayesnet.formats.draft import NetworkDraft, word_start
from sumprod.data.variables import Discrete

COMMENT = "<!-- {} -->"
DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'

_Place = int | Element | tuple[Element, int]  # a line, an element, or an element and a word of its text


class _Reached(Exception):
    """Ends a scan of the XML at an element, or at the declaration of an entity."""

    def __init__(self, line: int, entity: str | None = None) -> None:
        self.line = line
        self.entity = entity


class Document:
    """A parsed file, whose root must have a given tag, and the network found in it so far."""

    def __init__(self, text: str, source: str, root_tag: str) -> None:
        self._xml = text.lstrip()  # XML forbids space before the declaration, but real files have it
        skipped_lines = text.count("\n", 0, len(text) - len(self._xml))
        self.draft = NetworkDraft(source, lambda place: skipped_lines + self._line_of(place))
        self.root = self._parsed()
        if "}" in self.root.tag:  # a namespace says nothing that the root's name does not
            for element in self.root.iter():
                element.tag = element.tag.rpartition("}")[2]
        if self.root.tag != root_tag:
            self.draft.fail(f"Expected the root element <{root_tag}>, but found <{self.root.tag}>.", self.root)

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
        """Add the CPT that an element lists, with the last variable of the scope changing fastest."""
        child = scope[-1]
        table = self.draft.numbers([self.text(element)], size_of(scope), f"The table of {child.name}", [element])
        self.draft.define(scope, table, element, lambda row: (element, row * len(child.states)))

    def _parsed(self) -> Element:
        try:
            start = self._scan(to_element=0)
            if start.entity is not None:
                self.draft.fail(f"XML entities such as {start.entity!r} are not supported.", start.line)
            return ElementTree.fromstring(self._xml)
        except expat.ExpatError as error:
            self.draft.fail(f"The XML is damaged: {expat.ErrorString(error.code)}.", error.lineno)
        except ElementTree.ParseError as error:
            self.draft.fail(f"The XML is damaged: {expat.ErrorString(error.code)}.", error.position[0])
        except UnicodeError:
            self.draft.fail("The text does not fit the encoding that it declares. Save the file as UTF-8.", 1)

    def _scan(self, to_element: int) -> _Reached:
        """Return where an element starts, counting from the root, or an entity that is declared before it.

        ElementTree keeps no lines, so the text is scanned again when an error needs one.
        """
        parser = expat.ParserCreate()
        numbers = itertools.count()

        def on_entity(name: str, *_: object) -> None:
            raise _Reached(parser.CurrentLineNumber, name)

        def on_element(*_: object) -> None:
            if next(numbers) == to_element:
                raise _Reached(parser.CurrentLineNumber)

        parser.EntityDeclHandler = on_entity
        parser.StartElementHandler = on_element
        try:
            parser.Parse(self._xml, True)
        except _Reached as reached:
            return reached
        return _Reached(parser.CurrentLineNumber)

    def _line_of(self, place: _Place) -> int:
        if isinstance(place, int):
            return max(place, 1)
        if isinstance(place, Element):
            return self._scan(to_element=list(self.root.iter()).index(place)).line
        element, word = place
        text = element.text or ""
        return self._line_of(element) + text.count("\n", 0, word_start(text, word))
