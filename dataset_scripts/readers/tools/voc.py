"""Pascal VOC's XML, a file for each picture, also with the additions of other tools."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from dataset_scripts.boxes import around_corners, around_turned
from dataset_scripts.readers import cells
from dataset_scripts.readers.tools.shapes import (
    Shape,
    around_pairs,
    child_texts,
    image_record,
    numbers,
    shape_records,
    with_own_image,
)
from dataset_scripts.records import BoxRecord, DataSource
from modeling_reg.core.boxes import Corners
from modeling_reg.core.errors import InputError

NAME, ROOT = "Pascal VOC", "annotation"


def records(children: Iterable[Element], file: Path, source: DataSource) -> Iterator[BoxRecord]:
    if (file.parent.parent / "Sentences" / f"{file.stem}.txt").is_file():
        raise InputError(
            f"{file} is of flickr30k Entities, whose phrases in Sentences/ are not read. Give a "
            "table with each phrase beside its box."
        )
    root = Element(ROOT)
    root.extend(list(children))
    size = child_texts(root.find("size"))
    name = root.findtext("filename") or root.findtext("path")
    picture = with_own_image(
        image_record(file.name, file, name, size.get("width"), size.get("height")), file, source
    )
    objects = [*root.iterfind("object"), *root.iterfind("objects/object")]
    kept = (element for element in objects if not cells.is_true(element.findtext("deleted")))
    return shape_records(picture, map(_shape, kept), source)


def _shape(element: Element) -> Shape:
    """The boxes of an object's `part`s are no objects."""
    attributes = child_texts(element)
    for pair in map(child_texts, element.iterfind("attributes/attribute")):  # CVAT's
        attributes[pair.get("name", "")] = pair.get("value", "")
    label, rotation = attributes.pop("name", None), attributes.pop("rotation", "")
    is_plain = element.find("bndbox") is not None and not rotation.strip("0.")
    return Shape(partial(_corners, element, rotation), label, attributes, None, not is_plain)


def _corners(element: Element, rotation: str) -> Corners:
    if turned := child_texts(element.find("robndbox")):  # roLabelImg's
        return around_turned(*numbers(turned, "cx cy w h angle"))
    if box := child_texts(element.find("bndbox")):
        left, top, right, bottom = numbers(box, "xmin ymin xmax ymax")
        radians = math.radians(cells.number(rotation or 0))
        return around_corners((left, top, right, bottom), radians)
    if points := [numbers(child_texts(point), "x y") for point in element.iterfind("polygon/pt")]:
        return around_pairs(points)  # of the LabelMe on the web, whose files are otherwise alike
    raise InputError("It has no bndbox. Draw it again, or remove it.")
