"""Seeded synthetic pictures in which it is known what each word depends on.

Each quarter of a picture holds a coloured shape beside a smaller neighbour. All are drawn
independently, so in "left red circle next to a cross" the place depends on the location alone,
colour and shape on the target alone, and the last word on the context alone.

A pair is a scene of two like shapes, which only a comparison tells apart: "the bigger one". Their
sizes range widely and differ by little, so a shape's own size says almost nothing.
"""

import io
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from PIL import Image, ImageDraw

SPLITS = ("train", "val", "test")
TRAINING_PICTURES = 3000
SIDE = 96
BACKGROUND = (96, 96, 96)

COLOURS = {
    "red": (225, 40, 40),
    "green": (40, 190, 60),
    "blue": (50, 80, 240),
    "yellow": (240, 220, 40),
    "purple": (170, 50, 210),
}
SHAPES = ("circle", "square", "triangle")
# Each has a colour of its own: by outline alone a small model does not learn them in minutes.
NEIGHBOUR_COLOURS = {"cross": (255, 255, 255), "ring": (40, 230, 230), "bar": (255, 150, 40)}
NEIGHBOURS = tuple(NEIGHBOUR_COLOURS)
PLACES = (("left", "top"), ("right", "top"), ("left", "bottom"), ("right", "bottom"))

WORD_SOURCES = {
    **dict.fromkeys((*COLOURS, *SHAPES), "target"),
    **dict.fromkeys(("left", "right", "top", "bottom"), "location"),
    **dict.fromkeys(NEIGHBOURS, "context"),
}
"""The partition that each content word depends on."""

Square = tuple[int, int, int]  # left, top, side


FIRST_PAIR_ID = 10**9  # of an image; those below are the other scenes'
SIZE_WORDS = ("bigger", "smaller")


@dataclass(frozen=True)
class Thing:
    places: tuple[str, str]
    colour: str
    shape: str
    neighbour: str
    square: Square
    neighbour_square: Square

    @property
    def words(self) -> set[str]:
        return {*self.places, self.colour, self.shape, self.neighbour}

    @property
    def sentences(self) -> list[str]:
        rest = f"{self.colour} {self.shape} next to a {self.neighbour}"
        return [f"{place} {rest}" for place in self.places]


def matching(expression: str, things: Sequence[Thing]) -> list[int]:
    """The exact listener: the things of which every content word is true."""
    words = set(expression.lower().split()) & set(WORD_SOURCES)
    return [index for index, thing in enumerate(things) if words <= thing.words]


def _thing(quarter: int, draw: random.Random) -> Thing:
    half, size, small = SIDE // 2, draw.randint(18, 22), 16
    left = quarter % 2 * half + draw.randint(2, half - size - small - 4)
    top = quarter // 2 * half + draw.randint(6, half - size - 6)
    shape_left, neighbour_left = (
        (left, left + size + 2) if draw.random() < 0.5 else (left + small + 2, left)
    )
    return Thing(
        PLACES[quarter],
        draw.choice(list(COLOURS)),
        draw.choice(SHAPES),
        draw.choice(NEIGHBOURS),
        (shape_left, top, size),
        (neighbour_left, top + (size - small) // 2, small),
    )


def scene(image_id: int) -> list[Thing]:
    """The four things of a picture, drawn again until each sentence fits one of them."""
    draw = random.Random(image_id)
    while True:
        things = [_thing(quarter, draw) for quarter in range(len(PLACES))]
        sentences = [sentence for thing in things for sentence in thing.sentences]
        if all(len(matching(sentence, things)) == 1 for sentence in sentences):
            return things


class Truth(NamedTuple):
    ann_id: int
    square: Square
    words: set[str]  # the content words that are true of it


def truths(image_id: int) -> list[Truth]:
    if image_id >= FIRST_PAIR_ID:
        return _pair_truths(image_id)
    things = enumerate(scene(image_id))
    return [Truth(_ann_id(image_id, n), thing.square, thing.words) for n, thing in things]


def picked_out(expression: str, referent: Mapping[str, Any]) -> list[int]:
    """The `ann_id` of every thing in a scene referent's picture that the expression fits."""
    image_id = referent["image_id"]
    return [_ann_id(image_id, index) for index in matching(expression, scene(image_id))]


def _ann_id(image_id: int, index: int) -> int:
    return image_id * 2 * len(PLACES) + index


def _paint(canvas: ImageDraw.ImageDraw, shape: str, square: Square, colour: Any) -> None:
    left, top, side = square
    right, bottom = left + side - 1, top + side - 1
    x, y = (left + right) / 2, (top + bottom) / 2
    if shape == "circle":
        canvas.ellipse((left, top, right, bottom), fill=colour)
    elif shape == "square":
        canvas.rectangle((left, top, right, bottom), fill=colour)
    elif shape == "triangle":
        canvas.polygon([(x, top), (right, bottom), (left, bottom)], fill=colour)
    elif shape == "ring":
        canvas.ellipse((left, top, right, bottom), outline=colour, width=4)
    elif shape == "bar":
        canvas.rectangle((left, y - 2, right, y + 2), fill=colour)
    else:
        canvas.line((left + 1, top + 1, right - 1, bottom - 1), fill=colour, width=4)
        canvas.line((left + 1, bottom - 1, right - 1, top + 1), fill=colour, width=4)


def picture(things: Sequence[Thing]) -> bytes:
    image = Image.new("RGB", (SIDE, SIDE), BACKGROUND)
    canvas = ImageDraw.Draw(image)
    for thing in things:
        _paint(canvas, thing.shape, thing.square, COLOURS[thing.colour])
        _paint(canvas, thing.neighbour, thing.neighbour_square, NEIGHBOUR_COLOURS[thing.neighbour])
    image.save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def image_ids(split: str, pictures: int | None = None) -> range:
    """`pictures` is train's size; val and test follow from it."""
    count = pictures or TRAINING_PICTURES
    if split != "train":
        count = max(count // (60 if split == "val" else 30), 2)
    return range(SPLITS.index(split), count * len(SPLITS), len(SPLITS))


def _object_of(ann_id: int, shape: str, square: Square) -> dict[str, Any]:
    return {"ann_id": ann_id, "bbox": [*map(float, (*square, square[-1]))], "category": shape}


def _referent_of(
    target: dict[str, Any], objects: list[Any], image_id: int, png: bytes, sentences: list[str]
) -> dict[str, Any]:
    return target | {
        "ref_id": target["ann_id"],
        "image_id": image_id,
        "image": {"bytes": png, "path": None},
        "width": SIDE,
        "height": SIDE,
        "sentences": sentences,
        "objects": [other for other in objects if other is not target],
    }


def scene_referents(split: str, pictures: int | None = None) -> Iterator[dict[str, Any]]:
    """Four referents a picture."""
    for image_id in image_ids(split, pictures):
        things = scene(image_id)
        png = picture(things)
        shapes = [(thing.shape, thing.square) for thing in things]
        shapes += [(thing.neighbour, thing.neighbour_square) for thing in things]
        objects = [_object_of(_ann_id(image_id, index), *pair) for index, pair in enumerate(shapes)]
        for thing, target in zip(things, objects, strict=False):
            yield _referent_of(target, objects, image_id, png, thing.sentences)


def _pair(image_id: int) -> tuple[str, str, list[Square]]:
    """Colour, shape, and the two squares, the bigger first."""
    draw, half = random.Random(image_id), SIDE // 2
    smaller = draw.randint(12, 38)
    sizes, starts = (smaller + max(2, round(smaller / 8)), smaller), draw.sample((0, half), 2)
    squares = [
        (start + draw.randint(1, half - size - 1), draw.randint(1, SIDE - size - 1), size)
        for start, size in zip(starts, sizes, strict=True)
    ]
    return draw.choice(list(COLOURS)), draw.choice(SHAPES), squares


def _pair_truths(image_id: int) -> list[Truth]:
    colour, shape, squares = _pair(image_id)
    return [
        Truth(2 * image_id + n, square, {SIZE_WORDS[n], colour, shape, side})
        for n, square in enumerate(squares)
        for side in ["left" if square[0] < SIDE // 2 else "right"]
    ]


def pair_referents(split: str, pictures: int | None = None) -> Iterator[dict[str, Any]]:
    for image_id in (FIRST_PAIR_ID + number for number in image_ids(split, pictures)):
        colour, shape, squares = _pair(image_id)
        image = Image.new("RGB", (SIDE, SIDE), BACKGROUND)
        for square in squares:
            _paint(ImageDraw.Draw(image), shape, square, COLOURS[colour])
        image.save(png := io.BytesIO(), "PNG")
        objects = [
            _object_of(truth.ann_id, shape, truth.square) for truth in _pair_truths(image_id)
        ]
        for word, target in zip(SIZE_WORDS, objects, strict=True):
            sentences = [f"the {word} one", f"the {word} {colour} {shape}"]
            yield _referent_of(target, objects, image_id, png.getvalue(), sentences)
