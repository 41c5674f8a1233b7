"""An XML file to records, by the tool that its root names.

The root's children are read one at a time, and never with entities.
"""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from dataset_scripts.readers.text import errors_named, open_text
from dataset_scripts.readers.tools import cvat, voc
from dataset_scripts.records import BoxRecord, DataSource
from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import MAX_DEPTH, too_deep

_TOOLS = {tool.ROOT: tool for tool in (cvat, voc)}


def xml_records(path: Path, source: DataSource) -> Generator[BoxRecord, None, None]:
    with closing(_root_and_children(path)) as elements:
        root = next(elements).tag
        if root not in _TOOLS:
            raise InputError(
                f"{path} is XML, but neither Pascal VOC's nor CVAT's: it starts with <{root:.40}>. "
                "Export the boxes as one of those, or as COCO JSON."
            )
        tool = _TOOLS[root]
        source.kind, source.fixed_format, source.lists_all_objects = tool.NAME, True, True
        yield from tool.records(elements, path, source)


def _root_and_children(path: Path) -> Generator[Element, None, None]:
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
