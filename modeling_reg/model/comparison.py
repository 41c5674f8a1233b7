"""Yu et al. (2016): how a box differs from the nearest others of its kind, in looks and place."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from modeling_reg.core.boxes import Box, box_numbers, clipped_box

NEIGHBOURS = 5
VISUAL_COMPARISON, LOCATION_COMPARISON = "visual_comparison", "location_comparison"
COMPARISON_SIZES = {VISUAL_COMPARISON: 1, LOCATION_COMPARISON: 5 * NEIGHBOURS}  # in tokens


def comparisons_in(partitions: Iterable[str], extras: Container[str]) -> list[str]:
    """A user's own partition of the same name stays the user's."""
    return [name for name in partitions if name in COMPARISON_SIZES and name not in extras]


def _centre(box: Box) -> tuple[float, float]:
    return box[0] + box[2] / 2, box[1] + box[3] / 2


def neighbours_of(box: Box, width: int, height: int, referent: Mapping[str, Any]) -> list[Box]:
    """The nearest of the referent's `distractors`, or else of the `objects` of its `category`."""
    given = referent.get("distractors")
    if given is None:
        category, objects = referent.get("category") or None, referent.get("objects")
        listed = () if objects is None else objects
        given = [other["bbox"] for other in listed if (other.get("category") or None) == category]
    clipped = {clipped_box(box_numbers(other, kind="distractor"), width, height) for other in given}
    others = [other for other in clipped if other and not np.allclose(other, box, 0, atol=1e-3)]
    others.sort(key=lambda other: (math.dist(_centre(other), _centre(box)), other))
    return others[:NEIGHBOURS]


def place_differences(box: Box, neighbours: Sequence[Box]) -> np.ndarray:
    """[NEIGHBOURS, 5]: each one's corners less the target's centre, in the target's width or
    height, and its area over the target's. Zeros where there are fewer.
    """
    (cx, cy), (width, height) = _centre(box), box[2:]
    values = np.zeros((NEIGHBOURS, 5), dtype=np.float32)
    for row, (x, y, w, h) in zip(values, neighbours, strict=False):
        corners = np.array([x - cx, y - cy, x + w - cx, y + h - cy])
        row[:4] = corners / (width, height, width, height)
        row[4] = w * h / (width * height)
    return values


def scaled(places: Tensor) -> Tensor:
    """`place_differences` on logarithmic scales: a neighbour may have a thousand times the area."""
    ratios = places[..., 4:]
    return torch.cat([places[..., :4].asinh(), ratios.where(ratios > 0, 1).log()], dim=-1)


def look_difference(target: Tensor, neighbours: Tensor, present: Tensor) -> Tensor:
    """The mean of neighbour − target, from pooled features [batch, channels] and [batch,
    NEIGHBOURS, channels], over those that are `present`. Zeros where none is.
    """
    differences = (neighbours - target[:, None]) * present[..., None]
    return differences.sum(1) / present.sum(1, keepdim=True).clamp(min=1)
