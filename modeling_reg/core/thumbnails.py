"""Small pictures for figures: the photograph, and what each partition shows of it."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

from modeling_reg.core.boxes import Box, Corners
from modeling_reg.core.layout import Grid, PartitionLayout

SIDE = 480  # the longer one, of the photograph


def frame(grids: Sequence[Grid]) -> tuple[float, float, float]:
    """Left, top and side of the square around the grids, in the image's pixels."""
    extents = np.array([grid.extent for grid in grids], dtype=float)
    low, high = extents[:, :2].min(0), extents[:, 2:].max(0)
    side = (high - low).max()
    left, top = (low + high - side) / 2
    return left, top, side


def partition_views(
    pictures: Image.Image | Sequence[Image.Image], layout: PartitionLayout, size: int = 224
) -> dict[str, Image.Image]:
    """What the grids of each of the layout's views show, undistorted, on a black square."""
    pictures = [pictures] if isinstance(pictures, Image.Image) else pictures
    return {v.name: _view(pictures[v.picture or 0], v.grids, size) for v in layout.views}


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


class PixelOwners(Protocol):
    """What is drawn of `Stimulus.partitions`."""

    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def pixels(self) -> tuple[np.ndarray, ...]: ...


@dataclass(frozen=True)
class Thumbnails:
    """Only an item with partitions of its own has `owners`, one for each of its `pictures`."""

    photograph: Image.Image
    scale: float  # from the image's pixels to these
    views: Mapping[str, Image.Image]
    further: tuple[Image.Image, ...] = ()
    owners: tuple[Image.Image, ...] = ()  # each pixel is its partition's place in `names`
    names: tuple[str, ...] = ()  # the last has what is left of the pictures
    distractors: tuple[Box, ...] = ()  # in the image's pixels

    @classmethod
    def of(
        cls,
        image: Image.Image,
        views: Mapping[str, Image.Image],
        small: Image.Image | None = None,
        further: Iterable[Image.Image] = (),
        partitions: PixelOwners | None = None,
    ) -> "Thumbnails":
        """`small` is the `photograph` of another box's thumbnails."""
        pictures = small or reduced(image, SIDE), *(reduced(other, SIDE) for other in further)
        pixels, names = (partitions.pixels, partitions.names) if partitions else ((), ())
        owners = tuple(map(_reduced_owners, pixels, (picture.size for picture in pictures)))
        return cls(pictures[0], SIDE / max(image.size), views, pictures[1:], owners, names)

    @property
    def pictures(self) -> tuple[Image.Image, ...]:
        return self.photograph, *self.further

    def packed(self) -> "PackedThumbnails":
        return PackedThumbnails(
            _encoded(self.photograph),
            self.scale,
            {name: _encoded(view) for name, view in self.views.items()},
            tuple(map(_encoded, self.further)),
            tuple(_encoded(owners, "PNG") for owners in self.owners),
            self.names,
            self.distractors,
        )


@dataclass(frozen=True)
class PackedThumbnails:
    photograph: bytes
    scale: float
    views: dict[str, bytes]
    further: tuple[bytes, ...] = ()
    owners: tuple[bytes, ...] = ()
    names: tuple[str, ...] = ()
    distractors: tuple[Box, ...] = ()

    def unpacked(self) -> Thumbnails:
        return Thumbnails(
            _decoded(self.photograph),
            self.scale,
            {name: _decoded(view) for name, view in self.views.items()},
            tuple(map(_decoded, self.further)),
            tuple(map(_decoded, self.owners)),
            self.names,
            self.distractors,
        )


def reduced(image: Image.Image, side: int) -> Image.Image:
    scale = side / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def _reduced_owners(pixels: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """A region that is thinner than a reduced pixel still gets one."""
    whole = Image.fromarray(pixels)
    small = whole.resize(size, Image.Resampling.NEAREST)
    owners, (height, width) = np.array(small), pixels.shape
    for lost in np.flatnonzero(np.greater(whole.histogram(), 0) > np.greater(small.histogram(), 0)):
        rows, columns = np.nonzero(pixels == lost)
        owners[rows * size[1] // height, columns * size[0] // width] = lost
    return Image.fromarray(owners)


def _encoded(image: Image.Image, kind: str = "JPEG") -> bytes:
    image.save(buffer := io.BytesIO(), kind, quality=85)
    return buffer.getvalue()


def _decoded(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content))
