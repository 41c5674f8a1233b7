"""Formats that are recognised only to be refused by name, with an export that is read."""

import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from modeling_reg.core.errors import InputError

_NUMBER = rb"-?[\d.]+(?:e[-+]?\d+)?"
_TEXT_LABELS = {
    "dota": re.compile(rb"^(?:%s ){8}[A-Za-z]" % _NUMBER, re.MULTILINE),
    "kitti": re.compile(rb"^[A-Za-z_]+(?: %s){14}" % _NUMBER, re.MULTILINE),
}
_LOOKED_AT = 20  # text files


def refuse_unread_json(path: Path, content: Mapping[str, Any]) -> None:
    """For a whole file or one row. Their boxes look like a table's, but their pictures do not."""
    categories, objects = content.get("categories"), content.get("objects")
    has_labels = isinstance(categories, dict) and "label" in categories
    first = objects[0] if isinstance(objects, list) and objects else None
    if "items" in content and ("dm_format_version" in content or has_labels):
        name, export = "datumaro", "COCO JSON or as CVAT's XML"
    elif content.keys() >= {"assets", "tags"}:
        name, export = "vott", "Pascal VOC or CSV"
    elif "data_row" in content or "Labeled Data" in content:
        name, export = "labelbox", "COCO JSON, with Labelbox's converter"
    elif isinstance(first, dict) and "classTitle" in first:
        name, export = "supervisely", "COCO JSON, YOLO or Pascal VOC"
    else:
        return
    raise InputError(
        f"{path} is in the format {name}, which is not read. Export the boxes as {export}."
    )


def refuse_unread_labels(folder: Path) -> None:
    files = (file for pattern in ("*", "*/*", "*/*/*") for file in folder.glob(f"{pattern}.txt"))
    for file in islice(filter(Path.is_file, files), _LOOKED_AT):
        with file.open("rb") as opened:
            head = opened.read(1000)
        for name, line in _TEXT_LABELS.items():
            if line.search(head):
                raise InputError(
                    f"{file} is in the format {name}, which is not read. Convert the labels to "
                    "YOLO's or to COCO JSON."
                )
