"""Scenes of two like shapes, which only a comparison tells apart: "the bigger one".

Their sizes range widely and differ by little, so a shape's own size says almost nothing.
"""

import io
import random
from collections.abc import Iterator
from typing import Any

from PIL import Image, ImageDraw

from dataset_scripts.builtin import scenes

FIRST_ID = 10**9  # of an image; those below are the other scenes'
SIZE_WORDS = ("bigger", "smaller")


def is_pair(image_id: int) -> bool:
    return image_id >= FIRST_ID


def _drawn(image_id: int) -> tuple[str, str, list[scenes.Square]]:
    """Colour, shape, and the two squares, the bigger first."""
    draw, half = random.Random(image_id), scenes.SIDE // 2
    smaller = draw.randint(12, 38)
    sizes, starts = (smaller + max(2, round(smaller / 8)), smaller), draw.sample((0, half), 2)
    squares = [
        (start + draw.randint(1, half - size - 1), draw.randint(1, scenes.SIDE - size - 1), size)
        for start, size in zip(starts, sizes, strict=True)
    ]
    return draw.choice(list(scenes.COLOURS)), draw.choice(scenes.SHAPES), squares


def truths(image_id: int) -> list[scenes.Truth]:
    colour, shape, squares = _drawn(image_id)
    return [
        scenes.Truth(2 * image_id + n, square, {SIZE_WORDS[n], colour, shape, side})
        for n, square in enumerate(squares)
        for side in ["left" if square[0] < scenes.SIDE // 2 else "right"]
    ]


def pair_referents(split: str, pictures: int | None = None) -> Iterator[dict[str, Any]]:
    for image_id in (FIRST_ID + number for number in scenes.image_ids(split, pictures)):
        colour, shape, squares = _drawn(image_id)
        image = Image.new("RGB", (scenes.SIDE, scenes.SIDE), scenes.BACKGROUND)
        for square in squares:
            scenes.paint(ImageDraw.Draw(image), shape, square, scenes.COLOURS[colour])
        image.save(png := io.BytesIO(), "PNG")
        objects = [
            scenes.object_of(truth.ann_id, shape, truth.square) for truth in truths(image_id)
        ]
        for word, target in zip(SIZE_WORDS, objects, strict=True):
            sentences = [f"the {word} one", f"the {word} {colour} {shape}"]
            yield scenes.referent_of(target, objects, image_id, png.getvalue(), sentences)
