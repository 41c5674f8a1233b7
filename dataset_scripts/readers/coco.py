"""COCO's detection JSON, and MDETR's use of it for referring expressions."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from dataset_scripts.categories import COCO_CATEGORIES
from dataset_scripts.coco_names import coco_id
from dataset_scripts.readers import cells
from dataset_scripts.readers.outlines import outline_text
from dataset_scripts.readers.tables import json_items
from dataset_scripts.records import Record, split_name
from modeling_reg.model.errors import InputError

_IMAGE_FIELDS = ("file_name", "coco_url", "width", "height", "original_id", "caption", "split")


def coco_kind(path: Path) -> str | None:
    """For a JSON object: "mdetr" if its images carry captions, "coco" if not, else None."""
    with closing(json_items(path, "images")) as images:
        first = next(images, None)
    if not isinstance(first, dict) or "id" not in first:
        return None
    return "mdetr" if "caption" in first else "coco"


def read_instances(path: Path) -> Iterator[Record]:
    """A record for each annotation."""
    images, listed = {}, Counter[str]()
    for image in json_items(path, "images"):
        if isinstance(image, dict):
            key = _key(image.get("id"))
            images[key] = {name: image[name] for name in _IMAGE_FIELDS if name in image}
            listed[key] += 1
    categories = {
        _key(category.get("id")): cells.text(category.get("name"))
        for category in json_items(path, "categories")
        if isinstance(category, dict)
    }
    name, folder, number, described = path.name, str(path.parent), 0, set()
    for number, annotation in enumerate(json_items(path, "annotations"), 1):
        record = Record(f"{name}, annotation {number}", folder=folder, box_format="xywh")
        try:
            if not isinstance(annotation, dict):
                raise InputError("It is not an object. Remove it.")
            if "id" in annotation:
                record.where += f" (id {annotation['id']})"
            key = _key(annotation.get("image_id"))
            if listed[key] != 1:
                fault = "lacks" if key not in images else "repeats"
                raise InputError(f"`images` {fault} its image_id, {key}. List each image once.")
            _fill(record, annotation, images[key], categories)
            if "caption" in images[key] and "caption" not in annotation:
                if key in described:
                    raise InputError("Its caption has several boxes. Give each box its own.")
                described.add(key)
        except InputError as error:
            record.problem = str(error)
        yield record
    if not number:
        raise InputError(f"{path} has no `annotations`. Give a COCO file that holds boxes.")


def _key(value: Any) -> str:
    whole = cells.whole_number(value)
    return str(value if whole is None else whole)


def _fill(
    record: Record, annotation: dict[str, Any], image: dict[str, Any], categories: dict[str, str]
) -> None:
    has_caption = "caption" in image  # MDETR lists an image once for each sentence
    record.split = split_name(cells.text(image["split"])) if image.get("split") else None
    record.crowd = annotation.get("iscrowd") in (1, "1", "true")
    record.ann_id = cells.whole_number(annotation.get("original_id" if has_caption else "id"))
    original = image.get("original_id") if has_caption else annotation["image_id"]
    record.image_id = cells.whole_number(original)
    name = cells.text(image.get("file_name") or image.get("coco_url") or record.image_id)
    record.image = name.replace("\\", "/") or None
    record.width = cells.image_side(image.get("width"))
    record.height = cells.image_side(image.get("height"))
    record.box = cells.four_numbers(annotation.get("bbox"))
    record.segmentation = None if record.crowd else outline_text(annotation.get("segmentation"))
    own = [annotation[k] for k in ("sentences", "caption", "expression") if k in annotation]
    record.sentences = cells.sentences(own[0] if own else image.get("caption"))
    category = annotation.get("category_id")
    record.category = categories.get(_key(category))
    if record.category is None and coco_id(name) is not None:
        record.category = COCO_CATEGORIES.get(cells.whole_number(category) or 0)
    if record.category is None and category is not None:
        record.category = _key(category)
