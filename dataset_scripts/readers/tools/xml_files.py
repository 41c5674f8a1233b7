"""An XML file to records, by the tool that its root names."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from dataset_scripts.readers.tools import cvat, voc
from dataset_scripts.readers.tools.markup import root_and_children
from dataset_scripts.records import Record, Source
from modeling_reg.core.errors import InputError

_TOOLS = {tool.ROOT: tool for tool in (cvat, voc)}


def xml_records(path: Path, source: Source) -> Generator[Record, None, None]:
    with closing(root_and_children(path)) as elements:
        root = next(elements).tag
        if root not in _TOOLS:
            raise InputError(
                f"{path} is XML, but neither Pascal VOC's nor CVAT's: it starts with <{root:.40}>. "
                "Export the boxes as one of those, or as COCO JSON."
            )
        tool = _TOOLS[root]
        source.kind, source.fixed_format, source.lists_all_objects = tool.NAME, True, True
        yield from tool.records(elements, path, source)
