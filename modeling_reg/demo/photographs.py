"""What a visitor can look at: the examples, a dataset's referents, and their own uploads.

The page holds only a key, so a waiting or idle visitor costs the server no picture in memory.
"""

import io
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from PIL import Image

from dataset_scripts.builtin import examples
from dataset_scripts.distractors import distractors_of
from dataset_scripts.lookup import Lookup, with_other_box
from dataset_scripts.schema import Id, Referent
from modeling_reg.core.boxes import check_box
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import read_image_bytes
from modeling_reg.core.images import open_image
from modeling_reg.demo.partitions import named_boxes
from modeling_reg.report import pictures

MAX_UPLOAD_MEGABYTES = 40
MAX_SIDE = 10_000  # pixels
UPLOAD_MINUTES = 30
PREVIEW_SIDE = 1024
UPLOAD, DATA = "upload:", "data:"
# The bundled model names the space shuttle rightly, by its look and its place. It is unsure of
# what is in the coffee picture.
FIRST_EXAMPLE, FIRST_BOX, LAST_EXAMPLE = "astronaut", [355, 0, 105, 270], "coffee"
LIMITS = (
    f"JPEG, PNG, WebP{', HEIC' * ('HEIF' in Image.OPEN)} or TIFF, up to {MAX_UPLOAD_MEGABYTES} MB "
    f"and {MAX_SIDE:,} pixels a side. Uploads are deleted after {UPLOAD_MINUTES} minutes."
)


def data_url(image: Image.Image, kind: str = "jpeg") -> str:
    image.save(file := io.BytesIO(), kind, quality=85)
    return pictures.data_url(file.getvalue(), kind)


def shrunk(image: Image.Image, side: int) -> Image.Image:
    """A copy without metadata whose longer side is at most `side`."""
    scale = min(1, side / max(image.size))
    width, height = (max(1, round(length * scale)) for length in image.size)
    copy = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=1.5)
    copy.info = {}
    return copy


@dataclass(frozen=True)
class Photograph:
    image: Image.Image
    name: str  # as a command gives it
    caption: str
    referent: Referent | None = None  # the one that its key names. An upload has none
    in_data: tuple[str, Id | None] | None = None  # the split and ref_id by which it can be had

    def referent_at(self, box: Sequence[float] | None, row: Referent | None = None) -> Referent:
        """That box of the opened image, if any, with what `row` says of it."""
        blank: dict[str, Any] = {"sentences": [], "category": None, "objects": []}
        width, height = self.image.size
        shown = {"image": self.image, "bbox": box, "width": width, "height": height}
        return cast(Referent, {**(row or blank), **shown})


def open_upload(content: bytes, name: str) -> Photograph:
    """The size is read from the header, so that too large a picture is never decoded."""
    size = (0, 0)
    with suppress(Exception):  # `open_image` has the better message for an unreadable file
        size = Image.open(io.BytesIO(content)).size
    if max(size) > MAX_SIDE:
        raise InputError(
            f"The image {name} is {size[0]}x{size[1]} pixels; the limit is {MAX_SIDE:,} a side. "
            "Scale it down."
        )
    return Photograph(open_image({"bytes": content, "path": name}), name, name)


def _is_box_alone(row: Referent) -> bool:
    return bool(row.get("bbox")) and not any(map(row.get, ("question", "partitions", "images")))


class Photographs:
    """`splits` are those of a `Selection`. A key names their referents by split and ref_id, since
    a page may outlive the server, whose next start may have other rows.
    """

    def __init__(self, splits: Mapping[str, Any] | None = None) -> None:
        self.data = Lookup(splits or {})
        self.count = len(self.data.positions)
        self._uploads: dict[str, Path] = {}

    @property
    def first_key(self) -> str:
        return self.key_at(1) if self.count else examples.PREFIX + FIRST_EXAMPLE

    def key_at(self, number: Any) -> str:
        """Counted from 1."""
        if type(number) is not int or not 1 <= number <= self.count:
            raise InputError(f"There is no referent {number!s:.20}. Give 1 to {self.count:,}.")
        position = self.data.positions[number - 1]
        return f"{DATA}{position.split}:{position.ref_id}"

    def key_of(self, ref_id: str, split: str | None = None) -> str:
        if not self.count:
            raise InputError("This demo was started without --data, and so has no ref_ids.")
        return self.key_at(self.data.number_of(ref_id, split) + 1)

    def add_upload(self, path: Path) -> str:
        """A key that no other visitor can guess."""
        self._uploads = {key: file for key, file in self._uploads.items() if file.exists()}
        key = UPLOAD + secrets.token_urlsafe(16)
        self._uploads[key] = path
        return key

    def open(self, key: str) -> Photograph:
        if key.startswith(examples.PREFIX):
            name = key.removeprefix(examples.PREFIX)
            rows = sorted(examples.referents_in(name), key=lambda row: row["bbox"] != FIRST_BOX)
            row = cast(Referent, rows[0] | {"ref_id": None})
            caption = f"Photograph: {examples.EXAMPLES[name].credit}"
            return Photograph(open_image(row["image"]), key, caption, row)
        if key.startswith(DATA):
            row = self.data[self._number(key)]
            if not _is_box_alone(row):
                raise InputError(
                    "The demo opens a dataset's boxes, and this row has a question, partitions or "
                    "several pictures. Use `refexp describe` with --data and --ref-id."
                )
            name = f"Image {row['image_id']}"
            return Photograph(
                open_image(row["image"]), name, name, row, (row["split"], row["ref_id"])
            )
        path = self._uploads.get(key)
        if path is None or not path.exists():
            raise InputError(
                f"Uploads are deleted after {UPLOAD_MINUTES} minutes or when the server stops, and "
                "this one is gone. Upload the photograph again, and its boxes return."
            )
        return open_upload(read_image_bytes(path), path.name)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {self.key_at(number + 1): number for number in range(self.count)}

    def _number(self, key: str) -> int:
        if key not in self._numbers:
            raise InputError(f"The demo's data has no referent {key.removeprefix(DATA):.60}.")
        return self._numbers[key]

    def _known(self, key: str) -> dict[int, Referent]:
        """The dataset's referents in that photograph, by number."""
        numbers = self.data.in_image(self._number(key)) if key.startswith(DATA) else []
        return {number: row for number in numbers if _is_box_alone(row := self.data[number])}

    def boxed(self, key: str, box: Sequence[float] | None) -> tuple[Photograph, Referent]:
        """The referent with that very box, or else one without ids, category and sentences."""
        photograph = self.open(key)
        if box is None:
            return photograph, photograph.referent_at(None)
        checked, first = check_box(box, *photograph.image.size), photograph.referent
        rows = [*self._known(key).values(), *filter(None, [first])]
        row = next((row for row in rows if row["bbox"] == list(box)), None)
        if row is None:
            return photograph, with_other_box(photograph.referent_at(checked, first), checked)
        if photograph.in_data:
            photograph = replace(photograph, in_data=(row["split"], row["ref_id"]))
        return photograph, photograph.referent_at(checked, row)

    def scene(self, key: str) -> dict[str, Any]:
        """What the page's box picker shows. `known` are the dataset's referents in it."""
        photograph = self.open(key)
        image, referent = photograph.image, photograph.referent
        distractors = distractors_of(referent, *image.size) if referent else []
        return {
            "key": key,
            "picture": data_url(shrunk(image, PREVIEW_SIDE)),
            "width": image.width,
            "height": image.height,
            "caption": photograph.caption,
            "box": referent and referent["bbox"],
            "distractors": [other["bbox"] for other in distractors],
            "objects": named_boxes(
                [referent, *referent["objects"]] if referent else [], image.size
            ),
            "known": [
                {"number": number + 1, "ref_id": str(row["ref_id"])}
                | {name: row.get(name) for name in ("split", "bbox", "category", "sentences")}
                for number, row in self._known(key).items()
            ],
        }


def example_thumbnails() -> dict[str, str]:
    names = sorted(
        examples.EXAMPLES, key=lambda name: (name != FIRST_EXAMPLE, name == LAST_EXAMPLE)
    )
    return {
        examples.PREFIX + name: data_url(shrunk(open_image(examples.EXAMPLES[name].path), 144))
        for name in names
    }
