"""A table's rows to records: which column means what."""

import functools
import re
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dataset_scripts.boxes import FORMATS, parse_format
from dataset_scripts.categories import COCO_CATEGORIES
from dataset_scripts.coco_names import coco_file_name, coco_id, without_count
from dataset_scripts.readers import cells
from dataset_scripts.readers.further import further_cells
from dataset_scripts.readers.outlines import OUTLINE_COLUMNS, fill_outlines, outline_text
from dataset_scripts.readers.tables import Row, column_key, read_rows
from dataset_scripts.records import Record, split_name
from modeling_reg.model.errors import InputError

# Names are `column_key`s, the likeliest first.
_ROLES = {
    "image": "image imagepath imgpath imagefile imgfile imagefilename filepath filename imagename "
    "imgname img file path photo picture imageurl cocourl url",
    "image_id": "imageid imgid cocoid",
    "ref_id": "refid referentid referenceid",
    "row_id": "id",
    "ann_id": "annid annotationid objectid",
    "split": "split splitname subset set partition",
    "category": "category categoryname classname class label objectclass categoryid classid",
    "width": "imagewidth imgwidth imagew imgw width",
    "height": "imageheight imgheight imageh imgh height",
    "objects": "objects",
    "crowd": "iscrowd crowd",
    "box_format": "boxformat bboxformat boxmode bboxmode",
}
_TEXT = (  # noqa: SIM905
    "sentences sentence sents sent expressions expression referringexpressions "
    "referringexpression refexps refexp captions caption phrases phrase descriptions description "
    "references reference refs answers answer texts text query utterance raw"
).split()
_PARTS = {
    "x": "x x1 x0 xmin minx left xtl xleft topleftx",
    "y": "y y1 y0 ymin miny top ytl ytop toplefty",
    "x2": "x2 xmax maxx right xbr xright bottomrightx",
    "y2": "y2 ymax maxy bottom ybr ybottom bottomrighty",
    "cx": "cx xc xcenter xcentre centerx centrex xmid",
    "cy": "cy yc ycenter ycentre centery centrey ymid",
    "w": "w width",
    "h": "h height",
}
_SHAPES = {"xyxy": "x y x2 y2", "cxcywh": "cx cy w h", "xywh": "x y w h"}
_BOX = ("bbox", "box", "boundingbox", "bboxes", "boxes", "rect", "region", "coordinates", "coords")
_TOTALS = ("total", "totals", "grand total", "sum")
_NORM = ("norm", "normalized", "normalised", "rel", "relative")

_PART_NAMES = {  # column -> part, and whether it is a fraction; plain `width` comes last
    column: (part, bool(norm))
    for prefix in ("bbox", "box", "")
    for part, names in _PARTS.items()
    for name in names.split()
    for norm in ("", *_NORM)
    for column in (prefix + name + norm, norm + prefix + name)
}
_PART_RANKS = {column: rank for rank, column in enumerate(_PART_NAMES)}
_BOX_NAMES = {  # column -> format, or "" where it names no shape
    column: shape and shape + ("-norm" if norm else "")
    for shape in (*_SHAPES, "")
    for norm in ("", *_NORM)
    for name in (*_BOX, *([""] if shape else []))
    for column in (name + shape + norm, norm + name + shape)
}
KNOWN_COLUMNS = frozenset(chain(*map(str.split, _ROLES.values()), _TEXT, _PART_NAMES, _BOX_NAMES))


@dataclass(frozen=True)
class _Columns:
    roles: dict[str, str]
    box: tuple[str, ...]  # one column or four; none if the row has no box
    box_format: str | None
    text: tuple[str, ...]

    @functools.cached_property
    def used(self) -> frozenset[str]:
        return frozenset((*self.roles.values(), *self.box, *self.text))


def _four_columns(keys: Iterable[str]) -> tuple[tuple[str, ...], str | None]:
    parts: dict[str, str] = {}
    for key in sorted(set(keys) & _PART_NAMES.keys(), key=_PART_RANKS.__getitem__):
        parts.setdefault(_PART_NAMES[key][0], key)
    if {"x0", "y0", "x1", "y1"} <= set(keys):
        return ("x0", "y0", "x1", "y1"), "xyxy"
    for shape, needed in _SHAPES.items():
        if all(part in parts for part in needed.split()):
            columns = tuple(parts[part] for part in needed.split())
            return columns, shape + ("-norm" if _PART_NAMES[columns[0]][1] else "")
    return (), None


@functools.lru_cache(maxsize=64)
def _columns(keys: tuple[str, ...]) -> _Columns:
    box, box_format = _four_columns(keys)
    whole = [name for name in _BOX_NAMES if name in keys]
    # Beside a `bbox`, x and y may be a point, and width and height the image's.
    if whole and (not box or (whole[0] == "bbox" and box_format == "xywh")):
        chosen = min(whole, key=lambda name: any(norm in name for norm in _NORM))
        box, box_format = (chosen,), _BOX_NAMES[chosen] or None
    free = set(keys) - set(box)
    roles = {}
    for role, names in _ROLES.items():
        if found := [name for name in names.split() if name in free]:
            roles[role] = found[0]
    numbered = ([key for key in keys if re.fullmatch(rf"{name}\d*", key)] for name in _TEXT)
    return _Columns(roles, box, box_format, tuple(next(filter(None, numbered), ())))


def table_records(path: Path, warn: Callable[[str], None]) -> Generator[Record, None, None]:
    rows = read_rows(path, KNOWN_COLUMNS, "image,x,y,w,h,sentence")
    # Embedded photographs are large, and Parquet's numbers need no decimal mark.
    head = list(islice(rows, 1))
    if head and not isinstance(head[0].cells.get("image"), dict | bytes):
        head += islice(rows, 500)
    if not head:
        raise InputError(f"{path} has no rows. Check that it was saved in full.")
    layouts = [(row, _columns(tuple(row.cells))) for row in head if not row.problem]
    if layouts and not any(columns.box for _, columns in layouts):
        raise InputError(
            f"{path} has no box among its columns ({', '.join(layouts[0][0].cells)[:200]}). "
            "Name them x, y, w, h or xmin, ymin, xmax, ymax, or give one column bbox."
        )
    unknown = [
        key
        for row, _ in layouts[:1]
        for key in row.cells
        if key and key not in KNOWN_COLUMNS and key not in OUTLINE_COLUMNS
    ]
    if unknown and not any(columns.text for _, columns in layouts):
        warn(
            f"{path.name} has no column of sentences. If one of {', '.join(unknown)[:200]} "
            "holds them, name it `sentence`."
        )
    mark = cells.decimal_mark(
        row.cells[key] for row, columns in layouts if len(columns.box) == 4 for key in columns.box
    )
    folder = str(path.parent)
    for row in chain(head, rows):
        if _is_total(row):
            warn(f"{row.where} is a row of totals, and was left out.")
            continue
        record = Record(row.where, problem=row.problem, folder=folder)
        if not row.problem:
            try:
                _fill(record, row, mark, warn)
            except InputError as error:
                record.problem = str(error)
        yield record


def _is_total(row: Row) -> bool:
    key, value = next(iter(row.cells.items()), ("", None))
    return isinstance(value, str) and value.lower() in _TOTALS and key not in _TEXT


def _fill(record: Record, row: Row, mark: str | None, warn: Callable[[str], None]) -> None:
    values = row.cells
    columns = _columns(tuple(values))
    given = {
        role: value
        for role, key in columns.roles.items()
        if type(value := values[key]) is int or not cells.is_missing(value)
    }
    if "split" in given:
        record.split = split_name(cells.text(given["split"]))
    record.crowd = str(given.get("crowd")).lower() in ("1", "1.0", "true", "yes")
    record.box, record.box_format = _box(values, columns, mark)
    if "box_format" in given and not record.box_format:
        try:
            record.box_format = parse_format(cells.text(given["box_format"]))
        except InputError:
            warn(f"The column of box formats is not used. Name one of {', '.join(FORMATS)}.")
    record.sentences = [line for key in columns.text for line in cells.sentences(values[key])]
    has_bar = len(record.sentences) == 1 and "|" in record.sentences[0]
    if has_bar and not any(isinstance(values[key], list) for key in columns.text):
        warn('A cell that holds "|" was read as one sentence. For several, write a row for each.')
    for role in ("ref_id", "ann_id", "image_id", "row_id"):
        if role in given:
            whole = cells.whole_number(given[role])
            setattr(record, role, whole)
            if whole is None and role in ("ref_id", "ann_id"):
                warn(f"Some values of {role} are not whole numbers, so new ones were assigned.")
    record.width = cells.image_side(given.get("width"))
    record.height = cells.image_side(given.get("height"))
    record.category = cells.text(given.get("category")) or None
    _fill_image(record, given, columns)
    if "objects" in given:
        record.objects = _objects(given["objects"])
    if "rawimageinfo" in values or "questionid" in values:
        _fill_from_hub_copy(record, values)
    if columns.roles.get("category") == "categoryid" and coco_id(record.image or "") is not None:
        category_id = cells.whole_number(record.category)
        record.category = COCO_CATEGORIES.get(category_id or 0, record.category)
    if "segmentation" in values or "segmentations" in values or "rawanns" in values:
        fill_outlines(record, values)
    record.columns = further_cells(row, columns.used, warn)


def _box(
    values: dict[str, Any], columns: _Columns, mark: str | None
) -> tuple[list[float], str | None]:
    if len(columns.box) == 4:
        return cells.four_numbers([values[key] for key in columns.box], mark), columns.box_format
    value = values[columns.box[0]] if columns.box else None
    if isinstance(value, str) and ":" in value:
        value = cells.nested(value)
    if isinstance(value, dict):
        parts = {column_key(str(key)): part for key, part in value.items()}
        keys, box_format = _four_columns(tuple(parts))
        if keys:
            return cells.four_numbers([parts[key] for key in keys], mark), box_format
    return cells.four_numbers(value, mark), columns.box_format


def _fill_image(record: Record, given: dict[str, Any], columns: _Columns) -> None:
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
        if record.image_id is not None and not str(image).isdecimal():  # 007 may be 007.jpg
            image = record.image_id
    if image is not None:
        name = cells.text(image).replace("\\", "/")
        if "://" in name and not name.startswith("zip://"):
            name = re.sub(r"^file://(/(?=\w:))?", "", cells.text(unquote(name)))
        record.image = without_count(name)


def _objects(value: Any) -> list[dict[str, Any]]:
    items = cells.nested(value)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise InputError("`objects` is not a list of {ann_id, bbox, category}. Mend or rename it.")
    return [
        {
            "ann_id": cells.whole_number(item.get("ann_id")),
            "bbox": cells.four_numbers(item.get("bbox")),
            "category": cells.text(item.get("category")) or None,
        }
        | ({"segmentation": outline_text(item["segmentation"])} if "segmentation" in item else {})
        for item in items
        if not item.get("iscrowd")
    ]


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
