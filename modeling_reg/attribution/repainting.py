"""Taking a region out of a picture, and finding room for its shape elsewhere. Needs no torch."""

import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

SEARCH_SIDE = 256  # room is looked for among this many places along the longer side


def repainted(image: Image.Image, mask: np.ndarray, spared: np.ndarray) -> Image.Image:
    """The mask's pixels, filled smoothly from those around them. The `spared` lend no colour."""
    (rows, columns), known = _bounds(mask), ~(mask | spared)
    reach = max(rows.stop - rows.start, columns.stop - columns.start) // 2 + 2
    near = tuple(slice(max(own.start - reach, 0), own.stop + reach) for own in (rows, columns))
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


def elsewhere(
    mask: np.ndarray, barred: np.ndarray, count: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Up to `count` shifted copies within the picture, which touch neither of the masks."""
    from scipy import signal  # slow to import, and every describer loads this file

    shape, taken = mask[_bounds(mask)], mask | barred
    step = math.ceil(max(mask.shape) / SEARCH_SIDE)
    overlaps = signal.correlate(_blocks(taken, step), _blocks(shape, step), "valid", "fft")
    places = np.argwhere(overlaps < 0.5) * step
    places = places[(places + shape.shape <= mask.shape).all(1)]
    for top, left in random.permutation(places)[:count]:
        moved = np.zeros_like(mask)
        moved[top : top + shape.shape[0], left : left + shape.shape[1]] = shape
        yield moved


def _bounds(mask: np.ndarray) -> tuple[slice, slice]:
    rows, columns = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def _blocks(mask: np.ndarray, step: int) -> np.ndarray:
    """1 for each block of step × step pixels that holds any of the mask."""
    for axis in (0, 1):
        mask = np.logical_or.reduceat(mask, range(0, mask.shape[axis], step), axis)
    return mask.astype(float)
