"""A row that holds several boxes, to a row for each: the Hub's layout, ODVG and their like."""

import re
from collections import defaultdict
from collections.abc import Iterator, KeysView
from dataclasses import dataclass, field
from typing import Any

from dataset_scripts.boxes import EITHER
from dataset_scripts.readers import cells
from dataset_scripts.readers.column_names import (
    NUMBERED_CATEGORY,
    ROLES,
    SCORES,
    SEGMENTATION_COLUMNS,
    TEXT,
    ColumnRoles,
    columns_of,
)
from dataset_scripts.readers.tables import by_key, column_key
from dataset_scripts.readers.vlm_boxes import written_boxes
from dataset_scripts.records import NO_TARGET, SEVERAL_TARGETS
from dataset_scripts.schema import usual_split
from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import MAX_DEPTH, too_deep

TitledCells = dict[str, Any]  # by title

# Boxes are looked for under any key. These also say so when they are empty.
_HOLDERS = frozenset(
    ("objects", "annotations", "regions", "instances", "detections", "predictions", "shapes")
)
_OF_ONE_BOX = ("category", "ann_id", "ref_id", "crowd")
_OF_A_PICTURE = ("caption", "captions", "description", "descriptions")
_NOT_INHERITED = frozenset((*TEXT, *SEGMENTATION_COLUMNS, "objects"))
_ODVG = ("grounding", "detection")
_FLORENCE_TASK = re.compile(r"<[A-Z_]+>")  # the key of a parsed answer, whose boxes are corners


@dataclass
class NestedBoxes:
    holder: str  # the key under which the boxes lay
    items: list[Any] = field(default_factory=list)  # with what they inherit
    left_out: list[tuple[str, int]] = field(default_factory=list)  # what, and how many

    @property
    def lists_objects(self) -> bool:
        """Phrases, as Visual Genome's, may describe one thing in many overlapping regions."""
        has_phrases = bool(columns_of(tuple(_first_keys(self))).text)
        return len(self.items) > 1 and (self.holder == "objects" or not has_phrases)


def is_flat(values: dict[str, Any], columns: ColumnRoles) -> bool:
    """Whether the row, by key, has a box of its own, sound or not."""
    if not columns.box:
        return False
    value = values[columns.box[0]]
    if isinstance(value, str):
        if not ("<" in value or "`" in value or value.replace(" ", "")[:2] in ("[[", "[{", "[]")):
            return True
        value = written_boxes(value)
    if len(columns.box) > 1:
        return not isinstance(value, list)
    if isinstance(value, dict):
        return not holds_boxes(value) or _is_one_box(value)
    return not isinstance(value, list) or (bool(value) and not _is_box(value[0]))


def _is_box(value: Any) -> bool:
    """As against a number or a point, which are parts of one."""
    if isinstance(value, list):
        return len(value) != 2 or isinstance(value[0], list)
    return isinstance(value, dict)


def _is_one_box(item: TitledCells) -> bool:
    values = by_key(item)
    return is_flat(values, columns_of(tuple(values)))


def _parsed(value: Any) -> Any:
    return written_boxes(value) if isinstance(value, str) else value


def holds_boxes(value: Any, depth: int = 1) -> bool:
    if not isinstance(value, dict | list):
        return False
    if depth > MAX_DEPTH:  # JSON within a text, which its file's check did not see
        raise too_deep("A cell")
    if isinstance(value, dict) and columns_of(tuple(by_key(value))).box:
        return True
    inner = value.values() if isinstance(value, dict) else value
    return any(holds_boxes(item, depth + 1) for item in inner)


def is_one_picture(content: TitledCells) -> bool:
    """For a whole JSON file: whether it is one row, and its lists that picture's boxes."""
    values = by_key(content)
    columns = columns_of(tuple(values))
    names_it = isinstance(values.get(columns.roles.get("image", "?")), str)
    if columns.box:
        is_unnamed = columns.roles.keys().isdisjoint(("image", "image_id", "ref_id", "ann_id"))
        return names_it or (is_unnamed and isinstance(values[columns.box[0]], list))
    if any(map(usual_split, values)):
        return False
    if "image" not in columns.roles and len(_pictures_named(content)) == 1:
        return any(isinstance(held, list) and holds_boxes(held) for held in values.values())
    return names_it or any(holds_boxes(values.get(key)) for key in ("predictions", "regions"))


def _pictures_named(row: TitledCells) -> set[str]:
    """Under whatever key, also of an object within the row."""
    inner = (cell for value in row.values() if isinstance(value, dict) for cell in value.values())
    return set(filter(cells.is_picture_name, (*row.values(), *inner)))


def nested_boxes(row: TitledCells) -> NestedBoxes | None:
    """For a row that is not flat. None if it has no place for boxes."""
    values = by_key(row)
    columns = columns_of(tuple(values))
    titles = {column_key(str(title)): title for title in row}
    box_cell = _parsed(values[columns.box[0]]) if columns.box else None
    if isinstance(box_cell, list) and not (box_cell and isinstance(box_cell[0], dict)):
        return _side_by_side(row, columns, len(box_cell))
    holders = {key: held for key, held in values.items() if holds_boxes(held)} or {
        key: held for key in values if holds_boxes(held := _parsed(values[key]))
    }
    if len(holders) > 1:
        first, second = (titles[key] for key in list(holders)[:2])
        raise InputError(f"It has boxes under both {first} and {second}. Remove one of them.")
    if not holders:
        empty = (key for key in values if key in _HOLDERS and _parsed(values[key]) in ([], {}))
        return next(map(NestedBoxes, empty), None)
    ((holder, held),) = holders.items()
    nest = _opened(holder, held)
    outer = {title: value for title, value in row.items() if title != titles[holder]}
    if holder in _ODVG and isinstance(held, dict):
        outer["box_format"] = "xyxy"
        _drop_shared_phrases(nest, cells.text(held.get("caption")))
        for region in nest.items:
            if isinstance(region, dict) and "phrase" in region:
                region["phrase"] = cells.literal(region["phrase"])
    elif _FLORENCE_TASK.fullmatch(str(titles[holder])):
        outer["box_format"] = "xyxy"
    elif holder == "predictions" and {"x", "width", "confidence"} <= (keys := _first_keys(nest)):
        outer["box_format"] = "cxcywh" if "class" in keys else f"xywh{EITHER}cxcywh"  # Roboflow
    elif holder == "annotations" and {"coordinates", "label"} <= _first_keys(nest):
        outer["box_format"] = "cxcywh"  # Create ML
    _inherit(nest, outer)
    return nest


def _first_keys(nest: NestedBoxes) -> KeysView[str]:
    first = next(iter(nest.items), None)
    return (by_key(first) if isinstance(first, dict) else {}).keys()


def _opened(holder: str, held: Any) -> NestedBoxes:
    nest = NestedBoxes(holder)
    for item in held if isinstance(held, list) else [held]:
        if isinstance(item, list) and holds_boxes(item):
            inner: NestedBoxes | None = _opened(holder, item)
        else:
            inner = nested_boxes(item) if isinstance(item, dict) and not _is_one_box(item) else None
        nest.items += inner.items if inner else [item]
        nest.left_out += inner.left_out if inner else []
    return nest


def _side_by_side(row: TitledCells, columns: ColumnRoles, count: int) -> NestedBoxes:
    """Lists that have an entry for each box."""
    listed: dict[str, list[Any]] = {}
    for title, value in row.items():
        key = column_key(str(title))
        value = cells.nested(value)
        is_of_boxes = key in columns.box or key in SCORES or key in ROLES["category"].split()
        is_of_row = key == "objects" or (count < 2 and key in _NOT_INHERITED)
        if isinstance(value, list) and not is_of_row:
            if len(value) == count and not _are_one_referent_s(key, row, columns):
                listed[title] = value
            elif is_of_boxes and count:
                raise InputError(f"It has {count} boxes, but {len(value)} {title}. Give one each.")
    outer = {title: value for title, value in row.items() if title not in listed}
    items = [{title: value[n] for title, value in listed.items()} for n in range(count)]
    if count == 1:
        return NestedBoxes(columns.box[0], [outer | items[0]])
    nest = NestedBoxes(columns.box[0], items)
    _inherit(nest, outer)
    return nest


def _are_one_referent_s(key: str, row: TitledCells, columns: ColumnRoles) -> bool:
    """A referent's sentences are all of its boxes', even where they are as many."""
    keys = by_key(row).keys()
    is_a_referent = key == "sentences" and "bbox" in keys and "image" in columns.roles
    return is_a_referent or (key in TEXT and not keys.isdisjoint(("refid", "notarget")))


def _sentences(item: Any) -> list[str]:
    values = by_key(item) if isinstance(item, dict) else {}
    return [line for key in columns_of(tuple(values)).text for line in cells.sentences(values[key])]


def _drop_shared_phrases(nest: NestedBoxes, caption: str) -> None:
    """Regions that point at the same words of the caption are one phrase's several targets."""
    boxes, keys = defaultdict(set), []
    for item in nest.items:
        region = item if isinstance(item, dict) else {}
        phrase = cells.text(region.get("phrase")).casefold().strip(" .")
        keys.append((phrase, repr(region.get("tokens_positive"))))
        if phrase:
            boxes[keys[-1]].add(repr(region.get("bbox")))
    shared = [
        (phrase, span)
        for (phrase, span), targets in boxes.items()
        if len(targets) > (max(1, caption.casefold().count(phrase)) if span == "None" else 1)
    ]
    nest.items = [item for item, key in zip(nest.items, keys, strict=True) if key not in shared]
    nest.left_out += [(SEVERAL_TARGETS, len(shared))] * bool(shared)


def _inherit(nest: NestedBoxes, outer: TitledCells) -> None:
    """Gives each box what its row says of the picture, and the row's sentence to a lone box."""
    values = by_key(outer)
    columns, inner = columns_of(tuple(values)), columns_of(tuple(_first_keys(nest)))
    row_sentences = [] if inner.text else _sentences(outer)
    is_bare = "category" not in inner.roles and "name" not in _first_keys(nest)
    is_caption = bool(row_sentences) and columns.text[0] in _OF_A_PICTURE
    shared = dict(_of_the_picture(outer, columns, inner))
    is_named = "image" in inner.roles or "image" in columns_of(tuple(by_key(shared))).roles
    if not is_named and len(pictures := _pictures_named(outer)) == 1:
        shared["image"] = pictures.pop()
    if row_sentences and not (is_caption and (nest.holder in _HOLDERS or not is_bare)):
        if len(nest.items) == 1:
            shared["sentences"] = row_sentences
            shared |= (
                {"ref_id": values[columns.roles["ref_id"]]} if "ref_id" in columns.roles else {}
            )
        else:
            nest.left_out.append((SEVERAL_TARGETS if nest.items else NO_TARGET, len(row_sentences)))
            if is_bare or "ref_id" in columns.roles:  # they are listed only as its targets
                nest.items = []
    ids = [repr(item.get("id")) for item in nest.items if isinstance(item, dict)]
    names = {"id": "ann_id" if len(set(ids)) == len(ids) else "id within its picture"}
    if "ann_id" in inner.roles:
        del names["id"]
    if inner.roles.get("category") in (None, *NUMBERED_CATEGORY):
        names |= {"name": "category", "names": "category"}
    nest.items = [
        shared | {names.get(title, title): value for title, value in item.items()}
        if isinstance(item, dict)
        else item
        for item in nest.items
    ]


def _of_the_picture(
    outer: TitledCells, columns: ColumnRoles, inner: ColumnRoles
) -> Iterator[tuple[str, Any]]:
    """Under names that cannot be taken for the box's own."""
    names = {"width": "image_width", "height": "image_height"}
    if "image_id" not in columns.roles and "image" not in columns.roles:
        names["id"] = "image_id"
    if "image" not in columns.roles:
        names["name"] = "image"
    passed = {*_NOT_INHERITED, *columns.text, *columns.box, "id", "w", "h"} - names.keys()
    for role in _OF_ONE_BOX:
        if role in inner.roles or role.endswith("_id"):
            passed.update(ROLES[role].split())
    for title, value in outer.items():
        key = column_key(str(title))
        if key in ("image", "size", "imagesize") and isinstance(value, dict) and "width" in value:
            yield from ((names[side], value.get(side)) for side in ("width", "height"))
            if (name := columns_of(tuple(parts := by_key(value))).roles.get("image")) is not None:
                yield "image", parts[name]
        elif key == "name" and not cells.is_picture_name(value):
            yield "name of its picture", value
        elif key not in passed:
            yield names.get(key, title), value
