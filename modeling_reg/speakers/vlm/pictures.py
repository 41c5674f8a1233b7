"""The pictures of a prompt, painted from a photograph and its box."""

import zlib
from collections.abc import Collection

import numpy as np
from PIL import Image, ImageDraw

from modeling_reg.model.geometry import PixelCorners, pixel_corners
from modeling_reg.speakers.seam import Conditions
from modeling_reg.speakers.subjects import Subject

OUTLINE = 1 / 160  # of the longer side


def with_noise(subject: Subject, conditions: Conditions) -> Image.Image:
    """A share of the pixels inside or outside the box, in random colours.

    A referent gets the same noise in any batch, and a higher level covers a lower one's pixels.
    """
    image = subject.picture.image
    x1, y1, x2, y2 = pixel_corners(subject.box, *image.size)
    for view, level in conditions.noise:
        random = np.random.default_rng(zlib.crc32(f"{conditions.seed}{view}{subject.box}".encode()))
        colours = random.integers(0, 256, (image.height, image.width, 3), dtype=np.uint8)
        within = np.full(colours.shape[:2], view != "target")
        within[y1:y2, x1:x2] = view == "target"
        covered = within & (random.random(within.shape, dtype=np.float32) < level)
        image = Image.composite(Image.fromarray(colours), image, Image.fromarray(covered))
    return image


def paint(slot: str, image: Image.Image, box: PixelCorners, hide: Collection[str]) -> Image.Image:
    """What a placeholder becomes. `hide` blacks out parts of a whole picture, and no other."""
    if slot == "target":
        return image.crop(box)
    hide = ("target",) if slot == "context" else hide
    picture = Image.new("RGB", image.size) if "context" in hide else image.copy()
    picture.paste(0 if "target" in hide else image.crop(box), box)
    if slot == "marked":
        half = max(1, round(OUTLINE * max(image.size) / 2))
        outer = box[0] - half, box[1] - half, box[2] + half - 1, box[3] + half - 1
        ImageDraw.Draw(picture).rectangle(outer, outline=(255, 0, 0), width=2 * half)
    return picture
