"""A row with one box, to a record."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dataset_scripts.boxes import SHAPES
from dataset_scripts.categories import COCO_CATEGORIES
from dataset_scripts.coco_names import coco_file_name, coco_id
from dataset_scripts.readers import cells
from dataset_scripts.readers.column_names import TEXT_IDS, Columns, columns_of
from dataset_scripts.readers.further import further_cells
from dataset_scripts.readers.outlines import fill_outlines, outline_text
from dataset_scripts.readers.row_boxes import named_format, row_box
from dataset_scripts.readers.tables import Row, by_key, column_key
from dataset_scripts.records import Record, split_name
from modeling_reg.core.errors import InputError

_OUR_COLUMNS = frozenset(("refid", "annid", "bbox", "sentences", "objects", "width", "height"))


def fill_record(
    record: Record,
    row: Row,
    mark: str | None,
    class_name: Callable[[str], str],
    warn: Callable[[str], None],
) -> None:
    row = with_attributes(row)
    values = row.cells
    columns = columns_of(tuple(values))
    if not columns.text:
        refuse_linked_sentences(values)
    given = {
        role: value
        for role, key in columns.roles.items()
        if type(value := values[key]) is int or not cells.is_missing(value)
    }
    if "split" in given:
        record.split = split_name(cells.text(given["split"]))
    record.crowd = cells.is_true(given.get("crowd"))
    named = None
    if "box_format" in given:
        named = named_format(given["box_format"], columns.roles["box_format"])
        if not named:
            raise InputError(
                f"Its box format {cells.text(given['box_format'])!r:.40} is unknown. Name one such "
                f"as {', '.join(SHAPES)}, or remove the column and pass --box-format."
            )
    record.box, record.box_format, record.is_derived, size = row_box(values, columns, mark, named)
    record.sentences = [line for key in columns.text for line in cells.sentences(values[key])]
    has_bar = len(record.sentences) == 1 and "|" in record.sentences[0]
    if has_bar and not any(isinstance(cells.nested(values[key]), list) for key in columns.text):
        if columns.text[0].endswith("s"):
            raise InputError(
                f'Its {columns.text[0]} hold "|", which may part them or belong to one. Write a '
                'row for each, or a list such as ["red couch", "left couch"].'
            )
        warn('A cell that holds "|" was read as one sentence. For several, write a row for each.')
    for role in ("ref_id", "ann_id", "row_id"):
        if role in given:
            setattr(record, role, cells.identifier(given[role]))
    record.image_id = cells.image_identifier(given["image_id"]) if "image_id" in given else None
    record.width = cells.image_side(given.get("width")) or size[0]
    record.height = cells.image_side(given.get("height")) or size[1]
    record.category = cells.category(given.get("category"))
    record.category = record.category and class_name(record.category)
    _fill_image(record, given, columns)
    if "objects" in given:
        record.objects = _objects(given["objects"])
    if values.keys() >= _OUR_COLUMNS:  # the rows of `load_referents`
        record.box_format = record.box_format or "xywh"
    if "rawimageinfo" in values or "questionid" in values:
        _fill_from_hub_copy(record, values)
    if "expression" in values:
        _fill_from_generated(record, values)
    used = columns.used
    if "name" in values and columns.roles.get("category") == "class":  # Ultralytics has both
        name = cells.category(values["name"])
        if name and "confidence" in values and (record.category or "").isdecimal():
            record.category, used = name, used | {"name"}
    if columns.roles.get("category") == "categoryid" and coco_id(record.image or "") is not None:
        category_id = cells.whole_number(record.category)
        record.category = COCO_CATEGORIES.get(category_id or 0, record.category)
    if "segmentation" in values or "segmentations" in values or "rawanns" in values:
        fill_outlines(record, values)
    record.columns = further_cells(row, used, warn)


def with_attributes(row: Row) -> Row:
    """Tools keep a box's sentence and rotation under `attributes`. Its own cells come first."""
    attributes = attributes_of(cells.nested(row.cells.get("attributes")))
    if not attributes:
        return row
    added = {
        title: value for title, value in attributes.items() if column_key(title) not in row.cells
    }
    return Row(
        row.where,
        row.cells | by_key(added),
        titles=(*row.titles, *added),
        values=(*row.values, *added.values()),
    )


def attributes_of(given: Any) -> dict[str, Any]:
    """By title, from an object or from a list of names and values. Only those of the box count."""
    if isinstance(given, list):
        given = {
            pair["name"]: pair["value"]
            for pair in given
            if isinstance(pair, dict) and pair.keys() >= {"name", "value"}
            if isinstance(pair["name"], str)
        }
    titles = {column_key(str(title)): title for title in given} if isinstance(given, dict) else {}
    columns = columns_of(tuple(titles))
    keys = (*columns.text, *(columns.angle or ())[:1], columns.roles.get("crowd"))
    return {str(titles[key]): given[titles[key]] for key in keys if key}


def refuse_linked_sentences(values: Mapping[str, Any]) -> None:
    """For a box without sentences of its own, by key."""
    if keys := TEXT_IDS.intersection(values):
        raise InputError(
            f"It links descriptions by {min(keys)}, which is not read. Give each box its "
            "`sentences` as text, or remove that column."
        )


def _fill_image(record: Record, given: dict[str, Any], columns: Columns) -> None:
    image = given.get("image")
    if isinstance(image, dict):
        record.image_bytes = image["bytes"] if isinstance(image.get("bytes"), bytes) else None
        image = image.get("path")
    elif isinstance(image, bytes):
        record.image_bytes, image = image, None
    if image is None and record.image_bytes is None:
        image = given.get("image_id")
        if image is None and ("image" in columns.roles and "ref_id" not in given):
            raise InputError("It names no image. Fill it in, or remove the row.")
        if record.image_id is not None and not re.fullmatch(r"\d+", str(image)):
            image = record.image_id  # 47.0 is 47.jpg, but 007 may be 007.jpg
    if image is not None:
        record.image = cells.image_name(image)


def _objects(value: Any) -> list[dict[str, Any]]:
    items = cells.nested(value)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise InputError("`objects` is not a list of {ann_id, bbox, category}. Mend or rename it.")
    return [
        {
            "ann_id": cells.identifier(item.get("ann_id")),
            "bbox": cells.four_numbers(item.get("bbox")),
            "category": cells.text(item.get("category")) or None,
        }
        | ({"segmentation": outline_text(item["segmentation"])} if "segmentation" in item else {})
        for item in items
        if not item.get("iscrowd")
    ]


def _fill_from_generated(record: Record, values: dict[str, Any]) -> None:
    """The rows of `refexp generate`, and of its export for chat."""
    is_ours = "modelfingerprint" in values or "messages" in values
    if cells.is_missing(values.get("expressions")) and (is_ours or not record.sentences):
        record.sentences = cells.sentences(cells.literal(values["expression"]))
    if "modelfingerprint" in values:
        record.box_format = record.box_format or "xywh"
        unpacked = values.get("unpackedimage")
        if isinstance(unpacked, str) and Path(unpacked).is_file():
            record.image = cells.image_name(unpacked)


def _fill_from_hub_copy(record: Record, values: dict[str, Any]) -> None:
    """What the Hub's two common copies of RefCOCO hold under names of their own."""
    if isinstance(info := cells.nested(values.get("rawimageinfo")), dict):  # jxu124
        record.box_format = "xyxy"
        record.width = cells.image_side(info.get("width"))
        record.height = cells.image_side(info.get("height"))
    elif "answer" in values and "questionid" in values:  # lmms-lab
        record.box_format = record.box_format or "xywh"
        record.ann_id = record.ann_id or cells.whole_number(values["questionid"])
        image_id = coco_id(cells.text(values.get("filename")))
        if image_id is not None and record.image_bytes is not None:
            record.image = coco_file_name(image_id)
