"""From the tokens of a prompt's pictures and locations to its partitions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from modeling_reg.model.geometry import PixelCorners
from modeling_reg.model.layout import Grid, Partition, PartitionLayout
from modeling_reg.speakers.vlm.grids import Tiles
from modeling_reg.speakers.vlm.prompts import WHOLE


@dataclass(frozen=True)
class Placed:
    """A picture in a prompt. Without `grids`, all of its tokens are `loose`."""

    slot: str
    grids: tuple[Grid, ...]  # in the photograph's pixels
    cells: list[int]  # their positions
    loose: list[int]  # those of tokens that show no cell


def place(slot: str, positions: list[int], tiles: Tiles, window: PixelCorners) -> Placed:
    """`window` is the part of the photograph that the picture is."""
    origin, size = np.tile(window[:2], 2), np.tile(np.subtract(window[2:], window[:2]), 2)
    grids, is_cell = [], []
    for tile in tiles or ():
        if isinstance(tile, int):
            is_cell += [False] * tile
            continue
        is_cell += ([True] * tile.columns + [False] * tile.row_ends) * tile.rows
        if tile.rows and tile.columns:
            x1, y1, x2, y2 = (origin + size * tile.extent).round(6).tolist()
            grids.append(Grid(tile.rows, tile.columns, (x1, y1, x2, y2), window))
    if len(is_cell) != len(positions):  # the family's rule does not fit this checkpoint
        return Placed(slot, (), [], positions)
    own, mask = np.array(positions), np.array(is_cell)
    return Placed(slot, tuple(grids), own[mask].tolist(), own[~mask].tolist())


def inside(grid: Grid, box: PixelCorners) -> np.ndarray:
    """[cells]: the part of each that lies in the box."""
    assert grid.extent is not None
    parts = []
    for axis, count in ((1, grid.rows), (0, grid.columns)):
        lines = np.linspace(grid.extent[axis], grid.extent[axis + 2], count + 1)
        parts.append(np.diff(lines.clip(box[axis], box[axis + 2])) / np.diff(lines))
    return np.outer(*parts).ravel().round(9)


def layout_of(
    names: Sequence[str],
    pictures: Sequence[Placed],
    location: dict[int, str],
    box: PixelCorners,
    length: int,
) -> PartitionLayout:
    """`location` has the text of each of that partition's tokens."""
    partitions = (
        Partition(name, list(location), labels=tuple(location.values()))
        if name == "location"
        else _visual(name, [own for own in pictures if own.slot in (name, *WHOLE)], box)
        for name in names
    )
    return PartitionLayout(tuple(partitions), length)


def _visual(name: str, pictures: Sequence[Placed], box: PixelCorners) -> Partition:
    grids: list[Grid] = []
    parts: list[float] = []
    for picture in pictures:
        for grid in picture.grids:
            grids.append(replace(grid, window=box) if name == "target" else replace(grid, hole=box))
            own = inside(grid, box) if name == "target" else 1 - inside(grid, box)
            parts += own.tolist() if picture.slot in WHOLE else [1.0] * len(own)
    cells = [position for picture in pictures for position in picture.cells]
    loose = [position for own in pictures if own.slot == name for position in own.loose]
    if not any(picture.slot in WHOLE for picture in pictures):
        return Partition(name, cells + loose, tuple(grids))
    return Partition(name, cells + loose, tuple(grids), parts=(*parts, *[1.0] * len(loose)))
