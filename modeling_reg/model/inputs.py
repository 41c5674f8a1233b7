"""Opening an image and checking a box, for every entry point. Needs no torch."""

import io
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image, ImageOps

Box = tuple[float, float, float, float]
"""Pixel x, y, width and height in the upright image."""

OVERSHOOT = 2.0  # pixels past the border that count as rounding


class InputError(ValueError):
    """A user's mistake. The message names the cause and the remedy."""


def open_image(source: Any) -> Image.Image:
    """An upright 8-bit RGB image from a path, bytes, PIL image or undecoded `datasets` cell."""
    if isinstance(source, Mapping):
        source = source["bytes"] or source["path"]
    if isinstance(source, bytes):
        source = Image.open(io.BytesIO(source))
    elif isinstance(source, str | os.PathLike):
        source = Image.open(source)
    return ImageOps.exif_transpose(source).convert("RGB")


def check_box(box: Sequence[float], width: int, height: int) -> Box:
    """The xywh box, clipped where it overshoots a little; any other bad box is refused."""
    x, y, w, h = (float(value) for value in box)
    if not all(map(math.isfinite, (x, y, w, h))) or w <= 0 or h <= 0:
        raise InputError(f"The box {list(box)} is empty. Give x, y, width and height in pixels.")
    if min(x, y, width - x - w, height - y - h) < -OVERSHOOT:
        raise InputError(f"The box {list(box)} leaves the {width}x{height} image.")
    if x < 0:
        x, w = 0.0, w + x
    if y < 0:
        y, h = 0.0, h + y
    return x, y, min(w, width - x), min(h, height - y)
