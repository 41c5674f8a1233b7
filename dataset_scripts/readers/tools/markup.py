"""An XML file as the children of its root, one at a time, and never with entities."""

from collections.abc import Generator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from dataset_scripts.readers.text import errors_named, open_text
from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import MAX_DEPTH, too_deep


def root_and_children(path: Path) -> Generator[Element, None, None]:
    """First the root, still empty. Each child is dropped from it once it has been given."""
    opened: list[Element] = []
    with errors_named(path), open_text(path) as text:
        try:
            for event, element in iterparse(text, ("start", "end")):
                if event == "start":
                    opened.append(element)
                    if len(opened) > MAX_DEPTH:
                        raise too_deep(path)
                    if len(opened) == 1:
                        yield element
                elif opened.pop() is not None and len(opened) == 1:
                    yield element
                    opened[0].remove(element)
        except DefusedXmlException:
            raise InputError(
                f"{path} declares XML entities, which are not read, since they can expand without "
                "bound or name other files. Export it again, or remove its DOCTYPE."
            ) from None
        except ParseError as error:
            raise InputError(f"{path} is damaged or not XML ({error}). Export it again.") from None


def texts(element: Element | None) -> dict[str, str]:
    """Of the children that hold nothing but text, by tag."""
    children = () if element is None else element
    return {child.tag: (child.text or "").strip() for child in children if not len(child)}
