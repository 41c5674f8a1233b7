"""Painting a part of a picture over: smoothly from its surroundings, or degraded by degree."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

WIDEST_BLUR = 0.1  # the Gaussian's σ at level 1, over the side of a square of the region's area
GREY = (128, 128, 128)


class Degradation(NamedTuple):
    kind: str  # one of `DEGRADATIONS`
    partition: str
    level: float  # from 0 to 1


def repainted(
    image: Image.Image, mask: np.ndarray, spared: np.ndarray | bool = False
) -> Image.Image:
    """The mask's pixels, filled smoothly from those around them. The `spared` lend no colour."""
    (rows, columns), known = bounds(mask), ~(mask | spared)
    reach = max(rows.stop - rows.start, columns.stop - columns.start) // 2 + 2
    near = tuple(slice(max(span.start - reach, 0), span.stop + reach) for span in (rows, columns))
    pixels = np.array(image)
    filled = _spread(pixels[near].astype(np.float32), known[near].astype(np.float32))
    pixels[near][mask[near]] = filled[mask[near]].round()
    return Image.fromarray(pixels)


def _spread(colours: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Push and pull (Gortler et al. 1996): what is unknown comes from a copy of half the size."""
    from scipy import ndimage

    (height, width), known = weights.shape, weights[..., None]
    if weights.all() or not weights.any():
        return np.where(known, colours, 128)

    def halved(values: np.ndarray) -> np.ndarray:
        even = np.pad(values, [(0, height % 2), (0, width % 2), (0, 0)])
        return even[::2, ::2] + even[1::2, ::2] + even[::2, 1::2] + even[1::2, 1::2]

    counts = halved(known)
    coarse = _spread(halved(colours * known) / counts.clip(1), counts[..., 0].clip(0, 1))
    fine = ndimage.uniform_filter(coarse.repeat(2, 0).repeat(2, 1), (3, 3, 1), mode="nearest")
    return np.where(known, colours, fine[:height, :width])


def bounds(mask: np.ndarray) -> tuple[slice, slice]:
    rows, columns = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def with_noise(image: Image.Image, mask: np.ndarray, level: float, key: str) -> Image.Image:
    """A share `level` of the mask's pixels, in random colours."""
    random = np.random.default_rng(zlib.crc32(key.encode()))
    colours = random.integers(0, 256, (*mask.shape, 3), dtype=np.uint8)
    covered = mask & (random.random(mask.shape, dtype=np.float32) < level)
    return Image.composite(Image.fromarray(colours), image, Image.fromarray(covered))


def blurred(image: Image.Image, mask: np.ndarray, level: float, key: str) -> Image.Image:
    """No colour crosses the mask's border, either way."""
    rows, columns = bounds(mask)
    corners = columns.start, rows.start, columns.stop, rows.stop
    part, inside = image.crop(corners), Image.fromarray(mask[rows, columns])
    part.putalpha(inside)
    gaussian = ImageFilter.GaussianBlur(level * WIDEST_BLUR * float(mask.sum()) ** 0.5)
    result = image.copy()  # "RGBa" weighs each colour by its alpha, and "RGBA" divides again
    result.paste(part.convert("RGBa").filter(gaussian).convert("RGBA"), corners, inside)
    return result


def occluded(image: Image.Image, mask: np.ndarray, level: float, key: str) -> Image.Image:
    """A share `level` of the mask's pixels, behind a grey screen that comes from one side."""
    covered = mask.copy()
    turned = np.rot90(covered, zlib.crc32(key.encode()) % 4)  # a view
    in_lines = turned.sum(1)
    turned[in_lines.cumsum() - in_lines / 2 > level * in_lines.sum()] = False
    return Image.composite(Image.new("RGB", image.size, GREY), image, Image.fromarray(covered))


DEGRADATIONS: dict[str, Callable[..., Image.Image]] = {
    "blur": blurred,
    "occlude": occluded,
    "noise": with_noise,
}
"""In the order in which they are applied. `key` seeds any draw, so an item is degraded
alike in any batch, and a higher level covers a lower one's pixels.
"""
