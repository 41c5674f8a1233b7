"""Checking a box, for every entry point. Needs no torch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from modeling_reg.core.errors import InputError

Box = tuple[float, float, float, float]
"""Pixel x, y, width and height in the upright image."""

Corners = tuple[float, float, float, float]
"""Left, top, right and bottom in the same pixels."""

OVERSHOOT = 2.0  # pixels past the border that count as rounding
PixelCorners = tuple[int, int, int, int]
LOCATION_VALUES = ("x1", "y1", "x2", "y2", "area")


def box_numbers(box: Any, kind: str = "box", form: str = "x, y, width and height") -> Box:
    try:
        if isinstance(box, str | bytes | Mapping):
            raise TypeError
        x, y, w, h = map(float, box)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"The {kind} {box!r} is not four numbers. Give {form} in pixels."
        ) from None
    return x, y, w, h


def check_box(box: Sequence[float], width: float, height: float) -> Box:
    """The xywh box, clipped where it overshoots a little; any other bad box is refused."""
    x, y, w, h = box_numbers(box)
    if not math.isfinite(x + y + w + h):
        fault = "holds a value that is not finite"
    elif w < 0 or h < 0:
        fault = "is inverted: its width or height is negative"
    elif w == 0 or h == 0:
        fault = "is empty"
    elif max(x, y, w, h) <= 1 and min(w, h) < 1:
        fault = "is smaller than a pixel, and looks like fractions of the image"
    elif min(x, y, width - x - w, height - y - h) < -OVERSHOOT or (
        min(x + w, y + h, width - x, height - y) <= 0
    ):
        fault = f"leaves the {width}x{height} image"
        if 0 <= x < w <= width and 0 <= y < h <= height:
            fault += f"; if those are corners, the box is [{x:g}, {y:g}, {w - x:g}, {h - y:g}]"
    else:
        if x < 0:
            x, w = 0.0, w + x
        if y < 0:
            y, h = 0.0, h + y
        # The tolerance keeps a box that ends on the border as it was written.
        w = w if x + w <= width + 1e-9 else width - x
        h = h if y + h <= height + 1e-9 else height - y
        return x, y, w, h
    raise InputError(
        f"The box [{x:g}, {y:g}, {w:g}, {h:g}] {fault}. Give x, y, width and height in pixels."
    )


def clipped_box(box: Box, width: float, height: float) -> Box | None:
    """Its part within the image, or None if it has none."""
    x, y, w, h = box
    left, top = max(x, 0), max(y, 0)
    inside = left, top, min(x + w, width) - left, min(y + h, height) - top
    # Unclipped first: the box must be, to the last digit, what it is as a target.
    for attempt in (box, inside):
        try:
            return check_box(attempt, width, height)
        except InputError:
            continue
    return None


def location_values(box: Box, width: int, height: int) -> list[float]:
    x, y, w, h = box
    return [x / width, y / height, (x + w) / width, (y + h) / height, w * h / (width * height)]


def pixel_corners(box: Box, width: int, height: int) -> PixelCorners:
    """x, y, w and h are rounded separately, as the authors do. At least one pixel remains."""
    x, y, w, h = (round(value) for value in box)
    x, y = min(x, width - 1), min(y, height - 1)
    return x, y, min(x + max(w, 1), width), min(y + max(h, 1), height)


def _intersection(box: Sequence[float], other: Sequence[float]) -> float:
    across, down = (
        max(0, min(box[n] + box[n + 2], other[n] + other[n + 2]) - max(box[n], other[n]))
        for n in (0, 1)
    )
    return across * down


def overlap(box: Sequence[float], other: Sequence[float]) -> float:
    """Intersection over union, of two xywh boxes."""
    both = _intersection(box, other)
    return both / (box[2] * box[3] + other[2] * other[3] - both)


def covered_share(box: Sequence[float], cover: Sequence[float]) -> float:
    """How much of an xywh box lies within another."""
    return _intersection(box, cover) / (box[2] * box[3] or 1)
