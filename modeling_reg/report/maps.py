"""The partitions' colours, and heat maps over what the model saw. Pillow images in and out."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw

from modeling_reg.model.boxes import Box
from modeling_reg.model.geometry import context_view, target_view
from modeling_reg.model.layout import PartitionLayout

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = {"target": "#D55E00", "location": "#009E73", "context": "#0072B2"}
_FURTHER_COLOURS = ("#CC79A7", "#E69F00", "#56B4E9", "#777777")
END_LABEL = "[end]"


def partition_colours(names: Sequence[str]) -> dict[str, str]:
    """A hex colour for each partition; target, location and context always keep theirs."""
    further = cycle(_FURTHER_COLOURS)
    return {name: _COLOURS.get(name) or next(further) for name in names}


def boxed_photograph(image: Image.Image, box: Box, size: int = 480) -> Image.Image:
    """The photograph with its box, scaled so that the longer side is `size` pixels."""
    scale = size / max(image.size)
    photograph = image.resize(
        (max(1, round(image.width * scale)), max(1, round(image.height * scale))),
        Image.Resampling.LANCZOS,
        reducing_gap=3,
    )
    x, y, w, h = (value * scale for value in box)
    draw, line = ImageDraw.Draw(photograph), max(2, size // 100)
    draw.rectangle((x - 1, y - 1, x + w + 1, y + h + 1), outline="white", width=line + 2)
    draw.rectangle((x, y, x + w, y + h), outline=_COLOURS["target"], width=line)
    return photograph


def partition_views(
    image: Image.Image, box: Box, layout: PartitionLayout, size: int = 224
) -> dict[str, Image.Image]:
    """The square picture of each partition that has a grid; plain grey for a plug-in's."""
    views = {"target": target_view, "context": context_view}
    return {
        part.name: views[part.name](image, box, size)
        if part.name in views
        else Image.new("RGB", (size, size), "grey")
        for part in layout.partitions
        if part.grid
    }


def heat_layers(layout: PartitionLayout, weights: np.ndarray) -> dict[str, Image.Image]:
    """[positions] -> a translucent image for each partition with a grid, one pixel a cell.

    The grids share one scale, from zero to their largest cell, so they can be compared by eye.
    """
    grids = layout.grids(np.asarray(weights, dtype=float))
    peak = max((grid.max() for grid in grids.values()), default=0) or 1
    layers = {}
    for name, grid in grids.items():
        rgba = colormaps["inferno"](grid / peak)
        rgba[..., 3] = 0.3 + 0.45 * np.sqrt(grid / peak)
        layers[name] = Image.fromarray(np.round(rgba * 255).astype(np.uint8))
    return layers


def heat_maps(
    views: dict[str, Image.Image], layout: PartitionLayout, weights: np.ndarray
) -> dict[str, Image.Image]:
    """One word's (or the encoder's) weights [positions], drawn over `partition_views`."""
    drawn = {}
    for name, layer in heat_layers(layout, weights).items():
        cells = layer.resize(views[name].size, Image.Resampling.NEAREST)
        drawn[name] = Image.alpha_composite(views[name].convert("RGBA"), cells).convert("RGB")
    return drawn
