"""A row with one box, to a record.

The box may be four numbers, named parts, a polygon, or a box with an angle.
"""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dataset_scripts.boxes import (
    EITHER,
    SHAPES,
    agrees,
    around_hinged,
    around_points,
    around_turned,
    parse_format,
    scale_of,
    shape_of,
)
from dataset_scripts.coco_names import COCO_CATEGORIES, coco_file_name, coco_id
from dataset_scripts.readers import cells, questions
from dataset_scripts.readers.column_names import TEXT_IDS, ColumnRoles, columns_of
from dataset_scripts.readers.extra_columns import extra_cells
from dataset_scripts.readers.partitions import picture_file
from dataset_scripts.readers.tables import InputRow, by_key, column_key
from dataset_scripts.records import BoxRecord, PictureFile
from dataset_scripts.schema import split_name
from modeling_reg.core.errors import InputError

_OUR_COLUMNS = frozenset(("refid", "annid", "bbox", "sentences", "objects", "width", "height"))

_DETECTRON_MODES = {"0": "xyxy", "1": "xywh"}


def fill_record(
    record: BoxRecord,
    row: InputRow,
    mark: str | None,
    class_name: Callable[[str], str],
    warn: Callable[[str], None],
    has_query: bool = False,
    needs_box: bool = True,
) -> None:
    """`has_query` says that the columns `question`, `partitions` and `images` are read."""
    row = with_attributes(row)
    values = row.cells
    columns = columns_of(tuple(values))
    columns = questions.for_questions(columns, values) if has_query else columns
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
        named = _named_format(given["box_format"], columns.roles["box_format"])
        if not named:
            raise InputError(
                f"Its box format {cells.text(given['box_format'])!r:.40} is unknown. Name one such "
                f"as {', '.join(SHAPES)}, or remove the column and pass --box-format."
            )
    if needs_box or not all(is_empty(values[key]) for key in columns.box):
        box = _row_box(values, columns, mark, named)
    else:
        box = _RowBox([], named)
    record.box, record.box_format, record.is_derived, size = box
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
    pictures = questions.pictures_of(given.get("images"), record.folder)
    if pictures:
        _fill_first_picture(record, given, pictures[0])
    else:
        _fill_image(record, given, columns)
    if "objects" in given:
        record.objects = _objects(given["objects"])
    if values.keys() >= _OUR_COLUMNS:  # the rows of `load_referents`
        record.box_format = record.box_format or "xywh"
    if has_query:
        questions.fill_query(record, values, pictures)
    elif record.box and ("rawimageinfo" in values or "questionid" in values):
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
        _fill_segmentations(record, values)
    record.columns = extra_cells(row, used, warn)


def with_attributes(row: InputRow) -> InputRow:
    """Tools keep a box's sentence and rotation under `attributes`. Its own cells come first."""
    attributes = attributes_of(cells.nested(row.cells.get("attributes")))
    if not attributes:
        return row
    added = {
        title: value for title, value in attributes.items() if column_key(title) not in row.cells
    }
    return InputRow(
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


def _fill_image(record: BoxRecord, given: dict[str, Any], columns: ColumnRoles) -> None:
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


def _fill_first_picture(record: BoxRecord, given: dict[str, Any], first: PictureFile) -> None:
    if "image" in given and picture_file(given["image"], record.folder) != first:
        raise InputError("Its `image` is not the first of its `images`. Give one of the two.")
    record.image, record.image_bytes = first.name or None, first.content


def is_empty(value: Any) -> bool:
    return cells.is_missing(value) or cells.nested(value) in ([], {})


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
        | (
            {"segmentation": cells.segmentation(item["segmentation"])}
            if "segmentation" in item
            else {}
        )
        for item in items
        if not item.get("iscrowd")
    ]


def _fill_from_generated(record: BoxRecord, values: dict[str, Any]) -> None:
    """The rows of `refexp generate`, and of its export for chat."""
    is_ours = not values.keys().isdisjoint(("modelfingerprint", "messages", "conversations"))
    if cells.is_missing(values.get("expressions")) and (is_ours or not record.sentences):
        record.sentences = cells.sentences(cells.literal(values["expression"]))
    if "modelfingerprint" in values:
        record.box_format = record.box_format or "xywh"
        unpacked = values.get("unpackedimage")
        if isinstance(unpacked, str) and Path(unpacked).is_file():
            record.image = cells.image_name(unpacked)


def _fill_from_hub_copy(record: BoxRecord, values: dict[str, Any]) -> None:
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


def _fill_segmentations(record: BoxRecord, values: dict[str, Any]) -> None:
    """For a table's row whose `ann_id` and `objects` have been read."""
    segmentation, listed = values.get("segmentation"), cells.nested(values.get("segmentations"))
    if segmentation is None and isinstance(annotation := cells.nested(values.get("rawanns")), dict):
        segmentation = annotation.get("segmentation")
    record.segmentation = cells.segmentation(segmentation)
    if isinstance(listed, list) and all(isinstance(o, dict) and "ann_id" in o for o in listed):
        by_id = {cells.identifier(o["ann_id"]): o.get("segmentation") for o in listed}
        by_id.pop(None, None)
        for other in record.objects or ():
            if other["ann_id"] in by_id:
                other["segmentation"] = cells.segmentation(by_id[other["ann_id"]])
        listed = by_id.get(record.ann_id)
    record.segmentation = record.segmentation or cells.segmentation(listed)


class _RowBox(NamedTuple):
    values: list[float]
    box_format: str | None
    is_derived: bool = False
    size: tuple[int | None, int | None] = (None, None)  # of the image, if the box's cell says it


def _named_format(value: Any, column: str) -> str | None:
    """What a column of box formats says, if that is known."""
    name = cells.text(value)
    try:
        name = _DETECTRON_MODES.get(name, name) if "mode" in column else name
        return EITHER.join(map(parse_format, name.split(EITHER, 1)))
    except InputError:
        return None


def _row_box(
    values: Mapping[str, Any], columns: ColumnRoles, mark: str | None, named: str | None
) -> _RowBox:
    """`named` is the format that the row gives in a column of its own."""
    if len(columns.box) > 1:
        given: Any = [values[key] for key in columns.box]
    else:
        given = values[columns.box[0]] if columns.box else None
        if isinstance(given, InputError):  # from `written_boxes`
            raise given
        if isinstance(given, str) and (":" in given or given.count("[") > 3):
            given = cells.nested(given)
        if isinstance(given, dict) and (inner := columns_of(tuple(by_key(given)))).box:
            return _named_parts(values, columns, by_key(given), inner, mark, named)
    stated = columns.box_format
    box_format = named if named and agrees(named, stated) else stated
    if points := _polygon(given, mark):
        corners = re.sub("|".join(SHAPES), "xyxy", box_format or "xyxy")
        return _RowBox(list(around_points(*points)), corners)
    box = _RowBox(cells.four_numbers(given, mark), box_format)
    return _upright(box, values, columns, mark) if columns.angle else box


def _named_parts(
    values: Mapping[str, Any],
    columns: ColumnRoles,
    parts: dict[str, Any],
    inner: ColumnRoles,
    mark: str | None,
    named: str | None,
) -> _RowBox:
    if columns.box == ("coordinates",) and inner.box == ("x", "y", "width", "height"):
        named = named or f"xywh{EITHER}cxcywh"  # Create ML's are centres
    if columns.angle and not inner.angle:
        parts = parts | {columns.angle[0]: values[columns.angle[0]]}
    for side in ("width", "height"):
        if side in columns.roles and side not in inner.roles:
            key = columns.roles[side]
            parts = parts | {key if key != side else f"image{side}": values[key]}
    inner = columns_of(tuple(parts))
    return _row_box(parts, inner, mark, named)._replace(size=_size(parts, inner))


def _size(values: Mapping[str, Any], columns: ColumnRoles) -> tuple[int | None, int | None]:
    width, height = (values.get(columns.roles.get(side, "?")) for side in ("width", "height"))
    return cells.image_side(width), cells.image_side(height)


def _polygon(given: Any, mark: str | None) -> tuple[list[float], list[float]] | None:
    """Four corners as eight numbers, or three or more points."""
    if not isinstance(given, list) or len(given) < 3:
        return None
    if all(isinstance(point, list) and len(point) == 2 for point in given):
        given = [value for point in given for value in point]
    elif len(given) != 8:
        return None
    numbers = [cells.number(value, mark) for value in given]
    return numbers[::2], numbers[1::2]


def _upright(
    box: _RowBox, values: Mapping[str, Any], columns: ColumnRoles, mark: str | None
) -> _RowBox:
    assert columns.angle
    column, unit = columns.angle
    try:
        angle = cells.number(values[column], mark)
    except InputError:  # empty, or a word such as `frontal`
        return box
    if not angle or math.isnan(angle):
        return box
    box_format = box.box_format or EITHER
    is_label_studio = box_format == "xywh-percent" and column == "rotation"
    if not is_label_studio and (EITHER in box_format or shape_of(box_format) in ("xywh", "yxyx")):
        raise InputError(
            f"Its {column} is {angle:g}, but tools turn a box about different points. Give cx, cy, "
            "w, h and angle_degrees; or rename the column if it is no turn of the box."
        )
    if not (unit or is_label_studio or "xtl" in columns.box or abs(angle) > 2 * math.pi):
        raise InputError(
            f"Its {column}, {angle:g}, may be degrees or radians. Name the column angle_degrees or "
            "angle_radians."
        )
    # A turn keeps lengths in pixels, not in fractions of two unequal sides.
    across = down = 1.0
    if scale := scale_of(box_format) or int(max(box.values) <= 1.05):
        width, height = _size(values, columns)
        if not (width and height):
            raise InputError("It is turned, so it needs the columns image_width and image_height.")
        across, down = width / scale, height / scale
    a, b, c, d = (v * side for v, side in zip(box.values, (across, down) * 2, strict=True))
    radians, shape = angle if unit == "rad" else math.radians(angle), shape_of(box_format)
    if shape == "xyxy":
        a, b, c, d = (a + c) / 2, (b + d) / 2, c - a, d - b
    upright_box = around_hinged if shape == "xywh" else around_turned
    a, b, c, d = upright_box(a, b, c, d, radians)
    pixels = {
        "xyxy": (a, b, c, d),
        "xywh": (a, b, c - a, d - b),
        "cxcywh": ((a + c) / 2, (b + d) / 2, c - a, d - b),
    }[shape]
    upright = [v / side for v, side in zip(pixels, (across, down) * 2, strict=True)]
    return _RowBox(upright, box_format, is_derived=True)
