"""Where in a picture each of its tokens lies: a function for each way of cutting pictures up."""

import inspect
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
    """Image tokens that show equal cells, row by row.

    Args:
        rows, columns: The number of cells.
        extent: Left, top, right and bottom as fractions of the image, beyond 0 and 1 where it was
            padded.
        row_ends: So many tokens that show nothing follow each row.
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


def _tiles(each: int, rows: int, columns: int, right: float = 1, bottom: float = 1) -> list[Tile]:
    """Of `each` tokens, from the picture's top left corner to `right` and `bottom`."""
    return [
        _square(each, (x1, y1, x2, y2))
        for y1, y2 in pairwise(bottom * y / rows for y in range(rows + 1))
        for x1, x2 in pairwise(right * x / columns for x in range(columns + 1))
    ]


def _tiled(tokens: int, rows: int, columns: int) -> list[Tile]:
    """The picture stretched over tiles, and then whole."""
    each = tokens // (rows * columns + 1)
    return [*(_tiles(each, rows, columns) if rows else ()), _square(each)]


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


def gemma4(picture: Processed) -> Tiles:
    """One grid. A token is a square of patches, which the tower or the processor merges."""
    columns, rows = (picture.inputs["image_position_ids"][picture.index].amax(0) + 1).tolist()
    merged = math.isqrt(rows * columns // picture.tokens)
    return [Tile(rows // merged, columns // merged)]


def llama4(picture: Processed) -> Tiles:
    """Tiles that are padded at the right and the bottom, and then, if several, the whole."""
    from transformers.models.llama4.image_processing_llama4 import get_max_res_without_distortion

    rows = picture.text.count("<|tile_y_separator|>") or 1
    columns = picture.text.count("<|tile_x_separator|>") // rows + 1
    size, shape = get_size_dict(picture.settings["size"]), (picture.height, picture.width)
    room = down, across = rows * size["height"], columns * size["width"]
    if not picture.settings["resize_to_max_canvas"]:  # it is enlarged to one tile at most
        room = min(max(shape[0], size["height"]), down), min(max(shape[1], size["height"]), across)
    height, width = (max(side, 1) for side in get_max_res_without_distortion(shape, room))
    has_whole = rows * columns > 1
    each = picture.tokens // (rows * columns + has_whole)
    return _tiles(each, rows, columns, across / width, down / height) + [_square(each)] * has_whole


def mistral(picture: Processed) -> Tiles:
    """One grid. The token that ends each row is no image token."""
    if picture.settings.get("do_center_crop"):
        return None
    rows = picture.text.count(picture.processor.image_break_token) + 1
    return [Tile(rows, picture.tokens // rows)]


def lfm(picture: Processed) -> Tiles:
    """A large picture stretched over tiles, and then any picture whole, in its own shape."""
    settings = {**picture.settings}
    if not settings["do_image_splitting"]:
        settings |= {"min_tiles": 1, "max_tiles": 1}
    split = picture.processor.image_processor._get_split_layout
    names = list(inspect.signature(split).parameters)[2:]
    is_tiled, rows, columns, height, width = split(
        picture.height, picture.width, **{name: settings[name] for name in names}
    )
    cell = settings["encoder_patch_size"] * settings["downsample_factor"]  # pixels
    whole = Tile(height // cell, width // cell)
    if not is_tiled:
        return [whole]
    tiles = _tiles((settings["tile_size"] // cell) ** 2, rows, columns)
    return tiles + [whole] * (settings["use_thumbnail"] and len(tiles) > 1)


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
