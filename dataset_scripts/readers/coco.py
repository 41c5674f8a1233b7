"""COCO's detection JSON, and MDETR's use of it for referring expressions."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from dataset_scripts.boxes import around_corners
from dataset_scripts.coco_names import COCO_CATEGORIES, coco_id
from dataset_scripts.readers import cells
from dataset_scripts.readers.column_names import SCORES, TEXT, columns_of
from dataset_scripts.readers.flat_rows import attributes_of, refuse_linked_sentences
from dataset_scripts.readers.json_stream import json_items
from dataset_scripts.readers.tables import by_key
from dataset_scripts.readers.text import BLOCK, errors_named, open_text
from dataset_scripts.records import NO_TARGET, SEVERAL_TARGETS, BoxRecord
from dataset_scripts.schema import split_name
from modeling_reg.core.errors import InputError

_IMAGE_FIELDS = ("file_name", "coco_url", "width", "height", "original_id", "caption", "split")
_LIST_OF_OBJECTS = re.compile(rf'"({"|".join(TEXT)}|referring_expressions)"\s*:\s*\[\s*\{{')
_OF_A_CAPTION = frozenset(("id", "imageid", "caption"))  # of a whole picture, as COCO's are


def coco_kind(path: Path) -> str | None:
    """For a JSON object: "mdetr" if its images carry captions, "coco" if not, else None."""
    with closing(json_items(path, "images")) as images:
        first = next(images, None)
    if not isinstance(first, dict) or "id" not in first:
        return None
    return "mdetr" if "caption" in first else "coco"


def refuse_linked_lists(path: Path) -> None:
    """A list of sentences beside `annotations`, as OmniLabel's, would be passed over."""
    keys, tail = set(), ""
    with errors_named(path), open_text(path) as text:
        while block := text.read(BLOCK):
            keys.update(_LIST_OF_OBJECTS.findall(tail + block))
            tail = block[-200:]
    for key in sorted(keys):
        with closing(json_items(path, key)) as entries:
            first = next(entries, None)
        if isinstance(first, dict) and by_key(first).keys() - _OF_A_CAPTION:
            raise InputError(
                f"{path} keeps descriptions under `{key}` and links them by id, which is not read. "
                f"Give each annotation its `sentences` as text, and remove `{key}`."
            )


def subset_folder(path: Path) -> Path | None:
    """CVAT puts the pictures of annotations/instances_SUBSET.json into images/SUBSET."""
    folder = path.parent.parent / "images" / path.stem.removeprefix("instances_")
    return folder if path.parent.name == "annotations" and folder.is_dir() else None


def read_instances(path: Path) -> Iterator[BoxRecord]:
    """A record for each annotation."""
    images, listed = {}, Counter[str]()
    for image in json_items(path, "images", to_end=False):
        if isinstance(image, dict):
            key = _key(image.get("id"))
            images[key] = {name: image[name] for name in _IMAGE_FIELDS if name in image}
            listed[key] += 1
    categories = {
        _key(category.get("id")): cells.text(category.get("name"))
        for category in json_items(path, "categories", to_end=False)
        if isinstance(category, dict)
    }
    targets = _targets(path, images)
    for count in targets.values():
        if count != 1:
            yield BoxRecord(path.name, left_out=SEVERAL_TARGETS if count else NO_TARGET)
    name, folder, number = path.name, str(subset_folder(path) or path.parent), 0
    for number, annotation in enumerate(json_items(path, "annotations"), 1):
        record = BoxRecord(f"{name}, annotation {number}", folder=folder, box_format="xywh")
        try:
            if not isinstance(annotation, dict):
                raise InputError("It is not an object. Remove it.")
            if "id" in annotation:
                record.where += f" (id {annotation['id']})"
            key = _key(annotation.get("image_id"))
            if listed[key] != 1:
                fault = "lacks" if key not in images else "repeats"
                raise InputError(f"`images` {fault} its image_id, {key}. List each image once.")
            if key in targets and (targets[key] != 1 or _is_stand_in(annotation)):
                continue
            _fill(record, annotation, images[key], categories)
        except InputError as error:
            record.problem = str(error)
        yield record
    if not number:
        raise InputError(f"{path} has no `annotations`. Give a COCO file that holds boxes.")


def _targets(path: Path, images: dict[str, dict[str, Any]]) -> dict[str, int]:
    """For each entry of `images` that is a sentence, how many boxes it refers to."""
    counts = {key: 0 for key, image in images.items() if "caption" in image}
    for annotation in json_items(path, "annotations") if counts else ():
        if isinstance(annotation, dict) and (key := _key(annotation.get("image_id"))) in counts:
            if _annotation_sentences(annotation) is not None:  # so the caption is the picture's
                del counts[key]
            else:
                counts[key] += not _is_stand_in(annotation)
    return counts


def _is_stand_in(annotation: dict[str, Any]) -> bool:
    """gRefCOCO gives a sentence without a target an empty box."""
    return bool(annotation.get("empty")) or -1 in (
        annotation.get("original_id"),
        annotation.get("category_id"),
    )


def _attributes(annotation: dict[str, Any]) -> dict[str, Any]:
    """CVAT's addition."""
    return by_key(attributes_of(annotation["attributes"])) if "attributes" in annotation else {}


def _annotation_sentences(annotation: dict[str, Any]) -> Any:
    candidates = [
        annotation[key] for key in ("sentences", "caption", "expression") if key in annotation
    ]
    for values in (_attributes(annotation), by_key(annotation)):
        candidates += [values[key] for key in columns_of(tuple(values)).text if values[key]]
    return candidates[0] if candidates else None


def _key(value: Any) -> str:
    whole = cells.whole_number(value)
    return str(value if whole is None else whole)


def _fill(
    record: BoxRecord, annotation: dict[str, Any], image: dict[str, Any], categories: dict[str, str]
) -> None:
    has_caption = "caption" in image  # MDETR lists an image once for each sentence
    record.split = split_name(cells.text(image["split"])) if image.get("split") else None
    record.crowd = annotation.get("iscrowd") in (1, "1", "true")
    record.ann_id = cells.identifier(annotation.get("original_id" if has_caption else "id"))
    original = image.get("original_id") if has_caption else annotation["image_id"]
    record.image_id = cells.image_identifier(original)
    name = cells.text(image.get("file_name") or image.get("coco_url") or original)
    record.image = cells.image_name(name) or None
    record.width = cells.image_side(image.get("width"))
    record.height = cells.image_side(image.get("height"))
    record.box = cells.four_numbers(annotation.get("bbox"))
    if degrees := cells.number(_attributes(annotation).get("rotation") or 0):
        x, y, w, h = record.box
        a, b, c, d = around_corners((x, y, x + w, y + h), math.radians(degrees))
        record.box, record.is_derived = [a, b, c - a, d - b], True
    record.segmentation = (
        None if record.crowd else cells.segmentation(annotation.get("segmentation"))
    )
    sentences = _annotation_sentences(annotation)
    if sentences is None and not has_caption:
        refuse_linked_sentences(by_key(annotation))
    record.sentences = cells.sentences(
        cells.literal(image.get("caption")) if sentences is None else sentences
    )
    scores = SCORES.intersection(annotation)  # a detector's
    record.columns = {key: cells.text(annotation[key]) or None for key in sorted(scores)}
    category = annotation.get("category_id")
    record.category = categories.get(_key(category))
    if record.category is None and coco_id(name) is not None:
        record.category = COCO_CATEGORIES.get(cells.whole_number(category) or 0)
    if record.category is None and category is not None:
        record.category = _key(category)
