"""Images and boxes to the model's visual inputs: two square views, their masks, five numbers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image
from transformers import BaseImageProcessor, BatchFeature
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from modeling_reg.core.boxes import Box, PixelCorners, check_box, location_values, pixel_corners
from modeling_reg.core.errors import InputError
from modeling_reg.core.images import is_same_image, open_image
from modeling_reg.core.layout import Grid, PartitionLayout

from .comparison import (
    LOCATION_COMPARISON,
    NEIGHBOURS,
    VISUAL_COMPARISON,
    comparisons_in,
    neighbours_of,
    place_differences,
)
from .configuration_reg import PAPER_PARTITIONS, build_layout
from .extra_partitions import partition_values
from .saved_code import SelfContained

STRIP_PIXELS = 1 << 21

Augment = Callable[[Image.Image], Image.Image]


def frame_of(width: int, height: int, stretch: bool = False) -> PixelCorners:
    """Left and top of the picture in what gets resized, and that frame's width and height."""
    if stretch:
        return 0, 0, width, height
    side = max(width, height)
    return round((side - width) / 2), round((side - height) / 2), side, side


def square_view(
    picture: Image.Image, size: int, hole: PixelCorners | None = None, stretch: bool = False
) -> Image.Image:
    """The picture, less the hole, padded to a square with black unless stretched, and resized.

    Pillow resizes each row and then each column. Doing the first a few rows at a time gives the
    same pixels without the square, which for a panorama would take gigabytes.
    """
    left, top, width, height = frame_of(*picture.size, stretch)
    narrow, step = Image.new("RGB", (size, height)), max(1, STRIP_PIXELS // width)
    for start in range(0, picture.height, step):
        strip = Image.new("RGB", (width, min(step, picture.height - start)))
        strip.paste(picture, (left, -start))
        if hole:
            strip.paste(0, (hole[0] + left, hole[1] - start, hole[2] + left, hole[3] - start))
        narrow.paste(
            strip.resize((size, strip.height), Image.Resampling.BILINEAR), (0, top + start)
        )
    return narrow.resize((size, size), Image.Resampling.BILINEAR)


def target_view(image: Image.Image, box: Box, size: int, stretch: bool = False) -> Image.Image:
    return square_view(image.crop(pixel_corners(box, *image.size)), size, None, stretch)


def context_view(image: Image.Image, box: Box, size: int, stretch: bool = False) -> Image.Image:
    return square_view(image, size, pixel_corners(box, *image.size), stretch)


def view_grids(
    box: Box, width: int, height: int, grid: int, stretch: bool = False
) -> dict[str, Grid]:
    """Where in the image the cells of each view lie."""

    def framed(window: PixelCorners, hole: PixelCorners | None = None) -> Grid:
        left, top, across, down = frame_of(window[2] - window[0], window[3] - window[1], stretch)
        x, y = window[0] - left, window[1] - top
        return Grid(grid, grid, (x, y, x + across, y + down), window, hole)

    corners = pixel_corners(box, width, height)
    return {"target": framed(corners), "context": framed((0, 0, width, height), hole=corners)}


def visible_cells(
    width: int,
    height: int,
    size: int,
    grid: int,
    hole: PixelCorners | None = None,
    stretch: bool = False,
) -> np.ndarray:
    """[grid, grid]: true where a cell's top-left pixel touches neither padding nor hole.

    This equals resizing the full mask bilinearly and then sampling it, without building it.
    """
    sampled = (np.arange(grid) * size // grid).astype(np.float32)

    def taps(length: int, side: int) -> np.ndarray:  # [2, grid], in the picture's pixels
        source = np.maximum((sampled + 0.5) * np.float32(side / size) - 0.5, 0)
        nearest = np.minimum(np.stack([np.floor(source), np.ceil(source)]), side - 1)
        return nearest - (side - length) // 2

    xs, ys = map(taps, (width, height), frame_of(width, height, stretch)[2:])
    visible = np.outer(((ys >= 0) & (ys < height)).all(0), ((xs >= 0) & (xs < width)).all(0))
    if hole:
        x1, y1, x2, y2 = hole
        visible &= ~np.outer(((ys >= y1) & (ys < y2)).any(0), ((xs >= x1) & (xs < x2)).any(0))
    return visible


def target_cells(
    box: Box, width: int, height: int, size: int, grid: int, stretch: bool = False
) -> np.ndarray:
    x1, y1, x2, y2 = pixel_corners(box, width, height)
    return visible_cells(x2 - x1, y2 - y1, size, grid, None, stretch)


def context_cells(
    box: Box, width: int, height: int, size: int, grid: int, stretch: bool = False
) -> np.ndarray:
    return visible_cells(width, height, size, grid, pixel_corners(box, width, height), stretch)


def normalise_pixels(rgb: np.ndarray) -> np.ndarray:
    """[rows, columns, 3] in 0-255 -> [3, rows, columns], by ImageNet's mean and deviation."""
    mean, deviation = np.array([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD], dtype=np.float32)
    channels = rgb.transpose(2, 0, 1).astype(np.float32, order="C")
    return (channels / 255 - mean[:, None, None]) / deviation[:, None, None]


class RegImageProcessor(SelfContained, BaseImageProcessor):
    model_input_names = ["pixel_values", "context_pixel_values", "location", "visible"]  # noqa: RUF012

    def __init__(
        self,
        image_size: int = 224,
        grid_size: int = 14,
        partitions: Sequence[str] = PAPER_PARTITIONS,
        extra_partitions: Mapping[str, int] | None = None,
        stretch_views: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.image_size, self.grid_size, self.stretch_views = image_size, grid_size, stretch_views
        self.partitions, self.extra_partitions = list(partitions), dict(extra_partitions or {})

    @property
    def layout(self) -> PartitionLayout:
        return build_layout(self.partitions, self.grid_size, self.extra_partitions)

    @property
    def comparisons(self) -> list[str]:
        return comparisons_in(self.partitions, self.extra_partitions)

    def views(
        self, image: Image.Image, box: Box, augment: Augment | None = None
    ) -> dict[str, np.ndarray]:
        """The two pictures of one referent."""
        views = {
            "pixel_values": target_view(image, box, self.image_size, self.stretch_views),
            "context_pixel_values": context_view(image, box, self.image_size, self.stretch_views),
        }
        return {
            name: normalise_pixels(np.asarray(augment(view) if augment else view))
            for name, view in views.items()
        }

    def neighbours(
        self, box: Box, width: int, height: int, referent: Mapping[str, Any]
    ) -> list[Box]:
        """The boxes that the model compares this one with."""
        return neighbours_of(box, width, height, referent) if self.comparisons else []

    def neighbour_views(
        self, image: Image.Image, box: Box, referent: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        if VISUAL_COMPARISON not in self.comparisons:
            return {}
        views = np.zeros((NEIGHBOURS, 3, self.image_size, self.image_size), dtype=np.float32)
        for view, other in zip(views, self.neighbours(box, *image.size, referent), strict=False):
            crop = target_view(image, other, self.image_size, self.stretch_views)
            view[:] = normalise_pixels(np.asarray(crop))
        return {"neighbour_pixel_values": views}

    def geometry(
        self, box: Box, width: int, height: int, referent: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        """All other inputs of one referent, which need no pixels."""
        location = np.array(location_values(box, width, height), dtype=np.float32)
        extras = {
            name: partition_values(name, size, referent)
            for name, size in self.extra_partitions.items()
        }
        places = place_differences(box, self.neighbours(box, width, height, referent))
        view = box, width, height, self.image_size, self.grid_size, self.stretch_views
        visible = {
            VISUAL_COMPARISON: places[:1, 4] > 0,
            LOCATION_COMPARISON: np.repeat(places[:, 4] > 0, 5),
            "target": target_cells(*view).ravel(),
            "context": context_cells(*view).ravel(),
            "location": np.ones(len(location), dtype=bool),
        } | {name: values != 0 for name, values in extras.items()}
        inputs = {
            "location": location,
            "visible": np.concatenate([visible[name] for name in self.partitions]),
        }
        if self.comparisons:
            inputs["neighbour_places"] = places
        return (
            inputs | {"extra_values": np.concatenate(list(extras.values()))} if extras else inputs
        )

    def __call__(self, images: Any, *args: Any, **kwargs: Any) -> BatchFeature:
        return self.preprocess(images, *args, **kwargs)

    def preprocess(
        self,
        images: Any,
        boxes: Any = None,
        referents: Sequence[Mapping[str, Any]] | None = None,
        return_tensors: str | None = None,
    ) -> BatchFeature:
        """One xywh box for each image. `referents` feed any comparison and extra partitions."""
        if boxes is None or len(boxes) == 0:
            raise InputError("Pass boxes=[[x, y, width, height]], one box for each image.")
        if not isinstance(images, list | tuple):
            boxes = boxes if hasattr(boxes[0], "__len__") and np.ndim(boxes[0]) else [boxes]
            images = [images] * len(boxes)
        if len(images) != len(boxes):
            raise InputError(
                f"Got {len(images)} images and {len(boxes)} boxes. Give a box for each."
            )
        items = []
        pairs = zip(boxes, referents or [{}] * len(boxes), strict=True)
        for index, (box, referent) in enumerate(pairs):
            if not index or not is_same_image(images[index], images[index - 1]):
                image = None  # so that two are never held at once
                image = open_image(images[index])
            assert image is not None
            box = check_box(box, *image.size)
            views = self.views(image, box) | self.neighbour_views(image, box, referent)
            items.append(views | self.geometry(box, *image.size, referent))
        stacked = {name: np.stack([item[name] for item in items]) for name in items[0]}
        return BatchFeature(stacked, tensor_type=return_tensors)


RegImageProcessor.register_for_auto_class()
