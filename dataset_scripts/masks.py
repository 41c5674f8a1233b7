"""A segmentation to the pixels that it covers."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from pycocotools import mask as coco

from dataset_scripts.segmentations import parsed, polygons_of, runs_of
from modeling_reg.core.errors import InputError
from modeling_reg.core.images import MAX_PIXELS


def mask_of(
    segmentation: str | Sequence[Any] | Mapping[str, Any], width: int, height: int
) -> np.ndarray:
    """Bool [height, width], from polygons, a run-length mask, or JSON text of either."""
    is_size = all(isinstance(side, Integral) and side > 0 for side in (width, height))
    if not is_size or int(width) * int(height) > MAX_PIXELS:
        raise InputError(
            f"No mask can be made for an image of {width}x{height}. Give its width and height as "
            f"whole numbers, with at most {MAX_PIXELS:,} pixels in all."
        )
    value, width, height = parsed(segmentation), int(width), int(height)
    if not isinstance(value, Mapping):
        polygons = polygons_of(value, width, height)
        value = coco.merge(coco.frPyObjects(polygons, height, width))
    runs = runs_of(value, width, height)
    by_column = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height)
    return np.ascontiguousarray(by_column.T)
