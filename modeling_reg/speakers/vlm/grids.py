"""Where in a picture each of its tokens lies: a function for each way of cutting pictures up."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from transformers.image_processing_utils import get_size_dict, select_best_resolution

from modeling_reg.core.boxes import Corners
from modeling_reg.core.errors import InputError

PICTURE: Corners = (0, 0, 1, 1)
MOST_PADDING = 8  # times the picture, both across and down: more must be pixels


@dataclass(frozen=True)
class Tile:
    """Tokens that show equal cells, row by row.

    `extent` is left, top, right and bottom as fractions of the picture, and goes past 0 and 1 where
    it was padded. `row_ends` tokens that show nothing follow each row.
    """

    rows: int
    columns: int
    extent: Corners = PICTURE
    row_ends: int = 0

    def __post_init__(self) -> None:
        x1, y1, x2, y2 = self.extent
        if self.rows and self.columns and not 0 < min(x2 - x1, y2 - y1) < MOST_PADDING:
            raise InputError(
                f"A Tile has the extent {self.extent}. Give left, top, right and bottom as "
                "fractions of the picture."
            )


Tiles = Sequence[Tile | int] | None
"""All of a picture's tokens in order; a number stands for so many that show nothing. None where
their places are not known.
"""


@dataclass(frozen=True)
class Processed:
    """One picture of a prompt, and what the processor made of it."""

    width: int
    height: int
    tokens: int
    text: str  # that took the place of its placeholder
    index: int
    count: int  # of the prompt's pictures
    inputs: Mapping[str, Any]  # the processor's output for the whole prompt
    settings: Mapping[str, Any]  # of the image processor, as they applied
    processor: Any
    config: Any


def _square(tokens: int, extent: Corners = PICTURE) -> Tile:
    return Tile(math.isqrt(tokens), math.isqrt(tokens), extent)


def _tiled(tokens: int, rows: int, columns: int) -> list[Tile]:
    """The picture stretched over tiles, and then whole."""
    each = tokens // (rows * columns + 1)
    return [
        _square(each, (x / columns, y / rows, (x + 1) / columns, (y + 1) / rows))
        for y in range(rows)
        for x in range(columns)
    ] + [_square(each)]


def _padded(picture: Processed) -> Corners:
    width, height = picture.width, picture.height
    side = max(width, height)
    left, top = (side - width) // 2, (side - height) // 2
    return -left / width, -top / height, (side - left) / width, (side - top) / height


def _centre(extent: Corners, across: float, down: float) -> Corners:
    """The middle part of `extent`, of these fractions of its width and height."""
    x1, y1, x2, y2 = extent
    dx, dy = (x2 - x1) * (1 - across) / 2, (y2 - y1) * (1 - down) / 2
    return x1 + dx, y1 + dy, x2 - dx, y2 - dy


def stretched(picture: Processed) -> Tiles:
    is_whole = not any(picture.settings.get(step) for step in ("do_center_crop", "do_pad"))
    return [_square(picture.tokens)] if is_whole else None


def idefics(picture: Processed) -> Tiles:
    *_, (rows, columns) = [(0, 0), *re.findall(r"<row_(\d+)_col_(\d+)>", picture.text)]
    return _tiled(picture.tokens, int(rows), int(columns))


def qwen(picture: Processed) -> Tiles:
    _, rows, columns = picture.inputs["image_grid_thw"][picture.index].tolist()
    return [Tile(rows // picture.settings["merge_size"], columns // picture.settings["merge_size"])]


def internvl(picture: Processed) -> Tiles:
    from transformers.models.got_ocr2.image_processing_got_ocr2 import get_optimal_tiled_canvas

    if picture.tokens == picture.processor.image_seq_length:
        return [_square(picture.tokens)]
    settings, size = picture.settings, get_size_dict(picture.settings["size"])
    columns, rows = get_optimal_tiled_canvas(
        (picture.height, picture.width),
        (size["height"], size["width"]),
        settings["min_patches"],
        settings["max_patches"],
    )
    return _tiled(picture.tokens, rows, columns)


def gemma(picture: Processed) -> Tiles:
    """The whole picture, and then any crops of pan and scan along its longer side."""
    each, length = picture.processor.image_seq_length, max(picture.width, picture.height)
    crops = picture.tokens // each - 1
    edges = [min(1, n * math.ceil(length / max(crops, 1)) / length) for n in range(crops + 1)]
    return [_square(each)] + [
        _square(each, (a, 0, b, 1) if picture.width >= picture.height else (0, a, 1, b))
        for a, b in pairwise(edges)
    ]


def llava(picture: Processed) -> Tiles:
    """Padded or not, resized, and then cut down to its centre."""
    kind, settings = type(picture.processor.image_processor).__name__, picture.settings
    if not kind.startswith(("CLIPImage", "LlavaImage", "SiglipImage")):
        return None
    width, height, extent = picture.width, picture.height, PICTURE
    if kind.startswith("Llava") and settings.get("do_pad"):
        width = height = max(width, height)
        extent = _padded(picture)
    if settings.get("do_center_crop"):
        size = get_size_dict(settings["size"], default_to_square=kind.startswith("Siglip"))
        if settings["do_resize"]:
            scale = size.get("shortest_edge", 0) / min(width, height)
            width, height = size.get("width", width * scale), size.get("height", height * scale)
        crop = get_size_dict(settings["crop_size"])
        extent = _centre(extent, crop["width"] / width, crop["height"] / height)
    tile = _square(picture.tokens, extent)
    return [picture.tokens - tile.rows**2, tile]  # the tower's class token may be kept


def llava_next(picture: Processed, most_tiles: float = math.inf) -> Tiles:
    """The whole picture, and then its padded tiles as one grid, less the rows of padding."""
    vision, width, height = picture.config.vision_config, picture.width, picture.height
    if {*get_size_dict(picture.settings["size"]).values()} != {vision.image_size}:
        return None  # each tile is cropped
    side = vision.image_size // vision.patch_size
    canvas = select_best_resolution((height, width), picture.config.image_grid_pinpoints)
    rows, columns = (pixels // vision.image_size * side for pixels in canvas)
    cell = max(width / columns, height / rows)
    rows -= (rows - int(round(height / cell, 7))) // 2 * 2
    columns -= (columns - int(round(width / cell, 7))) // 2 * 2
    extent = _centre(PICTURE, columns * cell / width, rows * cell / height)
    if (excess := math.sqrt(rows * columns / (most_tiles * side**2))) > 1.1:
        rows, columns = int(rows // excess), int(columns // excess)
    return [Tile(side, side), Tile(rows, columns, extent, row_ends=1)]


def llava_onevision(picture: Processed) -> Tiles:
    """Only a prompt's single picture is tiled."""
    if picture.count > 1:
        return [_square(picture.tokens - 1, _padded(picture)), 1]
    return llava_next(picture, int(picture.config.vision_aspect_ratio.rpartition("_")[2]))
