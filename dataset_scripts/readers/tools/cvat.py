"""CVAT's XML, for images and for the frames of a video."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from dataset_scripts.boxes import around_corners, around_ellipse
from dataset_scripts.readers import cells
from dataset_scripts.readers.tools.shapes import (
    Shape,
    around_pairs,
    child_texts,
    image_record,
    numbers,
    shape_records,
)
from dataset_scripts.records import BoxRecord, DataSource
from dataset_scripts.schema import split_name, usual_split
from modeling_reg.core.boxes import Corners
from modeling_reg.core.errors import InputError

NAME, ROOT = "CVAT", "annotations"


def records(children: Iterable[Element], file: Path, source: DataSource) -> Iterator[BoxRecord]:
    size: dict[str, str] = {}
    subsets: list[str] = []
    for child in children:
        if child.tag == "meta":
            size = child_texts(child.find(".//original_size"))
            subsets = child.findtext(".//subsets", "").strip().splitlines()
        elif child.tag == "image":
            yield from _records(child, child.attrib, list(child), subsets, file, source)
        elif child.tag == "track":
            for shape in (element for element in child if element.get("outside") != "1"):
                shape.set("label", child.get("label", ""))
                name = f"frame_{shape.get('frame', '').zfill(6)}"
                frame = size | {"name": name, "subset": child.get("subset", "")}
                yield from _records(child, frame, [shape], subsets, file, source)


def _records(
    element: Element,
    image: dict[str, str],
    shapes: list[Element],
    subsets: list[str],
    file: Path,
    source: DataSource,
) -> Iterator[BoxRecord]:
    where, subset = f"{file.name}, {element.tag} {element.get('id')}", image.get("subset", "")
    try:
        picture = image_record(
            where, file, image.get("name"), image.get("width"), image.get("height")
        )
    except InputError as error:
        return iter([BoxRecord(where, problem=str(error))])
    picture.split = split_name(subset) if subset and len(subsets) > 1 else usual_split(subset)
    if subset and (subset_folder := file.parent / "images" / subset).is_dir():
        picture.folder = str(subset_folder)
    return shape_records(picture, (_shape(shape) for shape in shapes if shape.tag != "tag"), source)


def _shape(element: Element) -> Shape:
    attributes = {child.get("name", ""): child.text for child in element.iterfind("attribute")}
    group = element.get("group_id") if element.tag in ("polygon", "mask") else None
    is_plain = element.tag == "box" and not element.get("rotation", "").strip("0.")
    corners = partial(_corners, element.tag, element.attrib)
    return Shape(corners, element.get("label"), attributes, group, not is_plain)


def _corners(kind: str, values: dict[str, str]) -> Corners | None:
    radians = math.radians(cells.number(values.get("rotation") or 0))
    if kind == "box":
        left, top, right, bottom = numbers(values, "xtl ytl xbr ybr")
        return around_corners((left, top, right, bottom), radians)
    if kind == "ellipse":
        return around_ellipse(*numbers(values, "cx cy rx ry"), *[radians])
    if kind == "mask":
        left, top, width, height = numbers(values, "left top width height")
        return left, top, left + width, top + height
    if kind == "polygon":
        return around_pairs([point.split(",") for point in values["points"].split(";")])
    return None
