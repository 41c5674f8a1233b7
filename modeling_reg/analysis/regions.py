"""Which of an image's other objects each cell of a grid shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataset_scripts.distractors import is_distractor
from modeling_reg.core.boxes import Box, pixel_corners
from modeling_reg.core.layout import Grid, normalise

KINDS = ("distractor", "other", "background")
POSITIONS = ("left", "right", "above", "below", "overlapping")


@dataclass(frozen=True)
class Region:
    """An object of the context, or the background, which has no category and no position."""

    kind: str
    category: str | None = None
    position: str | None = None


def relative_position(box: Sequence[float], target: Sequence[float]) -> str:
    """Where a box's centre lies: within the target, or beyond the side that it is nearest to."""
    # Offsets in half-widths and half-heights of the target, so that its diagonals divide the sides.
    dx = (2 * (box[0] - target[0]) + box[2] - target[2]) / target[2]
    dy = (2 * (box[1] - target[1]) + box[3] - target[3]) / target[3]
    if max(abs(dx), abs(dy)) <= 1:
        return "overlapping"
    if abs(dx) >= abs(dy):
        return "left" if dx < 0 else "right"
    return "above" if dy < 0 else "below"


def context_regions(
    box: Box,
    category: str | None,
    objects: Sequence[Mapping[str, Any]],
    size: tuple[int, int],
    grid: Grid,
    sees_blanks: bool = False,
) -> tuple[list[Region], np.ndarray]:
    """The background and then each object, and [cells, regions]: how each cell divides among them.

    Padding and the target's hole belong to nothing. Where boxes overlap, a distractor wins over
    another object, and otherwise the smaller box, which is the likelier to be in front. A model
    that `sees_blanks` has visible cells that show nothing else, and those have no region.
    """
    regions = [Region("background")] + [
        Region(
            "distractor" if is_distractor(item["category"], category) else "other",
            item["category"],
            relative_position(item["bbox"], box),
        )
        for item in objects
    ]
    corners = np.array([item["bbox"] for item in objects], dtype=float).reshape(-1, 4)
    areas = corners[:, 2] * corners[:, 3]
    corners[:, 2:] += corners[:, :2]
    hole = pixel_corners(box, *size)
    assert grid.extent is not None
    shown = grid.shown(*size) or (0, 0, 0, 0)

    # Cutting the picture at every edge of a cell or box gives pieces that each have one owner.
    middles, lengths, cells = [], [], []
    for axis, count in enumerate((grid.columns, grid.rows)):
        lines = np.linspace(grid.extent[axis], grid.extent[axis + 2], count + 1)
        edges = np.concatenate([lines, corners[:, axis::2].ravel(), hole[axis::2]])
        edges = np.unique(edges.clip(shown[axis], shown[axis + 2]))
        middles.append((edges[:-1] + edges[1:]) / 2)
        lengths.append(np.diff(edges))
        cells.append(np.searchsorted(lines, middles[axis]).clip(1, count) - 1)

    def pieces(rectangle: Any) -> tuple[slice, slice]:
        rows, columns = (np.searchsorted(middles[axis], rectangle[axis::2]) for axis in (1, 0))
        return slice(*rows), slice(*columns)

    area = np.outer(lengths[1], lengths[0])
    area[pieces(hole)] = 0
    owner = np.zeros(area.shape, dtype=int)
    wins = [region.kind == "distractor" for region in regions[1:]]
    for index in np.lexsort((-areas, wins)):
        owner[pieces(corners[index])] = 1 + index

    cover = np.zeros((grid.rows * grid.columns, len(regions)))
    np.add.at(cover, (cells[1][:, None] * grid.columns + cells[0], owner), area)
    if not sees_blanks:
        cover[cover.sum(1) == 0, 0] = 1  # rounding can leave a visible cell with no area
    return regions, normalise(cover)
