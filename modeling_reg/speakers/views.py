"""What a layout's grids show of a photograph, as square pictures. Needs no torch."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from modeling_reg.model.boxes import Corners
from modeling_reg.model.layout import Grid, PartitionLayout


def frame(grids: Sequence[Grid]) -> tuple[float, float, float]:
    """Left, top and side of the square around the grids, in the image's pixels."""
    extents = np.array([grid.extent for grid in grids], dtype=float)
    low, high = extents[:, :2].min(0), extents[:, 2:].max(0)
    side = (high - low).max()
    left, top = (low + high - side) / 2
    return left, top, side


def partition_views(
    image: Image.Image, layout: PartitionLayout, size: int = 224
) -> dict[str, Image.Image]:
    """What the grids of each visual partition show, undistorted, on a black square."""
    return {part.name: _view(image, part.grids, size) for part in layout.partitions if part.grids}


def _view(image: Image.Image, grids: Sequence[Grid], size: int) -> Image.Image:
    view, (left, top, side) = Image.new("RGB", (size, size)), frame(grids)

    def placed(corners: Corners) -> tuple[int, int, int, int]:
        x1, y1, x2, y2 = (round(v) for v in np.subtract(corners, [left, top] * 2) * size / side)
        return x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)

    for grid in grids:
        if shown := grid.shown(*image.size):
            x1, y1, x2, y2 = placed(shown)
            part = image.resize(
                (x2 - x1, y2 - y1), Image.Resampling.BILINEAR, shown, reducing_gap=3
            )
            view.paste(part, (x1, y1))
        if grid.hole:
            view.paste(0, placed(grid.hole))
    return view
