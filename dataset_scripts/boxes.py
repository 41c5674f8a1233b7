"""Box conventions: choosing one, converting from it, and noticing that it is the wrong one."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from modeling_reg.model.boxes import Box, check_box
from modeling_reg.model.errors import InputError

SHAPES = ("xywh", "xyxy", "cxcywh")
FORMATS = (*SHAPES, *(f"{shape}-norm" for shape in SHAPES))
_OTHER_NAMES = {
    "coco": "xywh", "voc": "xyxy", "corners": "xyxy", "x1y1x2y2": "xyxy", "centre": "cxcywh",
    "center": "cxcywh", "yolo": "cxcywh-norm",
}  # fmt: skip
ASSUMED = "assumed; --box-format changes it"

SizedBox = tuple[Sequence[float], int | None, int | None]


class Convention(NamedTuple):
    box_format: str
    reason: str


def parse_format(text: str) -> str:
    name = re.sub(r"[-_ ]?norm(ali[sz]ed)?$", "-norm", text.strip().lower())
    name = _OTHER_NAMES.get(name, name)
    if name not in FORMATS:
        raise InputError(f"--box-format {text} is unknown. Choose from {', '.join(FORMATS)}.")
    return name


def choose_convention(
    name: str, asked: str | None, stated: str | None, fractions: bool
) -> Convention:
    """`stated` is what the source's columns say; `fractions`, that its values lie in 0 to 1."""
    if asked is None and stated is None:
        return Convention("xywh", ASSUMED)
    if asked is None:
        assert stated is not None
        if fractions and not stated.endswith("-norm"):
            return Convention(f"{stated}-norm", "as the source says, with values from 0 to 1")
        return Convention(stated, "as the source says")
    # An x and a y may be a corner or a centre, but a width is never a corner.
    if stated and stated.startswith("xyxy") != asked.startswith("xyxy"):
        raise InputError(
            f"--box-format {asked} contradicts {name}, whose columns say {stated}. "
            "Leave the option out, or rename the columns."
        )
    return Convention(asked, "from --box-format")


def pixel_box(
    values: Sequence[float], box_format: str, width: int | None, height: int | None
) -> Box:
    """Checked pixel xywh. Without the image's size, only a box's own shape is checked."""
    a, b, c, d = values
    if box_format.endswith("-norm"):
        if not (width and height):
            raise InputError("Its box is in fractions of an image of unknown size. Pass --images.")
        a, b, c, d = a * width, b * height, c * width, d * height
    if box_format.startswith("xyxy"):
        if c < a or d < b:
            axis = "x" if c < a else "y"
            raise InputError(
                f"The box {list(values)} is inverted: {axis}2 is less than {axis}1. "
                "Give the top-left corner first."
            )
        c, d = c - a, d - b
    elif box_format.startswith("cxcywh"):
        a, b = a - c / 2, b - d / 2
    if box_format != "xywh":
        a, b, c, d = (round(value, 6) for value in (a, b, c, d))  # 498.63 - 105.6 is 393.03
    try:
        return check_box((a, b, c, d), width or math.inf, height or math.inf)
    except InputError as error:
        fault = re.split(r"; |\. Give", str(error).partition("] ")[2])[0].replace("infxinf ", "")
        raise InputError(
            f"The box {list(values)}, read as {box_format}, {fault}. Mend or remove it."
        ) from None


def _fits(box: SizedBox, box_format: str) -> bool:
    values, width, height = box
    if box_format.endswith("-norm") and not (width and height):
        width = height = 1000
    try:
        pixel_box(values, box_format, width, height)
    except InputError:
        return False
    return True


def refuse_contradiction(name: str, boxes: Iterable[SizedBox], used: Convention) -> None:
    """Leaving out the boxes that fail would leave the others misread, so --skip-bad cannot help."""
    total, failures = 0, Counter[str]()
    for box in boxes:
        failed = [box_format for box_format in FORMATS if not _fits(box, box_format)]
        if len(failed) < len(FORMATS):  # a box that no convention saves is evidence for none
            total += 1
            failures.update(failed)
    wrong = failures[used.box_format]
    many = wrong == total or wrong >= max(2, total / 3)
    better = [other for other in FORMATS if failures[other] * 5 < wrong]
    if not better or not (many or used.reason == ASSUMED):
        return
    options = " or ".join(f"--box-format {other}" for other in better)
    if used.reason == ASSUMED:
        remedy = f"Pass {options}."
        if not many:
            remedy += f" If they are {used.box_format} after all, say so with that option."
    else:
        remedy = f"Correct the column names, or pass {options}."
    raise InputError(
        f"{name}: as {used.box_format}, {wrong:,} of {total:,} boxes do not fit their image; "
        f"as {' or '.join(better)} they fit. {remedy}"
    )


def could_be_corners(boxes: Iterable[SizedBox]) -> bool:
    """Among twenty true xywh boxes, some are narrower than their distance from the left or top."""
    count = 0
    for (x, y, w, h), _, _ in boxes:
        if w <= x or h <= y:
            return False
        count += 1
    return count >= 20
