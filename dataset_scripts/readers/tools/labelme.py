"""LabelMe's JSON, a file for each picture. AnyLabeling writes it too."""

import base64
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from dataset_scripts.boxes import around_ellipse
from dataset_scripts.readers.tables import InputRow
from dataset_scripts.readers.tools.shapes import (
    Shape,
    around_pairs,
    image_record,
    shape_records,
    with_own_image,
)
from dataset_scripts.records import BoxRecord, DataSource
from modeling_reg.core.boxes import Corners

NAME = "LabelMe"
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def is_entry(row: InputRow) -> bool:
    return "imagepath" in row.cells and isinstance(row.cells.get("shapes"), list)


def records(row: InputRow, file: Path, source: DataSource) -> Iterator[BoxRecord]:
    values = row.cells
    size = values.get("imagewidth"), values.get("imageheight")
    picture = image_record(row.where, file, values["imagepath"], *size)
    if row.where == file.name:
        picture = with_own_image(picture, file, source)
    # Only the file's namesake is surely its picture. Another may have come to bear that name.
    own = Path(picture.folder, picture.image or "")
    if values.get("imagedata") and not (own.is_file() and file.stem in (own.stem, own.name)):
        picture.image_bytes = base64.b64decode(values["imagedata"])
    return shape_records(picture, map(_shape, values["shapes"]), source)


def _shape(item: dict[str, Any]) -> Shape:
    kind = item.get("shape_type") or "polygon"
    attributes = {**(item.get("flags") or {}), **(item.get("attributes") or {})}
    attributes |= {"description": item["description"]} if item.get("description") else {}
    group = item.get("group_id") if kind == "polygon" else None
    corners = partial(_corners, kind, item.get("points"))
    return Shape(corners, item.get("label"), attributes, group, kind != "rectangle")


def _corners(kind: str, points: Any) -> Corners | None:
    if kind == "circle":
        centre, edge = ([float(value) for value in point] for point in points)
        radius = math.dist(centre, edge)
        return around_ellipse(centre[0], centre[1], radius, radius)
    return None if kind in _WITHOUT_AREA else around_pairs(points)
