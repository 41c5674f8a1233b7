"""Grounding data for chat models: the boxes within a row's turns, or in ms-swift's `objects`."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

from dataset_scripts.readers import cells
from dataset_scripts.readers.column_names import columns_of
from dataset_scripts.readers.nested_rows import holds_boxes
from dataset_scripts.readers.tables import InputRow, by_key, column_key, object_row
from dataset_scripts.readers.vlm_boxes import bare_boxes, written_boxes
from modeling_reg.core.errors import InputError

BOXES = "regions"  # the column that they are moved to
BARE_NUMBERS = (
    "its turns give boxes as bare numbers, in no stated format. Pass --box-format, such as "
    "xyxy-norm or xyxy-1000. LLaVA's own data counts in pictures that were padded to squares, and "
    "must be converted first."
)
_TURNS = ("conversations", "conversation", "messages")
_ANSWERING = ("gpt", "assistant")
_PLACEHOLDERS = re.compile("<ref-object>|<bbox>")
_REFERENCE = re.compile(r"<(?:ref|\|ref\||\|object_ref_start\|)>([^<]+)")
_ASKED_FOR = re.compile(r"(?:describes|bounding box of):\s*(.+?)\.?\s*$", re.DOTALL)


def with_boxes_of_turns(row: InputRow) -> InputRow:
    """A chat without a box column, as a picture with a list of boxes. Other rows stay."""
    key = next((key for key in _TURNS if key in row.cells), None)
    if key is None or columns_of(tuple(row.cells)).box or not (turns := _turns(row.cells[key])):
        return row
    listed = cells.nested(row.cells.get("images", row.cells.get("image")))
    pictures = listed if isinstance(listed, list) else [listed]
    objects = cells.nested(row.cells.get("objects"))
    try:
        if isinstance(objects, dict) and "bbox" in objects:
            boxes = [*_swift_boxes(objects, turns, pictures)]
        elif (boxes := [*_written_in(turns)]) and len(pictures) > 1:
            raise InputError("It has several pictures, and its boxes do not say which is theirs.")
    except InputError as error:
        return InputRow(row.where, {}, f"{error} Mend or remove it.")
    if not boxes and any(holds_boxes(value) for value in row.cells.values()):
        return row
    rest = {
        title: value
        for title, value in zip(row.titles, row.values, strict=False)
        if column_key(title) not in (key, "objects", "images", "image")
    }
    picture = {"image": pictures[0]} if pictures and pictures[0] is not None else {}
    return object_row(row.where, rest | picture | {BOXES: boxes})


def has_bare_numbers(row: InputRow) -> bool:
    boxes = row.cells.get(BOXES)
    return isinstance(boxes, list) and any("bbox" in box for box in boxes if isinstance(box, dict))


def _turns(value: Any) -> list[tuple[bool, str]]:
    """For each, whether it is an answer, and its text."""
    listed, turns = cells.nested(value), []
    for turn in listed if isinstance(listed, list) else ():
        if isinstance(turn, dict):
            content = turn.get("value", turn.get("content"))
            parts = content if isinstance(content, list) else [content]
            texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
            text = " ".join(text for text in texts if isinstance(text, str))
            turns.append((turn.get("from", turn.get("role")) in _ANSWERING, text))
    return turns


def _boxes_in(text: str) -> list[dict[str, Any]]:
    written = written_boxes(text)
    if holds_boxes(written):
        items = written if isinstance(written, list) else [written]
        return [item for item in items if isinstance(item, dict)]
    return [{"bbox": box} for box in bare_boxes(text)]


def _written_in(turns: list[tuple[bool, str]]) -> Iterator[dict[str, Any]]:
    """An answer gives the boxes of a phrase, or describes the one box that it was shown."""
    for (was_answer, before), (is_answer, answer) in pairwise([(True, ""), *turns]):
        request = "" if was_answer else before.replace("<image>", "").strip()
        if not is_answer:
            continue
        if boxes := _boxes_in(answer):
            asked = _REFERENCE.search(request) or _ASKED_FOR.search(request)
            is_one = asked and len(boxes) == 1 and not columns_of(tuple(by_key(boxes[0]))).text
            phrase = {"sentence": asked[1].strip()} if asked and is_one else {}
            yield from ({"request": request} | box | phrase for box in boxes)
        elif len(shown := _boxes_in(request)) == 1:
            yield {"request": request, "reply": answer} | shown[0]


def _swift_boxes(
    objects: dict[str, Any], turns: list[tuple[bool, str]], pictures: list[Any]
) -> Iterator[dict[str, Any]]:
    """The nth placeholder of each kind stands for the nth entry. A name has the boxes that follow
    it, or those before it where an exchange begins with a box and ends with a name.
    """
    names, boxes = list(objects.get("ref") or ()), list(objects["bbox"] or ())
    exchanges: list[list[str]] = [[]]
    for is_answer, text in turns:
        exchanges[-1] += _PLACEHOLDERS.findall(text)
        exchanges += [[]] * is_answer
    marks = [*chain(*exchanges)]
    numbers = objects.get("image_id") or [0] * len(boxes)
    if (marks.count("<ref-object>"), marks.count("<bbox>")) != (len(names), len(boxes)):
        raise InputError("Its `objects` are not as many as the placeholders in its turns.")
    if len(numbers) != len(boxes) or any(n not in range(len(pictures)) for n in numbers):
        raise InputError("The `image_id` of its `objects` does not give each box a picture.")
    key = "bbox_xyxy_norm" if objects.get("bbox_type") == "norm1" else "bbox_xyxy"
    groups: list[tuple[Any, list[tuple[Any, int]]]] = []
    next_name, next_box = iter(names), zip(boxes, numbers, strict=True)
    for exchange in filter(None, exchanges):
        entries = [(mark, next(next_box if mark == "<bbox>" else next_name)) for mark in exchange]
        is_described = (exchange[0], exchange[-1]) == ("<bbox>", "<ref-object>")
        groups.append((None, []))
        for mark, entry in entries[:: -1 if is_described else 1]:
            if mark == "<bbox>":
                groups[-1][1].append(entry)
            else:
                groups.append((entry, []))
    for name, members in groups:
        for number in dict.fromkeys(number for _, number in members):
            of_picture = [box for box, other in members if other == number]
            yield {"image": pictures[int(number)], key: of_picture, "sentence": name}
