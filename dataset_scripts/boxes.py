"""Box formats, converting from them, and the upright box around a turned or round shape."""

import math
import re
from collections.abc import Sequence

from modeling_reg.core.boxes import Box, Corners, check_box
from modeling_reg.core.errors import InputError

SHAPES = ("xywh", "xyxy", "cxcywh", "yxyx")
SCALES = {"norm": 1, "percent": 100, "1000": 1000}  # the number for an image's whole side
FORMATS = (*SHAPES, *(f"{shape}-{unit}" for unit in SCALES for shape in SHAPES))
EITHER = " or "  # between the formats of a source that leaves a choice
QWEN = f"xyxy{EITHER}xyxy-1000"  # Qwen2.5-VL's pixels of a resized picture, or Qwen3-VL's
_OTHER_NAMES = {
    "coco": "xywh", "voc": "xyxy", "corners": "xyxy", "x1y1x2y2": "xyxy", "centre": "cxcywh",
    "center": "cxcywh", "yolo": "cxcywh-norm", "xyxy_abs": "xyxy", "xywh_abs": "xywh",
}  # fmt: skip
_SPELLINGS = {"norm": "norm(ali[sz]ed)?", "percent": "percent(age)?|pct|%", "1000": "1000"}

SizedBox = tuple[Sequence[float], int | None, int | None]


def parse_format(text: str) -> str:
    name = text.strip().lower().removeprefix("boxmode.")
    for unit, spelling in _SPELLINGS.items():
        name = re.sub(rf"[-_ ]?({spelling})$", f"-{unit}", name)
    name = _OTHER_NAMES.get(name, name)
    if name not in FORMATS:
        raise InputError(
            f"--box-format {text} is unknown. Choose from {', '.join(SHAPES)}, each also with "
            f"{', '.join(f'-{unit}' for unit in SCALES)}."
        )
    return name


def shape_of(box_format: str) -> str:
    return box_format.partition("-")[0]


def scale_of(box_format: str) -> int | None:
    """None for pixels."""
    return SCALES.get(box_format.partition("-")[2])


def agrees(asked: str, stated: str | None) -> bool:
    """An x and a y may be a corner or a centre, but a width is never a corner."""
    if not stated:
        return True
    if EITHER in stated or EITHER in asked:
        return any(agrees(a, s) for a in asked.split(EITHER) for s in stated.split(EITHER))
    shapes = shape_of(asked), shape_of(stated)
    # Models do not keep to the order that their key `box_2d` stands for.
    return len(set(shapes)) == 1 or set(shapes) == {"xywh", "cxcywh"} or shapes == ("xyxy", "yxyx")


def unchecked_box(
    values: Sequence[float], box_format: str, width: int | None, height: int | None
) -> Box:
    """Pixel xywh, which may be inverted or lie outside its image."""
    a, b, c, d = values
    shape, scale = shape_of(box_format), scale_of(box_format)
    if shape == "yxyx":
        a, b, c, d = b, a, d, c
    if scale:
        if not (width and height):
            raise InputError("Its box is in fractions of an image of unknown size. Pass --images.")
        a, b, c, d = a * width / scale, b * height / scale, c * width / scale, d * height / scale
    if shape in ("xyxy", "yxyx"):
        return a, b, c - a, d - b
    return (a - c / 2, b - d / 2, c, d) if shape == "cxcywh" else (a, b, c, d)


def pixel_box(
    values: Sequence[float],
    box_format: str,
    width: int | None,
    height: int | None,
    cut: bool = False,
) -> Box:
    """Checked pixel xywh. Without the image's size, only a box's own shape is checked.

    With `cut`, what lies outside the image is no fault.
    """
    a, b, c, d = unchecked_box(values, box_format, width, height)
    if shape_of(box_format) in ("xyxy", "yxyx") and min(c, d) < 0:
        axis = "x" if c < 0 else "y"
        raise InputError(
            f"The box {list(values)} is inverted: {axis}2 is less than {axis}1. "
            "Give the top-left corner first."
        )
    if cut:
        left, top = max(a, 0), max(b, 0)
        right, bottom = min(a + c, width or math.inf), min(b + d, height or math.inf)
        if left < right and top < bottom:
            a, b, c, d = left, top, right - left, bottom - top
    if box_format != "xywh":
        a, b, c, d = (round(value, 6) for value in (a, b, c, d))  # 498.63 - 105.6 is 393.03
    try:
        return check_box((a, b, c, d), width or math.inf, height or math.inf)
    except InputError as error:
        fault = re.split(r"; |\. Give", str(error).partition("] ")[2])[0].replace("infxinf ", "")
        raise InputError(
            f"The box {list(values)}, read as {box_format}, {fault}. Mend or remove it."
        ) from None


def fits(box: SizedBox, box_format: str) -> bool:
    values, width, height = box
    if scale_of(box_format) and not (width and height):
        width = height = 1000
    try:
        pixel_box(values, box_format, width, height)
    except InputError:
        return False
    return True


def around_points(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    if len(xs) != len(ys) or len(xs) < 2 or not all(map(math.isfinite, (*xs, *ys))):
        raise InputError("Its points are not two or more pairs of finite numbers. Draw it again.")
    return min(xs), min(ys), max(xs), max(ys)


def around_turned(cx: float, cy: float, width: float, height: float, radians: float) -> Corners:
    """For a box that is turned about its centre, either way."""
    cos, sin = _turn(radians, width, height)
    return _about(cx, cy, (width * cos + height * sin) / 2, (width * sin + height * cos) / 2)


def around_corners(corners: Corners, radians: float) -> Corners:
    """For a box that has these corners before it is turned about its centre."""
    left, top, right, bottom = corners
    if not radians:
        return corners
    return around_turned(
        (left + right) / 2, (top + bottom) / 2, right - left, bottom - top, radians
    )


def around_ellipse(cx: float, cy: float, rx: float, ry: float, radians: float = 0) -> Corners:
    cos, sin = _turn(radians, rx, ry)
    return _about(cx, cy, math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos))


def around_hinged(x: float, y: float, width: float, height: float, radians: float) -> Corners:
    """For a box that is turned clockwise about its top-left corner, with y pointing down."""
    _turn(radians, width, height)
    cos, sin = math.cos(radians), math.sin(radians)
    cx, cy = x + (width * cos - height * sin) / 2, y + (width * sin + height * cos) / 2
    return around_turned(cx, cy, width, height, radians)


def _turn(radians: float, *sides: float) -> tuple[float, float]:
    if not math.isfinite(radians) or min(sides) <= 0:
        raise InputError("Its shape is empty, or its angle is not finite. Mend or remove it.")
    return abs(math.cos(radians)), abs(math.sin(radians))


def _about(cx: float, cy: float, half_width: float, half_height: float) -> Corners:
    return cx - half_width, cy - half_height, cx + half_width, cy + half_height


class FormatError(InputError):
    """The boxes may be in one of `formats`, each of which --box-format takes for this source."""

    def __init__(self, message: str, formats: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.formats = formats
