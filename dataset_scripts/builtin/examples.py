"""Example photographs: the freely licensed ones that lie inside scikit-image's wheel.

The boxes and their categories are model-labelled.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import Image

from modeling_reg.core.boxes import Box
from modeling_reg.core.errors import InputError

PREFIX = "examples:"


@dataclass(frozen=True)
class ExamplePhotograph:
    file: str
    credit: str
    objects: tuple[tuple[str, Box], ...]  # category and pixel xywh

    @property
    def path(self) -> Path:
        package = find_spec("skimage")  # found without the cost of importing it
        path = (
            Path(package.origin).parent / "data" / self.file if package and package.origin else None
        )
        if path is None or not path.is_file():
            raise InputError(
                f"The example {self.file} comes with scikit-image, and is not there. "
                "Run `pip install --force-reinstall --no-deps scikit-image`."
            )
        return path


EXAMPLES = {
    "coffee": ExamplePhotograph(
        "coffee.png",
        "Rachel Michetti, courtesy of Pikolo Espresso Bar; CC0",
        (
            ("cup", (172, 17, 240, 290)),
            ("spoon", (322, 66, 103, 262)),
            ("saucer", (76, 70, 405, 320)),
        ),
    ),
    "camera": ExamplePhotograph(
        "camera.png",
        "Lav Varshney; CC0",
        (("person", (0, 63, 332, 449)), ("tripod", (232, 138, 175, 374))),
    ),
    "cat": ExamplePhotograph(
        "chelsea.png", "Stefan van der Walt; CC0", (("cat", (0, 0, 400, 300)),)
    ),
    "astronaut": ExamplePhotograph(
        "astronaut.png",
        "Eileen Collins, by NASA; public domain",
        (
            ("person", (20, 15, 345, 497)),
            ("helmet", (280, 343, 228, 169)),
            ("space shuttle", (355, 0, 105, 270)),
        ),
    ),
    "rocket": ExamplePhotograph(
        "rocket.jpg",
        "SpaceX; public domain",
        (
            ("tower", (0, 0, 90, 427)),
            ("tower", (562, 0, 78, 427)),
            ("rocket", (296, 125, 52, 290)),
        ),
    ),
}


def referents_in(name: str) -> list[dict[str, Any]]:
    """The referents of one example. They have no sentences."""
    if name not in EXAMPLES:
        known = ", ".join(PREFIX + other for other in EXAMPLES)
        raise InputError(f"There is no example '{name}'. Choose from: {known}.")
    example, image_id = EXAMPLES[name], list(EXAMPLES).index(name)
    with Image.open(example.path) as image:
        width, height = image.size
    objects = [
        {"ann_id": 10 * image_id + index, "bbox": [*map(float, box)], "category": category}
        for index, (category, box) in enumerate(example.objects)
    ]
    photograph = {
        "image_id": image_id,
        "image": {"bytes": example.path.read_bytes(), "path": None},
        "width": width,
        "height": height,
        "sentences": [],
    }
    return [
        photograph
        | target
        | {
            "ref_id": target["ann_id"],
            "objects": [other for other in objects if other is not target],
        }
        for target in objects
    ]


def example_referents() -> Iterator[dict[str, Any]]:
    for name in EXAMPLES:
        yield from referents_in(name)
