"""Sentences for the annotated objects that nobody described, from their categories and places."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from dataset_scripts.schema import Referent
from modeling_reg.core.boxes import Box, check_box
from modeling_reg.core.errors import InputError
from modeling_reg.text.nouns import words_for
from modeling_reg.text.word_lists import PLACE_PREPOSITIONS

SMALLEST_SIDE = 24  # pixels
_COLUMNS = ("ann_id", "bbox", "category")
_CLEAR = 0.5  # of the box's own side: a lead over its neighbours that a reader would see

ObjectColumns = dict[str, Any]


def _target_columns(row: Mapping[str, Any]) -> ObjectColumns:
    return {name: row[name] for name in _COLUMNS}


def row_of(other: ObjectColumns, row: Referent) -> Referent:
    """One of a referent's `objects`, as a referent."""
    around = [_target_columns(row), *(listed for listed in row["objects"] if listed != other)]
    box = check_box(other["bbox"], row["width"], row["height"])
    changes = {"bbox": [*box], "ref_id": None, "sentences": [], "objects": around}
    return cast(Referent, {**row, **other, **changes})


def _centre(box: Sequence[float]) -> tuple[float, float]:
    return box[0] + box[2] / 2, box[1] + box[3] / 2


def place_of(box: Box, rivals: Sequence[Box], width: int, height: int) -> str:
    """Where the box is among its rivals, or failing that in the picture. Empty without rivals."""
    if not rivals:
        return ""
    (x, y), (xs, ys) = _centre(box), zip(*map(_centre, rivals), strict=True)
    leads = {
        "left": (min(xs) - x) / box[2],
        "right": (x - max(xs)) / box[2],
        "top": (min(ys) - y) / box[3],
        "bottom": (y - max(ys)) / box[3],
    }
    if leads[place := max(leads, key=leads.__getitem__)] >= _CLEAR or len(rivals) == 1:
        return place
    row = ("top", "", "bottom")[min(int(3 * y / height), 2)]
    column = ("left", "", "right")[min(int(3 * x / width), 2)]
    return f"{row} {column}".strip() or "middle"


def rule_based_sentences(row: Mapping[str, Any]) -> Iterator[tuple[ObjectColumns, Box, str]]:
    """Each of a referent's `objects` that is large enough, with its box and a sentence."""
    size, large = (row["width"], row["height"]), []
    for other in (_target_columns(row), *(row["objects"] or ())):
        if other["category"] and min(other["bbox"][2:]) >= SMALLEST_SIDE:
            try:
                large.append((other, check_box(other["bbox"], *size)))
            except InputError:  # it lies outside the picture
                continue
    for other, box in large:
        if other == _target_columns(row):
            continue
        category = other["category"]
        rivals = [
            bbox for near, bbox in large if near is not other and near["category"] == category
        ]
        noun, place = (*words_for(category), category)[0], place_of(box, rivals, *size)
        if place in PLACE_PREPOSITIONS and zlib.crc32(repr(box).encode()) % 3 == 0:
            yield other, box, f"{noun} {PLACE_PREPOSITIONS[place]} {place}"
        else:
            yield other, box, f"{place} {noun}".strip()
