"""COCO's `segmentation` and pictures of masks: checked, and turned into the pixels that they cover.

pycocotools trusts its input, and may crash or hang on it.
"""

import io
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from contourpy import contour_generator
from PIL import Image
from pycocotools import mask as coco

from modeling_reg.core.errors import InputError
from modeling_reg.core.files import read_image_bytes
from modeling_reg.core.images import MAX_PIXELS, MAX_SIDE, open_image

MOST_POLYGONS = 1_000  # joining them takes quadratic time
LONGEST_OUTLINE = 2_000_000  # pixels; drawing takes 80 bytes for each
REGION_FORMS = (
    "a box [x, y, width, height], a mask of the picture's size, or one of its objects' ann_id"
)
_LISTS = (list, tuple, np.ndarray)
_FORMS = 'Give polygons as [[x1, y1, x2, y2, ...]], or {"size": [height, width], "counts": ...}.'

_Polygons = list[list[float]]


def segmentation_json(value: Any) -> str:
    """JSON of anything that a reader can hold. What is no number becomes text, to be refused."""

    def plain(item: Any) -> Any:
        return item.decode("latin-1") if isinstance(item, bytes) else _float_or_text(item)

    return json.dumps(value, separators=(",", ":"), default=plain, skipkeys=True)


def _float_or_text(item: Any) -> float | str:
    try:
        return float(item)
    except (TypeError, ValueError):
        return repr(item)


def _parsed(segmentation: Any) -> Any:
    if not isinstance(segmentation, str):
        return segmentation
    try:
        return json.loads(segmentation)
    except (ValueError, RecursionError):
        raise InputError(f"The segmentation {segmentation!a:.40} is not JSON. {_FORMS}") from None


def _holds(values: Any, kind: type) -> bool:
    if not isinstance(values, _LISTS) or getattr(values, "ndim", 1) != 1:
        return False
    return all(
        issubclass(value_type, kind) and value_type is not bool
        for value_type in set(map(type, values))
    )


def _polygons(value: Any, width: int | None, height: int | None) -> _Polygons:
    """A flat list of numbers, as in lmms-lab's copies, is one polygon."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, list | tuple) or not value:
        raise InputError(f"The segmentation {value!a:.40} holds no polygon and no mask. {_FORMS}")
    polygons = value if isinstance(value[0], _LISTS) else [value]
    if len(polygons) > MOST_POLYGONS:
        raise InputError(
            f"A segmentation has more than {MOST_POLYGONS:,} polygons, which is the limit. "
            "Give it as a run-length mask."
        )
    side = max(width, height) if width and height else MAX_SIDE
    for polygon in polygons:
        if not _holds(polygon, Real):
            raise InputError(f"The polygon {polygon!a:.40} is not a list of numbers. {_FORMS}")
        if len(polygon) < 6 or len(polygon) % 2:
            raise InputError(
                f"A polygon has {len(polygon)} coordinate(s). Give x and y of three points or more."
            )
        if not -side <= min(polygon) <= max(polygon) <= 2 * side or math.isnan(sum(polygon)):
            raise InputError(
                "A polygon has a coordinate that is not finite, or far outside the image. "
                "Give pixels of this image."
            )
    could_be_long = 3 * side * sum(map(len, polygons)) > LONGEST_OUTLINE
    if could_be_long and sum(map(_perimeter, polygons)) > LONGEST_OUTLINE:
        raise InputError(
            f"A segmentation's outline is longer than {LONGEST_OUTLINE:,} pixels, which is the "
            "limit. Give it as a run-length mask."
        )
    return [list(polygon) for polygon in polygons]


def _perimeter(polygon: Any) -> float:
    points = np.array(polygon, float).reshape(-1, 2)
    return float(np.hypot(*(points - np.roll(points, 1, axis=0)).T).sum())


def _whole_numbers(values: Any) -> list[int]:
    """Also written as 12.0. Empty for anything else."""
    is_whole = _holds(values, Real) and all(value % 1 == 0 for value in values)
    return list(map(int, values)) if is_whole else []


def _runs(mask: Mapping[str, Any], width: int | None, height: int | None) -> list[int]:
    """The lengths of the runs down the columns, outside and inside in turn."""
    size, counts = _whole_numbers(mask.get("size")), mask.get("counts")
    if len(size) != 2 or counts is None:
        raise InputError(f"A run-length mask lacks `counts`, or a `size` of two numbers. {_FORMS}")
    rows, columns = size
    if min(rows, columns) < 1 or (rows, columns) != (height or rows, width or columns):
        raise InputError(
            f"A run-length mask has the size {[rows, columns]}, which is not its image's. "
            f"Give a mask whose size is [{height or 'height'}, {width or 'width'}]."
        )
    if isinstance(counts, str | bytes):
        runs = list(_unpacked(counts.decode("latin-1") if isinstance(counts, bytes) else counts))
    else:
        runs = _whole_numbers(counts)
    if min(runs, default=0) < 0 or sum(runs) != rows * columns:
        raise InputError(
            f"The `counts` of a run-length mask are not lengths that add up to its "
            f"{rows * columns:,} pixels. Encode the mask again."
        )
    return runs


def _unpacked(counts: str) -> Iterator[int]:
    """A character has five bits of a signed number, the lowest first, and one for "more follow".
    From the fourth on, a number is the difference from the run two before it.
    """
    damaged = InputError("The `counts` of a run-length mask are damaged. Encode the mask again.")
    before, done, number, bits = [0, 0], 0, 0, 0
    for character in counts:
        code = ord(character) - ord("0")
        if not 0 <= code < 64 or bits > 30:
            raise damaged
        number, bits = number + (code % 32 << bits), bits + 5
        if code < 32:
            signed = number - (1 << bits if code >= 16 else 0)
            before[done % 2] = signed + (before[done % 2] if done > 2 else 0)
            yield before[done % 2]
            done, number, bits = done + 1, 0, 0
    if bits:
        raise damaged


def checked_segmentation(text: str, width: int | None, height: int | None) -> str | None:
    """A source's segmentation as JSON of COCO's value; None if it is empty."""
    value = _parsed(text)
    if value in (None, [], [[]], {}):
        return None
    if isinstance(value, dict):
        is_empty = not any(_runs(value, width, height)[1::2])
        return (
            None if is_empty else segmentation_json({key: value[key] for key in ("size", "counts")})
        )
    polygons = _polygons(value, width, height)
    if max(map(max, polygons)) <= 1:
        raise InputError("A polygon lies within 0 to 1. Give pixels, not fractions of the image.")
    return text if polygons == value else segmentation_json(polygons)


def mask_of(
    segmentation: str | Sequence[Any] | Mapping[str, Any], width: int, height: int
) -> np.ndarray:
    """A boolean array [height, width], from COCO's polygons or run lengths, or JSON text of either.

    Example:
        >>> mask_of(row["segmentations"][0]["segmentation"], row["width"], row["height"])
    """
    is_size = all(isinstance(side, Integral) and side > 0 for side in (width, height))
    if not is_size or int(width) * int(height) > MAX_PIXELS:
        raise InputError(
            f"No mask can be made for an image of {width}x{height}. Give its width and height as "
            f"whole numbers, with at most {MAX_PIXELS:,} pixels in all."
        )
    value, width, height = _parsed(segmentation), int(width), int(height)
    if not isinstance(value, Mapping):
        polygons = _polygons(value, width, height)
        value = coco.merge(coco.frPyObjects(polygons, height, width))
    runs = _runs(value, width, height)
    by_column = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height)
    return np.ascontiguousarray(by_column.T)


def run_lengths(mask: np.ndarray) -> dict[str, Any]:
    """What `mask_of` turns back into these pixels."""
    counts = coco.encode(np.asfortranarray(mask, np.uint8))["counts"]
    return {"size": list(mask.shape), "counts": counts.decode()}


def polygons_of(mask: np.ndarray) -> _Polygons:
    """One for each connected part. A hole is joined to its part by a cut of no width."""
    rows, columns = (np.arange(-0.5, side + 1) for side in mask.shape)  # the pixels' centres
    contours = contour_generator(columns, rows, np.pad(mask, 1), fill_type="OuterOffset")
    parts: Any = contours.filled(0.5, 2)
    return [
        [value for ring in np.split(points, starts[1:-1]) for value in (*ring.flat, *points[0])]
        for points, starts in zip(*parts, strict=True)
    ]


def marked_pixels(source: Any) -> np.ndarray:
    """Black is outside. A mask saved as JPEG is blurred, and so refused as having other values."""
    pixels = np.asarray(open_image(source))
    if not isinstance(source, Image.Image):
        source = Image.open(io.BytesIO(read_image_bytes(source)))
    if np.asarray(source.convert("RGBA"))[..., 3].min() < 255:  # which is then the region?
        raise InputError("Its picture has transparent parts. Paint it white on black.")
    if len(np.unique(pixels.reshape(-1, 3) @ [1, 256, 65536])) > 2:
        raise InputError("Its picture has more than two colours. Save one region, as PNG.")
    mask = pixels.max(-1) > 0
    if mask.all():
        raise InputError("Its picture has no black. Paint it white on black.")
    return mask


def two_valued(values: Any, width: int, height: int) -> np.ndarray:
    try:
        mask = np.asarray(values, dtype=float).squeeze()
    except (TypeError, ValueError):
        raise InputError(f"Its mask is not a table of numbers. Give {REGION_FORMS}.") from None
    if mask.shape != np.empty((height, width), bool).squeeze().shape:
        raise InputError(
            f"Its mask has the shape {mask.shape}, but the picture has {height} rows of {width}. "
            f"Give {REGION_FORMS}."
        )
    if len(marks := np.unique(mask[mask != 0])) > 1 or not (marks > 0).all():
        raise InputError("Its mask has several values besides 0. Choose, as in mask > 0.5.")
    return mask.reshape(height, width) != 0
