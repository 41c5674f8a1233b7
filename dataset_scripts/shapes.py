"""The upright box around a polygon, a turned box or an ellipse."""

import math
from collections.abc import Sequence

from modeling_reg.core.boxes import Corners
from modeling_reg.core.errors import InputError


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
