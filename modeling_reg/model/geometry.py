"""What the model sees of an image and a box: two square views, their masks, five numbers."""

import numpy as np
from PIL import Image

from modeling_reg.core.boxes import Box, PixelCorners, pixel_corners
from modeling_reg.core.layout import Grid

STRIP_PIXELS = 1 << 21


def square_offset(width: int, height: int) -> tuple[int, int, int]:
    """Side of the padded square, and the picture's left and top within it."""
    side = max(width, height)
    return side, round((side - width) / 2), round((side - height) / 2)


def square_view(picture: Image.Image, size: int, hole: PixelCorners | None = None) -> Image.Image:
    """The picture, less the hole, padded to a square with black and resized.

    Pillow resizes each row and then each column. Doing the first a few rows at a time gives the
    same pixels without the square, which for a panorama would take gigabytes.
    """
    side, left, top = square_offset(*picture.size)
    narrow, step = Image.new("RGB", (size, side)), max(1, STRIP_PIXELS // side)
    for start in range(0, picture.height, step):
        strip = Image.new("RGB", (side, min(step, picture.height - start)))
        strip.paste(picture, (left, -start))
        if hole:
            strip.paste(0, (hole[0] + left, hole[1] - start, hole[2] + left, hole[3] - start))
        narrow.paste(
            strip.resize((size, strip.height), Image.Resampling.BILINEAR), (0, top + start)
        )
    return narrow.resize((size, size), Image.Resampling.BILINEAR)


def target_view(image: Image.Image, box: Box, size: int) -> Image.Image:
    return square_view(image.crop(pixel_corners(box, *image.size)), size)


def context_view(image: Image.Image, box: Box, size: int) -> Image.Image:
    return square_view(image, size, hole=pixel_corners(box, *image.size))


def view_grids(box: Box, width: int, height: int, grid: int) -> dict[str, Grid]:
    """Where in the image the cells of each view lie."""

    def padded(window: PixelCorners, hole: PixelCorners | None = None) -> Grid:
        side, left, top = square_offset(window[2] - window[0], window[3] - window[1])
        x, y = window[0] - left, window[1] - top
        return Grid(grid, grid, (x, y, x + side, y + side), window, hole)

    corners = pixel_corners(box, width, height)
    return {"target": padded(corners), "context": padded((0, 0, width, height), hole=corners)}


def visible_cells(
    width: int, height: int, size: int, grid: int, hole: PixelCorners | None = None
) -> np.ndarray:
    """[grid, grid]: true where a cell's top-left pixel touches neither padding nor hole.

    This equals resizing the full mask bilinearly and then sampling it, without building it.
    """
    side = max(width, height)
    sampled = (np.arange(grid) * size // grid).astype(np.float32)
    source = np.maximum((sampled + 0.5) * np.float32(side / size) - 0.5, 0)
    taps = np.minimum(np.stack([np.floor(source), np.ceil(source)]), side - 1)  # [2, grid]
    xs, ys = taps - (side - width) // 2, taps - (side - height) // 2
    visible = np.outer(((ys >= 0) & (ys < height)).all(0), ((xs >= 0) & (xs < width)).all(0))
    if hole:
        x1, y1, x2, y2 = hole
        visible &= ~np.outer(((ys >= y1) & (ys < y2)).any(0), ((xs >= x1) & (xs < x2)).any(0))
    return visible


def target_cells(box: Box, width: int, height: int, size: int, grid: int) -> np.ndarray:
    x1, y1, x2, y2 = pixel_corners(box, width, height)
    return visible_cells(x2 - x1, y2 - y1, size, grid)


def context_cells(box: Box, width: int, height: int, size: int, grid: int) -> np.ndarray:
    return visible_cells(width, height, size, grid, hole=pixel_corners(box, width, height))
